"""What a Translator and a Generator share. The imports wait, since the engine needs only NumPy."""

import os
from pathlib import Path
from typing import Any


class Loaded:
    model: Any
    tokenizer: Any

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the present weights as a run folder, which must be new or empty."""
        from .saving import save

        save(self, Path(folder))

    def export(self, folder: str | os.PathLike[str]) -> None:
        """Write the present weights as the `export` command does."""
        from .export import export

        export(self, Path(folder))
