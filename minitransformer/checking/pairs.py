"""A trial of anyone's code: a forward and a backward function on plain NumPy arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..autograd.tensor import Tensor, raw
from ..autograd.trials import GradcheckError, Trial
from ..support import backend, streams
from .diagnosis import cause_of_shape


class Pair(Trial):
    def __init__(
        self, forward: Callable[..., Any], backward: Callable[..., Any], inputs: Sequence[Any]
    ) -> None:
        if not isinstance(inputs, list | tuple):
            raise TypeError("gradcheck needs a sequence of arrays, as in gradcheck(f, [x], ...)")
        self.forward, self.backward = forward, backward
        self.given = [as_given(raw(x)) for x in inputs]
        names = {x: f"input {i}" for i, x in enumerate(self.given) if isinstance(x, Tensor)}
        if not any(x.size for x in names):
            raise ValueError("gradcheck has nothing to check: no input holds a float")
        super().__init__(self.evaluate, names)

    def evaluate(self) -> Tensor:
        self.is_fresh = not hasattr(self, "value")
        with streams.using(0):
            out = backend.from_anywhere(self.forward(*map(raw, self.given)))
        if out.dtype != np.float64 and backend.is_float(out.dtype):
            raise TypeError(f"gradcheck needs forward to keep float64, and it gave {out.dtype}")
        return Tensor(backend.real_numbers(out).astype(float))

    def gradients(self, upstream: np.ndarray) -> dict[Tensor, np.ndarray]:
        if not self.is_fresh:  # backward may read what the last call of forward kept
            self.evaluate()
        self.is_fresh = False
        copies = [x.data.copy() if isinstance(x, Tensor) else x for x in self.given]
        grads = self.backward(upstream.copy(), *copies)
        grads = (grads,) if len(copies) == 1 and not isinstance(grads, tuple | list) else grads
        if not isinstance(grads, tuple | list) or len(grads) != len(copies):
            raise GradcheckError(f"backward must give a tuple of {len(copies)}, one for each input")
        found = {}
        for x, grad in zip(self.given, grads, strict=True):
            if isinstance(x, Tensor):
                grad = np.zeros(x.shape) if grad is None else backend.from_anywhere(grad)
                found[x] = np.array(grad, float)
                if (shape := found[x].shape) != x.shape:
                    facts = f"{self.inputs[x]} has shape {x.shape}, but its gradient has {shape}"
                    raise GradcheckError(facts, cause_of_shape(shape, x.shape))
        return found


def as_given(x: Any) -> Any:
    """Floats are checked, as a copy in float64. Anything else, such as ids, is only handed on."""
    array = backend.from_anywhere(x) if backend.is_numeric(x) else np.array(0)
    if backend.is_float(array.dtype):
        return Tensor(array.astype(float))
    return array if isinstance(x, list) else x
