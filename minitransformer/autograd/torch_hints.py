"""What a PyTorch user may type, and how it is spelled here. One table, for error messages."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

SPELLINGS = {
    "dim=": "axis=",
    "keepdim=": "keepdims=",
    "unbiased=": "ddof=",
    "correction=": "ddof=",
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
}


def pointer(habit: str) -> str:
    return f"{habit} is PyTorch's spelling; here, use {SPELLINGS[habit]}"


def missing_attribute(owner: Any, name: str) -> Any:
    known = f".{name}" in SPELLINGS
    plain = f"{type(owner).__name__!r} object has no attribute {name!r}"
    raise AttributeError(pointer(f".{name}") if known else plain, name=name, obj=owner)


class Size(int):
    """A Tensor's `size`: the number of its elements, which says so if it is called."""

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(pointer(".size()"))


def with_pointers(f: Function) -> Function:
    """`f`, but a keyword of PyTorch's gets a pointer to ours."""

    @functools.wraps(f)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if kwargs and (habits := [f"{name}=" for name in kwargs if f"{name}=" in SPELLINGS]):
            raise TypeError(f"{f.__name__}: {'; '.join(map(pointer, habits))}")
        if f.__name__ == "transpose" and len(args) == 3 and args[0].ndim > 2:
            raise ValueError(pointer(".transpose(a, b)"))
        return f(*args, **kwargs)

    return cast(Function, checked)
