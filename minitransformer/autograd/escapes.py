"""Values that leave the graph, or a Tensor's `data`, in ways that would lose a gradient unseen."""

import warnings
from typing import Any

import numpy as np

from ..support import backend
from .graph import paused


def warn_if_live(x: Any, what: str) -> None:
    """Warn if backward may yet run through x, or a transform is watching it."""
    while hasattr(x, "node"):
        if x.node and x.level > paused.get() and (x.node.pullback or not x.node.parents):
            warnings.warn(
                f"{what} gets no gradient. To keep it, use NumPy's functions in place of math's, "
                "and np.stack in place of filling an array. To drop it, use .item() or .detach()",
                stacklevel=3,
            )
            return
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
