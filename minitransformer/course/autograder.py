"""A zip in Gradescope's format. It holds this package, since no index has it."""

import importlib.metadata
import io
import zipfile
from pathlib import Path
from string import Template

from ..runs import files
from ..support.errors import InputError
from . import grader
from .skeleton import SOURCE
from .stages import STAGES, Part, title_of

SCRIPTS = Path(__file__).with_name("gradescope")
MORE_MEMORY = "stage 13 needs more memory than Gradescope's default of 768 MB; in the assignment's "
MORE_MEMORY += "settings, choose a container with at least 1.5 GB"


class Script(Template):
    delimiter = "@"  # the shell has the dollar


def requirements(with_hub: bool) -> str:
    lines = [x.partition(";") for x in importlib.metadata.requires("minitransformer") or []]
    return "".join(
        f"{name}\n" for name, _, when in lines if not when or (with_hub and '"hub"' in when)
    )


def write(path: Path, part: Part, limit: float | None) -> list[str]:
    """It grades this project, or the stages up to this one. Returns what to tell the teacher."""
    if path.suffix.lower() != ".zip":
        raise InputError(f"{path} must end in .zip")
    needs_gpt2 = part == len(STAGES)
    flags = f"--project {part}" if isinstance(part, str) else f"--stage {part}"
    values = {"flags": flags + (f" --time-limit {limit}" if limit else "")}
    values["model"] = grader.GPT2 if needs_gpt2 else ""
    content = {"requirements.txt": requirements(needs_gpt2).encode()}
    for name in ("setup.sh", "run_autograder"):  # reading as text drops a Windows clone's CRs
        content[name] = Script((SCRIPTS / name).read_text("utf-8")).substitute(values).encode()
    for file in sorted(SOURCE.rglob("*")):
        if file.is_file() and "__pycache__" not in file.parts:
            content[file.relative_to(SOURCE.parent).as_posix()] = file.read_bytes()

    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, data in content.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = 3, 0o100755 << 16  # Unix, and executable
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    files.write_bytes(path, packed.getvalue())
    graded = title_of(part) if isinstance(part, str) else f"stages 1 to {part}, a point each"
    return [f"wrote {path}, which grades {graded}", *([MORE_MEMORY] if needs_gpt2 else [])]
