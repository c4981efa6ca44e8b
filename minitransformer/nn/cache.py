"""What a decoder keeps from one token to the next.

Under the causal mask, a new token changes nothing before it. So the keys and values of
earlier tokens, and of the source, are computed once and kept.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..autograd.tensor import Tensor
from ..support.backend import Array, on_device_of
from ..support.slots import replaceable
from .checks import expect


class Cache:
    """Hand the same Cache to each call of a model, with only the new tokens, under `no_grad`.

    A sentence may have several rows, next to each other: its hypotheses, which share its source.
    """

    def __init__(self) -> None:
        self.past: dict[Any, Array] = {}  # by owner: (rows, length, ...)
        self.source: dict[Any, Array] = {}  # by owner: (sentences, ...)
        self.kernels: dict[Any, Any] = {}  # what kernels/ has prepared from the weights

    def extend(self, owner: Any, new: Tensor) -> Tensor:
        """All that `owner` has given so far, joined along the length."""
        expect(not new.requires_grad, "a cache keeps no gradients; use it under mt.no_grad()")
        self.past[owner] = append(new.data, past=self.past.get(owner))
        return Tensor(self.past[owner])

    def length_of(self, owner: Any) -> int:
        return self.past[owner].shape[1] if owner in self.past else 0

    def once(self, owner: Any, compute: Callable[[], Tensor]) -> Tensor:
        """Something about the source, which never changes."""
        if owner not in self.source:
            self.source[owner] = compute().data.copy()  # `select` may write to it
        return Tensor(self.source[owner])

    def memory(self, model: Any, src_ids: Any) -> Tensor:
        return self.once(model, lambda: encode(src_ids, model=model))

    def select(self, rows: np.ndarray, sentences: np.ndarray | None = None) -> None:
        """Go on with these rows, in this order. By default each row is a sentence."""
        sentences = rows if sentences is None else sentences
        self.past = {owner: take_rows(x, rows=rows) for owner, x in self.past.items()}
        self.source = {owner: take_rows(x, rows=sentences) for owner, x in self.source.items()}


@replaceable
def append(new: Array, *, past: Array | None) -> Array:
    """`past` is used up, here and in `take_rows`: a kernel may reuse its memory."""
    return new.copy() if past is None else np.concatenate([past, new], axis=1)


@replaceable
def take_rows(past: Array, *, rows: np.ndarray) -> Array:
    return past[on_device_of(past, rows)]


@replaceable
def encode(src_ids: Any, *, model: Any) -> Tensor:
    """Only a call. It is a function so that a kernel can leave out the padding."""
    return model.encode(src_ids)


def passing(cache: Cache | None) -> dict[str, Cache]:
    """`cache=cache`, if there is one. So a subclass that knows of no cache still runs."""
    return {} if cache is None else {"cache": cache}
