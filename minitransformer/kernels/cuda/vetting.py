"""On a card's first use, compare each kernel with its rule, and remember the verdict.

No test of ours has run on most cards, drivers and CuPy versions. The rules run on the host in
float64, so they share nothing with the kernels.
"""

import contextlib
import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from ...nn.losses import SmoothedTarget
from ...nn.masks import Mask
from ...optim.rules import Update
from ...support import backend
from ...support.backend import Array
from . import launch
from .layers import ACTIVATIONS

ALL_AGREE = "all agree"
TOLERANCES = {"float64": 1e-6, "float32": 1e-4, "float16": 5e-3, "bfloat16": 4e-2}
IDS = np.array([3, 0, 7, 3, 1])
DROPOUT = {"rate": 0.25, "seed": 7}

Function = Callable[..., Any]


class Inputs:
    """The same small inputs each time, on one device and in one dtype."""

    def __init__(self, device: str, dtype: np.dtype) -> None:
        self.device, self.dtype, self.rng = device, dtype, np.random.default_rng(0)

    def __call__(self, *shape: int) -> Array:
        """Eighths, which every dtype holds exactly."""
        return self.move((self.rng.integers(-12, 13, shape) / 8).astype(self.dtype))

    def move(self, array: np.ndarray) -> Array:
        return backend.to_device(np.asarray(array), self.device)


def calls_of(name: str, f: Function, new: Inputs) -> Iterator[Any]:
    """The results of some calls of `f`, which is the rule or the kernel of this name."""
    match name:
        case "linear":
            yield f(new(150, 16), new(136, 16), new(136))
            yield f(new(3, 5), new(7, 5), None)
        case "embedding":
            yield f(new(9, 35), ids=new.move(IDS), padding_idx=0)
        case "layer_norm":
            yield f(new(130, 134), new(134), new(134), eps=1e-5)
        case "dropout":
            yield f(new(5, 67), **DROPOUT)
        case "add_dropout":
            yield f(new(5, 68), new(5, 68), **DROPOUT)
        case "activation":
            yield from (f(new(5, 67), kind=kind, **DROPOUT) for kind in ACTIVATIONS if kind)
        case "attention":
            yield f(new(2, 19, 6), new(2, 21, 6), new(2, 21, 5), mask=Mask(after=2), **DROPOUT)
        case "multi_head_attention":
            mask = Mask(new.move(new.rng.random((2, 1, 1, 19)) < 0.8))
            yield f(new(2, 19, 3 * 64), heads=2, mask=mask, **DROPOUT)
        case "label_smoothed_kl":
            yield f(new(5, 601), target=SmoothedTarget(IDS, 601, 0.1, 0))
        case "pack" | "squared_norm":
            yield f(new(3), new(50, 41), new(7, 5))
        case "adam_for_each":
            weights = [new(3), new(50, 41)]
            updates = [adam_update(new, x.shape) for x in weights]
            f(*weights, updates=updates, scale=0.5, betas=(0.9, 0.98), eps=1e-3)
            yield from (*weights, *(u.mean for u in updates), *(u.square for u in updates))
        case _:
            raise NotImplementedError(f"there is no case for {name}")


def adam_update(new: Inputs, shape: tuple[int, ...]) -> Update:
    mean, square = (
        new.move(new.rng.random(shape).astype(launch.accumulator(new.dtype))) for _ in "ms"
    )
    return Update(new(*shape), mean, square, step=3, lr=0.5, weight_decay=0.1)


def outputs(name: str, f: Function, new: Inputs) -> Iterator[Array]:
    """Each call's value and, if it has a pullback, its gradients."""
    for result in calls_of(name, f, new):
        if not isinstance(result, tuple):
            yield result
            continue
        value, pullback = result
        yield value
        yield from pullback(Inputs(new.device, value.dtype)(*value.shape))


def agrees(name: str, kernel: Function, rule: Function, dtype: np.dtype) -> bool:
    by_kernel = outputs(name, kernel, Inputs("cuda", dtype))
    by_rule = outputs(name, rule, Inputs("cpu", np.dtype(np.float64)))
    for found, wanted in zip(by_kernel, by_rule, strict=True):
        if found is None:  # the gradient of a bias that is not there
            continue
        found = backend.to_numpy(found).astype(np.float64)
        wanted = wanted.reshape(-1, *found.shape).sum(axis=0)  # as the graph undoes a broadcast
        if not np.abs(found - wanted).max() <= TOLERANCES[dtype.name] * np.abs(wanted).max():
            return False
    return True


def first_wrong(pairs: dict[str, tuple[Function, Function]], dtype: np.dtype) -> str:
    """The name of the first (kernel, rule) that disagree, or ALL_AGREE."""
    for name, (kernel, rule) in pairs.items():
        try:
            if not agrees(name, kernel, rule, dtype):
                return name
        except MemoryError:  # a busy card says nothing about a kernel
            raise
        except Exception:  # it did not compile or launch; the type differs by library
            return name
    return ALL_AGREE


def verdict_file(kernels: list[str], dtype: np.dtype) -> Path:
    """Beside CuPy's compiled kernels, and named for all that could change the verdict."""
    cupy = sys.modules["cupy"]
    card = cupy.cuda.Device()
    versions = cupy.__version__, cupy.cuda.runtime.driverGetVersion(), cupy.cuda.nvrtc.getVersion()
    files = [x for x in resources.files(__package__).iterdir() if x.name.endswith(".py")]
    facts = (
        *(cupy.cuda.runtime.getDeviceProperties(card.id)["name"], card.compute_capability),
        *(versions, kernels, launch.source(dtype.name), sorted(x.read_bytes() for x in files)),
    )
    folder = Path(os.environ.get("CUPY_CACHE_DIR", "~/.cupy/kernel_cache")).expanduser()
    return folder / f"minitransformer-{hashlib.sha256(repr(facts).encode()).hexdigest()[:32]}.txt"


def verdict(pairs: dict[str, tuple[Function, Function]], dtype: np.dtype) -> str:
    """`first_wrong` on the current GPU, from an earlier run if there was one."""
    path = verdict_file([f"{k.__module__}.{k.__qualname__}" for k, _ in pairs.values()], dtype)
    with contextlib.suppress(OSError, UnicodeError):
        if (remembered := path.read_text("utf-8")) in (ALL_AGREE, *pairs):
            return remembered
    found = first_wrong(pairs, dtype)
    with contextlib.suppress(OSError):  # with no place to keep it, the next run compares again
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(found, "utf-8")
    return found
