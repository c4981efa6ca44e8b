"""Encoding a large batch for search, as small ones that have little padding and fit the cache."""

from typing import Any

import numpy as np

from ...autograd.tensor import Tensor

GROUP = 768  # tokens


def encode(src_ids: Any, *, model: Any) -> Any:
    """The model's own `encode` runs on each group. Padding, which no query sees, may become 0."""
    if type(src_ids) is not np.ndarray or src_ids.ndim != 2 or src_ids.size < 2 * GROUP:
        return NotImplemented
    if model.tgt_embedding.weight.device != "cpu":
        return NotImplemented
    real = src_ids != model.config.pad_id
    ends = real.shape[1] - real[:, ::-1].argmax(axis=1)
    order = np.argsort(ends, kind="stable")
    group = np.cumsum(ends[order]) // GROUP
    memory: Any = None
    for rows in np.split(order, np.flatnonzero(np.diff(group)) + 1):
        part = model.encode(src_ids[rows, : ends[rows].max()]).data
        if part.shape[:2] != (len(rows), ends[rows].max()):  # an override that adds positions
            return NotImplemented
        if memory is None:
            memory = np.zeros((*src_ids.shape, *part.shape[2:]), part.dtype)
        memory[rows, : part.shape[1]] = part
    return Tensor(memory)
