"""Attention's weights, for a program that wants to read them or change them.

Attention is one rule, which keeps its weights to itself. Here they are a Tensor in the graph.
"""

from typing import Any

from ..autograd.tensor import Tensor
from .module import Module


class Pattern(Module):
    """The place for a hook. The weights pass through it: (batch, heads, queries, keys)."""

    def forward(self, weights: Tensor) -> Tensor:
        return weights


PASSES_THROUGH = Pattern.forward


def is_watched(pattern: Any) -> bool:
    """Whether it has a hook, or is a module of the program's own."""
    if not isinstance(pattern, Module):  # a subclass of attention may use the name otherwise
        return False
    is_hooked = pattern.forward_hooks or pattern.forward_pre_hooks
    return bool(is_hooked) or getattr(pattern.forward, "__func__", None) is not PASSES_THROUGH
