"""Which kernel stands in for which plain function."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from .. import nn, optim
from ..decoding import beam, decoder, scoring
from ..models.language import LanguageModel
from ..models.transformer import Transformer
from ..nn import llama
from ..support import packing
from ..support.backend import on_gpu
from ..support.modes import depth
from . import cpu, cuda, layers, models, optimizers
from .cpu import folding

# These serve both devices, and do their arithmetic through the rest.
FOR_EITHER: dict[Any, Any] = {
    nn.Linear.forward: layers.linear_layer,
    nn.MultiheadAttention.forward: layers.packed_attention,
    llama.GroupedAttention.forward: layers.packed_attention,
    Transformer.loss: models.translation_loss,
    LanguageModel.loss: models.language_loss,
    optim.Optimizer.update_all: optimizers.adam_together,
    decoder.CachedDecoder.next_logits: folding.next_logits,
    scoring.log_probabilities: models.log_probabilities,
}
HOMES = nn.rules, nn.losses, nn.cache, llama, optim.rules, beam, packing, layers, optimizers
NAMES = {*cpu.KERNELS, *cuda.KERNELS}
BY_DEVICE = [x for home in HOMES for name, x in vars(home).items() if name in NAMES]

log: ContextVar[list[str] | None] = ContextVar("log", default=None)  # the names of those that ran


def offers(may_run_on: Callable[[Any, Any], bool]) -> dict[Any, Any]:
    """The table for the slots. `may_run_on(gpu, dtype)` decides for the CUDA kernels."""

    def offer(name: str, kernel: Any, first: Any, /, *args: Any, **kwargs: Any) -> Any:
        if depth.get():  # only a rule can take the Tensors of `mt.grad`
            return NotImplemented
        if not kernel and not on_gpu(first):
            kernel = cpu.KERNELS.get(name)
        elif not kernel and may_run_on(first.device, first.dtype):
            kernel = cuda.KERNELS.get(name)
        result = kernel(first, *args, **kwargs) if kernel else NotImplemented
        if result is not NotImplemented and (names := log.get()) is not None:
            names.append(name)
        return result

    return {
        getattr(x, "plain", x): functools.partial(offer, x.__qualname__, FOR_EITHER.get(x))
        for x in (*FOR_EITHER, *BY_DEVICE)
    }


AT_ONCE = offers(lambda gpu, dtype: True)
