"""The rest of the op table: NumPy's everyday functions, and the usual layers' functions."""

import numpy as np
import torch
from hypothesis import strategies as st
from torch.nn import functional as TF

from minitransformer.explain.gradient_checks import rotated
from minitransformer.nn import functional as F
from minitransformer.nn import llama

from .op_table import (
    OPS,
    RATES,
    SIZES,
    Case,
    along_axis,
    binary,
    booleans,
    broadcastable,
    dropped,
    integers,
    op,
    reduction,
    shapes,
)


def elementwise(ours, theirs, positive=()):
    return lambda draw: Case([draw(shapes())], ours, theirs, positive)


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


def an_axis(draw, shape):
    return draw(st.integers(-len(shape), len(shape) - 1))


for name in ("square", "expm1", "arctan", "sinh", "cosh"):
    OPS[name] = elementwise(getattr(np, name), getattr(torch, name))
for name in ("log1p", "log2", "log10"):
    OPS[name] = elementwise(getattr(np, name), getattr(torch, name), positive=(0,))
OPS |= {
    "tan": elementwise(lambda x: np.tan(x.tanh()), lambda x: x.tanh().tan()),
    "minimum": binary(np.minimum, torch.minimum),
    "logaddexp": binary(np.logaddexp, torch.logaddexp),
    "leaky_relu": elementwise(lambda x: F.leaky_relu(x, 0.2), lambda x: TF.leaky_relu(x, 0.2)),
    "softplus": elementwise(lambda x: F.softplus(x, 2, 3), lambda x: TF.softplus(x, 2, 3)),
    "logsumexp": along_axis(F.logsumexp, torch.logsumexp),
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


@op
def rms_norm(draw):
    width = draw(st.integers(2, 6))
    inputs = [(*draw(shapes(0, 2)), width), (width,)]
    return Case(inputs, F.rms_norm, lambda x, w: TF.rms_norm(x, (width,), w, 1e-6))


@op
def gated(draw):
    kind = draw(st.sampled_from(["silu", "gelu"]))
    return Case(
        [(*draw(shapes(0, 2)), 2 * draw(SIZES))],
        llama.Gated(kind),
        lambda x: getattr(TF, kind)(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1],
    )


@op
def rotate(draw):
    """A head turns as complex numbers do."""
    start, length = draw(st.integers(0, 9)), draw(SIZES)

    def theirs(x):
        angles = torch.arange(start, start + length)[:, None] / torch.tensor([1.0, 10.0]).double()
        turns = torch.polar(torch.ones_like(angles), angles).cfloat()  # our table is float32
        turned = torch.complex(x[..., :2], x[..., 2:]) * turns
        return torch.cat([turned.real, turned.imag], -1)

    return Case([(draw(st.integers(1, 2)), length, 4)], lambda x: rotated(x, start), theirs)


REDUCTIONS = st.sampled_from(["mean", "sum", "none"])


@op
def cross_entropy(draw):
    shape, size = draw(shapes(1, 2)), draw(SIZES)
    ids = np.where(booleans(draw, shape), integers(draw, shape, size), -100)
    ids.flat[0] = size - 1
    options = {"reduction": draw(REDUCTIONS), "label_smoothing": draw(RATES)}
    if draw(st.booleans()):
        return Case(
            [(*shape, size)] * 2,
            lambda z, t: F.cross_entropy(z, F.softmax(t), **options),
            lambda z, t: TF.cross_entropy(
                z.movedim(-1, 1), t.softmax(-1).movedim(-1, 1), **options
            ),
        )
    return Case(
        [(*shape, size)],
        lambda z: F.cross_entropy(z, ids, **options),
        lambda z: TF.cross_entropy(z.movedim(-1, 1), torch.tensor(ids), **options),
    )


def loss(name):
    def build(draw):
        how = draw(REDUCTIONS)
        ours, theirs = (lambda *xs, f=f: getattr(f, name)(*xs, reduction=how) for f in (F, TF))
        return Case([draw(shapes())] * 2, ours, theirs)

    return build


OPS |= {name: loss(name) for name in ("mse_loss", "binary_cross_entropy_with_logits")}


@op
def learned_mask(draw):
    queries, keys, d_k, p = draw(SIZES), draw(SIZES), draw(st.integers(1, 2)), draw(RATES)
    return Case(
        [(2, queries, d_k), (2, keys, d_k), (draw(st.sampled_from([queries, 1])), keys)],
        lambda q, k, mask: F.scaled_dot_product_attention(q, k, k, mask, p, scale=0.7),
        lambda q, k, mask: dropped((0.7 * q @ k.mT + mask).softmax(-1), p) @ k,
    )
