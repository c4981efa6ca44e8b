"""What `check` checks: each primitive, NumPy's functions, each layer, and whole models."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .. import nn
from ..autograd.functions import concatenate, index_add, maximum, stack, where
from ..autograd.functions.reductions import root
from ..autograd.tensor import Tensor, apply, op, tensor
from ..autograd.transforms import grad
from ..models.config import Config
from ..models.language import LanguageModel
from ..models.transformer import Transformer
from ..nn import activations, llama
from ..nn import functional as F
from ..support import streams
from ..support.backend import on_device_of

INF = np.inf
IDS = np.array([[3, 1, 3], [2, 4, 0]])
SOME_BLIND = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [1, 1, 0, 0]], bool)  # one query sees no key
HIDDEN = np.where(SOME_BLIND, 0, -INF).tolist()

# Each op, with the shapes of its inputs. Where they differ, broadcasting is checked too.
PRIMITIVES: dict[str, tuple[Any, ...]] = {
    "add": (lambda x, y: x + y, (2, 1), (3,)),
    "subtract": (lambda x, y: x - y, (2, 3), (3,)),
    "multiply": (lambda x, y: x * y, (2, 1), (1, 3)),
    "divide": (lambda x, y: x / (y * y + 0.5), (2, 3), (2, 1)),
    "negative": (lambda x: -x, (3,)),
    "power": (lambda x: x**3, (3,)),
    "power, of x to the y": (lambda x, y: x.exp() ** y, (2, 3), (3,)),
    "matmul": (lambda x, y: x @ y, (2, 2, 3), (3, 2)),
    "matmul, of vectors": (lambda u, a, v: u @ a @ v, (2,), (2, 3), (3,)),
    "matmul, of a batch and vectors": (lambda u, a, v: u @ a + a @ v, (2,), (3, 2, 2), (2,)),
    "exp": (Tensor.exp, (3,)),
    "log": (lambda x: (x * x + 0.5).log(), (3,)),
    "sqrt": (lambda x: (x * x + 0.5).sqrt(), (3,)),
    "sin": (Tensor.sin, (3,)),
    "cos": (Tensor.cos, (3,)),
    "tanh": (Tensor.tanh, (3,)),
    "sigmoid": (Tensor.sigmoid, (6,)),
    "abs": (Tensor.abs, (6,)),
    "relu": (Tensor.relu, (6,)),
    "astype": (lambda x: x.astype(np.float64), (3,)),
    "to": (lambda x: x.to("cpu").to(x.device), (3,)),
    "where": (lambda x, y: where(x > y, x, 2 * y), (2, 3), (3,)),
    "maximum": (maximum, (2, 3), (3,)),
    "sum": (lambda x: x.sum(axis=1), (2, 3)),
    "max": (lambda x: x.max(axis=0), (3, 2)),
    "min": (Tensor.min, (2, 3)),
    "reshape": (lambda x: x.reshape(3, 2), (2, 3)),
    "transpose": (lambda x: x.transpose(1, 2, 0), (2, 2, 2)),
    "broadcast_to": (lambda x: np.broadcast_to(x, (2, 3)), (3,)),
    "getitem, by slices": (lambda x: x[1:, None, ::-2], (3, 3)),
    "getitem, by repeated indices": (lambda x: x[[0, 0, 1]], (3, 2)),
    "getitem, by booleans": (lambda x: x[SOME_BLIND], (3, 4)),
    "concatenate": (lambda x, y: concatenate([x, y], axis=1), (2, 1), (2, 2)),
}
NUMPY_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "einsum": (lambda x, y: np.einsum("...ii,...ij->...j", x, y), (2, 2, 2), (1, 2, 3)),
    "dot": (np.dot, (2, 3), (2, 3, 1)),
    "outer": (np.outer, (2,), (3,)),
    "tensordot": (lambda x, y: np.tensordot(x, y, (0, 1)), (2, 3), (1, 2)),
    "trace": (np.trace, (2, 3)),
    "diag": (lambda x: np.diag(np.diag(x), 1), (2, 2)),
    "linalg.norm": (lambda x: np.linalg.norm(x) + np.linalg.norm(x, 3, axis=0), (2, 3)),
    "minimum": (np.minimum, (2, 3), (3,)),
    "remainder": (lambda x, y: (4 * x) % y.exp(), (2, 3), (3,)),
    "clip": (lambda x, low: np.clip(x, low, 1.0), (6,), (1,)),
    "logaddexp": (np.logaddexp, (2, 1), (2,)),
    **{f.__name__: (f, (3,)) for f in (np.square, np.expm1, np.arctan, np.sinh, np.cosh)},
    **{f.__name__: (lambda x, f=f: f(x * x + 0.5), (3,)) for f in (np.log1p, np.log2, np.log10)},
    "tan": (lambda x: np.tan(x.tanh()), (3,)),
    **{f.__name__: (lambda x, f=f: f(x, 0), (3, 2)) for f in (np.std, np.prod, np.cumsum, np.sort)},
    "cumsum, along rows": (lambda x: np.cumsum(x, 1), (2, 3)),
    "mean": (lambda x: x.mean(axis=0, keepdims=True), (2, 3)),
    "var": (lambda x: x.var(axis=-1), (2, 3)),
    "stack": (lambda x, y: stack([x, y], axis=-1), (3,), (3,)),
    "squeeze": (np.squeeze, (1, 3)),
    "expand_dims": (lambda x: np.expand_dims(x, -1), (3,)),
    "ravel": (np.ravel, (2, 2)),
    "flatten": (lambda x: x.flatten(), (2, 2)),
    "copy": (lambda x: x.copy(), (3,)),
    "moveaxis": (lambda x: np.moveaxis(x, 0, -1), (2, 1, 3)),
    "split": (lambda x: (parts := np.split(x, 3))[0] * parts[2], (3, 2)),
    "hstack": (lambda x, y: np.hstack([x, y]), (2,), (3,)),
    "vstack": (lambda x, y: np.vstack([x, y]), (2,), (2, 2)),
    "repeat": (lambda x: np.repeat(x, [2, 0, 1]), (3,)),
    **{f.__name__: (lambda x, f=f: f(x, 2), (2, 3)) for f in (np.tile, np.pad, np.roll)},
    **{f.__name__: (f, (2, 3)) for f in (np.flip, np.tril, np.triu)},
    "index_add": (lambda x, y: index_add(x, [0, 2, 0], y), (3, 2), (3, 1)),
    "take_along_axis": (lambda x: np.take_along_axis(x, IDS, 1), (2, 5)),
}
LAYERS: dict[str, tuple[Any, ...]] = {
    "linear": (F.linear, (2, 2, 3), (4, 3), (4,)),
    "linear, frozen": (lambda x: F.linear(x, on_device_of(x, IDS.astype(float))), (2, 2, 3)),
    "embedding": (lambda weight: F.embedding(IDS, weight), (5, 2)),
    "softmax": (F.softmax, (2, 4)),
    "softmax, down columns": (lambda x: F.softmax(x, 0), (3, 3)),
    "softmax, along a middle axis": (lambda x: F.softmax(x, 1), (2, 2, 2)),
    "log_softmax": (F.log_softmax, (2, 4)),
    "log_softmax, down columns": (lambda x: F.log_softmax(x, 0), (3, 3)),
    "layer_norm": (F.layer_norm, (2, 2, 3), (3,), (3,)),
    "rms_norm": (F.rms_norm, (2, 2, 3), (3,)),
    "dropout": (lambda x: F.dropout(x, 0.3), (2, 5)),
    "dropout, at a rate of 0": (lambda x: F.add_dropout(x, x, 0.0), (3,)),
    "dropout, of a residual": (lambda x, y: F.add_dropout(x, y, 0.3), (2, 5), (2, 5)),
    **{
        f.__name__: (op(f), (6,))
        for f in (activations.gelu_tanh, activations.gelu, activations.silu)
    },
    **{
        f"activation, {x}": (partial(F.activation, kind=x, p=0.3), (6,))
        for x in nn.rules.ACTIVATIONS
    },
    "attention": (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, SOME_BLIND, dropout_p=0.2),
        *((2, 3, 2), (2, 4, 2), (2, 4, 3)),
    ),
    "attention, in heads": (lambda x: F.scaled_dot_product_attention(x, x, x), (1, 2, 2, 2)),
    "attention, with a learned mask": (
        lambda mask, q, k: F.scaled_dot_product_attention(q, k, k, mask + HIDDEN, scale=0.3),
        *((3, 4), (3, 2), (4, 2)),
    ),
    "label_smoothed_kl": (lambda logits: F.label_smoothed_kl(logits, IDS), (2, 3, 5)),
    "leaky_relu": (F.leaky_relu, (6,)),
    "softplus": (F.softplus, (3,)),
    "logsumexp": (F.logsumexp, (2, 3)),
    "gated": (lambda x: llama.Gated("silu")(x), (2, 2, 4)),
    "rotate": (lambda x: rotated(x, 3), (2, 2, 4)),
    "cross_entropy": (lambda z: F.cross_entropy(z, IDS[1], 0, label_smoothing=0.1), (3, 5)),
    "nll_loss": (lambda z: F.nll_loss(z, IDS[1], 0), (3, 5)),
    "kl_div": (lambda z, t: F.kl_div(z, t.exp()), (3,), (3,)),
    "mse_loss": (F.mse_loss, (3,), (3,)),
    "binary_cross_entropy_with_logits": (F.binary_cross_entropy_with_logits, (3,), (3,)),
}


def first_slope(f: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: grad(f)(x)[0]


# Where there is no one slope, or finite differences must not be followed, we promise these.
PROMISES: dict[str, tuple[Any, ...]] = {
    "relu, at 0": (Tensor.relu, [0.0], [0]),
    "relu, under an infinite slope": (lambda x: x.relu().sqrt(), [-1.0, 4], [0, 0.25]),
    "abs, at 0": (lambda x: x.abs().sqrt(), [0.0, 1], [0, 0.5]),
    "power, of 0 to the 0": (lambda x: x**0, [0.0], [0]),
    "power, of 0 to the y": (lambda x: x[0] ** x[1:], [0.0, 2, 1, 0], [1, 0, 0, 0]),
    "power, of x to the 0": (first_slope(lambda x: x[0] ** x[1]), [2.0, 0], [0, 0.5]),
    "maximum, at a tie": (lambda x: maximum(x[0], x[1]), [1.0, 1], [0.5, 0.5]),
    "minimum, at a tie": (lambda x: np.minimum(x[0], x[1]), [1.0, 1], [0.5, 0.5]),
    "max, at a tie": (lambda x: x.max(axis=0), [[1.0, 1], [1, 0]], [[0.5, 1], [0.5, 0]]),
    "logaddexp, at -inf": (lambda x: np.logaddexp(x[0], x[1:]), [-INF, -INF, 1], [0.5, 0.5, 1]),
    "logaddexp, at a tie": (first_slope(lambda x: np.logaddexp(*x)), [1.0, 1], [0.25, -0.25]),
    "linalg.norm, its root at 0": (root, [0.0, 1], [0, 0.5]),
    "linalg.norm, twice at 0": (grad(lambda x: root(x).sum()), [0.0, 1], [np.nan, -0.25]),
    "cross_entropy, ignoring a NaN": (
        lambda z: F.cross_entropy(z, [0, -100]),
        [[0, 0], [np.nan, 0]],
        [[-0.5, 0.5], [0, 0]],
    ),
    "embedding, with padding": (lambda w: F.embedding([0, 1], w, 0), [[1.0], [1]], [[0], [1]]),
}
# The rules that a rule calls. If one of those is wrong, that is the cause.
BUILT_ON = {
    "activation": ("relu", "gelu_tanh", "gelu", "silu", "dropout"),
    "add_dropout": ("dropout",),
    "attention": ("softmax", "dropout"),
    "embedding": ("getitem",),
    "gated": ("silu",),
    "masked_softmax": ("softmax",),
    "reduce_min": ("reduce_max",),
}


def rotated(x: Tensor, start: int) -> Tensor:
    cos, sin = on_device_of(x, llama.turns(start + np.arange(x.shape[1]), 4, 100.0))
    return apply(llama.rotate, x, cos=cos, sin=sin, d_k=4)


class Case(NamedTuple):
    name: str
    f: Callable[..., Tensor]
    inputs: list[Tensor]
    nests: bool = False  # whether f takes all that it differentiates as arguments
    promised: Any = None  # the gradient of its sum


def cases(device: str) -> Iterator[Case]:
    """Simple ones come first, so that a fault is found where it is."""
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> Tensor:
        return tensor(rng.standard_normal(shape), requires_grad=True, device=device)

    def module(
        name: str, build: Callable[[], nn.Module], *inputs: Tensor, call: Any = None
    ) -> Case:
        with streams.using(0):
            built = build().astype(np.float64)
        for parameter in built.parameters():  # biases of 0 and gains of 1 would hide mistakes
            parameter.data += 0.2 * rng.standard_normal(parameter.shape)
        built.to(device)
        run = call or (lambda layer: layer(*inputs))
        return Case(name, lambda *_: run(built), [*inputs, *built.parameters()])

    for name, (f, *shapes) in (PRIMITIVES | NUMPY_FUNCTIONS | LAYERS).items():
        yield Case(name, f, [normal(*shape) for shape in shapes], nests=True)
    for name, (f, x, promised) in PROMISES.items():
        yield Case(name, f, [tensor(np.array(x), True, device=device)], promised=promised)

    x, memory = normal(2, 3, 4), normal(2, 2, 4)
    yield module("Linear", lambda: nn.Linear(4, 2), x)
    yield module("Embedding", lambda: nn.Embedding(5, 2), call=lambda layer: layer(IDS))
    yield module("LayerNorm", lambda: nn.LayerNorm(4), x)
    yield module("RMSNorm", lambda: nn.RMSNorm(4), x)
    kinds = nn.ReLU(), nn.GELU(), nn.SiLU(), nn.Tanh(), nn.Sigmoid()
    yield module("Sequential", lambda: nn.Sequential(nn.Linear(4, 3), *kinds), x)
    yield module("Dropout", lambda: nn.Dropout(0.3), x)
    yield module("MultiheadAttention", lambda: nn.MultiheadAttention(4, 2, 0.1), x, memory)
    yield module("TransformerEncoderLayer", lambda: nn.TransformerEncoderLayer(4, 2, 6), x)
    yield module("TransformerDecoderLayer", lambda: nn.TransformerDecoderLayer(4, 2, 6), x, memory)
    # Pre-norm, where the two layers above are post-norm.
    sizes = {"vocab_size": 5, "d_model": 4, "heads": 2}
    config = Config.preset("toy", d_ff=6, dropout=0.1, **sizes)
    yield module("Transformer", lambda: Transformer(config), call=lambda m: m.loss(IDS, IDS, IDS))
    gpt = Config.preset("gpt", decoder_layers=1, d_ff=2, kv_heads=1, **sizes)
    yield module("LanguageModel", lambda: LanguageModel(gpt), call=lambda m: m.loss(IDS, IDS))
