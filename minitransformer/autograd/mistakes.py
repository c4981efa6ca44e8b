"""The messages that catch mistakes: a wrong pullback, a lost gradient, or a habit from PyTorch.

None of this is needed to understand the engine.
"""

import functools
import inspect
import numbers
import os
import re
import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import CodeType
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

from ..support import backend
from ..support.errors import Diverged, InputError
from ..support.modes import paused

Function = TypeVar("Function", bound=Callable[..., Any])

PACKAGE = __name__.partition(".")[0]
FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
inspector: ContextVar[Any] = ContextVar("inspector", default=None)  # for explain.find_nan


def users_line() -> tuple[CodeType, int] | None:
    """The code that called into this package, and its running instruction."""
    frame: Any = sys._getframe(2)
    while frame and frame.f_code.co_filename.startswith(FOLDER):
        frame = frame.f_back
    return frame and (frame.f_code, frame.f_lasti)


# In the backward walk


def check_usable(node: Any) -> None:
    """Refuse a graph that would give no gradient, or a wrong one."""
    if node.parents and node.pullback is None:
        raise RuntimeError(
            f"backward already ran through this graph (at {node.name}) and freed it; "
            "run the forward pass again"
        )
    if [parent for parent in node.parents if parent and parent.written > node.number]:
        raise RuntimeError(
            f"a parameter of {node.name} was changed after the forward pass, by an optimizer "
            "step or by loading weights; run the forward pass again"
        )


def check_shares(node: Any, grad: Any, shares: Any) -> None:
    """`shares` is what the node's pullback returned for `grad`."""
    if not isinstance(shares, tuple | list) or len(shares) != len(node.parents):
        raise TypeError(
            f"the pullback of {node.name} must return a tuple of {len(node.parents)} "
            "gradient(s), one for each input"
        )
    if look := inspector.get():
        look(node, grad, shares)
    for parent, share in zip(node.parents, shares, strict=True):
        if parent and not (hasattr(share, "dtype") and backend.is_float(share.dtype)):
            found = getattr(share, "dtype", type(share).__name__)
            raise TypeError(
                f"the pullback of {node.name} must return arrays of floats, not {found}"
            )


def check_shape(name: str, share: Any, summed: Any, parent: Any) -> None:
    if summed.shape != parent.shape:
        raise ValueError(
            f"the pullback of {name} returned a gradient of shape {share.shape} "
            f"for an input of shape {parent.shape}"
        )


# Ways to lose a gradient or an update


def refuse_if_live(x: Any, what: str) -> None:
    """If backward may yet run through x, or a transform is watching it."""
    while hasattr(x, "node"):
        if x.node and x.level > paused.get() and (x.node.pullback or not x.node.parents):
            raise TypeError(
                f"{what} would lose its gradient. To keep it, use NumPy's functions in place of "
                "math's, and np.stack in place of filling an array. To drop it, use .item() or "
                ".detach()"
            )
        x = x.data


class Data:
    """What happens on `tensor.data = value`. With no `__get__`, reading it costs nothing.

    NumPy turns a 0-d array into a scalar, which an optimizer could not update in place.
    """

    def __set__(self, tensor: Any, value: Any) -> None:
        state = tensor.__dict__
        if type(value) is np.ndarray and value.dtype.kind == "f":  # every op's result comes here
            state["data"] = value
            return
        if hasattr(value, "node"):  # a Tensor, which only a transform may wrap in another
            value = value if state.get("level", 1) else value.data
        elif not backend.is_array(value):
            dtype = None if hasattr(value, "dtype") else getattr(state.get("data"), "dtype", None)
            value = np.asarray(value, dtype)
        state["data"] = backend.real_numbers(value)


def in_place(combine: Callable[[Any, Any], Any], symbol: str) -> Callable[..., Any]:
    """`weight -= step`. Python would read it as `weight = weight - step`, a new Tensor."""

    def method(x: Any, other: Any) -> Any:
        x.was_rebound = True
        is_parameter, is_leaf = type(x).is_parameter, x.node and not x.node.parents
        if x.level or not (is_parameter or is_leaf):
            return combine(x, other)
        if x.node and paused.get() < 0:
            # `total = leaf; total += other` builds a graph, and is no update.
            if is_parameter or (x.grad is not None and not getattr(other, "requires_grad", False)):
                raise RuntimeError(
                    f"to update a weight with {symbol}=, do it inside `with mt.no_grad():`; "
                    f"for a new Tensor, write x = x {symbol} y"
                )
            return combine(x, other)
        result = combine(x, other)
        if result.requires_grad:  # a frozen weight, and something that is not
            raise RuntimeError(f"{symbol}= would lose a gradient here; write x = x {symbol} y")
        if result.shape != x.shape:
            raise ValueError(
                f"{symbol}= cannot change a weight's shape, {x.shape}, to {result.shape}"
            )
        x.data[...] = result.data
        x.was_rebound = False
        x.mark_written()
        return x

    return method


def not_finite(parameters: list[Any]) -> Diverged:
    culprits = (
        f"the gradient of {getattr(x, 'name', '') or 'a Tensor'} (parameter {i}, shape {x.shape})"
        for i, x in enumerate(parameters)
        if x.grad is not None and not np.isfinite(x.grad).all()
    )
    return Diverged(
        f"{next(culprits, 'the norm of the gradients')} is not finite, so no weight was changed; "
        "explain.find_nan() finds the op"
    )


def checked_update(
    update: Any, weight: Any, grad: Any, state: Any, lr: float, decay: float
) -> None:
    """Run an optimizer's `update`, which trains nothing unless it works in place."""
    before = weight.copy() if state["step"] == 1 and lr and not is_ours(update) else None
    has_gradient = before is not None and grad.any()
    returned = update(weight, grad, state, lr, decay)
    if returned is not None or (has_gradient and rebinds(update, (weight != before).any())):
        raise InputError(
            "update must change the weight in place, as `weight -= step` does; "
            "`weight = weight - step` makes a new array, and trains nothing"
        )


def rebinds(update: Any, has_moved: bool) -> bool:
    """Whether it assigns to its first argument. Not moving is no proof, as it may be waiting."""
    name = next(iter(inspect.signature(update).parameters))
    try:
        source = inspect.getsource(update)
    except OSError:  # it was typed at Python's prompt
        return not has_moved
    from_itself = rf"{name}\s*[-+*/]" if has_moved else ""
    return bool(re.search(rf"^\s*{name}\s*=\s*{from_itself}", source, re.MULTILINE))


def is_ours(function: Any) -> bool:
    return getattr(function, "__globals__", {}).get("__name__", "").startswith(f"{PACKAGE}.")


# What a PyTorch user may type, and how it is spelled here

SPELLINGS = {
    "dim=": "axis=",
    "keepdim=": "keepdims=",
    "unbiased=": "ddof=",
    "attn_mask=": "mask=",
    "weight=": 'reduction="none", and then weigh the losses',
    ".size()": "x.shape, or x.shape[axis]",
    ".transpose(a, b)": "x.swapaxes(a, b); transpose takes an order for every axis",
    ".view": "x.reshape(shape)",
    ".unsqueeze": "np.expand_dims(x, axis), or x[:, None]",
    ".permute": "x.transpose(axes)",
    ".masked_fill": "np.where(mask, value, x), which is also mt.where",
    ".clamp": "x.clip(low, high), which is also np.clip",
    ".cuda": 'x.to("cuda")',
    ".cpu": 'x.to("cpu")',
    ".clone": "x.copy()",
    ".contiguous": "x itself: any layout works",
    ".dim": "x.ndim",
    ".numel": "x.size",
    ".float": "x.astype(np.float32)",
    ".double": "x.astype(np.float64)",
    ".half": "x.astype(np.float16)",
    ".long": "x.astype(np.int64)",
    ".expand": "np.broadcast_to(x, shape)",
    ".gather": "np.take_along_axis(x, indices, axis)",
    ".chunk": "np.split(x, parts, axis)",
    ".split": "np.split(x, parts, axis)",
    ".softmax": "F.softmax(x, axis)",
    ".pow": "x ** n",
    ".t": "x.T",
    ".tolist": "x.numpy().tolist()",
    ".requires_grad_": "x.requires_grad = True",
    **dict.fromkeys([".ModuleList", ".ParameterList"], "a plain list"),
    **dict.fromkeys([".ModuleDict", ".ParameterDict"], "a plain dict"),
    **dict.fromkeys([".clip_grad_norm_", ".utils"], "the optimizer's max_grad_norm=, to clip"),
    **dict.fromkeys([".zeros", ".ones", ".randn", ".arange"], "mt.tensor of a NumPy array"),
    ".lr_scheduler": "a function of the step as the optimizer's lr",
    ".CrossEntropyLoss": "F.cross_entropy",
    ".MSELoss": "F.mse_loss",
    ".Softmax": "F.softmax",
    ".Identity": "nn.Sequential()",
    ".init": "weight.data[...] = values",
    ".cat": "mt.concatenate",
}


def pointer(habit: str) -> str:
    return f"{habit} is PyTorch's spelling; here, use {SPELLINGS[habit]}"


def missing_attribute(owner: Any, name: str) -> Any:
    """`owner` is an object, or the name of a module."""
    label = f"module {owner!r}" if isinstance(owner, str) else f"{type(owner).__name__!r} object"
    known, plain = f".{name}" in SPELLINGS, f"{label} has no attribute {name!r}"
    raise AttributeError(pointer(f".{name}") if known else plain, name=name, obj=owner)


def refuse_assignment(*_: Any) -> NoReturn:
    raise TypeError(
        "a Tensor's elements cannot be assigned; build a new one with np.where or np.stack, "
        "or to change a weight, write x.data[index] = values"
    )


def flag(name: str, value: Any) -> bool:
    """NumPy and PyTorch order some arguments otherwise, and almost anything counts as true."""
    if not (value is None or isinstance(value, numbers.Integral | np.bool_)):
        raise TypeError(f"{name} must be True or False, not {value!r}; name the arguments")
    return bool(value)


class Size(int):
    """A Tensor's `size`: the number of its elements, which says so if it is called."""

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(pointer(".size()"))


def with_pointers(f: Function) -> Function:
    """`f`, but a keyword of PyTorch's gets a pointer to ours."""

    names = list(inspect.signature(f).parameters)

    @functools.wraps(f)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if "correction" in kwargs:  # NumPy's other name for it, and PyTorch's
            kwargs["ddof"] = kwargs.pop("correction")
        if habits := [f"{name}=" for name in kwargs if f"{name}=" in SPELLINGS]:
            raise TypeError(f"{f.__name__}: {'; '.join(map(pointer, habits))}")
        if "dtype" in kwargs and names[0] == "self":
            raise TypeError(f"x.{f.__name__} takes no dtype; use np.{f.__name__}(x, dtype=...)")
        if "keepdims" in names[: len(args)]:
            flag(f"{f.__name__}: keepdims", args[names.index("keepdims")])
        if names[0] == "self" and len(args) == 3:
            if f.__name__ == "transpose" and (args[0].ndim > 2 or args[1] in (0, -2)):
                raise ValueError(pointer(".transpose(a, b)"))  # NumPy's order would swap nothing
            if f.__name__ == "var":
                raise TypeError("after var's axis, name the argument: keepdims= or ddof=")
        return f(*args, **kwargs)

    return cast(Function, checked)
