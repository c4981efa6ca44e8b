"""Gradient checks for every op, every layer and a whole model. They need only NumPy."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from .. import kernels, nn
from ..autograd.functions import concatenate, maximum, stack, where
from ..autograd.gradcheck import GradcheckError, Passed, gradcheck
from ..autograd.tensor import Tensor, apply, no_grad, tensor
from ..autograd.transforms import grad
from ..models.config import Config
from ..models.language import LanguageModel
from ..models.transformer import Transformer
from ..nn import functional as F
from ..nn import llama
from ..support import streams
from ..support.backend import on_device_of
from ..support.modes import paused

IDS = np.array([[3, 1, 3], [2, 4, 0]])
SOME_BLIND = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [1, 1, 0, 0]], bool)  # one query sees no key

# Each op, with the shapes of its inputs. Where they differ, broadcasting is checked too.
NUMPY_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "einsum": (lambda x, y: np.einsum("...ii,...ij->...j", x, y), (2, 2, 2), (1, 2, 3)),
    "dot": (np.dot, (2, 3), (2, 3, 1)),
    "outer": (np.outer, (2,), (3,)),
    "tensordot": (lambda x, y: np.tensordot(x, y, (0, 1)), (2, 3), (1, 2)),
    "trace": (np.trace, (2, 3)),
    "diag": (lambda x: np.diag(np.diag(x), 1), (2, 2)),
    "linalg.norm": (lambda x: np.linalg.norm(x) + np.linalg.norm(x, 3, axis=0), (2, 3)),
    "minimum": (np.minimum, (2, 3), (3,)),
    "remainder": (lambda x, y: x % y.exp(), (2, 3), (3,)),
    "clip": (lambda x, low: np.clip(x, low, 1.0), (6,), (1,)),
    "logaddexp": (np.logaddexp, (2, 1), (2,)),
    **{f.__name__: (f, (3,)) for f in (np.square, np.expm1, np.arctan, np.sinh, np.cosh)},
    **{f.__name__: (lambda x, f=f: f(x * x + 0.5), (3,)) for f in (np.log1p, np.log2, np.log10)},
    "tan": (lambda x: np.tan(x.tanh()), (3,)),
    **{f.__name__: (lambda x, f=f: f(x, 1), (2, 3)) for f in (np.std, np.prod, np.cumsum, np.sort)},
    "squeeze": (np.squeeze, (1, 3)),
    "expand_dims": (lambda x: np.expand_dims(x, -1), (3,)),
    "ravel": (np.ravel, (2, 2)),
    "flatten": (lambda x: x.flatten(), (2, 2)),
    "copy": (lambda x: x.copy(), (3,)),
    "moveaxis": (lambda x: np.moveaxis(x, 0, -1), (2, 1, 3)),
    "broadcast_to": (lambda x: np.broadcast_to(x, (2, 3)), (3,)),
    "split": (lambda x: (parts := np.split(x, 3))[0] * parts[2], (6,)),
    "hstack": (lambda x, y: np.hstack([x, y]), (2,), (3,)),
    "vstack": (lambda x, y: np.vstack([x, y]), (2,), (2, 2)),
    "repeat": (lambda x: np.repeat(x, [2, 0, 1]), (3,)),
    **{f.__name__: (lambda x, f=f: f(x, 2), (2, 3)) for f in (np.tile, np.pad, np.roll)},
    **{f.__name__: (f, (2, 3)) for f in (np.flip, np.tril, np.triu)},
    "take_along_axis": (lambda x: np.take_along_axis(x, IDS, 1), (2, 5)),
}
OPS: dict[str, tuple[Any, ...]] = {
    "x + y": (lambda x, y: x + y, (2, 1), (3,)),
    "x - y": (lambda x, y: x - y, (2, 3), (3,)),
    "x * y": (lambda x, y: x * y, (2, 1), (1, 3)),
    "x / y": (lambda x, y: x / y.exp(), (2, 3), (2, 1)),
    "-x": (lambda x: -x, (3,)),
    "x ** 3": (lambda x: x**3, (3,)),
    "x ** y": (lambda x, y: x.exp() ** y, (2, 3), (3,)),
    "x @ y": (lambda x, y: x @ y, (2, 2, 3), (3, 2)),
    "vector @ matrix @ vector": (lambda u, a, v: u @ a @ v, (2,), (2, 3), (3,)),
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
    "mean": (lambda x: x.mean(axis=0, keepdims=True), (2, 3)),
    "var": (lambda x: x.var(axis=-1), (2, 3)),
    "max": (lambda x: x.max(axis=1), (2, 3)),
    "min": (Tensor.min, (2, 3)),
    "reshape": (lambda x: x.reshape(3, 2), (2, 3)),
    "transpose": (lambda x: x.transpose(1, 2, 0), (2, 3, 2)),
    "slices": (lambda x: x[1:, None, ::-2], (3, 3)),
    "repeated indices": (lambda x: x[[0, 0, 1]], (3, 2)),
    "boolean indices": (lambda x: x[SOME_BLIND], (3, 4)),
    "concatenate": (lambda x, y: concatenate([x, y], axis=1), (2, 1), (2, 2)),
    "stack": (lambda x, y: stack([x, y], axis=-1), (3,), (3,)),
    "linear": (F.linear, (2, 2, 3), (4, 3), (4,)),
    "embedding": (lambda weight: F.embedding(IDS, weight), (5, 2)),
    "softmax": (F.softmax, (2, 4)),
    "log_softmax": (F.log_softmax, (2, 4)),
    "layer_norm": (F.layer_norm, (2, 4), (4,), (4,)),
    "dropout": (lambda x: F.dropout(x, 0.3), (2, 5)),
    "residual dropout": (lambda x, y: F.add_dropout(x, y, 0.3), (2, 5), (2, 5)),
    "gelu_tanh": (F.gelu_tanh, (6,)),
    "attention": (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, SOME_BLIND, dropout_p=0.2),
        *((2, 3, 2), (2, 4, 2), (2, 4, 3)),
    ),
    "label_smoothed_kl": (lambda logits: F.label_smoothed_kl(logits, IDS), (2, 3, 5)),
    **NUMPY_FUNCTIONS,
    "gelu": (F.gelu, (6,)),
    "silu": (F.silu, (6,)),
    "leaky_relu": (F.leaky_relu, (6,)),
    "softplus": (F.softplus, (3,)),
    "logsumexp": (F.logsumexp, (2, 3)),
    "gated": (lambda x: llama.Gated("silu")(x), (2, 4)),
    "rotate": (lambda x: rotated(x, 3), (2, 2, 4)),
    "rms_norm": (F.rms_norm, (2, 4), (4,)),
    "cross_entropy": (lambda z: F.cross_entropy(z, IDS[1], 0, label_smoothing=0.1), (3, 5)),
    "mse_loss": (F.mse_loss, (3,), (3,)),
    "binary_cross_entropy_with_logits": (F.binary_cross_entropy_with_logits, (3,), (3,)),
    "attention with a learned mask": (
        lambda mask, x: F.scaled_dot_product_attention(x, x, x, mask, scale=0.3),
        *((3, 3), (3, 2)),
    ),
}


def rotated(x: Tensor, start: int) -> Tensor:
    cos, sin = on_device_of(x, llama.turns(start + np.arange(x.shape[1]), 4, 100.0))
    return apply(llama.rotate, x, cos=cos, sin=sin, d_k=4)


class Outcome(NamedTuple):
    cell: str
    failure: str | None = None


def outcome_of(check: Callable[[], Passed], culprit: str) -> Outcome:
    try:
        return Outcome(f"{check().max_error:.1e}")
    except Exception as error:  # an edited rule can fail in any way, and the rest should still run
        return Outcome("FAILED", f"{culprit}: {error}")


class Check(NamedTuple):
    name: str
    f: Callable[..., Tensor]
    inputs: list[Tensor]
    nests: bool  # whether f takes all that it differentiates as arguments

    def outcomes(self, with_kernels: bool) -> list[Outcome | None]:
        """The rule alone; its kernels, even where an edit turned them off; and second order."""
        by_kernel = second = None
        nearby: dict[bytes, Tensor] = {}
        with kernels.use_kernels(False):
            by_rule = outcome_of(
                lambda: self.first_order(nearby), f"the rule of {self.name} is wrong"
            )
        if with_kernels:
            culprit = f"the kernel of {self.name} is wrong"
            culprit = f"{self.name} fails with kernels too" if by_rule.failure else culprit
            is_sound = not by_rule.failure
            by_kernel = outcome_of(lambda: self.by_kernels(nearby if is_sound else {}), culprit)
        if self.nests:
            second = outcome_of(self.second_order, f"the rule of {self.name}, in second order")
        return [by_rule, by_kernel, second]

    def by_kernels(self, nearby: dict[bytes, Tensor]) -> Passed:
        """A kernel's value, with a graph or none, and its gradient must be its unedited rule's."""
        values = []
        for on, mode in ((False, nullcontext), (True, nullcontext), (True, no_grad)):
            with kernels.use_kernels(on), mode(), streams.using(0):
                values.append(self.f(*self.inputs).numpy())
        if not np.allclose(values[0], values[1:], rtol=1e-9, atol=1e-9):
            raise GradcheckError("its value is not the rule's")
        with kernels.use_kernels(True):
            return self.first_order(nearby)

    def first_order(self, nearby: dict[bytes, Tensor]) -> Passed:
        """`nearby` keeps the values for the finite differences, which take most of the time."""

        def f(*inputs: Tensor) -> Tensor:
            if paused.get() < 0:
                return self.f(*inputs)
            if (place := b"".join(x.numpy().tobytes() for x in inputs)) not in nearby:
                nearby[place] = tensor(self.f(*inputs).numpy())
            return nearby[place]

        return gradcheck(f, self.inputs)

    def second_order(self) -> Passed:
        """Checks the gradient of a gradient. The sine keeps that of a linear op from being 0."""
        return gradcheck(grad(lambda *inputs: self.f(*inputs).sin().sum()), self.inputs)


def checks(device: str) -> Iterator[Check]:
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> Tensor:
        return tensor(rng.standard_normal(shape), requires_grad=True, device=device)

    def module(
        name: str, build: Callable[[], nn.Module], *inputs: Tensor, call: Any = None
    ) -> Check:
        with streams.using(0):
            built = build().astype(np.float64)
        for parameter in built.parameters():  # biases of 0 and gains of 1 would hide mistakes
            parameter.data += 0.2 * rng.standard_normal(parameter.shape)
        built.to(device)
        run = call or (lambda layer: layer(*inputs))
        return Check(name, lambda *_: run(built), [*inputs, *built.parameters()], nests=False)

    for name, (f, *shapes) in OPS.items():
        yield Check(name, f, [normal(*shape) for shape in shapes], nests=True)

    x, memory = normal(2, 3, 4), normal(2, 2, 4)
    yield module("Linear", lambda: nn.Linear(4, 2), x)
    yield module("Embedding", lambda: nn.Embedding(5, 2), call=lambda layer: layer(IDS))
    yield module("LayerNorm", lambda: nn.LayerNorm(4), x)
    yield module("RMSNorm", lambda: nn.RMSNorm(4), x)
    activations = nn.ReLU(), nn.GELU(), nn.SiLU(), nn.Tanh(), nn.Sigmoid()
    yield module("Sequential", lambda: nn.Sequential(nn.Linear(4, 3), *activations), x)
    yield module("Dropout", lambda: nn.Dropout(0.3), x)
    yield module("MultiheadAttention", lambda: nn.MultiheadAttention(4, 2, 0.1), x, memory)
    yield module("TransformerEncoderLayer", lambda: nn.TransformerEncoderLayer(4, 2, 6), x)
    yield module("TransformerDecoderLayer", lambda: nn.TransformerDecoderLayer(4, 2, 6), x, memory)
    # Pre-norm, where the two layers above are post-norm.
    config = Config.preset("toy", vocab_size=5, d_model=4, d_ff=6, heads=2, dropout=0.1)
    yield module("Transformer", lambda: Transformer(config), call=lambda m: m.loss(IDS, IDS, IDS))
    gpt = Config.preset(
        "gpt", vocab_size=5, decoder_layers=1, d_model=4, d_ff=2, heads=2, kv_heads=1
    )
    yield module("LanguageModel", lambda: LanguageModel(gpt), call=lambda m: m.loss(IDS, IDS))
