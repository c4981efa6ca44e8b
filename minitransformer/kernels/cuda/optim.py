"""Launches optim.cu."""

import itertools
import math
from typing import Any

import numpy as np

from ... import backend
from ...backend import Array
from .launch import accumulator, blocks_for, dense, empty, launch, supported

MOST_BLOCKS = 256  # for one array; past that, each thread loops


def accumulate(total: Array, *parts: Array, overwrite: bool) -> Any:
    if not supported(*parts):
        return NotImplemented
    parts = tuple(map(dense, parts))
    sizes = [part.size for part in parts]
    starts = itertools.accumulate(sizes[:-1], initial=0)
    rows = [(part.data.ptr, start, part.size) for part, start in zip(parts, starts, strict=True)]
    table = backend.beside(total, np.array(rows, np.int64))
    each = min(blocks_for(max(sizes)), MOST_BLOCKS)
    options = {"table": table, "total": total, "blocks_each": each, "overwrite": int(overwrite)}
    launch("accumulate", parts[0].dtype, each * len(parts), **options)
    return None


def sum_of_squares(x: Array) -> Any:
    if not supported(x):
        return NotImplemented
    partial = empty(min(blocks_for(x.size), 4 * MOST_BLOCKS), accumulator(x.dtype))
    launch("sum_of_squares", x.dtype, len(partial), x=dense(x), partial=partial, size=x.size)
    return partial.sum()


def adam(
    weight: Array,
    grad: Array,
    mean: Array,
    square: Array,
    *,
    scale: Array,
    lr: float,
    betas: tuple[float, float],
    eps: float,
    step: int,
) -> Any:
    if not supported(weight, grad) or mean.dtype != accumulator(weight.dtype):
        return NotImplemented
    if not all(x.flags.c_contiguous for x in (weight, mean, square)):
        return NotImplemented
    launch(
        *("adam", weight.dtype, blocks_for(weight.size)),
        weight=weight,
        grad=dense(grad),
        mean=mean,
        square=square,
        scale=backend.namespace("cuda").asarray(scale, mean.dtype),
        size=weight.size,
        mean_rate=1 - betas[0],
        square_rate=1 - betas[1],
        step_size=lr / (1 - betas[0] ** step),
        root_correction=math.sqrt(1 - betas[1] ** step),
        eps=eps,
    )
    return None
