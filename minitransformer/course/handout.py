"""The guide as a student gets it: with no answers, and with examples that run their own code."""

import posixpath
import re
from pathlib import Path

from .stages import PACKAGE

# A wheel has the guide and its pictures in this folder, and a clone has them at its top.
DOCS = Path(__file__).with_name("docs")
DOCS = DOCS if DOCS.is_dir() else Path(__file__).parents[2] / "docs"

ANSWER = re.compile(r"<details><summary>[^\n]*an answer to .*?</details>\n\n", re.DOTALL)
LIBRARY = re.compile(r"<!-- library -->.*?<!-- end -->\n*", re.DOTALL)  # what their package lacks
WRITTEN = "guide/answers.md"  # to the chapters' questions
DERIVATION = re.compile(r"<!-- derivation -->.*?<!-- end -->", re.DOTALL)
LINK = re.compile(r"\[([^\[\]]+)\]\((?!http)([^)#]+)[^)]*\)")
# `explain` is not in their package. Ours can look at their Tensors.
IMPORT = re.compile(r"^(from|import) minitransformer\b(?! import explain)", re.MULTILINE)


def on_their_engine(text: str) -> str:
    return IMPORT.sub(rf"\1 {PACKAGE}", text)


def pages(formulas: bool) -> dict[str, str | bytes]:
    """Each file, by its path in the student's folder."""
    paths = [*(DOCS / "guide").rglob("*.md"), *(DOCS / "pictures").glob("*.*"), DOCS / "api.md"]
    paths.remove(DOCS / WRITTEN)
    paths.remove(DOCS / "guide/exercises.md")  # they are on micro.py, which holds the answers
    names = {f"docs/{path.relative_to(DOCS).as_posix()}": path for path in paths}

    def edited(name: str) -> str:
        def link(match: re.Match[str]) -> str:
            target = posixpath.normpath(posixpath.join(name, "..", match[2]))
            return match[0] if target in names else match[1]

        text = ANSWER.sub("", LIBRARY.sub("", names[name].read_text("utf-8")))
        text = text if formulas else DERIVATION.sub("*Derive this gradient yourself.*", text)
        return on_their_engine(LINK.sub(link, text))

    return {x: edited(x) if x.endswith(".md") else names[x].read_bytes() for x in names}
