"""Reverse-mode automatic differentiation. Read graph.py, then rules.py, then tensor.py."""

from . import functions  # noqa: F401  (importing them fills the table in dispatch.py)
