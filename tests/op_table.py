"""Every op once: how to draw its inputs, and what PyTorch calls it. test_ops.py does the rest."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from torch.nn import functional as TF

import minitransformer as mt
from minitransformer import nn
from minitransformer.nn import functional as F
from minitransformer.support import streams

from .kernels.twins import fused_loss, packed_attention

SEED = 5  # of the random stream that each op runs under
SIZES = st.integers(1, 4)
RATES = st.sampled_from([0.0, 0.3])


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


OPS = {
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
    "softmax": along_axis(F.softmax, torch.softmax),
    "log_softmax": along_axis(F.log_softmax, torch.log_softmax),
    "swapaxes": along_axis(*[lambda x, axis: x.swapaxes(0, axis)] * 2),
    "astype": lambda draw: Case(
        [draw(shapes())], lambda x: x.astype(np.float64).astype(x.dtype), lambda x: x + 0
    ),
    "to": lambda draw: Case([draw(shapes())], lambda x: x.to("cpu").to(x.device), lambda x: x + 0),
}


def op(build):
    OPS[build.__name__] = build
    return build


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
    return Case([shape], lambda x: x.transpose(*axes), lambda x: x.permute(*axes))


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


@op
def linear(draw):
    shape, out = draw(shapes(1)), draw(SIZES)
    return Case([shape, (out, shape[-1]), (out,)][: draw(st.integers(2, 3))], F.linear, TF.linear)


@op
def embedding(draw):
    ids, pad = (
        np.asarray(integers(draw, draw(shapes(0, 2)), 4)),
        draw(st.sampled_from([None, 0, -1])),
    )
    case = Case([(4, draw(SIZES))], lambda w: F.embedding(ids, w, pad))
    case.theirs = lambda w: TF.embedding(torch.tensor(ids), w, pad)
    case.is_a_derivative = pad is None
    return case


@op
def layer_norm(draw):
    width = draw(st.integers(3, 6))
    inputs = [(*draw(shapes(0, 2)), width), (width,), (width,)]
    return Case(inputs, F.layer_norm, lambda x, w, b: TF.layer_norm(x, (width,), w, b))


@op
def dropout(draw):
    return Case([draw(shapes())], lambda x: F.dropout(x, 0.4), lambda x: dropped(x, 0.4))


@op
def add_dropout(draw):
    p = draw(RATES)
    return Case(
        [draw(shapes())] * 2, lambda x, y: F.add_dropout(x, y, p), lambda x, y: x + dropped(y, p)
    )


@op
def activation(draw):
    kind, p = draw(st.sampled_from(["relu", "gelu_tanh", "gelu", "silu"])), draw(RATES)
    theirs = getattr(TF, kind, lambda x: TF.gelu(x, approximate="tanh"))
    return Case(
        [draw(shapes())], lambda x: F.activation(x, kind, p), lambda x: dropped(theirs(x), p)
    )


def draw_mask(draw, scores):
    """One of our masks, and the same as numbers to add. Each query sees the first key."""
    kind = draw(st.sampled_from(["boolean", "float", "causal", "none"]))
    shape = tuple(draw(st.sampled_from([n, 1])) for n in scores[:-1]) + scores[-1:]
    visible = booleans(draw, shape) | (np.arange(scores[-1]) == 0)
    added = np.where(visible, 0.0, -np.inf)
    if kind == "float":
        added = added + integers(draw, shape, 3)
        return added, added
    if kind == "causal":
        return nn.Mask(visible, after=0), np.where(np.tri(*scores[-2:]), added, -np.inf)
    return (visible, added) if kind == "boolean" else (None, np.zeros((1, 1)))


def torch_attention(q, k, v, added, p):
    scores = q @ k.mT / q.shape[-1] ** 0.5 + torch.tensor(added, dtype=q.dtype)
    batch = torch.broadcast_shapes(scores.shape[:-2], v.shape[:-2])
    return dropped(scores.softmax(-1).expand(*batch, -1, -1), p) @ v


@op
def attention(draw):
    batches, p = broadcastable(draw, 3, max_dims=2), draw(RATES)
    queries, keys, d_k, d_v = (draw(SIZES) for _ in range(4))
    mask, added = draw_mask(draw, (*np.broadcast_shapes(*batches), queries, keys))
    ends = [(queries, d_k), (keys, d_k), (keys, d_v)]
    return Case(
        [batch + end for batch, end in zip(batches, ends, strict=True)],
        lambda *qkv: F.scaled_dot_product_attention(*qkv, mask, p),
        lambda *qkv: torch_attention(*qkv, added, p),
    )


@op
def multi_head_attention(draw):
    batch, heads, d_k = (draw(st.integers(1, 2)) for _ in range(3))
    widths, p, d = draw(st.sampled_from([(3,), (1, 2)])), draw(RATES), heads * d_k
    queries = draw(SIZES)
    keys = queries if len(widths) == 1 else draw(SIZES)
    mask, added = draw_mask(draw, (batch, heads, queries, keys))

    def theirs(*packed):
        parts = (part for x in packed for part in x.split(d, -1))
        qkv = [part.unflatten(-1, (heads, d_k)).transpose(1, 2) for part in parts]
        return torch_attention(*qkv, added, p).transpose(1, 2).flatten(2)

    return Case(
        [(batch, keys if i else queries, width * d) for i, width in enumerate(widths)],
        lambda *packed: packed_attention(*packed, heads=heads, mask=mask, p=p),
        theirs,
    )


def dense_kl(logits, ids, smoothing=0.1, pad_id=0):
    """The loss by its definition, on a dense target."""
    ids, size = torch.as_tensor(ids).reshape(-1), logits.shape[-1]
    others = size - 1 - (pad_id is not None)
    target = torch.full((len(ids), size), smoothing / others, dtype=logits.dtype)
    target[torch.arange(len(ids)), ids] = 1 - smoothing
    if pad_id is not None:
        target[:, pad_id] = 0
        target[ids == pad_id] = 0
    total = TF.kl_div(logits.reshape(-1, size).log_softmax(-1), target, reduction="sum")
    return total / max(1, int((target.sum(1) > 0).sum()))


def draw_loss(draw):
    shape, size = draw(shapes(1, 2)), draw(st.integers(3, 6))
    options = draw(st.sampled_from([0.1, 0.0, 0.4])), draw(st.sampled_from([0, 2, None]))
    return shape, size, (integers(draw, shape, size), *options)


@op
def label_smoothed_kl(draw):
    shape, size, rest = draw_loss(draw)
    return Case(
        [(*shape, size)], lambda z: F.label_smoothed_kl(z, *rest), lambda z: dense_kl(z, *rest)
    )


@op
def linear_kl(draw):
    (shape, size, rest), d = draw_loss(draw), draw(SIZES)
    inputs = [(*shape, d), (size, d)]
    return Case(inputs, lambda x, w: fused_loss(x, w, *rest), lambda x, w: dense_kl(x @ w.T, *rest))
