"""A step in parts: for gradient accumulation, threads, ranks, or float16's loss scale.

Each micro-batch gives a gradient, from a random stream of its own and weighted by its share of
the step's tokens. They are summed in order and applied once. So threads and ranks only decide who
computes which micro-batch, and change no bit of the result.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...autograd import graph
from ...support import streams, workers
from ...support.backend import Array
from ..job import Job
from ..tasks import Batch

# One for each parameter, and last the loss. A frozen or unused parameter has None.
Gradients = list[Array | None]


class MicroBatches:
    def __init__(self, job: Job) -> None:
        self.job, self.ranks, self.scale = job, job.ranks, job.scale
        self.parameters = job.model.parameters()

    def take_step(self, parts: Sequence[Batch], seed: list[int]) -> Array:
        *grads, loss = self.summed(parts, seed)
        if grads := self.scale.undone(grads) if self.scale else grads:
            for parameter, grad in zip(self.parameters, grads, strict=True):
                parameter.grad = grad
            self.job.optimizer.step()
            self.job.optimizer.zero_grad()
        return loss

    def summed(self, parts: Sequence[Batch], seed: list[int]) -> Gradients:
        ranks, pool, sizes = self.ranks, workers.current(), [*map(self.job.task.size_of, parts)]
        total: Gradients = [None] * (len(self.parameters) + 1)

        def compute(index: int) -> Gradients:
            if index >= len(parts):  # this rank was left with no micro-batch
                return [None] * len(total)
            with streams.using([*seed, index]):
                return self.gradients(parts[index], sizes[index] / sum(sizes))

        rounds = range(ranks.rank, len(parts) + ranks.rank, ranks.size)
        for first in range(0, len(rounds), pool.size):
            results = pool.map(compute, rounds[first : first + pool.size])
            while results:  # and not `for`, so that each is freed once it is added
                if ranks.size > 1:
                    total = ranks.add_arrays(total, results.pop(0), self.parameters)
                elif total[-1] is None:
                    total = results.pop(0)
                else:
                    add_into(total, results.pop(0))
        return total

    def gradients(self, part: Batch, share: float) -> Gradients:
        loss = self.job.loss(self.job.model, part)
        start = np.ones_like(loss.data) * (share * (self.scale.value if self.scale else 1.0))
        # Not `loss.backward()`: the threads would add into `.grad` in any order.
        found: Any = graph.backward(loss.node, start) if loss.node else {}
        return [*(found.get(x.node) for x in self.parameters), loss.data * share]


def add_into(total: Gradients, more: Gradients) -> None:
    """Each worker takes some of the parameters. `more` is emptied on the way, to save memory."""

    def add(i: int) -> None:
        if (grad := more[i]) is not None:
            total[i], more[i] = grad if total[i] is None else total[i] + grad, None

    workers.current().map(add, range(len(total)))
