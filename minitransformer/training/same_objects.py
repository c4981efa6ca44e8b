"""Resuming with the same model and optimizer, as in a notebook.

They may have gone on past the last checkpoint, which holds only what had changed by then. So each
run leaves behind, in this process, what would take them back to how it found them.
"""

import weakref

from ..runs.folder import Folder
from ..runs.state import Saved, State
from .job import Job

reversals: dict[tuple[str, int], Saved] = {}  # by a folder, and the id of a model or an optimizer


def remember(job: Job, folder: Folder, state: State) -> None:
    reversal = state.reversal()
    for name, owner in (("model", job.model), ("optimizer", job.optimizer)):
        key = str(folder.path.resolve()), id(owner)
        attributes = {k: x for k, x in reversal.attributes.items() if k[0].split(".")[0] == name}
        unsaved = [x for x in reversal.unsaved if x.split(".")[0] == name]
        reversals[key] = Saved(attributes, reversal.arrays if attributes else [], unsaved)
        weakref.finalize(owner, reversals.pop, key, None)


def left_for(job: Job, folder: Folder) -> list[Saved]:
    keys = [(str(folder.path.resolve()), id(x)) for x in (job.model, job.optimizer)]
    return [reversals[key] for key in keys if key in reversals]


def unsaved(job: Job, folder: Folder) -> list[str]:
    """What has changed, and cannot be taken back."""
    return [name for reversal in left_for(job, folder) for name in reversal.unsaved]


def take_back(job: Job, folder: Folder) -> None:
    for reversal in left_for(job, folder):
        State(job.model, job.optimizer).restore(reversal)
