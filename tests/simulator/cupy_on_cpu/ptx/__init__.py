"""Translates PTX, the assembly language that NVRTC makes, into C.

Every register holds raw bits. An instruction that is not known here is an error, never a guess.
In the C, `T` is the thread, `B` its block, and `R` the registers that outlive a wait.
"""

from .module import Module

__all__ = ["Module"]
