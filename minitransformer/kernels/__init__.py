"""Faster twins of the plain code. Importing this package attaches them to their slots.

A twin has the name and signature of a rule or a method that is marked `@replaceable`. It returns
NotImplemented for an input that it does not take, and the plain code runs. A twin that fails
raises. guard.py decides whether twins may run at all.
"""

import functools
from contextvars import ContextVar
from typing import Any

from .. import nn, optim
from ..support.backend import Array, on_gpu
from ..support.slots import TWINS
from . import cpu, cuda, layers, models, optimizers, vetting
from .cpu import folding
from .guard import STOCK, allows_twins, enabled
from .guard import use_kernels as use_kernels

KERNELS = {"cpu": cpu.KERNELS, "cuda": cuda.KERNELS}  # the twins of rules

# The twins of methods, each with the classes whose methods it stands in for.
CLASSES = [owner for owner in STOCK if isinstance(owner, type)]
METHODS: dict[str, tuple[Any, Any]] = {
    "Linear.forward": (layers.linear_layer, []),
    "MultiheadAttention.forward": (layers.packed_attention, [nn.MultiheadAttention, nn.Mask]),
    "GroupedAttention.forward": (layers.packed_attention, [nn.llama.GroupedAttention, nn.Mask]),
    "Transformer.loss": (models.translation_loss, STOCK),
    "LanguageModel.loss": (models.language_loss, STOCK),
    "Optimizer.update_all": (optimizers.adam_together, [optim.Adam]),
    "CachedDecoder.next_logits": (folding.next_logits, CLASSES),
    "PromptDecoder.next_logits": (models.last_logits, CLASSES),
}
RULES_SKIP: Any = {"attention": [nn.Mask], "label_smoothed_kl": [nn.losses.SmoothedTarget]}

log: ContextVar[list[str] | None] = ContextVar("log", default=None)  # the names of those that ran


def kernel_for(name: str, first: Array) -> Any:
    """The CPU's kernel, or a GPU's if it was asked for or has proved right there."""
    if not on_gpu(first):
        return cpu.KERNELS.get(name)
    may_run = enabled.get() or vetting.kernels_agree(first.device, first.dtype)
    return cuda.KERNELS.get(name) if may_run else None


def offer(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    twin, skipped = METHODS.get(name) or (None, RULES_SKIP.get(name, ()))
    twin = allows_twins(skipped) and (twin or kernel_for(name, args[0]))
    result = twin(*args, **kwargs) if twin else NotImplemented
    if result is not NotImplemented and (names := log.get()) is not None:
        names.append(name)
    return result


for name in {*METHODS, *KERNELS["cpu"], *KERNELS["cuda"]}:
    TWINS[name] = functools.partial(offer, name)
