"""The KV cache: what a decoder keeps from one token to the next.

Under the causal mask, a new token changes nothing before it. So the keys and values of
earlier tokens, and of the source, are computed once and kept.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..autograd.tensor import Tensor
from ..support.backend import Array, checked_index
from ..support.slots import replaceable
from .checks import expect


class Cache:
    """Hand the same Cache to each call of a model, with only the new tokens, under `no_grad`."""

    is_a_copy = False

    def __init__(self) -> None:
        self.past: dict[Any, list[Array]] = {}  # by owner: arrays that grow with each token
        self.source: dict[Any, list[Array]] = {}  # by owner: arrays that stay the same

    def extend(self, owner: Any, *new: Tensor, axis: int = -2) -> list[Tensor]:
        """Append `new` to what is cached for `owner`, along the length `axis`, and return all."""
        self.check(owner, new)
        pairs = zip(new, self.past.get(owner, [None] * len(new)), strict=True)
        self.past[owner] = [append(x.data, past=past, axis=axis) for x, past in pairs]
        return [Tensor(x) for x in self.past[owner]]

    def once(self, owner: Any, compute: Callable[[], Sequence[Tensor]]) -> list[Tensor]:
        """Call `compute` the first time only: the source's memory, or its keys and values."""
        if owner not in self.source:
            self.source[owner] = [x.data for x in compute()]
        return [Tensor(x) for x in self.source[owner]]

    def select(self, rows: np.ndarray) -> None:
        """Go on with these rows of the batch, in this order."""
        for store in (self.past, self.source):
            for owner, arrays in store.items():
                store[owner] = [x[checked_index(x, (np.asarray(rows),))] for x in arrays]

    def check(self, owner: Any, new: Sequence[Tensor]) -> None:
        expect(owner in self.past or not self.is_a_copy, "this cache was filled by another model")
        for x in new:
            expect(not x.requires_grad, "a cache keeps no gradients; use it under mt.no_grad()")

    def __deepcopy__(self, memo: Any = None) -> "Cache":
        """For the same model, so the arrays are copied, and their owners are not."""
        new = Cache()
        new.past = {owner: [x.copy() for x in arrays] for owner, arrays in self.past.items()}
        new.source, new.is_a_copy = dict(self.source), bool(self.past)
        return new

    __copy__ = __deepcopy__

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, is_a_copy=bool(state["past"]))


@replaceable
def append(new: Array, *, past: Array | None, axis: int) -> Array:
    return new.copy() if past is None else np.concatenate([past, new], axis=axis)
