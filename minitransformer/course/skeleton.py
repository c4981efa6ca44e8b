"""Writing a student's package: the reading path as it is, with the bodies of later stages blank."""

import ast
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .. import __version__
from ..runs import files
from ..support.errors import InputError
from . import handout
from .stages import DERIVED, FORWARD_ONLY, PACKAGE, PROJECTS, STAGES, check_number, guide_for

SOURCE = Path(__file__).parents[1]
FOLDERS = ("support", "autograd", "nn", "models", "optim", "decoding")
NOT_NEEDED = {"support/packing.py", "decoding/scoring.py", "decoding/sampling.py"}
INIT = '''"""Your own engine, and the Transformer on it. README.md says what to write."""

from . import nn, optim
from .autograd.functions import concatenate, index_add, maximum, stack, where
from .autograd.gradcheck import gradcheck
from .autograd.tensor import Tensor, no_grad, op, tensor
from .autograd.transforms import grad, hessian, jacobian, jvp, value_and_grad, vjp
from .autograd.trials import GradcheckError
from .models.config import Config
from .models.language import LanguageModel
from .models.transformer import Transformer
from .support.streams import manual_seed
'''
NO_FORMULAS = "\nFORMULAS = False  # so the grader's hints give no derivation away\n"
README = f"""# Your Transformer

In `{PACKAGE}/`, replace each `raise NotImplementedError` with a body. [The guide](docs/guide/\
README.md) teaches what you need, and [the API](docs/api.md) lists what is given.

The grader is part of minitransformer, and needs Python 3.11 or later. Install it from the file that
your teacher gave you, and then run it in this folder:

```sh
pip install minitransformer-{__version__}-py3-none-any.whl
minitransformer course check .                   # what passes, and what is next
minitransformer course check . --only softmax    # one function, in about a second
minitransformer course check . --only softmax --debug  # stop at your breakpoint(), or at an error
minitransformer course start . --project bpe     # add a project's blank file
```

Only NumPy on a CPU is checked, so you can ignore `widen` and devices. The rest of the
package is given. Try it with `import {PACKAGE} as mt`.

| Part | You write |
| --- | --- |
"""


def find(source: str, symbol: str) -> Any:
    node: Any = ast.parse(source)
    for name in symbol.split("."):
        node = next(x for x in node.body if getattr(x, "name", None) == name)
    return node


def with_body(source: str, symbol: str, body: str) -> str:
    """The source with one function's body replaced. Its signature and docstring stay."""
    node, lines = find(source, symbol), source.splitlines(keepends=True)
    first = node.body[0]
    kept = first.end_lineno if ast.get_docstring(node) else first.lineno - 1
    while lines[kept - 1].lstrip().startswith("#"):  # a comment on the old body
        kept -= 1
    body = textwrap.indent(body, " " * first.col_offset)
    return "".join([*lines[:kept], body, *lines[node.end_lineno :]])


def with_docstring(source: str, symbol: str, text: str) -> str:
    old, lines = find(source, symbol).body[0], source.splitlines(keepends=True)
    lines[old.lineno - 1 : old.end_lineno] = [f'{" " * old.col_offset}"""{text}"""\n']
    return "".join(lines)


def sources(stage: int, formulas: bool = True) -> dict[str, str]:
    """Each file of the package, with this stage and the later ones left to write."""
    paths = sorted(path for folder in FOLDERS for path in (SOURCE / folder).rglob("*.py"))
    found = {path.relative_to(SOURCE).as_posix(): path.read_text("utf-8") for path in paths}
    for number, each in list(enumerate(STAGES, 1))[stage - 1 :]:
        for place, note in each.blanks.items():
            file, symbol = place.split()
            comment = "".join(f"# {line}\n" for line in textwrap.wrap(note, 88))
            body = f'{comment}raise NotImplementedError("stage {number}: {symbol}")\n'
            found[file] = with_body(found[file], symbol, body)
    for place, text in ({} if formulas else FORWARD_ONLY).items():
        file, symbol = place.split()
        found[file] = with_docstring(found[file], symbol, text)
        if place in DERIVED:
            body = f"from ..autograd.transforms import vjp\n\n{DERIVED[place]}\n"
            found[file] = with_body(found[file], symbol, body)
    needed = {name: text for name, text in found.items() if name not in NOT_NEEDED}
    return needed | {"__init__.py": INIT if formulas else INIT + NO_FORMULAS}


def readme() -> str:
    rows = []
    for number, stage in enumerate(STAGES, 1):
        blanks = ", ".join(f"`{place}`" for place in stage.blanks)
        rows.append(f"| [Stage {number}, {stage.title}](docs/guide/{stage.guide}) | {blanks} |\n")
    rows += [f"| [Project {x}](docs/guide/{guide_for(x)}) | `{x}.py` |\n" for x in PROJECTS]
    return README + "".join(rows)


def write(folder: Path, stage: int = 1, formulas: bool = True) -> None:
    code = {f"{PACKAGE}/{name}": x for name, x in sources(check_number(stage), formulas).items()}
    if folder.exists() and (not folder.is_dir() or files.names_in(folder) - {".git"}):
        raise InputError(f"{folder} is not an empty folder, and your work there is never replaced")
    with files.filling(folder):
        add(folder, code | {"README.md": readme()} | handout.pages(formulas))


def write_solution(folder: Path) -> None:
    write(folder, len(STAGES))
    add(folder, {"answers.md": (handout.DOCS / handout.WRITTEN).read_text("utf-8")})
    for name in PROJECTS:
        source = (SOURCE / f"course/solutions/{name}.py").read_text("utf-8")
        add(folder, {f"{name}.py": handout.on_their_engine(source)})


def add_project(folder: Path, name: str, formulas: bool = True) -> None:
    """Its blank file. A folder from an earlier release gets the guide too."""
    if (path := folder / f"{name}.py").exists():
        raise InputError(f"{path} is there already, and your work is never replaced")
    blank = f'"""Project {name}. docs/guide/{guide_for(name)} says what to write here."""\n'
    add(folder, {path.name: blank} | handout.pages(formulas))


def add(folder: Path, content: Mapping[str, str | bytes]) -> None:
    """Write the files that are not there yet."""
    for name, data in content.items():
        if not (path := folder / name).exists():
            with files.writing(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data.encode() if isinstance(data, str) else data)
