"""What training changes besides the weights, such as a counter, a flag or `optimizer.lr`.

An attribute of a module or of the optimizer is saved if it has changed and is plain, as
plain_values.py defines that. Any other attribute that has changed is *unsaved*, and is only named.
Pickle's output is hashed to find out what has changed. Nothing is ever unpickled.
"""

import contextlib
import copy
import hashlib
import json
import pickle
import types
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..autograd.graph import Node
from ..autograd.tensor import Tensor
from ..nn import Module
from ..optim import Optimizer
from ..support import backend
from ..support.errors import InputError
from .plain_values import NotPlain, Packed, Packer, Unpacker, memory_of, mutable_parts

PREFIX = "state/"  # of its arrays, in a file
ABSENT: Any = object()
EXTRA = "get_extra_state()"
OWN_AFFAIR = ("state", "steps", "stillness")  # of an optimizer, whose state_dict has the first two
CODE = (type, types.FunctionType, types.ModuleType)

Place = tuple[str, str]  # the name of a module, a parameter or the optimizer, and an attribute


@dataclass
class Saved:
    """The attributes that have changed. Each is packed, or is None if it was deleted."""

    attributes: dict[Place, Packed | None] = field(default_factory=dict)
    arrays: list[np.ndarray] = field(default_factory=list)
    unsaved: list[str] = field(default_factory=list)

    def as_arrays(self) -> dict[str, np.ndarray]:
        """To go beside the weights. A model that changes nothing else adds no array."""
        if not (self.attributes or self.unsaved):
            return {}
        text = json.dumps({"attributes": list(self.attributes.items()), "unsaved": self.unsaved})
        numbered = {f"{PREFIX}{i}": x for i, x in enumerate(self.arrays)}
        return numbered | {f"{PREFIX}json": np.frombuffer(text.encode(), np.uint8)}

    @classmethod
    def among(cls, arrays: dict[str, np.ndarray]) -> "Saved":
        if f"{PREFIX}json" not in arrays:
            return cls()
        content = json.loads(arrays[f"{PREFIX}json"].tobytes())
        count = sum(key.startswith(PREFIX) for key in arrays) - 1
        attributes = {(owner, key): x for (owner, key), x in content["attributes"]}
        return cls(attributes, [arrays[f"{PREFIX}{i}"] for i in range(count)], content["unsaved"])


def without_state(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {key: x for key, x in arrays.items() if not key.startswith(PREFIX)}


class Hasher(pickle.Pickler):
    """The model's own parts, and code, count only by which object they are."""

    def __init__(self, members: dict[int, str], held: list[Any]) -> None:
        self.members, self.held, self.digest = members, held, hashlib.sha256()
        super().__init__(types.SimpleNamespace(write=self.digest.update), protocol=5)

    def persistent_id(self, x: Any) -> int | None:
        if id(x) in self.members or isinstance(x, CODE):
            self.held.append(x)  # so that nothing else gets its id
            return id(x)
        return 0 if isinstance(x, Node) else None


class State:
    """Remembers each attribute as it is now, to tell later what has changed."""

    def __init__(self, model: Module, optimizer: Optimizer | None = None) -> None:
        self.members: dict[str, Any] = {"model": model, **dict(model.members("model."))}
        self.members |= {"optimizer": optimizer} if optimizer else {}
        self.names = {id(x): name for name, x in reversed(self.members.items())}
        self.owners = {name: x for name, x in self.members.items() if self.names[id(x)] == name}
        self.held: list[Any] = []
        self.objects: dict[str, Any] = {}  # that can change in place, by their labels
        values, seen = self.values(), set[int]()
        for place, x in values.items():
            with contextlib.suppress(RecursionError):
                self.objects |= mutable_parts(x, ".".join(place), seen)
        self.marks = {place: self.mark_of(x, self.held) for place, x in values.items()}
        self.at_start = self.packed(values)

    def values(self) -> dict[Place, Any]:
        found: dict[Place, Any] = {}
        for name, owner in self.owners.items():
            if isinstance(owner, Tensor):
                found[name, "requires_grad"] = owner.requires_grad
            elif isinstance(owner, Module):
                found |= {(name, key): x for key, x in vars(owner).items()}
                found[name, "training"] = owner.training
            else:
                found |= {(name, k): x for k, x in vars(owner).items() if k not in OWN_AFFAIR}
        return found

    def mark_of(self, x: Any, held: list[Any]) -> Any:
        """It differs if the content does, or if a part was replaced by an equal one."""
        if x is None or type(x) in (bool, float, str) or id(x) in self.names:
            return id(x) if id(x) in self.names else repr(x)
        try:
            with warnings.catch_warnings(action="ignore"):
                (hasher := Hasher(self.names, held)).dump(x)
            return hasher.digest.digest(), [id(part) for _, part in mutable_parts(x, "", set())]
        except Exception:  # what pickle cannot write is the program's own affair
            held.append(x)
            return id(x)

    def changed(self) -> dict[Place, Any]:
        now = self.values()
        found = {k: x for k, x in now.items() if self.mark_of(x, []) != self.marks.get(k, ABSENT)}
        return found | {place: ABSENT for place in self.marks if place not in now}

    def packed(self, values: dict[Place, Any]) -> Saved:
        weights = [x.data for x in self.owners.values() if isinstance(x, Tensor)]
        memory = {memory_of(x) for x in [*weights, *self.objects.values()] if backend.is_array(x)}
        labels = {id(x): label for label, x in self.objects.items()}
        packer, saved = Packer(self.names, labels, memory), Saved()
        for (owner, key), x in values.items():
            count = len(packer.arrays)
            try:
                saved.attributes[owner, key] = None if x is ABSENT else packer.pack(x)
            except (NotPlain, RecursionError):
                del packer.arrays[count:]
                if key == EXTRA or not hasattr(self.owners.get(owner), "get_extra_state"):
                    saved.unsaved.append(f"{owner}.{key}".lstrip("."))
        saved.arrays = packer.arrays
        return saved

    def extra_states(self) -> dict[Place, Any]:
        owners = {name: x for name, x in self.owners.items() if hasattr(x, "get_extra_state")}
        return {(name, EXTRA): x.get_extra_state() for name, x in owners.items()}

    def capture(self, more: dict[Place, Any] | None = None) -> Saved:
        return self.packed(self.changed() | self.extra_states() | (more or {}))

    def of_the_model(self, values: dict[Place, Any] | None = None) -> Saved:
        """Without the optimizer, and without the buffers that are saved with the weights."""
        values = (self.changed() if values is None else values) | self.extra_states()
        return self.packed({k: x for k, x in values.items() if self.is_beside_weights(*k)})

    def is_beside_weights(self, owner: str, key: str) -> bool:
        is_buffer = getattr(self.owners[owner], "buffer_names", {}).get(key)
        return owner != "optimizer" and not is_buffer

    def share_unsaved(self, twin: Module) -> None:
        """Give a copy of the model copies of the attributes that no file could bring it."""
        changed = {k: x for k, x in self.changed().items() if k[0] != "optimizer"}
        if not (unsaved := self.packed(changed).unsaved):
            return
        theirs = {"model": twin, **dict(twin.members("model."))}
        memo = {number: theirs[name] for number, name in self.names.items() if name in theirs}
        for (owner, key), x in changed.items():
            if f"{owner}.{key}" in unsaved:
                with contextlib.suppress(Exception):  # as with pickle, the program's own affair
                    vars(theirs[owner])[key] = copy.deepcopy(x, memo)

    def reversal(self) -> Saved:
        """What would take every attribute that has changed back to how it began."""
        changed, start = self.changed(), self.at_start
        plain = [x for x in changed if x in start.attributes or x not in self.marks]
        attributes = {place: start.attributes.get(place) for place in plain}
        unsaved = [".".join(x) for x in changed if ".".join(x) in start.unsaved]
        return Saved(attributes, start.arrays if plain else [], unsaved)

    def restore(self, saved: Saved) -> dict[Place, Any]:
        """Returns the values of any places that belong to no owner."""
        device = next((x.device for x in self.owners.values() if isinstance(x, Tensor)), "cpu")
        unpacker, others = Unpacker(self.members, self.objects, saved.arrays, device), {}
        for (name, key), packed in saved.attributes.items():
            try:
                owner = self.members[name] if name else None
                value = ABSENT if packed is None else unpacker.unpack(packed)
            except KeyError as error:
                cause = f"the run has {name}.{key}, and there is no {error.args[0]} now"
                raise InputError(cause) from error
            if owner is None:
                others[name, key] = value
            elif key == EXTRA:
                if not hasattr(owner, "set_extra_state"):
                    raise InputError(
                        f"the run has extra state for {name}, which needs set_extra_state"
                    )
                owner.set_extra_state(value)
            elif isinstance(owner, Tensor):
                owner.requires_grad = value
            elif value is ABSENT:
                vars(owner).pop(key, None)
            else:
                vars(owner)[key] = value
        return others
