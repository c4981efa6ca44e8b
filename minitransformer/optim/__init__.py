"""Optimizers and schedules (section 5.3 of the paper). Read rules.py, then optimizers.py."""

import functools
from typing import TYPE_CHECKING

from ..autograd.habits import missing_attribute
from .muon import Muon
from .optimizers import SGD, Adam, AdamW, Optimizer
from .schedules import cosine_rate, noam_rate

__all__ = ["SGD", "Adam", "AdamW", "Muon", "Optimizer", "cosine_rate", "noam_rate"]


if not TYPE_CHECKING:  # so that a type checker still finds a misspelt name
    __getattr__ = functools.partial(missing_attribute, __name__)
