"""On a card's first use, compare each CUDA kernel with its rule, and remember the verdict.

No test of ours has run on most cards, drivers and CuPy versions. The rules run on the host in
float64, so they share nothing with the kernels.
"""

import contextlib
import contextvars
import hashlib
import os
import sys
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from .. import nn, optim
from ..autograd.tensor import Tensor, apply, tensor
from ..nn import functional as F
from ..support import backend, packing, streams
from ..support.errors import log_note
from ..support.modes import temporarily
from ..support.slots import offered
from . import cuda
from .cuda import launch
from .layers import multi_head_attention
from .switch import AT_ONCE

ALL_AGREE = "all agree"
TOLERANCES = {"float64": 1e-6, "float32": 1e-4, "float16": 5e-3, "bfloat16": 4e-2}
IDS = np.array([3, 0, 7, 3, 1])
IN_HEADS = {"heads": 2, "mask": nn.Mask(after=2), "rate": 0.25, "seed": 7}

# By GPU: the dtypes that passed, or None if one failed.
vetted: dict[int, set[np.dtype] | None] = {}


def two_adam_steps(weight: Tensor, grad: Tensor) -> Tensor:
    adam = optim.AdamW([weight], 0.5, eps=0.5, weight_decay=0.1)
    for each in (grad.data, grad.data[::-1]):
        weight.grad = each
        adam.step()
    return weight.detach()


# For each kernel, a function that runs it and no other, and the shapes of its inputs.
CASES: dict[str, tuple[Any, ...]] = {
    "linear": (F.linear, (150, 16), (136, 16), (136,)),
    "embedding": (lambda weight: F.embedding(IDS, weight, 0), (9, 35)),
    "layer_norm": (F.layer_norm, (130, 134), (134,), (134,)),
    "dropout": (lambda x: F.dropout(x, 0.25), (5, 67)),
    "add_dropout": (lambda x, y: F.add_dropout(x, y, 0.25), (5, 68), (5, 68)),
    "activation": (lambda x: sum(F.activation(x, f, 0.25) for f in nn.rules.ACTIVATIONS), (5, 67)),
    "attention": (lambda q, k: F.scaled_dot_product_attention(q, k, k, IDS > 0), (19, 6), (5, 6)),
    "multi_head_attention": (lambda x: apply(multi_head_attention, x, **IN_HEADS), (2, 19, 192)),
    "label_smoothed_kl": (lambda logits: F.label_smoothed_kl(logits, IDS), (5, 601)),
    "adam_for_each": (two_adam_steps, (50, 41), (50, 41)),
    "squared_norm": (lambda x, y: Tensor(optim.rules.squared_norm(x.data, y.data)), (3,), (50, 41)),
    "pack": (lambda x, y: Tensor(packing.pack(x.data, y.data)), (3,), (50, 41)),
}


def results(name: str, device: str, dtype: Any) -> list[np.ndarray]:
    """A case's value and gradients. Its inputs are eighths, which every dtype holds exactly."""
    (f, *shapes), rng = CASES[name], np.random.default_rng(0)
    inputs = [tensor(rng.integers(-12, 13, shape) / 8, True, dtype, device) for shape in shapes]
    with temporarily(offered, {} if device == "cpu" else AT_ONCE), streams.using(0):
        if (value := f(*inputs)).requires_grad:
            value.backward(rng.integers(1, 13, value.shape) / 8)
    arrays = [value.data, *(x.grad for x in inputs if x.grad is not None)]
    return [backend.to_numpy(x).astype(np.float64) for x in arrays]


def first_wrong(dtype: np.dtype) -> str:
    for name in cuda.KERNELS:
        wanted = results(name, "cpu", np.float64)
        for found, right in zip(results(name, "cuda", dtype), wanted, strict=True):
            if not abs(found - right).max() <= TOLERANCES[dtype.name] * abs(right).max():
                return name
    return ALL_AGREE


def verdict_file(dtype: np.dtype) -> Path:
    """Beside CuPy's compiled kernels, and named for all that could change the verdict."""
    cupy = sys.modules["cupy"]
    card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"]
    versions = cupy.__version__, cupy.cuda.runtime.driverGetVersion(), cupy.cuda.nvrtc.getVersion()
    python = sorted(x.read_bytes() for x in resources.files(cuda).iterdir() if x.is_file())
    kernels = [f"{kernel.__module__}.{kernel.__qualname__}" for kernel in cuda.KERNELS.values()]
    facts = repr([card, versions, kernels, python, launch.source(dtype.name)]).encode()
    folder = Path(os.environ.get("CUPY_CACHE_DIR", "~/.cupy/kernel_cache")).expanduser()
    return folder / f"minitransformer-{hashlib.sha256(facts).hexdigest()[:32]}.txt"


def verdict(dtype: np.dtype) -> str:
    """`first_wrong` on the current GPU, from an earlier run if there was one."""
    path = verdict_file(dtype)
    with contextlib.suppress(OSError, UnicodeError):
        if (remembered := path.read_text("utf-8")) in (ALL_AGREE, *CASES):
            return remembered
    found = contextvars.Context().run(first_wrong, dtype)  # outside the caller's modes
    with contextlib.suppress(OSError):  # with no place to keep it, the next run compares again
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(found, "utf-8")
    return found


def problem_in(dtype: np.dtype) -> str | None:
    try:
        wrong = verdict(dtype)
    except Exception as error:  # it may pass, as on a full card, so no verdict is saved
        return f"they could not be compared on this GPU: {type(error).__name__}: {error}"
    if wrong == ALL_AGREE:
        return None
    return f"the CUDA kernel for {wrong} disagrees with the plain code on this GPU"


def kernels_agree(gpu: Any, dtype: np.dtype) -> bool:
    passed = vetted.setdefault(gpu.id, set())
    if passed is None or dtype in passed or not launch.is_built_for(dtype):
        return passed is not None
    for each in {dtype, launch.accumulator(dtype)} - passed:  # 16-bit training uses both
        with gpu:
            problem = problem_in(each)
        if problem:
            log_note(f"the plain code runs in place of all kernels, since in {each} {problem}")
            vetted[gpu.id] = None
            return False
        passed.add(each)
    return True
