"""What training changes besides the weights, such as a counter, a flag or `optimizer.lr`.

A checkpoint has each attribute that is no longer as it was at the start: of the modules, of the
optimizer, and of the objects that those hold.
"""

import copy
import inspect
from collections import deque
from typing import Any

import numpy as np

from ..autograd.tensor import Tensor, raw
from ..nn import Module
from ..optim import Optimizer
from ..runs import files
from ..runs.built_in import Weights
from ..support import backend
from ..support.errors import InputError

SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, deque)}
IN_STATE_DICT = ("optimizer.state", "optimizer.steps", "optimizer.stillness")


class Attributes:
    def __init__(self, model: Module, optimizer: Optimizer) -> None:
        self.members: dict[str, Any] = {"model": model, "optimizer": optimizer}
        self.members |= dict(model.members("model."))
        self.names = {id(x): name for name, x in reversed(self.members.items())}
        self.device = model.parameters()[0].device
        self.at_start = {name: self.digest(getattr(*at)) for name, at in self.places().items()}

    def places(self) -> dict[str, tuple[Any, str]]:
        """By its whole name, each attribute's owner and its name there."""
        found: dict[str, tuple[Any, str]] = {}
        for path in self.names.values():
            if isinstance(owner := self.members[path], Tensor):
                found[f"{path}.requires_grad"] = owner, "requires_grad"
                continue
            for key in [*vars(owner), *["training"] * isinstance(owner, Module)]:
                found[f"{path}.{key}"] = owner, key
                if self.is_helper(helper := getattr(owner, key)):
                    found |= {f"{path}.{key}.{inner}": (helper, inner) for inner in vars(helper)}
        return {name: at for name, at in found.items() if name not in IN_STATE_DICT}

    def is_helper(self, x: Any) -> bool:
        is_code = inspect.ismodule(x) or inspect.isclass(x) or inspect.isroutine(x)
        is_data = isinstance(x, Tensor | dict | list | tuple) or backend.is_array(x)
        return hasattr(x, "__dict__") and not (is_code or is_data or id(x) in self.names)

    def digest(self, value: Any) -> str:
        arrays: Weights = {}
        about = {"value": self.packed(value, arrays, [])}
        return files.checksum({k: np.asarray(x, order="C") for k, x in arrays.items()}, about)

    def changed(self, arrays: Weights) -> dict[str, Any]:
        """As JSON. Their arrays are added to `arrays`."""
        found, strange = {}, list[Any]()
        for name, place in self.places().items():
            if self.digest(value := getattr(*place)) != self.at_start.get(name):
                found[name] = self.packed(value, arrays, strange)
            if strange:
                raise InputError(
                    f"{name} has changed in training, and a checkpoint cannot hold a "
                    f"{type(strange[0]).__name__}; keep numbers or arrays there, or give out=None"
                )
        return found

    def packed(self, x: Any, arrays: Weights, strange: list[Any]) -> Any:
        """[kind, content]. What cannot be saved is added to `strange`."""
        if id(x) in self.names:
            return ["member", self.names[id(x)]]
        if x is None or type(x) in (bool, int, float, str):
            return ["plain", x]
        if isinstance(x, Tensor) or getattr(getattr(x, "dtype", None), "kind", "O") in "biufV":
            arrays[key := f"attributes/{len(arrays)}"] = backend.to_numpy(raw(x))
            kind = "tensor" if isinstance(x, Tensor) else "gpu" if backend.on_gpu(x) else "array"
            return [kind if np.ndim(x) or kind != "array" else "number", key]
        if type(x) in SEQUENCES.values() or isinstance(x, dict):
            items = x.items() if isinstance(x, dict) else x
            content = [self.packed(item, arrays, strange) for item in items]
            return ["dict" if isinstance(x, dict) else type(x).__name__, content]
        if isinstance(x, np.random.Generator):
            return ["generator", self.packed(x.bit_generator.state, arrays, strange)]
        strange.append(x)
        return ["other", id(x) if hasattr(x, "__dict__") else repr(x)]

    def restore(self, changed: dict[str, Any], arrays: Weights) -> None:
        places = self.places()
        for name, packed in changed.items():
            path, _, key = name.rpartition(".")
            if path not in self.members and path not in places:
                raise InputError(f"cannot resume: the run has {name}, and there is no {path} now")
            owner = self.members[path] if path in self.members else getattr(*places[path])
            setattr(owner, key, self.unpacked(packed, arrays, getattr(owner, key, None)))
            self.at_start.pop(name, None)  # so that later checkpoints have it too

    def unpacked(self, packed: Any, arrays: Weights, old: Any = None) -> Any:
        """`old` is filled in where it can be, since the program may hold it under another name."""
        kind, content = packed
        if kind in ("plain", "member"):
            return content if kind == "plain" else self.members[content]
        if kind in ("array", "number"):
            return arrays[content] if kind == "array" else arrays[content][()]
        if kind == "gpu":
            return backend.to_device(arrays[content], self.device)
        if kind == "tensor":
            old = old if type(old) is Tensor else Tensor(0)
            old.data = backend.to_device(arrays[content], self.device)
            return old
        if kind == "generator":
            old = old or np.random.default_rng()
            old.bit_generator.state = self.unpacked(content, arrays)
            return old
        items = [self.unpacked(item, arrays) for item in content]
        if kind == "dict" and isinstance(old, dict):  # it may be a Counter, or a defaultdict
            (new := copy.copy(old)).clear()
            dict.update(new, items)
            return new
        if kind == "deque":
            return deque(items, getattr(old, "maxlen", None))
        return dict(items) if kind == "dict" else SEQUENCES[kind](items)
