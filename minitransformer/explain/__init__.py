"""Ways to look inside the engine and the model. See docs/debugging.md."""

from .comparison import compare
from .curves import plot_training
from .drawing import graph, model_graph
from .explorer import explore
from .modules import attention_weights, summary
from .observing import NonFiniteError, find_nan, profile
from .plots import attention as plot_attention
from .tracing import trace

__all__ = [
    "NonFiniteError",
    "attention_weights",
    "compare",
    "explore",
    "find_nan",
    "graph",
    "model_graph",
    "plot_attention",
    "plot_training",
    "profile",
    "summary",
    "trace",
]
