"""The 2017 Transformer on its own small autograd engine, over NumPy and CuPy."""

import os

from .support import launch  # noqa: F401  (first, since the rest take a moment to load)

# isort: split
from . import nn, optim
from .autograd.checkpoint import checkpoint
from .autograd.functions import concatenate, maximum, stack, where
from .autograd.gradcheck import GradcheckError, gradcheck
from .autograd.tensor import Tensor, no_grad, op, tensor
from .autograd.transforms import grad, hessian, jacobian, jvp, value_and_grad, vjp
from .kernels import use_kernels
from .models.config import Config
from .models.transformer import Transformer
from .runs.translator import Translator
from .support.errors import InputError
from .support.streams import manual_seed

__version__ = "0.1.0"

__all__ = [
    "Config",
    "GradcheckError",
    "InputError",
    "Tensor",
    "Transformer",
    "Translator",
    "checkpoint",
    "concatenate",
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
    "use_kernels",
    "value_and_grad",
    "vjp",
    "where",
]


def load(run_dir: str | os.PathLike[str], device: str = "cpu") -> Translator:
    """Open a run folder: `mt.load("runs/de-en").translate(["Ein Hund rennt."])`."""
    from .runs.folder import Folder  # here, so that importing the engine needs only NumPy

    return Folder(run_dir).load(device)
