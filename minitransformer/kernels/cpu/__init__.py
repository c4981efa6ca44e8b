"""Kernels in NumPy alone. docs/performance.md says what each trick is worth."""

from collections.abc import Callable
from typing import Any

from . import attention, decoder, layers, loss, optim, search

KERNELS: dict[str, Callable[..., Any]] = {
    "linear": layers.linear,
    "embedding": layers.embedding,
    "layer_norm": layers.layer_norm,
    "dropout": layers.dropout,
    "add_dropout": layers.add_dropout,
    "activation": layers.activation,
    "attention": attention.attention,
    "multi_head_attention": attention.multi_head_attention,
    "linear_kl": loss.linear_kl,
    "adam": optim.adam,
    "sum_of_squares": optim.sum_of_squares,
    "decoder_for": decoder.decoder_for,
    "best_tokens": search.best_tokens,
}
