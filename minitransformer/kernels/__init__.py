"""Faster twins of the plain code. Importing this package attaches them to their slots.

A twin has the name and signature of a rule or a method that is marked `@replaceable`. It returns
NotImplemented for an input that it does not take, and the plain code runs. A twin that fails
raises. guard.py decides whether twins may run at all.
"""

import functools
from contextvars import ContextVar
from typing import Any

from .. import nn
from ..support.slots import TWINS
from . import layers, models
from .cpu import folding
from .devices import KERNELS, kernel_for
from .guard import STOCK, allows_twins, use_kernels

__all__ = ["KERNELS", "METHODS", "log", "use_kernels"]

METHODS = {
    "Linear.forward": layers.linear_layer,
    "MultiheadAttention.forward": layers.packed_attention,
    "GroupedAttention.forward": layers.packed_attention,
    "Transformer.loss": models.translation_loss,
    "LanguageModel.loss": models.language_loss,
    "CachedDecoder.next_logits": folding.next_logits,
    "PromptDecoder.next_logits": models.last_logits,
}
CLASSES = [owner for owner in STOCK if isinstance(owner, type)]
# The classes whose methods a twin stands in for.
SKIPPED: dict[str, Any] = {
    **dict.fromkeys(["Transformer.loss", "LanguageModel.loss"], STOCK),
    **dict.fromkeys(["CachedDecoder.next_logits", "PromptDecoder.next_logits"], CLASSES),
    "MultiheadAttention.forward": [nn.MultiheadAttention, nn.Mask],
    "GroupedAttention.forward": [nn.llama.GroupedAttention, nn.Mask],
    "attention": [nn.Mask],
    "label_smoothed_kl": [nn.losses.SmoothedTarget],
}

log: ContextVar[list[str] | None] = ContextVar("log", default=None)  # the names of those that ran


def offer(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not allows_twins(SKIPPED.get(name, ())):
        return NotImplemented
    twin: Any = METHODS.get(name) or kernel_for(name, args[0])
    result = twin(*args, **kwargs) if twin else NotImplemented
    if result is not NotImplemented and (names := log.get()) is not None:
        names.append(name)
    return result


for name in {*METHODS, *KERNELS["cpu"], *KERNELS["cuda"]}:
    TWINS[name] = functools.partial(offer, name)
