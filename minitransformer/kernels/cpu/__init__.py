"""Kernels in NumPy alone. docs/performance.md says what each trick is worth."""

from collections.abc import Callable
from typing import Any

from . import attention, cache, layers, llama, loss, optim, search

KERNELS: dict[str, Callable[..., Any]] = {
    "linear": layers.linear,
    "layer_norm": layers.layer_norm,
    "dropout": layers.dropout,
    "add_dropout": layers.add_dropout,
    "activation": layers.activation,
    "attention": attention.attention,
    "multi_head_attention": attention.multi_head_attention,
    "weighted_cross_entropy": loss.weighted_cross_entropy,
    "rms_norm": llama.rms_norm,
    "gated": llama.gated,
    "rotate": llama.rotate,
    "linear_kl": loss.linear_kl,
    "adam_for_each": optim.adam_for_each,
    "squared_norm": optim.squared_norm,
    "append": cache.append,
    "best_tokens": search.best_tokens,
}
