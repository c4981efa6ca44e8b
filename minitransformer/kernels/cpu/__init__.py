"""Kernels in NumPy alone."""

from typing import Any

from . import attention, cache, layers, llama, loss, optim, search

ALL: list[Any] = [
    *(layers.linear, layers.layer_norm, layers.dropout, layers.add_dropout, layers.activation),
    *(attention.attention, attention.multi_head_attention),
    *(loss.weighted_cross_entropy, loss.linear_kl),
    *(llama.rms_norm, llama.gated, llama.rotate),
    *(optim.adam_for_each, optim.squared_norm),
    layers.embedding,
    cache.append,
    search.best_tokens,
]
KERNELS = {kernel.__name__: kernel for kernel in ALL}
