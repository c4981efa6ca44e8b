"""What a model may be given besides whole texts: a KV cache, padding, or a text in pieces.

A module that mixes positions in its own way would go wrong with any of those. So code that we did
not write gets none of them, unless it names the argument.
"""

import inspect
from typing import Any

from .. import nn
from ..models.language import LanguageModel
from ..models.transformer import Transformer
from ..nn.module import is_built_in
from ..support.package import is_ours

LOGITS = 1 << 22  # at a time, since they are by far a model's largest array
HANDS_ON = nn.MultiheadAttention | nn.blocks.Layer | nn.TransformerEncoder | nn.TransformerDecoder


def takes(model: nn.Module, argument: str) -> bool:
    """Whether all of the model can take "cache", or the padding that "real" marks."""
    modules = model.modules()
    if isinstance(model, Transformer):  # its encoder reads the whole source anyway
        modules = [x for path, x in model.named_modules() if path.split(".")[0] != "encoder"]
    elif not isinstance(model, LanguageModel):  # a model of your own answers for its own parts
        handed = [x for x in modules if isinstance(x, HANDS_ON) and argument == "cache"]
        inner = [x for x in modules if isinstance(x, LanguageModel | Transformer)]
        parts_take_it = all(is_built_in(x) or names(x, argument) for x in handed)
        return names(model, argument) and parts_take_it and all(takes(x, argument) for x in inner)
    return all(is_built_in(x) or names(x, argument) for x in modules)


def takes_last_only(model: Any) -> bool:
    """Only the model's own `forward` and its generator can tell, and not the layers below."""
    if not isinstance(model, LanguageModel):
        return names(model, "last_only")
    return (is_built_in(model) or names(model, "last_only")) and is_built_in(model.generator)


def names(module: Any, argument: str) -> bool:
    """Whether it has a `forward` or a `decode` of its own, and each of those names the argument."""
    methods = [module.forward, *([module.decode] if isinstance(module, Transformer) else [])]
    own = [inspect.signature(x, follow_wrapped=False) for x in methods if not is_ours(x)]
    has_hooks = module.forward_hooks or module.forward_pre_hooks
    return bool(own) and not has_hooks and all(argument in x.parameters for x in own)


def pieces(model: Any, rows: int, length: int) -> list[slice]:
    """Runs of positions to give a built-in model through its cache.

    They keep its logits small, and attention's scores too.
    """
    size = max(1, LOGITS // (rows * max(model.config.vocab_size, model.config.heads * length)))
    return [slice(start, start + size) for start in range(0, length, size)]
