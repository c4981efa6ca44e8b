"""NumPy's everyday functions, called on Tensors."""

import numpy as np
import torch
from hypothesis import strategies as st

from .cases import (
    OPS,
    SIZES,
    Case,
    along_axis,
    an_axis,
    binary,
    broadcastable,
    elementwise,
    integers,
    op,
    reduction,
    shapes,
)


def moving(build):
    """An op that only moves elements. NumPy says where, so torch looks those places up."""

    def case(draw):
        inputs, f = build(draw)
        sizes = [int(np.prod(shape)) for shape in inputs]
        numbers = np.split(np.arange(1, sum(sizes) + 1), np.cumsum(sizes)[:-1])
        places = np.array(f(*(x.reshape(shape) for x, shape in zip(numbers, inputs, strict=True))))

        def theirs(*xs):
            return torch.cat([xs[0].new_zeros(1), *(x.reshape(-1) for x in xs)])[
                torch.tensor(places)
            ]

        return Case(inputs, f, theirs)

    OPS[build.__name__] = case


for name in ("square", "expm1", "arctan", "sinh", "cosh"):
    OPS[name] = elementwise(getattr(np, name), getattr(torch, name))
for name in ("log1p", "log2", "log10"):
    OPS[name] = elementwise(getattr(np, name), getattr(torch, name), positive=(0,))
OPS |= {
    "tan": elementwise(lambda x: np.tan(x.tanh()), lambda x: x.tanh().tan()),
    "minimum": binary(np.minimum, torch.minimum),
    "remainder": binary(lambda x, y: x % (y * y + 1), lambda x, y: x % (y * y + 1)),
    "logaddexp": binary(np.logaddexp, torch.logaddexp),
    "cumsum": along_axis(np.cumsum, torch.cumsum),
    "sort": along_axis(np.sort, lambda x, axis: x.sort(axis).values),
    "prod": reduction("prod", lambda x, dim, keepdim: prod_over(x, dim, keepdim)),
    "outer": lambda draw: Case(
        [draw(shapes()), draw(shapes(0, 1))], np.outer, lambda x, y: x.ravel().outer(y.ravel())
    ),
}


def prod_over(x, dims, keepdim):
    for dim in np.atleast_1d(dims):
        x = x.prod(int(dim), keepdim=True)
    return x.sum(dims, keepdim=keepdim)


@op
def std(draw):
    shape = tuple(n + 2 for n in draw(shapes(1, 2)))
    axis, ddof = draw(st.none() | st.just(an_axis(draw, shape))), draw(st.integers(0, 1))
    return Case(
        [shape], lambda x: np.std(x, axis, ddof=ddof), lambda x: x.std(axis, correction=ddof)
    )


@op
def clip(draw):
    return Case(
        broadcastable(draw, 3),
        lambda x, low, high: np.clip(x, low - 1, high + 1),
        lambda x, low, high: x.maximum(low - 1).minimum(high + 1),
    )


EINSUMS = {
    "ij,jk->ik": "ij jk", "ij,kj": "ij kj", "ii": "ii", "ii->i": "ii", "iji->j": "iji",
    "iii,i": "iii i", "abcd->bd": "ijkl", "...ij,...jk->...ik": "l1ij kjk", "i...,i": "ijk i",
    "bij,bjk->bik": "1ij ljk", "ij,jk": "i1 jk", "i,j->ji": "i j", "i,i,i": "i i i",
    "ij,jk,kl->li": "ij jk kl", ",ij": " ij", "ba": "ij", "ijk,ikl->": "ijk ikl",
}  # fmt: skip


@op
def einsum(draw):
    subscripts = draw(st.sampled_from(list(EINSUMS)))
    sizes = {letter: draw(st.integers(1, 3)) for letter in "ijkl"} | {"1": 1}
    inputs = [tuple(sizes[k] for k in x) for x in EINSUMS[subscripts].split(" ")]
    return Case(
        inputs, lambda *xs: np.einsum(subscripts, *xs), lambda *xs: torch.einsum(subscripts, *xs)
    )


@op
def dot(draw):
    k, left, right = draw(SIZES), draw(shapes(0, 2)), draw(shapes(0, 2))
    inputs = [(*left, k), (*right[:-1], k, *right[-1:])]
    return Case(inputs, np.dot, lambda x, y: torch.tensordot(x, y, ([-1], [max(y.ndim - 2, 0)])))


@op
def tensordot(draw):
    i, j, k = (draw(st.integers(1, 3)) for _ in range(3))
    axes, other = draw(st.sampled_from([(0, (k,)), (2, (j, k, 2)), (([-1, 0], [0, 1]), (k, i))]))
    return Case(
        [(i, j, k), other],
        lambda *xy: np.tensordot(*xy, axes),
        lambda *xy: torch.tensordot(*xy, axes),
    )


@op
def trace(draw):
    k = draw(st.integers(-2, 2))
    return Case(
        [draw(shapes(2))], lambda x: x.trace(k, -1, 0), lambda x: x.diagonal(k, -1, 0).sum(-1)
    )


@op
def norm(draw):
    shape, keep = draw(shapes(1)), draw(st.booleans())
    order = draw(st.sampled_from([None, 1, 2, 3, -1, np.inf, -np.inf]))
    axis = None if order is None else an_axis(draw, shape)
    return Case(
        [shape],
        lambda x: np.linalg.norm(x, order, axis, keep),
        lambda x: torch.linalg.vector_norm(x, order or 2, axis, keep),
    )


@moving
def diag(draw):
    k = draw(st.integers(-2, 2))
    return [draw(shapes(1, 2))], lambda x: np.diag(x, k)


@moving
def reshaping(draw):
    forms = [np.squeeze, np.ravel, lambda x: x.flatten("F"), lambda x: x.copy()]
    forms += [lambda x: np.expand_dims(x, (0, -1)), lambda x: np.moveaxis(x, 0, -1)]
    return [draw(shapes(1))], draw(st.sampled_from(forms))


@moving
def split(draw):
    shape = draw(shapes(1))
    axis = an_axis(draw, shape)
    cuts = draw(st.sampled_from([shape[axis], [1], [1, 1, 3], [-1], [2, 1]]))
    return [shape], lambda x: np.concatenate(np.split(x, cuts, axis)[::-2], axis)


@moving
def stacking(draw):
    join = draw(st.sampled_from([np.hstack, np.vstack]))
    return [draw(shapes(0, 2))] * 2, lambda *xs: join(xs)


@moving
def repeat(draw):
    shape = draw(shapes(1))
    axis = draw(st.none() | st.just(an_axis(draw, shape)))
    counts = 2 if axis is None else integers(draw, shape[axis], 3)
    return [shape], lambda x: np.repeat(x, counts, axis)


@moving
def tile(draw):
    counts = draw(st.sampled_from([2, (2, 1), (1, 2, 1, 2), (0,)]))
    return [draw(shapes())], lambda x: np.tile(x, counts)


@moving
def pad(draw):
    shape = draw(shapes(1))
    widths = draw(st.sampled_from([1, (2, 0), integers(draw, (len(shape), 2), 3)]))
    return [shape], lambda x: np.pad(x, widths)


@moving
def flip(draw):
    shape = draw(shapes(1))
    axis = draw(st.none() | st.just(an_axis(draw, shape)))
    return [shape], lambda x: np.flip(x, axis)


@moving
def roll(draw):
    shape, shift = draw(shapes(1)), draw(st.integers(-5, 5))
    axis = draw(st.sampled_from([None, an_axis(draw, shape), (0, -1)]))
    return [shape], lambda x: np.roll(x, shift, axis)


@moving
def triangles(draw):
    f, k = draw(st.sampled_from([np.tril, np.triu])), draw(st.integers(-2, 2))
    return [draw(shapes(2))], lambda x: f(x, k)


@moving
def take_along_axis(draw):
    shape = draw(shapes(1))
    axis = an_axis(draw, shape)
    indices = integers(draw, (*shape[:axis], 3, *shape[axis:][1:]), shape[axis]) - 1
    return [shape], lambda x: np.take_along_axis(x, indices, axis)
