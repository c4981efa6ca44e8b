"""Bring the pages' quotations, outputs and tables up to date: python -m docs.refresh

A comment before a block says what it is. tests/test_docs.py fails when one is stale.

    <!-- source: nn/rules.py softmax -->    a quotation of that symbol
    <!-- notebook -->                       a cell, which tests/test_jupyter.py runs
    <!-- output -->                         what the Python block before it prints
    <!-- exercise -->                       Python that must fail, until the reader mends it
    <!-- table: settings -->                a table made from the code

Every other Python block is run, in order, with one namespace for each page.
"""

import ast
import contextlib
import dataclasses
import io
import json
import re
import tempfile
import textwrap
import tokenize
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import minitransformer as mt
from minitransformer.decoding.sampling import Sampling
from minitransformer.inference.translator import Search
from minitransformer.models.config import PRESETS
from minitransformer.runs import settings
from minitransformer.support.fields import shown

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "minitransformer"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
COLAB = ROOT / "docs/colab.ipynb"
BLOCK = re.compile(r"^(?:<!-- (.+) -->\n)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)
TABLE = re.compile(r"^<!-- table: (\w+) -->\n(?:\|.*\n)*", re.MULTILINE)

ENGINE = ["autograd/graph.py", "autograd/rules.py", "autograd/tensor.py"]
READING_PATH = {
    "The graph and the backward walk": ENGINE[:1],
    "The calculus of each primitive": ENGINE[1:2],
    "Tensor, which joins the two": ENGINE[2:],
    "The rule of each layer and of the loss, derived by hand": ["nn/rules.py"],
    "Layers": [f"nn/{x}.py" for x in ("functional", "module", "layers")],
    "Attention": ["nn/masks.py", "nn/attention.py"],
    "The model": ["nn/positions.py", "nn/blocks.py", "models/transformer.py"],
    "Optimizers and schedules": [f"optim/{x}.py" for x in ("rules", "optimizers", "schedules")],
    "The training step": ["training/step.py"],
    "Greedy decoding": ["nn/cache.py", "decoding/decoder.py", "decoding/greedy.py"],
    "To skim: checks of inputs, and where padding lies": [
        *(f"nn/{x}.py" for x in ("checks", "module_checks", "mask_forms", "places")),
    ],
    "To skip: devices, random bits, modes, and the hook for kernels": [
        *(f"support/{x}.py" for x in ("backend", "streams", "modes", "slots", "package")),
    ],
}


def quote(file: str, symbol: str) -> str:
    source = (PACKAGE / file).read_text("utf-8")
    node: Any = ast.parse(source)
    for name in symbol.split("."):
        node = next((x for x in node.body if getattr(x, "name", None) == name), None)
        if node is None:
            raise LookupError(f"{file} has no {symbol}")
    return textwrap.dedent("\n".join(source.splitlines()[node.lineno - 1 : node.end_lineno])) + "\n"


def code_lines(file: str) -> int:
    """Lines that are not blank, a comment or a docstring."""
    source = (PACKAGE / file).read_text("utf-8")
    lines = set()
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.string.strip() and token.type != tokenize.COMMENT:
            lines.update(range(token.start[0], token.end[0] + 1))
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            lines.difference_update(range(node.lineno, (node.end_lineno or 0) + 1))
    return len(lines)


def reading_path() -> list[list[str]]:
    rows = [["Read, in this order", "Files", "Lines of code"]]
    for title, files in READING_PATH.items():
        links = ", ".join(f"[{file}](minitransformer/{file})" for file in files)
        rows.append([title, links, str(sum(map(code_lines, files)))])
    whole = sum(code_lines(file) for files in READING_PATH.values() for file in files)
    rows.append(["**The engine** (the first three)", "", f"**{sum(map(code_lines, ENGINE))}**"])
    return [*rows, ["**The whole path**", "", f"**{whole:,}**"]]


def sizes() -> list[list[str]]:
    path = [file for files in READING_PATH.values() for file in files]
    every = {x.relative_to(PACKAGE).as_posix() for x in PACKAGE.rglob("*.py")}
    rest = sum(map(code_lines, every - {*path, "micro.py"}))
    return [
        ["Part", "Lines of code"],
        ["micro.py", str(code_lines("micro.py"))],
        [f"The library's core, in {len(path)} files", f"{sum(map(code_lines, path)):,}"],
        [
            "The optional rest, such as commands, kernels and the course",
            f"about {round(rest, -3):,}",
        ],
    ]


def flags(fields: Iterable[dataclasses.Field[Any]], runs: dict[str, Any]) -> list[list[str]]:
    """A column of defaults for each of `runs`. A dash says that such a run refuses the setting."""

    def cell(field: dataclasses.Field[Any], defaults: dict[str, Any]) -> str:
        if field.name not in defaults:
            return "–"
        value = defaults[field.name]
        return str(field.metadata.get("unset", "")) if value is None else f"`{shown(field, value)}`"

    rows = [["Name", *runs, "Meaning"]]
    for field in fields:
        choices = ", ".join(f"`{x}`" for x in field.metadata.get("choices", ()))
        meaning = field.metadata["help"] + (f": {choices}" if choices else "")
        rows.append([f"`{field.name}`", *(cell(field, x) for x in runs.values()), meaning])
    return rows


def presets() -> list[list[str]]:
    shape = ["Layers", "d_model", "d_ff", "Heads", "Norm", "Dropout", "Tied"]
    rows = [["Preset", *shape, "Noam factor", "Warm-up steps"]]
    for name in PRESETS:
        c, s = settings.resolve({"preset": name})
        layers, norm = f"{c.encoder_layers}+{c.decoder_layers}", "pre" if c.norm_first else "post"
        if name.startswith("gpt"):
            values = c.decoder_layers, c.d_model, c.d_ff, c.heads, norm, c.dropout, c.tie, "", ""
            rows.append([f"`{name}`", *map(str, values)])
            continue
        values = layers, c.d_model, c.d_ff, c.heads, norm, c.dropout, c.tie, s.lr_factor, s.warmup
        rows.append([f"`{name}`", *map(str, values)])
    return rows


RUNS = {
    "A translator": settings.defaults_for({}),
    "With `--text`": settings.defaults_for({"text": "-"}),
}
TABLES = {
    "sizes": sizes,
    "reading_path": reading_path,
    "training": lambda: flags(dataclasses.fields(settings.Settings), RUNS),
    "model": lambda: flags(settings.MODEL_FIELDS, RUNS),
    "search": lambda: flags(dataclasses.fields(Search), {"Default": vars(Search())}),
    "presets": presets,
    "sampling": lambda: flags(dataclasses.fields(Sampling), {"Default": vars(Sampling())}),
}


def refreshed(page: Path, namespace: dict[str, Any] | None = None) -> str:
    """The page as it should be. This runs its Python, in a scratch folder."""
    namespace = {} if namespace is None else namespace
    namespace["__name__"] = "__main__"
    printed = io.StringIO()

    def block(match: re.Match[str]) -> str:
        nonlocal printed
        marker, language, body = match[1] or "", match[2], match[3]
        if marker.startswith("source: "):
            body = quote(*marker.split()[1:])
        elif marker == "output":
            body = printed.getvalue()
        elif language == "python" and marker != "notebook":
            with contextlib.redirect_stdout(printed := io.StringIO()):
                try:
                    exec(compile(body, page.name, "exec"), namespace)
                except AssertionError:
                    if marker != "exercise":
                        raise
                else:
                    if marker == "exercise":
                        raise AssertionError(f"{page.name}: an unsolved exercise passes its check")
        return (f"<!-- {marker} -->\n" if marker else "") + f"```{language}\n{body}```"

    def table(match: re.Match[str]) -> str:
        header, *rows = TABLES[match[1]]()
        lines = ("| " + " | ".join(row) + " |\n" for row in (header, ["---"] * len(header), *rows))
        return f"<!-- table: {match[1]} -->\n" + "".join(lines)

    text = page.read_text("utf-8")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        mt.manual_seed(0)
        return TABLE.sub(table, BLOCK.sub(block, text))


def refreshed_colab() -> str:
    """The notebook, whose first cell of code writes micro.py."""
    notebook = json.loads(COLAB.read_text("utf-8"))
    source = "%%writefile micro.py\n" + (PACKAGE / "micro.py").read_text("utf-8")
    next(x for x in notebook["cells"] if x["cell_type"] == "code")["source"] = source.splitlines(
        True
    )
    return json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"


if __name__ == "__main__":
    COLAB.write_text(refreshed_colab(), "utf-8")
    for each in PAGES:
        each.write_text(refreshed(each), "utf-8")
