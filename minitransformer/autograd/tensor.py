"""Tensor joins the rules to the graph: `apply` runs a rule, and records a Node for its result."""

from __future__ import annotations

import copy
import functools
import math
import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..support import backend, slots
from ..support.backend import Array
from ..support.modes import Mode, depth, paused
from . import dispatch, graph, habits, mistakes, rules
from .graph import Node
from .rules import Rule

Axis = int | tuple[int, ...] | None

adding = threading.Lock()  # threads take turns to add to `.grad`


def apply(rule: Rule, *inputs: Any, **options: Any) -> Tensor:
    """Unwrap the inputs, run the rule on their arrays, and record how its value was made."""
    arrays, parents, level = unwrap(inputs)
    value, pullback = slots.run(rule, arrays, options)  # which is rule(*arrays, **options)
    out = Tensor(value, level=level)
    if any(parents) and out.data.dtype.kind not in "biu":  # booleans and integers have no slope
        out.node = Node(rule.__name__, out.data, parents, pullback)
    return out


def unwrap(inputs: Sequence[Any], level: int = 0) -> tuple[list[Any], list[Node | None], int]:
    """Each input's array, and its Node, which is None for a constant and under `no_grad`.

    On a first reading, take the level to be 0. It is higher only inside `mt.grad`, where Tensors
    hold other Tensors, and only the outermost are unwrapped. transforms.py explains that.
    """
    arrays: list[Any] = []
    parents: list[Node | None] = []
    is_recording = level > paused.get()
    for x in inputs:
        if not isinstance(x, Tensor) or x.level < level:
            arrays.append(x)
            parents.append(None)
        elif x.level == level:
            arrays.append(x.data)
            parents.append(x.node if is_recording else None)
        else:
            return unwrap(inputs, x.level)
    return arrays, parents, level


def op(rule: Rule) -> Callable[..., Tensor]:
    """Turn `rule(*arrays, **options) -> (value, pullback)` into a function on Tensors."""

    @functools.wraps(rule)
    def on_tensors(*inputs: Any, **options: Any) -> Tensor:
        if any(isinstance(x, Tensor) and (x.node or x.level) for x in options.values()):
            raise TypeError(f"{rule.__name__}: a keyword gets no gradient; pass it by position")
        # A NumPy scalar such as np.sqrt(2) would widen float32; a Python number does not.
        plain = (x.item() if isinstance(x, np.generic) else x for x in inputs)
        return apply(rule, *plain, **{name: raw(x) for name, x in options.items()})

    return on_tensors


def no_grad() -> Mode:
    """Record no graph inside this block, or inside a function decorated with `@no_grad()`."""
    return Mode(paused, depth.get)


def comparison(function: Callable[..., Array]) -> Callable[..., Any]:
    """The method for an operator that gives booleans, which have no gradient."""
    return lambda x, y: (
        Tensor(function(*map(raw, operands(x, y)))) if backend.is_numeric(y) else NotImplemented
    )


def in_place(combine: Callable[[Any, Any], Tensor], symbol: str) -> Callable[..., Any]:
    """The method for `-=` or its kin.

    Without it, Python would read `weight -= step` as `weight = weight - step`: a new Tensor, which
    the model does not hold. So a weight is written in place. Any other Tensor stays as it is.
    """

    def method(x: Tensor, other: Any) -> Tensor:
        result = combine(x, other)
        is_weight = not x.level and (x.is_parameter or (x.node and not x.node.parents))
        if is_weight and x.node and paused.get() < 0:
            has_gradient = x.grad is not None and not getattr(other, "requires_grad", False)
            if x.is_parameter or has_gradient:
                raise mistakes.update_while_recording(symbol)
            is_weight = False  # `total = leaf; total += other` builds a graph
        if not is_weight:
            x.was_rebound = True
            return result
        if result.requires_grad or result.shape != x.shape:
            raise mistakes.bad_update(symbol, x, result)
        x.data = as_array(x.data)
        x.data[...] = result.data
        x.mark_written()
        return x

    return method


class Tensor:
    """An array (`data`) and, if it needs a gradient, its place in the graph (`node`)."""

    is_parameter = False
    was_rebound = False  # by `+=` or its kin, which a hook's author may expect to change it

    def __init__(self, data: Any, requires_grad: bool = False, *, level: int = 0) -> None:
        if type(data) is not np.ndarray or data.dtype.kind != "f":
            data = data if level and isinstance(data, Tensor) else as_array(data)
        self.data: Array = data
        self.level = level
        self.node: Node | None = None
        if requires_grad is not False:
            self.requires_grad = requires_grad

    def backward(self, grad: Any = None) -> None:
        """Add the gradient of this Tensor to the `.grad` of every leaf it came from."""
        if self.node is None:
            raise RuntimeError("backward needs a Tensor made from one with requires_grad=True")
        if grad is None and self.size != 1:
            raise ValueError(f"backward needs a scalar, or a gradient of shape {self.shape}")
        grad = np.ones(self.shape) if grad is None else grad
        seed = tensor(raw(grad), dtype=self.dtype, device=self.device).data
        if seed.shape != self.shape:
            raise ValueError(f"backward got a gradient of shape {seed.shape} for {self.shape}")
        slots.before_backward(self.node)
        found = graph.backward(self.node, seed)
        with adding:
            while found:
                node, share = found.popitem()  # which other nodes may share, so it is copied
                node.grad = as_array(share.copy() if node.grad is None else node.grad + share)

    @property
    def requires_grad(self) -> bool:
        return self.node is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if habits.flag("requires_grad", wanted) and not backend.is_float(self.dtype):
            raise TypeError(f"only floats can have a gradient, and this Tensor is {self.dtype}")
        self.node = (self.node or Node("leaf", self)) if wanted else None

    @property
    def grad(self) -> Array | None:
        return self.node.grad if self.node else None

    @grad.setter
    def grad(self, value: Array | None) -> None:
        if self.node:
            self.node.grad = value
        elif value is not None:
            raise RuntimeError("only a Tensor with requires_grad=True can hold a gradient")

    def retain_grad(self) -> None:
        """Have `backward` fill `.grad` here too, though this Tensor is not a leaf."""
        if self.node is None:
            raise RuntimeError("retain_grad needs a Tensor with requires_grad=True")
        self.node.keeps_grad = True

    def mark_written(self) -> None:
        """Record that `data` was overwritten, so that `backward` refuses older graphs."""
        if self.node:
            self.node.written = next(graph.clock)

    def __copy__(self) -> Tensor:
        """The same data. A leaf's copy is a new leaf, with a gradient of its own."""
        new = object.__new__(type(self))
        vars(new).update(vars(self))
        if self.node and not self.node.parents:
            new.node = Node("leaf", self)
            new.grad = copy.deepcopy(self.grad)
        return new

    # From here on, a Tensor only imitates an array.

    if not TYPE_CHECKING:  # so that a type checker still finds a misspelt method
        __getattr__ = habits.missing_attribute

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    @property
    def ndim(self) -> int:
        return self.data.ndim

    @property
    def size(self) -> int:
        return habits.Size(self.data.size)

    @property
    def device(self) -> str:
        return backend.device_of(self.data)

    def detach(self) -> Tensor:
        return Tensor(raw(self))

    def numpy(self) -> np.ndarray:
        return backend.to_numpy(raw(self))

    def item(self) -> Any:
        return self.numpy().item()

    def to(self, device: str) -> Tensor:
        return apply(rules.transfer, self, device=device)

    def astype(self, dtype: Any) -> Tensor:
        return apply(rules.astype, self, dtype=dtype)

    def __repr__(self) -> str:
        values = np.array2string(self.numpy(), separator=", ", prefix="tensor(")
        device = "" if self.device == "cpu" else f", device={self.device!r}"
        needs = ", requires_grad=True" if self.node else ""
        return f"tensor({values}, dtype={self.dtype}{device}{needs})"

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __float__(self) -> float:
        refuse_if_live(self, "a Tensor that becomes a Python float")
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return self.numpy().__index__()

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __getitem__(self, index: Any) -> Tensor:
        return apply(rules.getitem, self, index=index_into(self, index))

    def __add__(self, other: Any) -> Tensor:
        return apply(rules.add, *operands(self, other))

    def __radd__(self, other: Any) -> Tensor:
        return apply(rules.add, *operands(other, self))

    def __sub__(self, other: Any) -> Tensor:
        return apply(rules.subtract, *operands(self, other))

    def __rsub__(self, other: Any) -> Tensor:
        return apply(rules.subtract, *operands(other, self))

    def __mul__(self, other: Any) -> Tensor:
        return apply(rules.multiply, *operands(self, other))

    def __rmul__(self, other: Any) -> Tensor:
        return apply(rules.multiply, *operands(other, self))

    def __truediv__(self, other: Any) -> Tensor:
        return apply(rules.divide, *operands(self, other))

    def __rtruediv__(self, other: Any) -> Tensor:
        return apply(rules.divide, *operands(other, self))

    def __matmul__(self, other: Any) -> Tensor:
        return apply(rules.matmul, *operands(self, other))

    def __rmatmul__(self, other: Any) -> Tensor:
        return apply(rules.matmul, *operands(other, self))

    __lt__, __le__ = comparison(np.less), comparison(np.less_equal)
    __gt__, __ge__ = comparison(np.greater), comparison(np.greater_equal)
    __eq__, __ne__ = comparison(np.equal), comparison(np.not_equal)
    __and__ = __rand__ = comparison(np.bitwise_and)
    __or__ = __ror__ = comparison(np.bitwise_or)
    __xor__ = __rxor__ = comparison(np.bitwise_xor)
    __iadd__, __isub__ = in_place(operator.add, "+"), in_place(operator.sub, "-")
    __imul__, __itruediv__ = in_place(operator.mul, "*"), in_place(operator.truediv, "/")
    __ipow__, __imatmul__ = in_place(operator.pow, "**"), in_place(operator.matmul, "@")
    __hash__ = object.__hash__

    def __pow__(self, exponent: Any) -> Tensor:
        return power(self, exponent)

    def __rpow__(self, base: Any) -> Tensor:
        return power(base, self)

    def __invert__(self) -> Tensor:
        return Tensor(~raw(self))

    def __pos__(self) -> Tensor:
        return self

    def __neg__(self) -> Tensor:
        return apply(rules.negative, self)

    def exp(self) -> Tensor:
        return apply(rules.exp, self)

    def log(self) -> Tensor:
        return apply(rules.log, self)

    def sqrt(self) -> Tensor:
        return apply(rules.sqrt, self)

    def sin(self) -> Tensor:
        return apply(rules.sin, self)

    def cos(self) -> Tensor:
        return apply(rules.cos, self)

    def tanh(self) -> Tensor:
        return apply(rules.tanh, self)

    def sigmoid(self) -> Tensor:
        return apply(rules.sigmoid, self)

    def relu(self) -> Tensor:
        return apply(rules.relu, self)

    def abs(self) -> Tensor:
        return apply(rules.absolute, self)

    __abs__ = abs

    @habits.reduction
    def sum(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        return reduce(rules.reduce_sum, self, axis, keepdims)

    @habits.reduction
    def max(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        return reduce(rules.reduce_max, self, axis, keepdims)

    @habits.reduction
    def min(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        return reduce(rules.reduce_min, self, axis, keepdims)

    @habits.reduction
    def mean(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        return average(self, axis, keepdims)

    @habits.reduction
    def var(self, axis: Axis = None, keepdims: bool = False, ddof: int = 0) -> Tensor:
        centred = (x := backend.widen(self)) - x.mean(axis, keepdims=True)
        return backend.narrow(average(centred * centred, axis, keepdims, ddof), self)

    def reshape(self, *shape: Any) -> Tensor:
        return apply(rules.reshape, self, shape=shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Tensor:
        if len(axes) == 2 and (self.ndim > 2 or axes[0] in (0, -2)):  # NumPy would swap nothing
            raise ValueError(habits.hint(".transpose(a, b)"))
        order = axes[0] if len(axes) == 1 else axes
        order = range(self.ndim)[::-1] if order is None or not axes else order
        return apply(rules.transpose, self, axes=normalize_axis_tuple(order, self.ndim))

    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        order = list(range(self.ndim))
        axis1, axis2 = normalize_axis_tuple((axis1, axis2), self.ndim, allow_duplicate=True)
        order[axis1], order[axis2] = order[axis2], order[axis1]
        return apply(rules.transpose, self, axes=tuple(order))

    @property
    def T(self) -> Tensor:
        return self.transpose()

    # The rest of NumPy is written from the ops above, in functions/.
    __array_ufunc__, __array_function__ = dispatch.on_ufunc, dispatch.on_function
    __floordiv__, __rfloordiv__ = dispatch.operators(np.floor_divide)
    __mod__, __rmod__ = dispatch.operators(np.remainder)
    __setitem__ = habits.refuse_assignment
    dot, trace, diagonal = map(dispatch.method, (np.dot, np.trace, np.diagonal))
    std, prod, cumsum, clip = map(dispatch.method, (np.std, np.prod, np.cumsum, np.clip))
    sort, argsort, any, all = map(dispatch.method, (np.sort, np.argsort, np.any, np.all))
    argmax, argmin, repeat, copy = map(dispatch.method, (np.argmax, np.argmin, np.repeat, np.copy))
    ravel, flatten, squeeze = map(dispatch.method, (np.ravel, np.ndarray.flatten, np.squeeze))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.node or self.level:
            raise TypeError("this would lose the gradient; join with np.stack, or call .numpy()")
        return np.array(self.data, dtype, copy=copy)


def tensor(
    data: Any, requires_grad: bool = False, dtype: Any = None, device: str = "cpu"
) -> Tensor:
    """A Tensor holding a copy of `data`. Arrays keep their dtype; Python floats become float32."""
    if isinstance(data, Tensor) and (data.level or not requires_grad):
        refuse_if_live(data, "the copy that mt.tensor makes of a Tensor")
    data = raw(data)
    array = as_array(data.copy() if backend.is_array(data) else np.array(data))
    if dtype is None and array.dtype == np.float64 and not hasattr(data, "dtype"):
        dtype = np.float32
    array = array.astype(array.dtype if dtype is None else dtype, copy=False)
    return Tensor(backend.to_device(array, device), requires_grad)


def raw(x: Any) -> Any:
    """What is inside all the wrapping."""
    while isinstance(x, Tensor):
        x = x.data
    return x


def as_array(x: Any) -> Array:
    """What a Tensor may hold. NumPy turns a 0-d array into a scalar, which cannot be updated."""
    x = raw(x)
    return backend.real_numbers(x if backend.is_array(x) else np.asarray(x))


def refuse_if_live(x: Any, what: str) -> None:
    """If backward could still run through x, or a transform is watching it."""
    while isinstance(x, Tensor):
        if x.node and x.level > paused.get():
            nodes = graph.newest_first(x.node)
            if all(node.pullback for node in nodes if node.parents):
                raise mistakes.lost_gradient(what)
        x = x.data


def operands(*values: Any) -> Sequence[Tensor]:
    """Tensors for one op. Numbers, lists and integers adopt the dtype of the floats there.

    NumPy alone would widen float32 to float64 on meeting `np.sqrt(64)` or an integer array.
    """
    if len(values) == 2:  # the two commonest cases need little work
        x, y = values
        if isinstance(x, Tensor) and x.data.dtype.kind == "f":
            if isinstance(y, Tensor) and y.data.dtype.kind == "f":
                return values
            if isinstance(y, (float, int)) and type(x.data) is np.ndarray:
                return x, Tensor(np.array(y, x.data.dtype))
    return converted(values)


def converted(values: Sequence[Any]) -> list[Tensor]:
    arrays = [x for x in values if isinstance(x, Tensor) or backend.is_array(x)]
    dtype = next((x.dtype for x in arrays if backend.is_float(x.dtype)), None)
    device = backend.device_of(arrays[0]) if arrays else "cpu"

    def convert(x: Any) -> Tensor:
        if isinstance(x, float) and arrays and dtype is None:  # as precise as the result will be
            return tensor(x, dtype=np.result_type(arrays[0].dtype, np.float32), device=device)
        if not isinstance(x, Tensor):
            x = Tensor(x) if backend.is_array(x) else tensor(x, dtype=dtype, device=device)
        return x if dtype is None or backend.is_float(x.dtype) else x.astype(dtype)

    return [convert(x) for x in values]


def power(base: Any, exponent: Any) -> Tensor:
    x, y = operands(base, exponent)
    if y.node or y.level:
        return apply(rules.variable_power, x, y)
    return apply(rules.power, x, n=y.data)


def reduce(rule: Rule, x: Tensor, axis: Axis, keepdims: bool) -> Tensor:
    axes = axes_of(x, axis)
    out = apply(rule, x, axis=axes)
    return out if keepdims else out.reshape([n for i, n in enumerate(x.shape) if i not in axes])


def axes_of(x: Tensor, axis: Axis) -> tuple[int, ...]:
    return normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)


def average(x: Tensor, axis: Axis, keepdims: bool, ddof: int = 0) -> Tensor:
    count = math.prod(x.shape[i] for i in axes_of(x, axis)) - ddof
    total = backend.widen(x).sum(axis, keepdims)
    return backend.narrow(total / (count if count > 0 else math.nan), x)


def index_into(x: Tensor, index: Any) -> tuple[Any, ...]:
    """An index as a tuple, in which each list or array is a private array on x's device."""
    parts = []
    for part in map(raw, index if isinstance(index, tuple) else (index,)):
        if isinstance(part, list | tuple | range):
            part = np.array(part) if len(part) else np.zeros(0, int)
        parts.append(as_array(part.copy()) if backend.is_array(part) else part)
    return backend.checked_index(raw(x), tuple(parts))
