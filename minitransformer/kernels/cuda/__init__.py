"""Kernels in CUDA C, compiled at run time by CuPy. Start reading at common.cu.

Each Python file allocates the outputs and launches the kernels of the .cu files beside it.
Matrix products stay with cuBLAS.
"""

from collections.abc import Callable
from typing import Any

from . import attention, layers, loss, optim

KERNELS: dict[str, Callable[..., Any]] = {
    "linear": layers.linear,
    "embedding": layers.embedding,
    "layer_norm": layers.layer_norm,
    "dropout": layers.dropout,
    "add_dropout": layers.add_dropout,
    "activation": layers.activation,
    "attention": attention.attention,
    "multi_head_attention": attention.multi_head_attention,
    "label_smoothed_kl": loss.label_smoothed_kl,
    "adam_for_each": optim.adam_for_each,
    "squared_norm": optim.squared_norm,
    "pack": optim.pack,
}
