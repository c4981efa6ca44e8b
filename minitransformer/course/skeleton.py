"""Writing a student's package: the reading path as it is, with the bodies of later stages blank."""

import ast
import textwrap
from pathlib import Path
from typing import Any

from ..runs import files
from ..support.errors import InputError
from .stages import PACKAGE, STAGES, check_number

SOURCE = Path(__file__).parents[1]
FOLDERS = ("support", "autograd", "nn", "models", "optim", "decoding")
NOT_NEEDED = {"support/launch.py", "support/packing.py"}
INIT = '''"""Your own engine, and the Transformer on it. README.md says what to write."""

from . import nn, optim
from .autograd.functions import concatenate, maximum, stack, where
from .autograd.gradcheck import GradcheckError, gradcheck
from .autograd.tensor import Tensor, no_grad, op, tensor
from .autograd.transforms import grad, hessian, jacobian, jvp, value_and_grad, vjp
from .models.config import Config
from .models.language import LanguageModel
from .models.transformer import Transformer
from .support.streams import manual_seed
'''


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


def sources(stage: int) -> dict[str, str]:
    """Each file of the package, with this stage and the later ones left to write."""
    paths = sorted(path for folder in FOLDERS for path in (SOURCE / folder).rglob("*.py"))
    found = {path.relative_to(SOURCE).as_posix(): path.read_text("utf-8") for path in paths}
    for number, each in list(enumerate(STAGES, 1))[stage - 1 :]:
        for place, note in each.blanks.items():
            file, symbol = place.split()
            comment = "".join(f"# {line}\n" for line in textwrap.wrap(note, 88))
            body = f'{comment}raise NotImplementedError("stage {number}: {symbol}")\n'
            found[file] = with_body(found[file], symbol, body)
    needed = {name: text for name, text in found.items() if name not in NOT_NEEDED}
    return needed | {"__init__.py": INIT}


def readme() -> str:
    text = (
        f"# Your Transformer\n\nIn `{PACKAGE}/`, replace each `raise NotImplementedError` with a "
        "body. To learn what is next:\n\n```sh\nminitransformer course check .\n```\n\n"
        "Only NumPy on a CPU is checked, so you can ignore `widen`, `narrow` and devices. The "
        f"rest of the package is given. From this folder, try it with `import {PACKAGE} as mt`."
        "\n\n| Stage | In minitransformer's docs/guide | You write |\n| --- | --- | --- |\n"
    )
    for number, stage in enumerate(STAGES, 1):
        blanks = ", ".join(f"`{place}`" for place in stage.blanks)
        text += f"| {number}. {stage.title} | {stage.guide} | {blanks} |\n"
    return text


def write(folder: Path, stage: int = 1) -> None:
    content = {f"{PACKAGE}/{name}": text for name, text in sources(check_number(stage)).items()}
    if folder.exists() and (not folder.is_dir() or files.names_in(folder) - {".git"}):
        raise InputError(f"{folder} is not an empty folder, and your work there is never replaced")
    for name, text in (content | {"README.md": readme()}).items():
        with files.writing(folder / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, "utf-8")
