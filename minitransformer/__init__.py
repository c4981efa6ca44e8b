"""The 2017 Transformer on its own small autograd engine, over NumPy and CuPy."""

import importlib
from typing import TYPE_CHECKING, Any

from . import nn, optim
from .autograd.checkpoint import checkpoint
from .autograd.functions import concatenate, index_add, maximum, stack, where
from .autograd.habits import missing_attribute
from .autograd.tensor import Tensor, no_grad, op, tensor
from .autograd.transforms import grad, hessian, jacobian, jvp, value_and_grad, vjp
from .autograd.trials import GradcheckError
from .checking.gradcheck import gradcheck
from .kernels import use_kernels
from .models.config import Config
from .models.language import LanguageModel
from .models.transformer import Transformer
from .support.errors import Diverged, InputError
from .support.streams import manual_seed

__version__ = "0.5.0"

__all__ = [
    "Config",
    "Diverged",
    "Generator",
    "GradcheckError",
    "InputError",
    "LanguageModel",
    "Tensor",
    "Transformer",
    "Translator",
    "checkpoint",
    "concatenate",
    "generate",
    "grad",
    "gradcheck",
    "hessian",
    "index_add",
    "jacobian",
    "jvp",
    "load",
    "manual_seed",
    "maximum",
    "nn",
    "no_grad",
    "op",
    "optim",
    "stack",
    "tensor",
    "train",
    "translate",
    "use_kernels",
    "value_and_grad",
    "vjp",
    "where",
]


# These are imported at their first use, so that the engine needs only NumPy.
if TYPE_CHECKING:
    from .inference.continuations import generate
    from .inference.generator import Generator
    from .inference.opening import load
    from .inference.translations import translate
    from .inference.translator import Translator
    from .training.train import train
else:
    _HOMES = {
        "generate": ".inference.continuations",
        "Generator": ".inference.generator",
        "load": ".inference.opening",
        "translate": ".inference.translations",
        "Translator": ".inference.translator",
        "train": ".training.train",
    }

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            return missing_attribute(__name__, name)
        return getattr(importlib.import_module(_HOMES[name], __name__), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
