"""Tensor's operators and methods, indexing and joining."""

import operator

import numpy as np
import torch
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import minitransformer as mt

from .cases import (
    OPS,
    SIZES,
    Case,
    along_axis,
    binary,
    booleans,
    broadcastable,
    op,
    reduction,
    shapes,
    unary,
)

OPS |= {
    "add": binary(operator.add),
    "subtract": binary(operator.sub),
    "multiply": binary(operator.mul),
    "divide": binary(operator.truediv, positive=(1,)),
    "variable_power": binary(operator.pow, positive=(0,)),
    "maximum": binary(mt.maximum, torch.maximum),
    "negative": lambda draw: Case([draw(shapes())], operator.neg),
    "numbers": lambda draw: Case([draw(shapes())], lambda x: 2 - 3 / (1 + 2**x) * np.sqrt(2)),
    **{name: unary(name) for name in ("exp", "sin", "cos", "tanh", "sigmoid", "abs", "relu")},
    **{name: unary(name, positive=(0,)) for name in ("log", "sqrt")},
    "sum": reduction("sum", torch.sum),
    "mean": reduction("mean", torch.mean),
    "var": reduction("var", lambda x, **options: torch.var(x, correction=0, **options)),
    "max": reduction("max", torch.amax),
    "min": reduction("min", torch.amin),
    "swapaxes": along_axis(*[lambda x, axis: x.swapaxes(0, axis)] * 2),
    "astype": lambda draw: Case(
        [draw(shapes())], lambda x: x.astype(np.float64).astype(x.dtype), lambda x: x + 0
    ),
    "to": lambda draw: Case([draw(shapes())], lambda x: x.to("cpu").to(x.device), lambda x: x + 0),
}


@op
def power(draw):
    n = draw(st.sampled_from([0, 1, 2, 3, -1, 0.5]))
    return Case([draw(shapes())], lambda x: x**n, positive=(0,) if n in (-1, 0.5) else ())


@op
def matmul(draw):
    signature = np.matmul.signature
    found = draw(hnp.mutually_broadcastable_shapes(signature=signature, max_dims=2, max_side=3))
    return Case(list(found.input_shapes), operator.matmul)


@op
def where(draw):
    *inputs, shape = broadcastable(draw, 3)
    mask = np.asarray(booleans(draw, shape))
    return Case(
        inputs, lambda *xy: mt.where(mask, *xy), lambda *xy: torch.where(torch.tensor(mask), *xy)
    )


@op
def reshape(draw):
    shape = draw(shapes())
    new = draw(st.sampled_from([(-1,), (1, *shape[::-1])]))
    return Case([shape], lambda x: x.reshape(new))


@op
def transpose(draw):
    shape = draw(shapes(1))
    axes = draw(st.permutations(range(-len(shape), 0)))
    return Case([shape], lambda x: x.transpose(axes), lambda x: x.permute(*axes))


@op
def broadcast_to(draw):
    shape, other = broadcastable(draw)
    full = np.broadcast_shapes(shape, other)
    return Case([shape], lambda x: np.broadcast_to(x, full), lambda x: x.expand(full))


def indexing(shape, index):
    """Torch lacks negative steps, so it looks up the places that NumPy picks."""
    places = torch.tensor(np.array(np.arange(np.prod(shape, dtype=int)).reshape(shape)[index]))
    return Case([shape], lambda x: x[index], lambda x: x.reshape(-1)[places])


@op
def basic_index(draw):
    shape = draw(shapes())
    return indexing(shape, draw(hnp.basic_indices(shape, allow_newaxis=True)))


@op
def array_index(draw):
    shape = draw(shapes(1))
    arrays = draw(hnp.integer_array_indices(shape, result_shape=shapes(1, 2)))
    forms = [st.sampled_from([x, x.tolist(), slice(None), 0]) for x in arrays]
    return indexing(shape, tuple(draw(form) for form in forms))


@op
def boolean_index(draw):
    shape = draw(shapes(1))
    first = draw(st.integers(0, len(shape) - 1))
    mask = booleans(draw, shape[first : draw(st.integers(first + 1, len(shape)))])
    return indexing(shape, (*[slice(None)] * first, mask))


@op
def concatenate(draw):
    shape = draw(shapes(1))
    axis = draw(st.integers(-len(shape), -1))
    sizes = draw(st.lists(SIZES, min_size=1, max_size=3))
    inputs = [(*shape[:axis], n, *shape[axis:][1:]) for n in sizes]
    return Case(inputs, lambda *xs: mt.concatenate(xs, axis), lambda *xs: torch.cat(xs, axis))


@op
def stack(draw):
    shape = draw(shapes())
    axis = draw(st.integers(-len(shape) - 1, len(shape)))
    return Case([shape] * 2, lambda *xs: mt.stack(xs, axis), lambda *xs: torch.stack(xs, axis))
