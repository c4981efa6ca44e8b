"""The Transformer of "Attention Is All You Need" (Vaswani et al., 2017), whole, in one file.

    python micro.py [--device cpu|cuda] [--seed N]

It checks its own gradients, and then learns to copy sequences of digits. It needs only NumPy, and
CuPy for a GPU. Read it from the top. Section numbers, such as §3.2, are the paper's.

    1. The engine    2. The ops    3. The model    4. Learning    5. The check    6. The copy task
"""

from __future__ import annotations

import argparse
import importlib
import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

Array = Any  # an array of NumPy's or of CuPy's
Pullback = Callable[[Array], tuple[Array, ...]]

xp: Any = np  # the library that holds the arrays: NumPy, or on a GPU CuPy, which imitates it
rng = np.random.default_rng()  # for the first weights, the data and dropout

# A token is one symbol of a sequence, known by its id. PAD fills up a sequence that is short.
PAD, START, END, ZERO = range(4)  # the digit d has the id ZERO + d
VOCAB_SIZE = ZERO + 10


# 1. The engine
#
# The loss is one number that says how wrong the model is. To lower it, we need its gradient with
# respect to each weight. Below, "the gradient of x", or dx, means ∂loss/∂x. It has x's shape.
#
# Each operation (op) gives its result y together with a *pullback*: a function that takes dy and
# returns the gradient of each input, dxⱼ = Σᵢ dyᵢ·∂yᵢ/∂xⱼ. For y = 3x, it returns 3·dy. The chain
# rule is then a matter of calling the pullbacks in reverse order, from the loss to the weights.

clock = itertools.count()


class Tensor:
    """An array that remembers how it was made. A weight or a constant has no parents."""

    def __init__(self, data: Array, parents: Any = (), pullback: Pullback = lambda _: ()) -> None:
        self.data = xp.asarray(data)
        self.parents = parents  # the Tensors that went into the op that made it
        self.pullback = pullback
        self.number = next(clock)  # so a Tensor is always newer than its parents

    def __add__(self, other: Tensor) -> Tensor:
        return add(self, other)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.data})"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape


class Parameter(Tensor):
    """A weight: a Tensor that training changes. A model may hold other Tensors too."""


def backward(root: Tensor, grad: Array) -> dict[Tensor, Array]:
    """Given the gradient of `root`, find the gradient of every Tensor that it was made from."""
    grads = {root: grad}
    for tensor in newest_first(root):
        # Every op that used this Tensor is newer and has had its turn, so its gradient is whole.
        shares = tensor.pullback(grads[tensor])
        for parent, share in zip(tensor.parents, shares, strict=True):
            # A Tensor that was used twice gets the sum of both gradients.
            grads[parent] = grads.get(parent, 0) + unbroadcast(share, parent.shape)
    return grads


def newest_first(root: Tensor) -> list[Tensor]:
    """`root`, its parents, their parents, and so on."""
    seen, stack = {root}, [root]
    while stack:
        for parent in stack.pop().parents:
            if parent not in seen:
                seen.add(parent)
                stack.append(parent)
    return sorted(seen, key=lambda tensor: tensor.number, reverse=True)


def unbroadcast(grad: Array, shape: tuple[int, ...]) -> Array:
    """Sum a gradient down to `shape`.

    To add a bias of shape (d,) to x of shape (batch, length, d), NumPy in effect copies the bias
    to every token. The gradients of copies add up, so we sum over each axis of copying.
    """
    while grad.ndim > len(shape):  # axes that broadcasting put in front
        grad = grad.sum(axis=0)
    for axis, size in enumerate(shape):
        if size == 1:  # axes that it may have stretched
            grad = grad.sum(axis=axis, keepdims=True)
    return grad


def op(rule: Callable[..., tuple[Array, Pullback]]) -> Callable[..., Tensor]:
    """Turn a function on arrays, which returns (value, pullback), into a function on Tensors.

    Its positional arguments are Tensors. Its keyword arguments are passed on as they are, and
    get no gradient.
    """

    def on_tensors(*inputs: Tensor, **options: Any) -> Tensor:
        value, pullback = rule(*[x.data for x in inputs], **options)
        return Tensor(value, inputs, pullback)

    return on_tensors


# 2. The ops
#
# Under `@op`, the body of a function sees arrays, while its callers give Tensors and get one back.
# A pullback returns a tuple, with one gradient for each positional input. It may ignore
# broadcasting, which `backward` undoes.


@op
def add(a: Array, b: Array) -> tuple[Array, Pullback]:
    return a + b, lambda dy: (dy, dy)


@op
def scale(x: Array, *, by: float) -> tuple[Array, Pullback]:
    return x * by, lambda dy: (dy * by,)


@op
def relu(x: Array) -> tuple[Array, Pullback]:
    return xp.maximum(x, 0), lambda dy: (dy * (x > 0),)


@op
def reshape(x: Array, *, shape: tuple[int, ...]) -> tuple[Array, Pullback]:
    return x.reshape(shape), lambda dy: (dy.reshape(x.shape),)


@op
def swapaxes(x: Array, *, axes: tuple[int, int]) -> tuple[Array, Pullback]:
    return x.swapaxes(*axes), lambda dy: (dy.swapaxes(*axes),)


@op
def matmul(a: Array, b: Array) -> tuple[Array, Pullback]:
    """y[i, j] = Σₖ a[i, k]·b[k, j], so da[i, k] = Σⱼ dy[i, j]·b[k, j], and likewise for db."""
    return a @ b, lambda dy: (dy @ b.swapaxes(-1, -2), a.swapaxes(-1, -2) @ dy)


@op
def linear(x: Array, weight: Array) -> tuple[Array, Pullback]:
    """y = x @ Wᵀ, for W of shape (out, in). It is matmul, with the tokens as rows of one matrix."""
    rows = x.reshape(-1, x.shape[-1])  # (tokens, in)
    y = rows @ weight.T  # (tokens, out)

    def pullback(dy: Array) -> tuple[Array, Array]:
        dy = dy.reshape(y.shape)
        return (dy @ weight).reshape(x.shape), dy.T @ rows

    return y.reshape(*x.shape[:-1], len(weight)), pullback


@op
def getitem(x: Array, *, index: Array) -> tuple[Array, Pullback]:
    """y = x[index]. A row of x collects the gradient of every place that read it."""

    def pullback(dy: Array) -> tuple[Array]:
        dx = xp.zeros_like(x)
        xp.add.at(dx, index, dy)  # dx[index] += dy would count a repeated row only once
        return (dx,)

    return x[index], pullback


@op
def softmax(x: Array) -> tuple[Array, Pullback]:
    """pᵢ = exp(xᵢ) / Σⱼ exp(xⱼ), along the last axis.

    ∂pᵢ/∂xⱼ = pᵢ(δᵢⱼ − pⱼ), where δᵢⱼ is 1 if i = j, and otherwise 0. Multiplying by dpᵢ and summing
    over i gives dxⱼ = pⱼ(dpⱼ − Σᵢ pᵢ·dpᵢ).
    """
    exps = xp.exp(x - x.max(axis=-1, keepdims=True))  # the shift cancels, and stops overflow
    p = exps / exps.sum(axis=-1, keepdims=True)
    return p, lambda dp: (p * (dp - (p * dp).sum(axis=-1, keepdims=True)),)


@op
def layer_norm(x: Array, weight: Array, bias: Array) -> tuple[Array, Pullback]:
    """y = n·weight + bias, where n = (x − μ) / σ gives each token mean 0 and variance 1.

    Over d features, ∂μ/∂xⱼ = 1/d and ∂σ/∂xⱼ = nⱼ/d. So ∂nᵢ/∂xⱼ = (δᵢⱼ − 1/d − nᵢnⱼ/d) / σ, and
    dx = (dn − mean(dn) − n·mean(dn·n)) / σ: a direct term, one through μ, and one through σ.
    """
    centred = x - x.mean(axis=-1, keepdims=True)
    sigma = xp.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5)  # never 0
    n = centred / sigma

    def pullback(dy: Array) -> tuple[Array, Array, Array]:
        dn = dy * weight
        through_mean = dn.mean(axis=-1, keepdims=True)
        through_sigma = n * (dn * n).mean(axis=-1, keepdims=True)
        return (dn - through_mean - through_sigma) / sigma, dy * n, dy

    return n * weight + bias, pullback


@op
def dropout(x: Array, *, rate: float, seed: int) -> tuple[Array, Pullback]:
    """Zero each element with probability `rate`, and scale up the rest to keep the mean (§5.4)."""
    keep = xp.asarray(np.random.default_rng(seed).random(x.shape) >= rate)
    return x * keep / (1 - rate), lambda dy: (dy * keep / (1 - rate),)


# 3. The model
#
# The source is the input sequence, and the target is the wanted output. The encoder turns the
# source's tokens into vectors, called the memory. The decoder reads the target so far, looks at
# the memory, and predicts the next token. Between layers, each token is a vector of d_model
# numbers, so x is (batch, length, d_model). `rate` is dropout's: 0.1 in training, and otherwise 0.
#
# Tokens look at each other through attention. Each makes three vectors: a query (what it seeks), a
# key (what it offers) and a value (what it hands over). A query scores each key by a dot product,
# and softmax turns the scores into the weights of an average of the values.


def xavier_uniform(fan_out: int, fan_in: int) -> Parameter:
    """A random matrix, at a scale that keeps signals and gradients steady. The paper names none."""
    bound = math.sqrt(6 / (fan_in + fan_out))
    return Parameter(rng.uniform(-bound, bound, (fan_out, fan_in)).astype(np.float32))


def embedding(ids: Array, table: Tensor) -> Tensor:
    """§3.4: each token's vector is its row of a table. (batch, length, d_model)."""
    return getitem(table, index=ids)


def padding_mask(ids: Array) -> Array:
    """(batch, 1, 1, keys). A mask is True where a query may look: here, at all but padding."""
    return (ids != PAD)[:, None, None, :]


def causal_mask(length: int) -> Array:
    """(queries, keys). It hides what comes after each query, which must not see its answer."""
    return xp.asarray(np.tri(length, dtype=bool))


def sinusoidal_positions(length: int, d_model: int) -> Tensor:
    """§3.5: (length, d_model). Attention alone cannot tell one order of tokens from another."""
    angles = np.arange(length)[:, None] / 10000 ** (np.arange(0, d_model, 2) / d_model)
    table = np.empty((length, d_model), np.float32)
    table[:, 0::2] = np.sin(angles)
    table[:, 1::2] = np.cos(angles)
    return Tensor(table)


def attention(q: Tensor, k: Tensor, v: Tensor, mask: Array) -> Tensor:
    """§3.2.1: softmax(Q·Kᵀ/√d_k)·V, where d_k is the size of a query, a key or a value."""
    products = matmul(q, swapaxes(k, axes=(-1, -2)))  # (batch, heads, queries, keys)
    scores = scale(products, by=1 / math.sqrt(q.shape[-1]))
    hidden = Tensor(xp.where(mask, 0, -np.inf).astype(np.float32))  # softmax turns −∞ into 0
    return matmul(softmax(scores + hidden), v)  # (batch, heads, queries, d_k)


class MultiheadAttention:
    """§3.2.2: several attentions, or heads, side by side. Each has d_k rows of w_q, w_k and w_v."""

    def __init__(self, d_model: int, heads: int) -> None:
        self.heads = heads
        self.w_q, self.w_k, self.w_v, self.w_o = (xavier_uniform(d_model, d_model) for _ in "QKVO")

    def __call__(self, x: Tensor, other: Tensor, *, mask: Array) -> Tensor:
        """The tokens of x look at those of `other`. In self-attention, the two are the same."""
        q = self.split_heads(linear(x, self.w_q))
        k = self.split_heads(linear(other, self.w_k))
        v = self.split_heads(linear(other, self.w_v))
        heads = swapaxes(attention(q, k, v, mask), axes=(1, 2))  # (batch, length, heads, d_k)
        return linear(reshape(heads, shape=x.shape), self.w_o)

    def split_heads(self, x: Tensor) -> Tensor:
        """(batch, length, d_model) to (batch, heads, length, d_k), where d_k = d_model / heads."""
        return swapaxes(reshape(x, shape=(*x.shape[:2], self.heads, -1)), axes=(1, 2))


class FeedForward:
    """§3.3: two layers with a ReLU between them, for each token by itself."""

    def __init__(self, d_model: int, d_ff: int) -> None:
        self.w_1, self.b_1 = xavier_uniform(d_ff, d_model), Parameter(np.zeros(d_ff, np.float32))
        self.w_2, self.b_2 = xavier_uniform(d_model, d_ff), Parameter(np.zeros(d_model, np.float32))

    def __call__(self, x: Tensor) -> Tensor:
        hidden = relu(linear(x, self.w_1) + self.b_1)  # (batch, length, d_ff)
        return linear(hidden, self.w_2) + self.b_2


class AddAndNorm:
    """§3.1 and §5.4: LayerNorm(x + Dropout(y)), where y is what attention or FeedForward made of x.

    Adding x back, the residual connection, gives gradients a short path to the earlier layers.
    """

    def __init__(self, d_model: int) -> None:
        self.weight = Parameter(np.ones(d_model, np.float32))
        self.bias = Parameter(np.zeros(d_model, np.float32))

    def __call__(self, x: Tensor, y: Tensor, rate: float) -> Tensor:
        y = dropout(y, rate=rate, seed=rng.integers(2**63))
        return layer_norm(x + y, self.weight, self.bias)


class EncoderLayer:
    def __init__(self, d_model: int, d_ff: int, heads: int) -> None:
        self.self_attn, self.norm1 = MultiheadAttention(d_model, heads), AddAndNorm(d_model)
        self.feed_forward, self.norm2 = FeedForward(d_model, d_ff), AddAndNorm(d_model)

    def __call__(self, x: Tensor, padding: Array, rate: float) -> Tensor:
        x = self.norm1(x, self.self_attn(x, x, mask=padding), rate)
        return self.norm2(x, self.feed_forward(x), rate)


class DecoderLayer:
    def __init__(self, d_model: int, d_ff: int, heads: int) -> None:
        self.self_attn, self.norm1 = MultiheadAttention(d_model, heads), AddAndNorm(d_model)
        self.cross_attn, self.norm2 = MultiheadAttention(d_model, heads), AddAndNorm(d_model)
        self.feed_forward, self.norm3 = FeedForward(d_model, d_ff), AddAndNorm(d_model)

    def __call__(self, x: Tensor, memory: Tensor, padding: Array, rate: float) -> Tensor:
        # The target's own padding comes last, so the causal mask hides it from the real tokens.
        x = self.norm1(x, self.self_attn(x, x, mask=causal_mask(x.shape[1])), rate)
        x = self.norm2(x, self.cross_attn(x, memory, mask=padding), rate)
        return self.norm3(x, self.feed_forward(x), rate)


class Transformer:
    def __init__(self, layers: int, d_model: int, d_ff: int, heads: int) -> None:
        self.d_model = d_model
        # §3.4: one table embeds the source and the target, and scores the output. Small entries
        # suit the scores, and `embed` scales them up to the size of the positions.
        table = rng.normal(0, d_model**-0.5, (VOCAB_SIZE, d_model))
        self.table = Parameter(table.astype(np.float32))
        self.encoder = [EncoderLayer(d_model, d_ff, heads) for _ in range(layers)]
        self.decoder = [DecoderLayer(d_model, d_ff, heads) for _ in range(layers)]

    def __call__(self, src: Array, tgt: Array, rate: float = 0.0) -> Tensor:
        """Logits, or scores, for the token after each of `tgt`: (batch, length, vocabulary)."""
        padding = padding_mask(src)
        memory = self.embed(src, rate)
        for encoder_layer in self.encoder:
            memory = encoder_layer(memory, padding, rate)
        x = self.embed(tgt, rate)
        for decoder_layer in self.decoder:
            x = decoder_layer(x, memory, padding, rate)
        return linear(x, self.table)

    def embed(self, ids: Array, rate: float) -> Tensor:
        """Ids of shape (batch, length) to vectors that tell each token and its position."""
        x = scale(embedding(ids, self.table), by=math.sqrt(self.d_model))
        x = x + sinusoidal_positions(ids.shape[1], self.d_model)
        return dropout(x, rate=rate, seed=rng.integers(2**63))


def parameters(part: Any) -> list[Parameter]:
    """Each Parameter that this part of a model holds, once, however deep it lies."""
    if isinstance(part, Tensor):
        return [part] if isinstance(part, Parameter) else []
    members = getattr(part, "__dict__", part)  # an object's attributes, or else the part itself
    members = list(members.values()) if isinstance(members, dict) else members
    if not isinstance(members, list | tuple):
        return []  # a setting, such as a number or None
    return list(dict.fromkeys(w for member in members for w in parameters(member)))


# 4. Learning: the loss, the optimizer and its learning rate


def smoothed_target(ids: Array, size: int, pad_id: int | None, smoothing: float = 0.1) -> Array:
    """§5.4: the probabilities that the model should give, as (batch, length, size).

    The right token gets 1 − smoothing, and the wrong ones share the rest. That keeps the model
    from growing too sure. The paper does not say how they share it; we follow the Annotated
    Transformer. If every id is a real token, `pad_id` is None.
    """
    wrong_tokens = size - 1 if pad_id is None else size - 2
    target = xp.where(ids[..., None] == xp.arange(size), 1 - smoothing, smoothing / wrong_tokens)
    if pad_id is not None:
        target[..., pad_id] = 0  # padding is never an answer
        target[ids == pad_id] = 0  # and where the sequence is over, there is nothing to learn
    return target


@op
def label_smoothed_kl(logits: Array, *, targets: Array, pad_id: Any) -> tuple[Array, Pullback]:
    """The Kullback-Leibler divergence Σ t·(log t − log p), averaged over the real tokens.

    It says how far p = softmax(logits) is from the target t. ∂log pᵢ/∂logitⱼ = δᵢⱼ − pⱼ, so its
    slope is p·Σ t − t. That is p − t for a real token, and 0 for padding.
    """
    t = smoothed_target(targets, logits.shape[-1], pad_id).astype(logits.dtype)
    log_t = xp.log(xp.where(t > 0, t, 1))  # 0·log 0 counts as 0
    shifted = logits - logits.max(axis=-1, keepdims=True)
    log_p = shifted - xp.log(xp.exp(shifted).sum(axis=-1, keepdims=True))
    tokens = t.sum()  # each real token's t sums to 1

    def pullback(dloss: Array) -> tuple[Array]:
        return (dloss * (xp.exp(log_p) * t.sum(axis=-1, keepdims=True) - t) / tokens,)

    return (t * (log_t - log_p)).sum() / tokens, pullback


class Adam:
    """§5.3: each weight moves against its average gradient, divided by that gradient's usual size.

    So a steady gradient moves it by about `lr`, the learning rate, and a wavering one by less.
    """

    def __init__(self, weights: list[Parameter]) -> None:
        self.weights, self.steps = weights, 0
        self.mean = {w: xp.zeros_like(w.data) for w in weights}  # a fading average of the gradient
        self.square = {w: xp.zeros_like(w.data) for w in weights}  # and one of its square

    def step(self, grads: dict[Tensor, Array], lr: float) -> None:
        beta1, beta2, eps = 0.9, 0.98, 1e-9
        self.steps += 1
        for w in self.weights:
            self.mean[w] = beta1 * self.mean[w] + (1 - beta1) * grads[w]
            self.square[w] = beta2 * self.square[w] + (1 - beta2) * grads[w] ** 2
            # Both averages start at 0, so early on they are too small by a factor of 1 − βᵗ.
            mean = self.mean[w] / (1 - beta1**self.steps)
            square = self.square[w] / (1 - beta2**self.steps)
            w.data -= lr * mean / (xp.sqrt(square) + eps)


def noam_rate(step: int, d_model: int, *, warmup: int) -> float:
    """§5.3: the learning rate rises in a line for `warmup` steps, and then falls as 1/√step."""
    return d_model**-0.5 * min(step**-0.5, step * warmup**-1.5)


# 5. The check
#
# A wrong pullback raises no error: the model just learns badly. So we also measure each gradient
# without any calculus, by nudging one number at a time and seeing how the result moves.


def gradcheck(name: str, f: Callable[..., Tensor], inputs: Sequence[Tensor]) -> None:
    """Compare `backward` with (loss(x + ε) − loss(x − ε)) / 2ε, for every element of each input."""
    for x in inputs:
        x.data = x.data.astype(np.float64)  # float32 would round so small a nudge away
    y = f(*inputs)
    # The loss here is Σ y·dy, so that the gradient of y is dy. That is random because a softmax
    # sums to 1: with dy all ones, the loss would be constant, and a pullback of zeros would pass.
    dy = xp.asarray(rng.normal(size=y.shape))
    grads, errors, eps = backward(y, dy), [], 1e-6
    for x in inputs:
        for i in np.ndindex(x.shape):
            centre = float(x.data[i])
            x.data[i] = centre + eps
            above = float((f(*inputs).data * dy).sum())
            x.data[i] = centre - eps
            below = float((f(*inputs).data * dy).sum())
            x.data[i] = centre
            slope = (above - below) / (2 * eps)
            # A steep slope is measured less exactly, so the error is relative, except near 0.
            errors.append(abs(float(grads[x][i]) - slope) / (abs(slope) + 0.01))
    print(f"{name:<18} {len(errors):>3} gradients, largest error {np.max(errors):.0e}")
    if not np.max(errors) < 1e-4:  # written so that NaN fails too
        raise SystemExit(f"the gradient of {name} is wrong")


def check_gradients() -> None:
    def random(*shapes: tuple[int, ...]) -> list[Tensor]:
        return [Tensor(rng.normal(size=shape)) for shape in shapes]

    ids = xp.asarray([[5, 5, 7, END], [9, END, PAD, PAD]])
    gradcheck("add", add, random((2, 3, 4), (3, 1)))
    gradcheck("scale", partial(scale, by=3.0), random((3, 4)))
    gradcheck("relu", relu, random((5, 8)))
    gradcheck("reshape", partial(reshape, shape=(2, 6)), random((3, 4)))
    gradcheck("swapaxes", partial(swapaxes, axes=(0, 1)), random((3, 3, 2)))
    gradcheck("matmul", matmul, random((2, 3, 4), (2, 4, 5)))
    gradcheck("linear", linear, random((2, 3, 4), (5, 4)))
    gradcheck("getitem", partial(getitem, index=ids), random((VOCAB_SIZE, 3)))
    gradcheck("softmax", softmax, random((3, 4)))
    gradcheck("layer_norm", layer_norm, random((2, 3, 4), (4,), (4,)))
    gradcheck("dropout", partial(dropout, rate=0.3, seed=0), random((3, 4)))
    loss = partial(label_smoothed_kl, targets=ids, pad_id=PAD)
    gradcheck("label_smoothed_kl", loss, random((2, 4, VOCAB_SIZE)))
    model = Transformer(layers=1, d_model=4, d_ff=6, heads=2)
    gradcheck("the whole model", lambda *_: loss_of(model, ids, ids), parameters(model))


# 6. The copy task: read 1 to 10 digits, and write them again

LENGTH = 11  # at most 10 digits, and then END


def sequences(count: int) -> Array:
    """(count, LENGTH). Each row is some random digits, then END, then padding."""
    ids = np.full((count, LENGTH), PAD)
    for row in ids:
        length = rng.integers(1, LENGTH)
        row[:length] = ZERO + rng.integers(10, size=length)
        row[length] = END
    return xp.asarray(ids)


def loss_of(model: Transformer, src: Array, targets: Array, rate: float = 0.0) -> Tensor:
    """The decoder reads the right answer one place behind, and predicts all of it at once:

    it reads     START  3  1  4
    to predict   3      1  4  END
    """
    tgt = xp.hstack([xp.full((len(targets), 1), START), targets[:, :-1]])
    return label_smoothed_kl(model(src, tgt, rate), targets=targets, pad_id=PAD)


def train(model: Transformer, steps: int, batch_size: int, warmup: int) -> None:
    adam = Adam(parameters(model))
    for step in range(1, steps + 1):
        ids = sequences(batch_size)
        loss = loss_of(model, ids, ids, rate=0.1)  # to copy, the target is the source
        grads = backward(loss, xp.ones_like(loss.data))  # ∂loss/∂loss = 1
        adam.step(grads, noam_rate(step, model.d_model, warmup=warmup))
        if step == 1 or step % 100 == 0:
            print(f"step {step:>4}  loss {float(loss.data):.3f}")


def greedy(model: Transformer, src: Array) -> Array:
    """With no answer to read, take the likeliest next token, append it, and ask again.

    The paper does a little better, with beam search and an average of its last weights (§6.1).
    """
    tgt = xp.full((len(src), 1), START)
    for _ in range(LENGTH):
        likeliest = model(src, tgt).data[:, -1].argmax(axis=-1)  # (batch,)
        tgt = xp.hstack([tgt, likeliest[:, None]])
    return tgt[:, 1:]


def as_text(ids: list[int]) -> str:
    """One sequence, up to its END. The symbols are in the order of their ids."""
    return "".join("_^$0123456789"[i] for i in ids).partition("$")[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Check the gradients, and learn to copy digits.")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("-f", "--f", help=argparse.SUPPRESS)  # a notebook is started with this
    args = parser.parse_args()
    if args.device == "cuda":
        print("CuPy compiles each GPU kernel at its first use, so a first run is slow to start")
    xp = importlib.import_module("cupy" if args.device == "cuda" else "numpy")
    rng = np.random.default_rng(args.seed)

    check_gradients()

    # The paper's base model has 6 layers, d_model 512, d_ff 2048, 8 heads and a warm-up of 4000.
    model = Transformer(layers=1, d_model=32, d_ff=64, heads=4)
    train(model, steps=1500, batch_size=64, warmup=400)

    src = sequences(1000)
    rows = zip(src.tolist(), greedy(model, src).tolist(), strict=True)
    pairs = [(as_text(a), as_text(b)) for a, b in rows]
    for source, copy in pairs[:5]:
        print(f"{source:>10} -> {copy}")
    print(f"copied {sum(source == copy for source, copy in pairs)} of 1000 new sequences")
