"""What a PyTorch user may type, and how it is spelled here. Each becomes an error with a hint."""

import functools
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
    ".split": "np.split(x, range(size, x.shape[axis], size), axis); a number there is a count",
    ".topk": "ids = np.argsort(-x.numpy())[..., :k], and np.take_along_axis(x, ids, -1)",
    ".multinomial": "rng.choice(len(p), p=p.numpy()) for one row, or mt.generate",
    ".one_hot": "np.eye(classes, dtype=np.float32)[ids]",
    ".param_groups": "optimizer.lr = rate, or a function of the step as its lr",
    ".index_add": "mt.index_add(x, index, values)",
    ".softmax": "F.softmax(x, axis)",
    ".pow": "x ** n",
    ".t": "x.T",
    ".tolist": "x.numpy().tolist()",
    ".requires_grad_": "x.requires_grad = True",
    **dict.fromkeys([".ModuleList", ".ParameterList"], "a plain list"),
    **dict.fromkeys([".ModuleDict", ".ParameterDict"], "a plain dict"),
    **dict.fromkeys([".clip_grad_norm_", ".utils"], "the optimizer's max_grad_norm=, to clip"),
    ".zeros": "mt.tensor(np.zeros(shape, np.float32))",
    ".ones": "mt.tensor(np.ones(shape, np.float32))",
    ".randn": "mt.tensor(rng.standard_normal(shape, np.float32))",
    ".arange": "mt.tensor(np.arange(n))",
    ".lr_scheduler": "a function of the step as the optimizer's lr",
    ".CrossEntropyLoss": "F.cross_entropy",
    ".MSELoss": "F.mse_loss",
    ".Softmax": "F.softmax",
    ".Identity": "nn.Sequential()",
    ".init": "weight.data[...] = values",
    ".cat": "mt.concatenate",
}


def hint(habit: str) -> str:
    return f"{habit} is PyTorch's spelling; here, use {SPELLINGS[habit]}"


def missing_attribute(owner: Any, name: str) -> Any:
    """`owner` is an object, or the name of a module."""
    label = f"module {owner!r}" if isinstance(owner, str) else f"{type(owner).__name__!r} object"
    known, plain = f".{name}" in SPELLINGS, f"{label} has no attribute {name!r}"
    raise AttributeError(hint(f".{name}") if known else plain, name=name, obj=owner)


def refuse_assignment(*_: Any) -> NoReturn:
    raise TypeError(
        "a Tensor's elements cannot be assigned; build a new one with np.where, np.stack or "
        "mt.index_add. No gradient flows through x.data[index] = values, so use that only to set "
        "a weight"
    )


def flag(name: str, value: Any) -> bool:
    """NumPy and PyTorch order some arguments otherwise, and almost anything counts as true."""
    if not (value is None or isinstance(value, numbers.Integral | np.bool_)):
        raise TypeError(f"{name} must be True or False, not {value!r}; name the arguments")
    return bool(value)


class Size(int):
    """A Tensor's `size`: the number of its elements, which says so if it is called."""

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(hint(".size()"))


def with_hints(f: Function) -> Function:
    """`f`, but a keyword of PyTorch's gets a hint at ours."""

    @functools.wraps(f)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if "correction" in kwargs:  # NumPy's other name for it, and PyTorch's
            kwargs["ddof"] = kwargs.pop("correction")
        for name in kwargs:
            if f"{name}=" in SPELLINGS:
                raise TypeError(f"{f.__name__}: {hint(f'{name}=')}")
        return f(*args, **kwargs)

    return cast(Function, checked)


def reduction(method: Function) -> Function:
    """A method such as `sum`, where NumPy and PyTorch have other arguments after the axis."""
    name, hinted = method.__name__, with_hints(method)

    @functools.wraps(method)
    def checked(x: Any, *args: Any, **kwargs: Any) -> Any:
        if "dtype" in kwargs:
            raise TypeError(f"x.{name} takes no dtype; use np.{name}(x, dtype=...)")
        if len(args) > 1:
            flag(f"{name}: keepdims", args[1])
        if len(args) == 2 and name == "var":
            raise TypeError("after var's axis, name the argument: keepdims= or ddof=")
        return hinted(x, *args, **kwargs)

    return cast(Function, checked)
