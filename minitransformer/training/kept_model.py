"""model.safetensors. It only gets better as a run goes on, and a finished one is never lost."""

import contextlib
import math

from ..data.text import Note
from ..runs import files
from ..runs.folder import Folder, Run, Weights
from ..support.errors import InputError
from .validations import Result

WORST, UNKNOWN = (-math.inf, 0.0), (math.inf, 0.0)  # as a Result's `standing`


class KeptModel:
    """`step` is where this trainer takes the run up."""

    def __init__(self, folder: Folder, run: Run, select: str, step: int, note: Note) -> None:
        self.folder, self.run, self.step, self.note = folder, run, step, note
        self.standing, self.digest = WORST, ""
        self.finished: int | None = None  # the step at which a run ended with this model
        with contextlib.suppress(InputError):  # there is no model, or it is damaged
            self.digest = files.checksum(files.read_arrays(folder.model)[0], {})
            about = folder.about_model()
            self.finished = about.get("finished", step)  # one that does not say may well be
            if about["scores"]:
                self.standing = Result(step, about["scores"], select).standing
            elif self.finished:
                self.standing = UNKNOWN

    def gives_way_to(self, result: Result | None) -> bool:
        """None stands for weights that have not been validated."""
        return result.standing > self.standing if result else self.standing == WORST

    def replace(
        self, weights: Weights, source: str, result: Result | None, finished: int | None = None
    ) -> None:
        """A model that was finished, or is better, stays under another name.

        A resumed run ends as an unbroken one would, so its end may bring a worse model.
        """
        standing, scores = (result.standing, result.scores) if result else (WORST, {})
        is_better = UNKNOWN > self.standing > standing
        if (self.finished or is_better) and files.checksum(weights, {}) != self.digest:
            name = self.folder.keep_model(self.finished or self.step)
            better = " validates better, and" if is_better else ""
            self.note(f"the earlier model{better} is kept as {name}")
        self.folder.write_model(self.run, weights, source=source, scores=scores, finished=finished)
        self.standing, self.finished = standing, finished
