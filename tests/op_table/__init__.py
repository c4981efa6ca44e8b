"""Every op once: how to draw its inputs, and what PyTorch calls it. test_ops.py does the rest."""

from . import layers, numpy_functions, primitives  # noqa: F401  (they fill the table)
from .cases import OPS, SEED

__all__ = ["OPS", "SEED"]
