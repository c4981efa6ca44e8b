"""The projects' checks. Importing them fills the table."""

from . import bpe, gpt, loop, sampling  # noqa: F401
