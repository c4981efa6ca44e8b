"""A published folder's small files."""

import json
from pathlib import Path
from typing import Any

from ..support.errors import InputError, rephrased


def read_text(path: Path) -> str:
    with rephrased(OSError, ValueError, before=f"cannot read {path}: "):
        return path.read_text("utf-8-sig")


def read_json(path: Path, optional: bool = False) -> dict[str, Any]:
    if optional and not path.exists():
        return {}
    with rephrased(ValueError, RecursionError, before=f"cannot read {path}: "):
        content = json.loads(read_text(path))
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object")
    return content
