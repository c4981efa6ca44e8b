"""What an entry of the table is, and how its inputs are drawn."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from minitransformer.support import streams

SEED = 5  # of the random stream that each op runs under
SIZES = st.integers(1, 4)
RATES = st.sampled_from([0.0, 0.3])
OPS = {}


@dataclass
class Case:
    shapes: list
    ours: Callable
    theirs: Callable | None = field(default=None, repr=False)  # None: spelled as ours
    positive: tuple = ()  # the inputs that must be
    is_a_derivative: bool = True  # an embedding denies its padding row a gradient on purpose


def shapes(min_dims=0, max_dims=3):
    return hnp.array_shapes(min_dims=min_dims, max_dims=max_dims, max_side=4)


def broadcastable(draw, count=2, max_dims=3):
    found = draw(hnp.mutually_broadcastable_shapes(num_shapes=count, max_dims=max_dims, max_side=3))
    return list(found.input_shapes)


def integers(draw, shape, stop):
    return draw(hnp.arrays(np.int64, shape, elements=st.integers(0, stop - 1), fill=st.nothing()))


def booleans(draw, shape):
    return integers(draw, shape, 3) > 0


def dropped(x, p):
    """Torch's x under the mask that our first dropout draws."""
    with streams.using(SEED):
        keep = streams.keep_mask(streams.new_seed(p), p, tuple(x.shape), "cpu")
    return x * torch.tensor(keep) / (1 - p)


def unary(name, positive=()):
    return lambda draw: Case([draw(shapes())], operator.methodcaller(name), None, positive)


def binary(ours, theirs=None, positive=()):
    return lambda draw: Case(broadcastable(draw), ours, theirs, positive)


def reduction(name, theirs):
    def build(draw):
        shape = draw(shapes(1))
        one = st.integers(-len(shape), len(shape) - 1)
        axis = draw(st.none() | one | hnp.valid_tuple_axes(len(shape), min_size=1))
        dims, keep = tuple(range(len(shape))) if axis is None else axis, draw(st.booleans())
        ours = operator.methodcaller(name, axis=axis, keepdims=keep)
        return Case([shape], ours, lambda x: theirs(x, dim=dims, keepdim=keep))

    return build


def along_axis(ours, theirs):
    def build(draw):
        shape = draw(shapes(1))
        axis = draw(st.integers(-len(shape), len(shape) - 1))
        return Case([shape], lambda x: ours(x, axis), lambda x: theirs(x, axis))

    return build


def elementwise(ours, theirs, positive=()):
    return lambda draw: Case([draw(shapes())], ours, theirs, positive)


def an_axis(draw, shape):
    return draw(st.integers(-len(shape), len(shape) - 1))


def op(build):
    OPS[build.__name__] = build
    return build
