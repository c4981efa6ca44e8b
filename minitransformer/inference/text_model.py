"""What a Translator and a Generator share."""

import os
from pathlib import Path
from typing import Any

from ..data.text import Note
from ..hub.export import export
from ..runs.saving import save
from ..support.errors import log_note


class TextModel:
    """A model with its tokenizer."""

    name = ""  # of its folder, or on the hub

    def __init__(self, model: Any, tokenizer: Any, note: Note = log_note) -> None:
        self.model, self.tokenizer, self.note = model.eval(), tokenizer, note

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the present weights as a run folder, which must be new or empty."""
        save(self.model, self.tokenizer, Path(folder))

    def export(self, folder: str | os.PathLike[str]) -> None:
        """Write the present weights as the `export` command does."""
        export(self.model, self.tokenizer, Path(folder))
