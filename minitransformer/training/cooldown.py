"""A cooldown that ends with the run, however long the run is made.

Lengthening a run moves its cooldown. So the checkpoint from which it began is kept, and the longer
run goes on from there. It then ends as one that was that long from the start.
"""

import dataclasses
from typing import Any

from ..data.text import Note
from ..runs import files
from ..runs.folder import Folder, Run, Weights
from ..runs.settings import Settings

Checkpoint = tuple[Weights, dict[str, Any]]


def span(settings: Settings, per_epoch: int) -> list[int] | None:
    """The last step at the full rate, and the last of all. The warm-up is never cut into."""
    last = settings.last_step(per_epoch)
    start = max(settings.warmup, round(last * (1 - (settings.cooldown or 0))))
    return [start, last] if start < last else None


def in_steps(settings: Settings, per_epoch: int) -> Settings:
    """The settings, with `cooldown` turned into a start and an end."""
    if not (steps := span(settings, per_epoch)):
        return settings
    return dataclasses.replace(
        settings, cooldown=None, cooldown_start=steps[0], cooldown_end=steps[1]
    )


def step_to_resume(folder: Folder, run: Run, per_epoch: int, latest: Checkpoint, note: Note) -> int:
    """The latest step, unless it was cooled for a shorter run."""
    step, cooled = latest[1]["progress"]["step"], latest[1].get("cooldown")
    if not cooled or step <= cooled[0] or run.training.last_step(per_epoch) <= cooled[1]:
        return int(step)
    if cooled[0] not in folder.steps_of("checkpoints"):
        note(f"step {cooled[0]}, where the cooldown began, has no checkpoint; the rate rises again")
        return int(step)
    return int(cooled[0])


def go_back(folder: Folder, latest: int, step: int, note: Note) -> None:
    """Forget the checkpoints after `step`, but not the model that they led to."""
    message = f"the run is now longer, so it goes back to step {step}, where its cooldown began"
    if folder.model.exists():
        copy = folder.model.with_stem(f"model-step-{latest}")
        files.write_bytes(copy, folder.model.read_bytes())
        message += f"; the model so far is kept as {copy.name}"
    folder.prune("checkpoints", {x for x in folder.steps_of("checkpoints") if x <= step})
    note(message)
