"""What a PyTorch user may type, and how it is spelled here. One table, for error messages."""

import functools
import inspect
import numbers
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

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
        if f.__name__ == "transpose" and len(args) == 3 and args[0].ndim > 2:
            raise ValueError(pointer(".transpose(a, b)"))
        return f(*args, **kwargs)

    return cast(Function, checked)
