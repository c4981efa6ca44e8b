"""`np.einsum`, as diagonals, sums and matrix products of two operands at a time."""

import functools
import itertools
import math
import re
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..dispatch import implements
from ..tensor import Tensor, operands
from .products import diagonal

LETTERS = string.ascii_uppercase + string.ascii_lowercase


class Term(NamedTuple):
    x: Tensor
    axes: str  # a letter for each

    def size_of(self, letters: Sequence[str]) -> list[int]:
        return [self.x.shape[self.axes.index(letter)] for letter in letters]

    def arranged(self, *groups: Sequence[str]) -> Tensor:
        """With one axis for each group of letters. A step that changes nothing is left out."""
        order = [self.axes.index(letter) for group in groups for letter in group]
        x = self.x if order == sorted(order) else self.x.transpose(order)
        return reshaped(x, [math.prod(self.size_of(group)) for group in groups])


def reshaped(x: Tensor, shape: list[int]) -> Tensor:
    return x if x.shape == tuple(shape) else x.reshape(shape)


@implements(np.einsum)
def einsum(*args: Any, optimize: Any = None, dtype: Any = None) -> Tensor:
    subscripts, *given = args if isinstance(args[0], str) else from_lists(args)
    tensors = [x if dtype is None else x.astype(dtype) for x in operands(*given)]
    if flips := as_matrix_product(subscripts, tuple([x.shape for x in tensors])):
        a, b = (x.T if flip else x for x, flip in zip(tensors, flips[1:], strict=True))
        return b @ a if flips[0] else a @ b
    inputs, output, stretched = parse(subscripts, tuple(x.shape for x in tensors))
    terms = [Term(*pair) for pair in zip(tensors, inputs, strict=True)]
    terms = [simplified(term, unit) for term, unit in zip(terms, stretched, strict=True)]

    def needed_without(*places: int) -> set[str]:
        return set(output).union(*(t.axes for i, t in enumerate(terms) if i not in places))

    def size_of_product(pair: tuple[int, int]) -> int:
        sizes = {k: n for i in pair for k, n in zip(terms[i].axes, terms[i].x.shape, strict=True)}
        return math.prod(sizes[k] for k in sizes.keys() & needed_without(*pair))

    terms = [summed(term, needed_without(i)) for i, term in enumerate(terms)]
    while len(terms) > 1:
        pairs = list(itertools.combinations(range(len(terms)), 2))
        i, j = min(pairs, key=size_of_product) if len(pairs) > 1 else pairs[0]
        terms[i] = product(terms[i], terms[j], needed_without(i, j))
        del terms[j]
    return terms[0].arranged(*output)


def product(a: Term, b: Term, needed: set[str]) -> Term:
    """(batch, left, summed) @ (batch, summed, right). The outer product is never built."""
    shared = [k for k in a.axes if k in b.axes]
    batch, inner = [k for k in shared if k in needed], [k for k in shared if k not in needed]
    left, right = ([k for k in term.axes if k not in shared] for term in (a, b))
    x, y = a.arranged(*batch, left, inner), b.arranged(*batch, inner, right)
    shape = a.size_of(batch + left) + b.size_of(right)
    return Term(reshaped(x @ y if inner else x * y, shape), "".join(batch + left + right))


def simplified(term: Term, stretched: str) -> Term:
    """A repeated letter is a diagonal. An axis that broadcasting would stretch can go."""
    x, axes = term
    for letter in dict.fromkeys(axes):
        while axes.count(letter) > 1:
            x = diagonal(x, 0, axes.index(letter), axes.index(letter, axes.index(letter) + 1))
            axes = axes.replace(letter, "", 2) + letter
    return summed(Term(x, axes), set(axes) - set(stretched))


def summed(term: Term, needed: set[str]) -> Term:
    if not (unused := tuple(i for i, letter in enumerate(term.axes) if letter not in needed)):
        return term
    return Term(term.x.sum(unused), "".join(k for k in term.axes if k in needed))


@functools.lru_cache(maxsize=256)
def parse(subscripts: str, shapes: tuple[tuple[int, ...], ...]) -> tuple[list[str], str, list[str]]:
    """Each operand's letters, the output's, and each operand's that are stretched from length 1."""
    # NumPy names any mistake, at no cost: these arrays have no elements, or one.
    np.einsum(subscripts, *(np.zeros([int(n == 1) for n in shape]) for shape in shapes))
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    written = left.split(",")
    named = [len(x.replace("...", "")) for x in written]
    counts = [len(shape) - n for n, shape in zip(named, shapes, strict=True)]
    dots = "".join(chr(0x100 + i) for i in range(max(counts)))  # letters that no one can type here
    inputs = [x.replace("...", dots[len(dots) - n :]) for x, n in zip(written, counts, strict=True)]
    if not arrow:
        output = "..." + "".join(sorted(k for k in re.findall(r"\w", left) if left.count(k) == 1))

    sizes: dict[str, int] = {}
    for letters, shape in zip(inputs, shapes, strict=True):
        for letter, n in zip(letters, shape, strict=True):
            if n != 1 and sizes.setdefault(letter, n) != n:
                raise ValueError(f"einsum: the shapes {shapes} do not fit {subscripts!r}")
    stretched = [
        "".join(k for k, n in zip(letters, shape, strict=True) if n == 1 and k in sizes)
        for letters, shape in zip(inputs, shapes, strict=True)
    ]
    return inputs, output.replace("...", dots), stretched


@functools.lru_cache(maxsize=256)
def as_matrix_product(subscripts: str, shapes: Any) -> tuple[bool, bool, bool] | None:
    """Whether to swap two matrices, and to transpose each. Small ones cost less than the search."""
    inputs, output, stretched = parse(subscripts, shapes)
    if [len(set(x)) for x in (*inputs, output)] != [2, 2, 2] or any(stretched):
        return None
    if len(inner := set("".join(inputs)) - set(output)) == 1 and len("".join(inputs)) == 4:
        left, right = output[0] + (k := inner.pop()), k + output[1]
        for swap, wanted in ((False, [left, right]), (True, [right, left])):
            if list(map(set, inputs)) == list(map(set, wanted)):
                return swap, inputs[0] != wanted[0], inputs[1] != wanted[1]
    return None


def from_lists(args: tuple[Any, ...]) -> list[Any]:
    """einsum(a, [0, 1], b, [1, 2], [0, 2]), as a string and the operands."""

    def spell(axes: Sequence[Any]) -> str:
        return "".join("..." if axis is ... else LETTERS[axis] for axis in axes)

    output = "->" + spell(args[-1]) if len(args) % 2 else ""
    return [",".join(map(spell, args[1::2])) + output, *args[: len(args) // 2 * 2 : 2]]
