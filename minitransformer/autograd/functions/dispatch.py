"""How `np.exp(tensor)` finds its way here, and how a function becomes a method too."""

from collections.abc import Callable
from typing import Any, TypeVar

from ...support import backend
from ..habits import with_pointers
from ..tensor import Tensor, tensor

Function = TypeVar("Function", bound=Callable[..., Any])

NUMPY: dict[Any, Callable[..., Any]] = {}


def implements(*functions: Any, method: bool = False) -> Callable[[Function], Function]:
    def register(f: Function) -> Function:
        f = with_pointers(f)
        NUMPY.update(dict.fromkeys(functions, f))
        if method:
            setattr(Tensor, functions[0].__name__, f)
        return f

    return register


def as_tensor(x: Any, dtype: Any = None, out: Any = None) -> Tensor:
    """A function's main argument, with NumPy's `dtype` and `out` dealt with."""
    if out is not None:
        raise TypeError("out= would write over an array, and lose the gradient")
    x = x if isinstance(x, Tensor) else Tensor(x) if backend.is_array(x) else tensor(x)
    return x if dtype is None else x.astype(dtype)


def call(function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    if function not in NUMPY:
        raise TypeError(
            f"{name} does not take Tensors. Write it from functions that do, or as an @mt.op; "
            "or, if you need no gradient, pass x.numpy()"
        )
    try:
        return NUMPY[function](*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{name}, on a Tensor: {error}") from error


def on_ufunc(_: Tensor, function: Any, method: str, *args: Any, **kwargs: Any) -> Any:
    name = f"np.{function.__name__}"
    if "out" in kwargs:
        raise TypeError(f"{name} cannot write a Tensor into an array; for a += x, write a = a + x")
    if method != "__call__":
        function, name = None, f"{name}.{method}"
    return call(function, name, args, kwargs)


def on_function(_: Tensor, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    name = f"{function.__module__}.{function.__name__}".replace("numpy", "np", 1)
    return call(function, name, args, kwargs)


setattr(Tensor, "__array_ufunc__", on_ufunc)  # noqa: B010
setattr(Tensor, "__array_function__", on_function)  # noqa: B010
for name in ("sum", "mean", "var", "max", "min", "transpose"):
    setattr(Tensor, name, with_pointers(getattr(Tensor, name)))
