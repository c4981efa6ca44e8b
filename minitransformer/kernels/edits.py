"""Which files of the plain code differ from their release. A kernel knows nothing of such an edit.

proven.json has a digest of each file that the kernels were tested against.
"""

import functools
import hashlib
import json
import re
from importlib import resources

from ..nn.module import Module, is_built_in

PACKAGE = resources.files(__name__.partition(".")[0])
PROVEN = PACKAGE / "kernels/proven.json"
WATCHED = [
    *(f"autograd/{x}.py" for x in ("graph", "rules", "tensor")),
    *(f"nn/{x}.py" for x in ("rules", "activations", "functional", "losses", "masks", "places")),
    *(f"nn/{x}.py" for x in ("positions", "module", "layers", "attention", "blocks", "cache")),
    *(f"nn/{x}.py" for x in ("llama", "checks", "module_checks", "mask_forms")),
    *(f"models/{x}.py" for x in ("transformer", "language")),
    *(f"optim/{x}.py" for x in ("rules", "optimizers", "schedules")),
    *(f"decoding/{x}.py" for x in ("decoder", "greedy", "prompts", "beam", "scoring")),
    *(f"support/{x}.py" for x in ("backend", "streams", "modes", "slots", "package")),
    "training/step.py",
]
# A docstring or a comment, or else, as group 1, a string that may hold a #.
REMARK = re.compile(r'''"""(?s:.*?)"""|#.*|("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')''')


def digest_of(source: str) -> str:
    """Of some code, whatever its comments, docstrings and blank lines."""
    lines = (line.rstrip() for line in REMARK.sub(r"\1", source).splitlines())
    return hashlib.sha256("\n".join(filter(None, lines)).encode()).hexdigest()[:16]


def digests() -> dict[str, str]:
    """A file whose source is not installed cannot have been edited."""
    paths = {name: PACKAGE / name for name in WATCHED}
    return {name: digest_of(x.read_text("utf-8-sig")) for name, x in paths.items() if x.is_file()}


@functools.cache  # a later edit is not the code that is running
def edited_files() -> dict[str, str]:
    proven = json.loads(PROVEN.read_bytes())
    return {name: digest for name, digest in digests().items() if digest != proven.get(name)}


def is_released(model: Module) -> bool:
    """Whether all of its code is ours and unedited, and so known to be safe in several threads."""
    return is_built_in(*model.modules()) and not edited_files()
