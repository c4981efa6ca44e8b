"""The 2017 Transformer on its own small autograd engine, over NumPy and CuPy."""

import os
from typing import TYPE_CHECKING, Any, overload

from .support import launch  # noqa: F401  (first, since the rest take a moment to load)

# isort: split
from . import nn, optim
from .autograd.checkpoint import checkpoint
from .autograd.functions import concatenate, maximum, stack, where
from .autograd.gradcheck import GradcheckError, gradcheck
from .autograd.tensor import Tensor, no_grad, op, tensor
from .autograd.torch_hints import missing_attribute
from .autograd.transforms import grad, hessian, jacobian, jvp, value_and_grad, vjp
from .kernels import use_kernels
from .models.config import Config
from .models.language import LanguageModel
from .models.transformer import Transformer
from .runs.generation import generate
from .runs.generator import Generator
from .runs.translator import Translator
from .support.errors import InputError
from .support.streams import manual_seed

__version__ = "0.3.0"

__all__ = [
    "Config",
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
    "use_kernels",
    "value_and_grad",
    "vjp",
    "where",
]


@overload
def load(run_dir: str | os.PathLike[str], device: str = "cpu") -> Translator | Generator: ...
@overload
def load(run_dir: str | os.PathLike[str], device: str = "cpu", *, model: Any) -> Any: ...
def load(run_dir: str | os.PathLike[str], device: str = "cpu", model: Any = None) -> Any:
    """Open a run folder, a published model's folder, or "hf:OWNER/NAME".

    A translator gives a Translator, a language model a Generator, and a run of `train` its model.
    `model` is a class of your own, or an instance to load the weights into.
    """
    from .runs import loading  # here, so that importing the engine needs only NumPy

    return loading.load(run_dir, device, model)


if TYPE_CHECKING:
    from .training.own import train
else:  # so that a type checker still finds a misspelt name

    def __getattr__(name: str) -> Any:
        if name != "train":
            return missing_attribute(__name__, name)
        from .training.own import train  # likewise

        return train

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
