"""Matplotlib figures that need no pyplot, show in a notebook, and draw users' text as typed."""

import functools
import io
import warnings
from pathlib import Path
from typing import Any

from ..data.text import Note, printable
from ..support.errors import InputError, log_note, require

CJK_FONTS = ("Noto Sans CJK JP", "Noto Sans CJK SC", "Hiragino Sans", "Microsoft YaHei")


def grid(rows: int, columns: int, width: float, height: float, **options: Any) -> tuple[Any, Any]:
    require("matplotlib", "plot")
    figure = require("matplotlib.figure", "plot").Figure((width, height), layout="constrained")
    figure._repr_png_ = functools.partial(rendered, figure, "png")  # pyplot would register this
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def typed() -> dict[str, Any]:
    """Options that draw users' text as typed: $...$ is no mathematics, and Chinese has a font."""
    installed = require("matplotlib.font_manager", "plot").get_font_names()
    fonts = ["DejaVu Sans", *(font for font in CJK_FONTS if font in installed)]
    return {"parse_math": False, "usetex": False, "fontfamily": fonts}


def rendered(figure: Any, kind: str) -> bytes:
    figure.savefig(picture := io.BytesIO(), format=kind, dpi=110)
    return picture.getvalue()


def save(figure: Any, path: str, note: Note = log_note) -> None:
    kind = Path(path).suffix.lower()
    if kind not in (".png", ".svg", ".pdf"):
        raise InputError(f"{path} must end in .png, .svg or .pdf")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        picture = rendered(figure, kind[1:])  # first, so that a failure leaves an older file whole
    if caught:  # a script that no font has would give one for each character
        note(f"Matplotlib's first warning: {printable(str(caught[0].message))}")
    Path(path).write_bytes(picture)
