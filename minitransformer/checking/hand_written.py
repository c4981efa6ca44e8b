"""A trial of anyone's code: a forward and a backward function on plain NumPy arrays."""

import numbers
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..autograd.tensor import Tensor, raw
from ..autograd.trees import branch_map, is_branch, leaves_of, outline, tree_map, with_leaves
from ..autograd.trials import LEFT_OUT, NO_FLOATS, GradcheckError, Trial, chosen_by, named_leaves
from ..support import backend, streams
from .diagnosis import cause_of_shape

CACHE = "If forward returns (out, cache), give cache=True, and write backward(grad, cache)."
NO_GRADIENT = "Backward gives None for it. If it needs no gradient, leave it out with argnums="
WHOLE_NUMBERS = "It holds whole numbers. If it needs no gradient, give None, or use argnums="


class Input:
    """One leaf of the inputs. If it holds floats, `x` has them in float64."""

    def __init__(self, given: Any) -> None:
        self.given = raw(given)
        self.array = as_array(self.given)
        self.x = Tensor(self.array.astype(float)) if backend.is_float(self.array.dtype) else None

    def copy(self) -> Any:
        """Each call gets its own, and so may work in place."""
        if self.x is not None:
            return self.x.data[()] if isinstance(self.given, numbers.Number) else self.x.data.copy()
        return self.array.copy() if isinstance(self.given, list | np.ndarray) else self.given


class HandWritten(Trial):
    def __init__(
        self, forward: Any, backward: Any, inputs: Sequence[Any], cache: bool, argnums: Any
    ) -> None:
        if not isinstance(inputs, list | tuple):
            raise TypeError("gradcheck needs a sequence of arrays, as in gradcheck(f, [x], ...)")
        self.forward, self.backward, self.has_cache = forward, backward, cache
        self.originals, self.given = inputs, branch_map(Input, tuple(inputs))
        self.names = {x: name for name, x in named_leaves(self.given)}
        self.chosen = chosen_by(argnums, self.given)
        self.last: dict[Input, np.ndarray] = {}  # the gradients that backward last gave
        self.adding: list[Input] = []  # those that it adds to, from call to call
        checked = {x.x: self.names[x] for x in self.chosen if x.x is not None}
        super().__init__(self.evaluate, checked)
        self.is_fresh = True
        for x in (x for x in self.names if x.x not in self.inputs):
            self.skipped[self.names[x]] = NO_FLOATS if x in self.chosen else LEFT_OUT

    def arguments(self) -> list[Any]:
        pairs = zip(self.given, self.originals, strict=True)
        return [tree_map(Input.copy, x) if leaves_of(x) else same for x, same in pairs]

    def evaluate(self) -> Tensor:
        self.is_fresh = False
        with streams.using(0):
            self.outputs = self.forward(*self.arguments())
        if self.has_cache:
            if not (isinstance(self.outputs, tuple | list) and len(self.outputs) == 2):
                raise TypeError("with cache=True, forward must return (out, cache)")
            self.outputs, self.cache = self.outputs
        arrays = [as_array(raw(x)) for x in leaves_of(self.outputs)]
        if not arrays or any(x.dtype.kind in "cOSU" for x in arrays):
            raise TypeError(f"forward must return arrays of real numbers. {CACHE}")
        self.shapes = [x.shape for x in arrays]
        flat = np.concatenate([x.ravel() for x in arrays], dtype=float)
        return Tensor(flat if is_branch(self.outputs) else flat.reshape(self.shapes[0]))

    def gradients(self, upstream: np.ndarray, anew: bool = False) -> dict[Tensor, np.ndarray]:
        before, found = self.last, self.call_backward(upstream)
        self.residue = max((abs(before[x]).max(initial=0) for x in self.adding), default=0)
        found = found | {x: found[x] - before[x] for x in self.adding}
        return {x.x: grad for x, grad in found.items() if x.x is not None}

    def finds_that_backward_adds(self, upstream: np.ndarray) -> bool:
        """It does if an upstream of zeros leaves the last gradient, and another one changes it."""
        if self.adding:
            return False
        last, same = self.last, self.call_backward(0 * upstream)
        if kept := [x for x in last if last[x].any() and np.array_equal(last[x], same[x])]:
            more = self.call_backward(upstream)
            self.adding = [x for x in kept if not np.array_equal(more[x], same[x])]
        return bool(self.adding)

    def call_backward(self, upstream: np.ndarray) -> dict[Input, np.ndarray]:
        if not self.is_fresh:  # backward may read what the last call of forward kept
            self.f()
        self.is_fresh = False
        cuts = np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes])[:-1]
        parts = map(np.reshape, np.split(upstream.flatten(), cuts), self.shapes)
        more = [self.cache] if self.has_cache else self.arguments()
        try:
            grads = self.one_each(self.backward(with_leaves(self.outputs, parts), *more))
        except Exception as error:
            if isinstance(self.outputs, tuple) and len(self.outputs) == 2 and not self.has_cache:
                error.add_note(CACHE)
            raise
        self.last = {}
        for i, (given, grad) in enumerate(zip(self.given, grads, strict=True)):
            if set(leaves_of(given)) & set(self.chosen):
                for x, its_grad in matched(given, grad, f"input {i}"):
                    self.take(x, its_grad)
        if not any(x.size for x in self.inputs):
            raise ValueError("gradcheck has nothing to check: no input holds a float")
        return self.last

    def one_each(self, grads: Any) -> Sequence[Any]:
        """The gradient of a single input needs no tuple around it."""
        is_sequence, count = isinstance(grads, tuple | list), len(self.given)
        if count == 1 and isinstance(self.given[0], tuple | list):
            is_sequence = is_sequence and len(grads) == 1 and isinstance(grads[0], tuple | list)
        if count == 1 and not is_sequence:
            return (grads,)
        if not is_sequence or len(grads) != count:
            raise GradcheckError(f"backward must give a tuple of {count}, one for each input")
        return grads

    def take(self, x: Input, grad: Any) -> None:
        if x.x is None and not self.becomes_floats(x, grad):
            return
        if grad is None:
            self.hints[x.x], grad = NO_GRADIENT, np.zeros(x.array.shape)
        self.last[x] = np.array(as_array(raw(grad)), float)
        if (shape := self.last[x].shape) != x.array.shape:
            facts = f"{self.names[x]} has shape {x.array.shape}, but its gradient has {shape}"
            raise GradcheckError(facts, cause_of_shape(shape, x.array.shape))

    def becomes_floats(self, x: Input, grad: Any) -> bool:
        """Whole numbers, as in `np.array([1, 2])`, are checked if backward gives their gradient."""
        kind = as_array(raw(grad)).dtype.kind
        is_placeholder = grad is None or kind == "V"  # JAX's float0
        is_zero = kind in "biuf" and not as_array(raw(grad)).any()
        if is_placeholder or (is_zero and kind != "f"):
            return False
        if x.array.dtype.kind in "iu":
            x.x = Tensor(x.array.astype(float))
            try:
                np.testing.assert_allclose(self.f().data, self.value)
            except (AssertionError, IndexError, TypeError):  # as with ids
                x.x = None
            else:
                self.inputs[x.x], self.before[x.x] = self.names[x], x.x.data.copy()
                self.hints[x.x] = WHOLE_NUMBERS if is_zero else ""
                del self.skipped[self.names[x]]
                return True
        if is_zero:
            return False
        raise GradcheckError(
            f"backward gives a gradient for {self.names[x]}, which cannot be checked, as it is not "
            "an array of floats, or a dict, list or tuple of them; give None, or use argnums="
        )


def as_array(x: Any) -> np.ndarray:
    return np.asarray(backend.from_anywhere(x) if backend.is_numeric(x) else None)


def matched(given: Any, grad: Any, name: str) -> Iterator[tuple[Input, Any]]:
    """Each leaf with its gradient. None may stand for a whole branch's."""
    if given is None or isinstance(given, Input) or grad is None:
        yield from ((x, grad) for x in leaves_of(given))
    elif outline(given) != outline(grad):
        raise GradcheckError(f"{name} is {outline(given)}, but its gradient is {outline(grad)}")
    else:
        for key in given if isinstance(given, dict) else range(len(given)):
            yield from matched(given[key], grad[key], f"{name}[{key!r}]")
