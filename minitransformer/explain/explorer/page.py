"""One HTML file, which holds its style, its script and what was recorded."""

import html
import json
import os
import string
from importlib import resources
from pathlib import Path
from typing import Any

from ...support.errors import InputError

TITLES = {"backward": "The backward pass, step by step", "model": "Inside the model"}
SCRIPTS = {
    "backward": ["common.js", "arrays.js", "graph.js", "backward.js"],
    "model": ["common.js", "attention.js", "model.js"],
}


def static(name: str) -> str:
    return resources.files(__package__).joinpath("static").joinpath(name).read_text("utf-8")


def script_of(view: str) -> str:
    return "\n".join(map(static, SCRIPTS[view]))


def check_name(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path} must end in .html")


class Page:
    """`save` it and open it in a browser, or leave it last in a notebook's cell."""

    def __init__(self, view: str, recorded: dict[str, Any]) -> None:
        self._view, self._recorded = view, recorded

    def _html(self) -> str:
        data = json.dumps(self._recorded, allow_nan=False, separators=(",", ":"))
        return string.Template(static("page.html")).substitute(
            title=TITLES[self._view],
            style=static("common.css") + static(f"{self._view}.css"),
            body=static(f"{self._view}.html"),
            data=data.replace("<", "\\u003c"),  # so that no text can end the element
            script=script_of(self._view),
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        check_name(path)
        Path(path).write_text(self._html(), "utf-8")

    def _repr_html_(self) -> str:
        """A frame keeps the page's styles and keys apart from the notebook's, and from others'."""
        style = "width:100%;height:720px;border:1px solid #8885;border-radius:8px"
        frame = f'title="{TITLES[self._view]}" sandbox="allow-scripts" style="{style}"'
        return f'<div><iframe {frame} srcdoc="{html.escape(self._html())}"></iframe></div>'

    def __repr__(self) -> str:
        return f'<Page "{TITLES[self._view]}": to see it, call .save("page.html")>'
