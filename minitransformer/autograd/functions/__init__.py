"""NumPy's functions on Tensors: `np.einsum(..., tensor)`, and `tensor.clip(0, 1)`.

Nearly all are written from the primitives in rules.py, and so get their gradients, of any order
and on any device, for free. The few with a rule of their own say why.
"""

from . import einsum, products, reductions  # noqa: F401  (importing them fills the table)
from .elementwise import maximum, where
from .shapes import concatenate, index_add, stack

__all__ = ["concatenate", "index_add", "maximum", "stack", "where"]
