"""Plain values as JSON and arrays, and back.

Plain means None, a number, a string, an array, a Tensor or a NumPy Generator, or exactly a list,
tuple or dict of those. Each one that can change in place has a label. So what was shared is shared
again, and what the program held from the start is filled in, and not replaced.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..autograd.tensor import Tensor
from ..support import backend

Packed = list[Any]  # a kind, its content, and perhaps a label
MUTABLE = (list, dict, np.ndarray, Tensor, np.random.Generator)


class NotPlain(Exception):
    pass


def mutable_parts(x: Any, path: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Each list, dict, array, Tensor and Generator in a value, with the way to it."""
    if id(x) in seen:
        return
    if type(x) in MUTABLE or backend.on_gpu(x):
        seen.add(id(x))
        yield path, x
    if type(x) is Tensor:
        yield from mutable_parts(x.data, f"{path}.data", seen)
    elif type(x) in (list, tuple, dict):
        for i, item in enumerate(x.values() if type(x) is dict else x):
            yield from mutable_parts(item, f"{path}[{i}]", seen)


def memory_of(array: Any) -> int:
    """The same number for all the views of one array."""
    while backend.is_array(array) and array.base is not None:
        array = array.base
    return id(array)


class Packer:
    """`members` names the modules and parameters by their ids, and `labels` the older objects."""

    def __init__(self, members: dict[int, str], labels: dict[int, str], memory: set[int]) -> None:
        self.members, self.older, self.labels = members, labels, dict(labels)
        self.memory = memory  # of the older arrays
        self.arrays: list[np.ndarray] = []
        self.held: list[Any] = []  # so that no id is used twice

    def pack(self, x: Any, seen: set[int] | None = None) -> Packed:
        seen = set() if seen is None else seen
        if id(x) in self.members:
            return ["member", self.members[id(x)]]
        if x is None or type(x) in (bool, float, str):
            return ["plain", x]
        if type(x) in (int, complex):
            return ["int", hex(x)] if type(x) is int else ["complex", [x.real, x.imag]]
        if isinstance(x, np.generic):
            return ["scalar", self.stored(np.asarray(x))]
        if type(x) is tuple:
            return ["tuple", [self.pack(item, seen) for item in x]]
        if not (type(x) in MUTABLE or backend.on_gpu(x)):
            raise NotPlain
        label = self.labels.setdefault(id(x), f"#{len(self.labels) - len(self.older)}")
        if id(x) in seen:
            return ["again", None, label]
        seen.add(id(x))
        self.held.append(x)
        return [*self.content_of(x, seen), label]

    def content_of(self, x: Any, seen: set[int]) -> Packed:
        if type(x) is list:
            return ["list", [self.pack(item, seen) for item in x]]
        if type(x) is dict:
            return ["dict", [[self.pack(k, seen), self.pack(v, seen)] for k, v in x.items()]]
        if type(x) is Tensor:
            return ["tensor", self.pack(x.data, seen)]
        if type(x) is np.random.Generator:
            seeds = x.bit_generator.seed_seq  # which `spawn` draws from
            is_numpys = type(x.bit_generator).__module__.startswith("numpy.")
            if not (is_numpys and isinstance(seeds, np.random.SeedSequence)):
                raise NotPlain
            return ["generator", self.pack((x.bit_generator.state, seeds.state))]
        if id(x) not in self.older and memory_of(x) in self.memory:
            raise NotPlain  # a new view of an older array would come back as a copy
        return ["gpu" if backend.on_gpu(x) else "array", self.stored(backend.to_numpy(x))]

    def stored(self, x: np.ndarray) -> list[Any]:
        """As bytes, since safetensors lacks some dtypes, such as the complex ones."""
        if x.dtype.hasobject or x.dtype.names or x.dtype.kind == "T":
            raise NotPlain
        order: Any = "F" if x.flags.f_contiguous and not x.flags.c_contiguous else "C"
        self.arrays.append(np.frombuffer(x.tobytes(order), np.uint8))
        dtype = x.dtype.name if backend.is_half(x) else x.dtype.str
        return [len(self.arrays) - 1, dtype, x.shape, order]


class Unpacker:
    """`members` and `objects` hold what a `Packer` knew by those names and labels."""

    def __init__(
        self, members: dict[str, Any], objects: dict[str, Any], arrays: Any, device: str
    ) -> None:
        self.members, self.objects, self.arrays, self.device = members, {**objects}, arrays, device

    def unpack(self, packed: Packed) -> Any:
        kind, content, *label = packed
        match kind:
            case "plain":
                return content
            case "member":
                return self.members[content]
            case "int":
                return int(content, 16)
            case "complex":
                return complex(*content)
            case "scalar":
                return self.array(*content)[()]
            case "tuple":
                return tuple(map(self.unpack, content))
            case "again":
                return self.objects[label[0]]
            case "array" | "gpu":
                new = self.array(*content)
                return self.into_array(label[0], new, self.device if kind == "gpu" else "cpu")
            case "generator":
                return self.into_generator(label[0], *self.unpack(content))
        empty: Any = {"list": [], "dict": {}, "tensor": Tensor(0)}[kind]
        old: Any = self.objects.get(label[0])
        x = self.objects[label[0]] = old if type(old) is type(empty) else empty
        if kind == "tensor":
            x.data = self.unpack(content)
        elif kind == "list":
            x[:] = [self.unpack(item) for item in content]
        else:
            items = [(self.unpack(key), self.unpack(value)) for key, value in content]
            x.clear()
            x.update(items)
        return x

    def array(self, number: int, dtype: str, shape: list[int], order: Any) -> np.ndarray:
        return np.ndarray(shape, dtype, self.arrays[number].copy(), order=order)

    def into_array(self, label: str, new: np.ndarray, device: str) -> Any:
        old: Any = self.objects.get(label)
        if backend.is_array(old) and (old.shape, old.dtype) == (new.shape, new.dtype):
            if getattr(old.flags, "writeable", True):
                old[...] = backend.on_device_of(old, new)
            return old
        self.objects[label] = backend.to_device(new, device)
        return self.objects[label]

    def into_generator(self, label: str, state: dict[str, Any], seeds: dict[str, Any]) -> Any:
        old: Any = self.objects.get(label)
        kind: Any = getattr(np.random, state["bit_generator"], None)
        if not (isinstance(kind, type) and issubclass(kind, np.random.BitGenerator)):
            raise KeyError(state["bit_generator"])
        spawned = seeds["n_children_spawned"]  # which can only go up
        is_same_kind = type(getattr(old, "bit_generator", None)) is kind
        if not is_same_kind or old.bit_generator.seed_seq.n_children_spawned > spawned:
            old = np.random.Generator(kind(np.random.SeedSequence(**seeds)))
        old.spawn(spawned - old.bit_generator.seed_seq.n_children_spawned)
        old.bit_generator.state = state
        self.objects[label] = old
        return old
