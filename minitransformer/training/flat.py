"""All of a model's weights in one buffer, so that Adam and MPI each see a single array."""

import itertools
from typing import Any

import numpy as np

from .. import backend
from ..backend import Array
from ..kernels import replaceable
from ..nn import Module


@replaceable
def accumulate(total: Array, *parts: Array, overwrite: bool) -> None:
    """Lay `parts` end to end, and add them to `total` or write them over it."""
    start = 0
    for part in parts:
        place = total[start : start + part.size].reshape(part.shape)
        if overwrite:
            place[...] = part
        else:
            place += part.astype(total.dtype, copy=False)
        start += part.size


class FlatWeights:
    """Float32 master weights and Adam's moments. The model's parameters become views.

    In 16-bit training they are views of a rounded copy, since an update is often smaller
    than the gap between two 16-bit numbers.
    """

    def __init__(self, model: Module, device: str, dtype: np.dtype) -> None:
        self.names = [name for name, _ in model.named_parameters()]
        self.parameters = model.parameters()
        self.edges = [0, *itertools.accumulate(x.size for x in self.parameters)]
        xp, size = backend.namespace(device), self.edges[-1]
        self.master, self.mean, self.square = (xp.zeros(size, np.float32) for _ in range(3))
        self.working = self.master if dtype == np.float32 else xp.zeros(size, dtype)
        self.load(self.master, {name: x.numpy() for name, x in model.named_parameters()})
        for parameter, view in zip(self.parameters, self.views(self.working), strict=True):
            parameter.replace(view)

    def views(self, flat: Array) -> list[Array]:
        spans = zip(self.parameters, itertools.pairwise(self.edges), strict=True)
        return [flat[start:stop].reshape(x.shape) for x, (start, stop) in spans]

    def named(self, flat: Array) -> dict[str, np.ndarray]:
        """On the host. For the CPU these are views, which the next step changes."""
        return dict(zip(self.names, self.views(backend.to_numpy(flat)), strict=True))

    def load(self, flat: Array, named: dict[str, Any]) -> None:
        for name, view in zip(self.names, self.views(flat), strict=True):
            view[...] = backend.beside(flat, named[name])
        self.refresh()

    def refresh(self) -> None:
        """Bring the model up to date with the master weights."""
        if self.working is not self.master:
            self.working[...] = self.master
        for parameter in self.parameters:
            parameter.mark_written()

    def shards(self, count: int) -> list[slice]:
        """Runs of whole parameters, of about equal size: one for each worker."""
        cuts = np.searchsorted(self.edges, np.linspace(0, self.edges[-1], count + 1))
        return [slice(a, b) for a, b in itertools.pairwise(cuts.tolist()) if a < b]
