"""Kernels: faster versions of the plain code, which run only inside `use_kernels`.

A kernel has the name and signature of a rule, or of a function that is marked `@replaceable`. It
returns NotImplemented for an input that it does not take, and the plain code runs.
"""

from ..support.modes import Mode, temporarily
from ..support.slots import offered
from . import vetting
from .switch import AT_ONCE, offers

ONCE_VETTED = offers(vetting.kernels_agree)


def use_kernels(on: bool | None) -> Mode:
    """Turn all kernels on or off inside this block. With None, a GPU's must first prove right."""
    return temporarily(offered, ONCE_VETTED if on is None else AT_ONCE if on else {})
