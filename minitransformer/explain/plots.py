"""Pictures of attention, and of the model's parts. Each function returns a Matplotlib figure."""

from typing import Any

import numpy as np

from .. import nn, optim
from ..nn.rules import SmoothedTarget
from ..support.errors import InputError
from ..support.fields import check_known
from .figures import grid, typed
from .modules import attention_weights
from .reading import KINDS, model_and_reading


def attention(
    model: Any, ids: Any = None, kind: str | None = None, *, labels: Any = None, text: Any = None
) -> Any:
    """One kind of attention, for every layer and head. It takes a model as `explore` does."""
    if not isinstance(kind, str | None):
        raise InputError("give a Transformer its ids as one pair: (source, target)")
    check_known("kind", kind or "cross", KINDS)
    model, reading = model_and_reading(model, ids if text is None else text, labels)
    if "source" not in reading.labels and kind not in (None, "decoder"):
        raise InputError(f"a language model has only decoder attention, not {kind}")
    kind = kind or ("cross" if "source" in reading.labels else "decoder")
    queries, keys = (reading.labels[side] for side in reading.sides(kind))
    weights = attention_weights(model, *reading.inputs).get(kind)
    if not isinstance(weights, np.ndarray):
        cause = f"this model's layers do not all have {kind} attention of one shape"
        raise InputError(f"{cause}; explore shows each by itself")
    return maps(weights[:, 0], queries, keys, kind)


def maps(weights: np.ndarray, queries: list[str], keys: list[str], kind: str) -> Any:
    layers, heads = weights.shape[:2]
    width, height = 0.17 * len(keys) + 0.5, 0.17 * len(queries) + 0.6
    figure, axes = grid(layers, heads, heads * width + 1.6, layers * height + 1.2)
    options = {"fontsize": 8, **typed()}
    for (layer, head), axis in np.ndenumerate(axes):
        image = axis.imshow(weights[layer, head], vmin=0, vmax=1, cmap="Blues")
        axis.set_title(f"layer {layer + 1}, head {head + 1}", fontsize=9)
        axis.set_xticks(range(len(keys)), keys, rotation=90, **options)
        axis.set_yticks(range(len(queries)), queries, **options)
        axis.tick_params(labelbottom=layer == layers - 1, labelleft=head == 0, length=0)
    figure.colorbar(image, ax=axes, shrink=0.6)
    figure.suptitle(KINDS[kind])
    return figure


def positions(length: int = 100, d_model: int = 64) -> Any:
    """The sinusoidal positional encoding."""
    table = nn.sinusoidal_positions(length, d_model)
    figure, ((whole, some),) = grid(1, 2, 10, 3.3)
    figure.colorbar(whole.imshow(table.T, aspect="auto", cmap="RdBu_r", vmin=-1, vmax=1))
    whole.set(title="positional encoding", xlabel="position", ylabel="feature")
    for feature in sorted({d_model * eighths // 16 * 2 for eighths in (1, 2, 3)}):
        some.plot(table[:, feature], label=f"feature {feature}")
    some.set(title="later features turn more slowly", xlabel="position")
    some.legend(loc="lower right")
    return figure


def masks(length: int = 12, window: int = 2) -> Any:
    """Padding, causal and sliding-window masks."""
    real = np.arange(length) < length - length // 4
    shown = {
        "padding": np.tile(real, (length, 1)),
        "causal": nn.causal_mask(length),
        f"window of {window}": nn.sliding_window_mask(length, window),
        "causal window": nn.sliding_window_mask(length, window, causal=True),
    }
    figure, (axes,) = grid(1, 4, 10, 3.5, sharey=True)
    for axis, (title, mask) in zip(axes, shown.items(), strict=True):
        axis.imshow(mask, cmap="Blues", vmin=0, vmax=1.3)
        axis.set(title=title, xlabel="key")
        axis.locator_params(integer=True)
    axes[0].set_ylabel("query")
    figure.suptitle("dark: the query may attend to the key")
    return figure


def schedule(d_model: int = 512, warmup: int = 4000, factor: float = 1.0) -> Any:
    """The Noam learning-rate schedule."""
    figure, ((axis,),) = grid(1, 1, 6, 3.3)
    steps = np.unique(np.linspace(1, 5 * warmup, 1001).astype(int)).tolist()
    for each in sorted({max(warmup // 2, 1), warmup, 2 * warmup}):
        rates = [optim.noam_rate(step, d_model, factor, each) for step in steps]
        axis.plot(steps, rates, label=f"warm-up {each}", linewidth=2 if each == warmup else 1)
    axis.set(title=f"Noam schedule, d_model {d_model}", xlabel="step", ylabel="learning rate")
    axis.legend()
    return figure


def smoothing(vocab_size: int = 6, smoothing: float = 0.1) -> Any:
    """The label-smoothed target."""
    if vocab_size < 3 or vocab_size > 30 or not 0 <= smoothing < 1:
        raise InputError("this picture needs a vocabulary of 3 to 30, and smoothing from 0 to 1")
    ids = np.array([2, 1, vocab_size - 1, 0])
    target = SmoothedTarget(ids, vocab_size, smoothing, pad_id=0)
    dense = target.without_padding(target.dense(np.zeros((len(ids), vocab_size))))
    figure, ((axis,),) = grid(1, 1, 1.6 + 0.7 * vocab_size, 3)
    axis.imshow(dense, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), value in np.ndenumerate(dense):
        colour = "white" if value > 0.6 else "black"
        axis.text(column, row, f"{value:.2g}", ha="center", va="center", color=colour)
    axis.set_xticks(range(vocab_size), ["pad", *map(str, range(1, vocab_size))])
    axis.set_yticks(range(4), [str(i or "pad") for i in ids])
    axis.set(title=f"the target, ε = {smoothing:g}", xlabel="vocabulary", ylabel="right token")
    return figure
