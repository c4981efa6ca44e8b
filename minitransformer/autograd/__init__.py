"""Reverse-mode automatic differentiation. Read graph.py, then rules.py, then tensor.py."""

from . import functions, updating  # noqa: F401  (they add methods to Tensor)
