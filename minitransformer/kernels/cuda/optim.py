"""Launches optim.cu."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...support import backend
from ...support.backend import Array
from ..optimizers import Update
from .launch import accumulator, blocks_for, dense, empty, launch, supported

MOST_BLOCKS = 256  # for one array; past that, each thread loops
ELEMENTS_A_THREAD = 8  # of the largest array, so that the many small ones leave few blocks idle


def addresses(arrays: Iterable[Array]) -> list[int]:
    return [x.data.ptr for x in arrays]


def blocks_each(arrays: Sequence[Array]) -> int:
    return min(blocks_for(-(-max(x.size for x in arrays) // ELEMENTS_A_THREAD)), MOST_BLOCKS)


def launch_over(name: str, arrays: Sequence[Array], *columns: Iterable[int], **rest: Any) -> None:
    """Launch with a table of the arrays' sizes, their addresses, and any further columns."""
    rows = zip((x.size for x in arrays), addresses(arrays), *columns, strict=True)
    table, each = backend.on_device_of(arrays[0], np.array([*rows], np.int64)), blocks_each(arrays)
    launch(name, arrays[0].dtype, each * len(arrays), table=table, blocks_each=each, **rest)


def pack(*parts: Array) -> Any:
    if not supported(*parts):
        return NotImplemented
    *starts, size = itertools.accumulate((part.size for part in parts), initial=0)
    flat = empty(size, np.float32)
    launch_over("pack", [*map(dense, parts)], starts, flat=flat)
    return flat


def squared_norm(*grads: Array) -> Any:
    if not supported(*grads):
        return NotImplemented
    partial = empty(blocks_each(grads) * len(grads), accumulator(grads[0].dtype))
    launch_over("squared_norm", [*map(dense, grads)], partial=partial)
    return partial.sum()


def adam_for_each(*weights: Array, updates: list[Update], **shared: Any) -> Any:
    means, squares = [u.mean for u in updates], [u.square for u in updates]
    if not supported(*weights, *(u.grad for u in updates)) or not supported(*means, *squares):
        return NotImplemented
    wide, (beta1, beta2) = accumulator(weights[0].dtype), shared["betas"]
    if means[0].dtype != wide or not all(
        x.flags.c_contiguous for x in (*weights, *means, *squares)
    ):
        return NotImplemented
    grads, xp = [dense(u.grad) for u in updates], backend.namespace("cuda")
    factors = [
        (u.lr / (1 - beta1**u.step), math.sqrt(1 - beta2**u.step), 1 - u.lr * u.weight_decay)
        for u in updates
    ]
    given = {"factors": xp.asarray(factors, wide), "scale": xp.asarray(shared["scale"], wide)}
    given |= {"mean_rate": 1 - beta1, "square_rate": 1 - beta2, "eps": shared["eps"]}
    launch_over("adam", weights, *map(addresses, (grads, means, squares)), **given)
    return None
