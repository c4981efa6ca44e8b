"""Functions of one element at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...support import backend
from ...support.backend import Array
from .. import rules
from ..dispatch import NUMPY, implements
from ..rules import Result
from ..tensor import Tensor, apply, operands, power, raw, tensor


@implements(np.where)
def where(condition: Any, x: Any, y: Any) -> Tensor:
    """Elements of x where `condition` holds, and of y elsewhere."""
    condition = raw(condition)
    device = backend.device_of(condition)
    x, y = (side if device in ("cpu", side.device) else side.to(device) for side in operands(x, y))
    return apply(rules.where, x, y, condition=tensor(condition, device=x.device).data)


@implements(np.maximum)
def maximum(x: Any, y: Any) -> Tensor:
    """The larger of x and y, element by element. A tie shares the gradient."""
    return apply(rules.maximum, *operands(x, y))


@implements(np.clip)
def clip(
    a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Tensor:
    """As in PyTorch, an element that equals a bound keeps its whole gradient."""
    lower, upper = [(x, np.less) for x in (a_min, min)], [(x, np.greater) for x in (a_max, max)]
    for bound, is_past in (*lower, *upper):
        if bound is not None:
            a, bound = operands(a, bound)
            a = where(is_past(a, bound) | (bound != bound), bound, a)
    return a


# These have rules of their own. Written from exp and log, each would lose digits or overflow:
# log(1 + 1e-20) is 0, and log(1000) / log(10) is not 3.


def log1p(x: Array) -> Result:
    return np.log1p(x), lambda grad: (grad / (1 + x),)


def expm1(x: Array) -> Result:
    return np.expm1(x), lambda grad: (grad * np.exp(x),)


def log2(x: Array) -> Result:
    return np.log2(x), lambda grad: (grad / (x * float(np.log(2))),)


def log10(x: Array) -> Result:
    return np.log10(x), lambda grad: (grad / (x * float(np.log(10))),)


def arctan(x: Array) -> Result:
    return np.arctan(x), lambda grad: (grad / (1 + x * x),)


def sinh(x: Array) -> Result:
    return np.sinh(x), lambda grad: (grad * np.cosh(x),)


def cosh(x: Array) -> Result:
    return np.cosh(x), lambda grad: (grad * np.sinh(x),)


def logaddexp(x: Array, y: Array) -> Result:
    """log(eˣ + eʸ). The share of x is eˣ / (eˣ + eʸ), which is sigmoid(x − y)."""

    def pullback(grad: Array) -> tuple[Array, Array]:
        undefined = (x == y) & ~np.isfinite(x)  # ∞ − ∞, which counts as a tie
        gap = np.where(undefined, 0, x) - np.where(undefined, 0, y)
        return grad * rules.sigmoid(gap)[0], grad * rules.sigmoid(-gap)[0]

    return np.logaddexp(x, y), pullback


def minimum(x: Array, y: Array) -> Result:
    """Not −maximum(−x, −y), because unsigned integers have no negatives."""

    def pullback(grad: Array) -> tuple[Array, Array]:
        share = np.where(x == y, grad / 2, grad)
        return np.where(x > y, 0, share), np.where(x < y, 0, share)

    return np.minimum(x, y), pullback


def remainder(x: Array, y: Array) -> Result:
    """x − ⌊x / y⌋·y, in which the quotient is constant between its jumps."""
    return np.remainder(x, y), lambda grad: (grad, -grad * (x // y))


def by_rule(name: str) -> Callable[..., Tensor]:
    return lambda *inputs: apply(globals()[name], *operands(*inputs))


def by_method(name: str) -> Callable[..., Tensor]:
    return lambda *inputs: getattr(Tensor, name)(*operands(*inputs))


def with_no_gradient(function: Callable[..., Array]) -> Callable[..., Tensor]:
    return lambda x, *args, **kwargs: Tensor(function(raw(x), *args, **kwargs))


OWN_RULES = [log1p, expm1, log2, log10, arctan, sinh, cosh, logaddexp, minimum, remainder]
OPERATORS = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide},
    **{"matmul": np.matmul, "neg": np.negative, "abs": np.abs, "invert": np.invert},
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal, "and": np.bitwise_and, "or": np.bitwise_or},
}
NUMPY.update({getattr(np, x.__name__): by_rule(x.__name__) for x in OWN_RULES})
NUMPY.update({function: by_method(f"__{name}__") for name, function in OPERATORS.items()})
METHODS = "exp", "log", "sqrt", "sin", "cos", "tanh"
NUMPY.update({getattr(np, name): getattr(Tensor, name) for name in METHODS})
NUMPY.update({np.power: power, np.square: lambda x: x * x, np.tan: lambda x: x.sin() / x.cos()})
NUMPY[np.floor_divide] = lambda x, y: Tensor(np.floor_divide(*map(raw, operands(x, y))))
NUMPY.update({np.positive: by_method("__pos__"), np.bitwise_xor: by_method("__xor__")})
for function in (np.sign, np.isnan, np.isinf, np.isfinite, np.zeros_like, np.ones_like):
    NUMPY[function] = with_no_gradient(function)
