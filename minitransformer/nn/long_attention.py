"""Attention for a long text when no gradient is wanted, a block of queries at a time.

Each query's result is its own, so the whole (queries, keys) array need never exist. Under a causal
mask, a block also leaves out the keys that come after it.
"""

from dataclasses import replace

from ..autograd.functions import concatenate
from ..autograd.tensor import Tensor, apply
from ..support.backend import on_gpu
from ..support.slots import observer
from . import rules
from .masks import Mask

BLOCK = 128  # queries
FEWEST_SCORES = 1 << 20  # with fewer, one pass is as quick


def suits(q: Tensor, k: Tensor, v: Tensor, rate: float) -> bool:
    """An observer, such as `explain.attention_weights`, must see the whole op."""
    scores = q.size // q.shape[-1] * k.shape[-2]
    is_large = scores > FEWEST_SCORES * (64 if on_gpu(q.data) else 1)
    return is_large and not (rate or q.node or k.node or v.node or observer.get())


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Mask) -> Tensor:
    blocks = []
    for start in range(0, q.shape[-2], BLOCK):
        rows, keys = slice(start, start + BLOCK), slice(None)
        if mask.after is not None:
            keys = slice(max(1, start + BLOCK + mask.offset + mask.after))
        array = mask.array
        if array is not None:  # an axis of length 1 stands for all
            array = array[..., rows if array.shape[-2] > 1 else slice(None), keys]
        its_mask = replace(mask, array=array, offset=mask.offset + start)
        parts = q[..., rows, :], k[..., keys, :], v[..., keys, :]
        blocks.append(apply(rules.attention, *parts, mask=its_mask, rate=0.0, seed=0))
    return concatenate(blocks, axis=-2)
