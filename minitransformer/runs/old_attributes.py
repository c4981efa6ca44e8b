"""The attributes in a checkpoint of format 4, which also saved those of helper objects."""

import copy
from collections import deque
from typing import Any

import numpy as np

from ..autograd.tensor import Tensor
from ..support import backend
from ..support.errors import InputError

SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}


class OldAttributes:
    def __init__(self, members: dict[str, Any], arrays: dict[str, np.ndarray], device: str) -> None:
        self.members, self.arrays, self.device = members, arrays, device

    def restore(self, changed: dict[str, Any]) -> None:
        for name, packed in changed.items():
            path, _, key = name.rpartition(".")
            holder, _, helper = path.rpartition(".")
            owner = self.members.get(path, getattr(self.members.get(holder), helper, None))
            if owner is None:
                raise InputError(f"the run has {name}, and there is no {path} now")
            setattr(owner, key, self.unpacked(packed, getattr(owner, key, None)))

    def unpacked(self, packed: Any, old: Any = None) -> Any:
        kind, content = packed
        if kind in ("plain", "member"):
            return content if kind == "plain" else self.members[content]
        if kind in ("array", "number"):
            return self.arrays[content] if kind == "array" else self.arrays[content][()]
        if kind == "gpu":
            return backend.to_device(self.arrays[content], self.device)
        if kind == "tensor":
            old = old if type(old) is Tensor else Tensor(0)
            old.data = backend.to_device(self.arrays[content], self.device)
            return old
        if kind == "generator":
            old = old or np.random.default_rng()
            old.bit_generator.state = self.unpacked(content)
            return old
        items = list(map(self.unpacked, content))
        if kind == "dict":
            new = copy.copy(old) if isinstance(old, dict) else {}  # it may be a Counter
            new.clear()
            dict.update(new, items)
            return new
        return (
            deque(items, getattr(old, "maxlen", None))
            if kind == "deque"
            else SEQUENCES[kind](items)
        )
