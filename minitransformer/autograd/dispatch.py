"""How `np.clip(tensor)` and `tensor.clip()` find their way to functions/."""

from collections.abc import Callable
from typing import Any, TypeVar

from .habits import with_hints

Function = TypeVar("Function", bound=Callable[..., Any])

NUMPY: dict[Any, Callable[..., Any]] = {}  # for each function of NumPy's, ours


def implements(*functions: Any) -> Callable[[Function], Function]:
    def register(f: Function) -> Function:
        f = with_hints(f)
        NUMPY.update(dict.fromkeys(functions, f))
        return f

    return register


def method(function: Any) -> Callable[..., Any]:
    """The method that an array has for this function."""
    return lambda *args, **kwargs: NUMPY[function](*args, **kwargs)


def operators(function: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The methods for `tensor % other` and for `other % tensor`, or another operator."""
    return method(function), lambda y, x: NUMPY[function](x, y)


def unsupported(name: str) -> Exception:
    return TypeError(
        f"{name} does not take Tensors. Write it from functions that do, or as an @mt.op; "
        "or, if you need no gradient, pass x.numpy()"
    )


def on_ufunc(_: Any, function: Any, method: str, *args: Any, **kwargs: Any) -> Any:
    if method == "__call__" and not kwargs and function in NUMPY:
        return NUMPY[function](*args)
    name = f"np.{function.__name__}"
    if "out" in kwargs:
        raise TypeError(f"{name} cannot write a Tensor into an array; for a += x, write a = a + x")
    if method == "__call__" and function in NUMPY:
        raise TypeError(f"{name}, on a Tensor, takes no {min(kwargs)}=")
    raise unsupported(name if method == "__call__" else f"{name}.{method}")


def on_function(_: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    name = f"{function.__module__}.{function.__name__}".replace("numpy", "np", 1)
    if function not in NUMPY:
        raise unsupported(name)
    try:
        return NUMPY[function](*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{name}, on a Tensor: {error}") from error
