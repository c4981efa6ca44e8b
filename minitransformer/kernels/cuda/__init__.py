"""Kernels in CUDA C, compiled at run time by CuPy. Start reading at common.cu.

Each Python file allocates the outputs and launches the kernels of the .cu files beside it.
Matrix products stay with cuBLAS.
"""

from typing import Any

from . import attention, layers, loss, optim

ALL: list[Any] = [
    *(layers.linear, layers.embedding, layers.layer_norm),
    *(layers.dropout, layers.add_dropout, layers.activation),
    *(attention.attention, attention.multi_head_attention),
    loss.label_smoothed_kl,
    *(optim.adam_for_each, optim.squared_norm, optim.pack),
]
KERNELS = {kernel.__name__: kernel for kernel in ALL}
