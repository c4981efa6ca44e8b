"""Array functions that are not methods, and the NumPy functions that accept a Tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..support import backend
from . import rules
from .tensor import NUMPY, Tensor, apply, operands, power, raw, tensor


def where(condition: Any, x: Any, y: Any) -> Tensor:
    """Elements of x where `condition` holds, and of y elsewhere."""
    condition = raw(condition)
    device = backend.device_of(condition)
    x, y = (side.to(device) if backend.on_gpu(condition) else side for side in operands(x, y))
    return apply(rules.where, x, y, condition=tensor(condition, device=x.device).data)


def maximum(x: Any, y: Any) -> Tensor:
    """The larger of x and y, element by element. A tie shares the gradient."""
    return apply(rules.maximum, *operands(x, y))


def concatenate(parts: Sequence[Any], axis: int | None = 0) -> Tensor:
    """Join Tensors along an axis that they have."""
    if axis is None:
        return concatenate([part.reshape(-1) for part in operands(*parts)])
    return apply(rules.concatenate, *operands(*parts), axis=axis)


def stack(parts: Sequence[Any], axis: int = 0) -> Tensor:
    """Join Tensors of one shape along a new axis."""
    tensors = operands(*parts)
    if len({part.shape for part in tensors}) != 1:
        raise ValueError(f"stack needs Tensors of one shape, not {[x.shape for x in tensors]}")
    axis = normalize_axis_index(axis, tensors[0].ndim + 1)
    shape = (*tensors[0].shape[:axis], 1, *tensors[0].shape[axis:])
    return concatenate([part.reshape(shape) for part in tensors], axis)


def method(name: str) -> Any:
    return lambda x, y: getattr(Tensor, name)(*operands(x, y))


# Inside `mt.grad`, a rule can meet Tensors. These are the functions that it may call on them.
NUMPY.update(
    {
        np.add: method("__add__"),
        np.subtract: method("__sub__"),
        np.multiply: method("__mul__"),
        np.divide: method("__truediv__"),
        np.matmul: method("__matmul__"),
        np.less: method("__lt__"),
        np.less_equal: method("__le__"),
        np.greater: method("__gt__"),
        np.greater_equal: method("__ge__"),
        np.equal: method("__eq__"),
        np.not_equal: method("__ne__"),
        np.bitwise_and: method("__and__"),
        np.bitwise_or: method("__or__"),
        np.power: power,
        np.negative: Tensor.__neg__,
        np.exp: Tensor.exp,
        np.log: Tensor.log,
        np.sqrt: Tensor.sqrt,
        np.sin: Tensor.sin,
        np.cos: Tensor.cos,
        np.tanh: Tensor.tanh,
        np.abs: Tensor.abs,
        np.sum: Tensor.sum,
        np.mean: Tensor.mean,
        np.max: Tensor.max,
        np.min: Tensor.min,
        np.reshape: lambda x, shape: x.reshape(shape),
        np.transpose: Tensor.transpose,
        np.swapaxes: Tensor.swapaxes,
        np.where: where,
        np.maximum: maximum,
        np.minimum: lambda x, y: -maximum(*(-side for side in operands(x, y))),
        np.concatenate: concatenate,
        np.stack: stack,
        np.broadcast_to: lambda x, shape: apply(rules.broadcast_to, x, shape=shape),
        np.square: lambda x: x * x,
        np.sign: lambda x: Tensor(np.sign(raw(x))),
        np.zeros_like: lambda x: Tensor(np.zeros_like(raw(x))),
        np.ones_like: lambda x: Tensor(np.ones_like(raw(x))),
    }
)


@backend.scatter_add.register
def scatter_add(values: Tensor, index: tuple[Any, ...], shape: tuple[int, ...]) -> Tensor:
    return apply(rules.scatter, values, index=index, shape=shape)
