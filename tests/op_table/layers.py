"""The functions of layers and losses."""

import numpy as np
import torch
from hypothesis import strategies as st
from torch.nn import functional as TF

import minitransformer as mt
from minitransformer import nn
from minitransformer.checking.cases import rotated
from minitransformer.nn import functional as F
from minitransformer.nn import llama

from ..kernels.comparing import fused_loss, packed_attention
from .cases import (
    OPS,
    RATES,
    SIZES,
    Case,
    along_axis,
    booleans,
    broadcastable,
    dropped,
    elementwise,
    integers,
    op,
    shapes,
)

OPS |= {
    "softmax": along_axis(F.softmax, torch.softmax),
    "log_softmax": along_axis(F.log_softmax, torch.log_softmax),
    "leaky_relu": elementwise(lambda x: F.leaky_relu(x, 0.2), lambda x: TF.leaky_relu(x, 0.2)),
    "softplus": elementwise(lambda x: F.softplus(x, 2, 3), lambda x: TF.softplus(x, 2, 3)),
    "logsumexp": along_axis(F.logsumexp, torch.logsumexp),
}


@op
def frozen_linear(draw):
    shape = draw(shapes(1))
    weight = (np.arange(2 * shape[-1]).reshape(2, -1) / 4 - 1).tolist()
    return Case(
        [shape],
        lambda x: F.linear(x, mt.tensor(weight, dtype=x.dtype, device=x.device)),
        lambda x: TF.linear(x, torch.tensor(weight, dtype=x.dtype)),
    )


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
