"""Reverse-mode automatic differentiation. Read graph.py, then rules.py, then tensor.py."""
