"""The name by which earlier releases import CachedDecoder."""

from .decoder import CachedDecoder as CachedDecoder
