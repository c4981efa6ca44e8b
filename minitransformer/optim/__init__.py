"""Optimizers and schedules (section 5.3 of the paper). Read rules.py, then optimizers.py."""

from .optimizers import SGD, Adam, AdamW
from .rules import adam as adam
from .schedules import cosine_rate, noam_rate

__all__ = ["SGD", "Adam", "AdamW", "cosine_rate", "noam_rate"]
