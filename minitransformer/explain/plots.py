"""The pictures of `minitransformer plot`. Each function returns a Matplotlib figure."""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from .. import nn, optim
from ..data.text import Note, clean, printable
from ..nn.losses import SmoothedTarget
from ..runs.generator import Generator
from ..runs.translator import Search, Translator, encode_lines, search_tokens
from ..support.errors import InputError, log_note, require
from ..support.tokens import END, START
from .modules import attention_weights

KINDS = {
    "encoder": "encoder self-attention",
    "decoder": "decoder self-attention",
    "cross": "decoder attending to the source",
}
MOST_TOKENS = 64  # a side; past that, the labels cannot be read
CJK_FONTS = ("Noto Sans CJK JP", "Noto Sans CJK SC", "Hiragino Sans", "Microsoft YaHei")


def grid(rows: int, columns: int, width: float, height: float, **options: Any) -> tuple[Any, Any]:
    require("matplotlib", "plot")
    figure = require("matplotlib.figure", "plot").Figure((width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def typed() -> dict[str, Any]:
    """Options that draw users' text as typed: $...$ is no mathematics, and Chinese has a font."""
    installed = require("matplotlib.font_manager", "plot").get_font_names()
    fonts = ["DejaVu Sans", *(font for font in CJK_FONTS if font in installed)]
    return {"parse_math": False, "usetex": False, "fontfamily": fonts}


def save(figure: Any, path: str, note: Note = log_note) -> None:
    kind = Path(path).suffix.lower()
    if kind not in (".png", ".svg", ".pdf"):
        raise InputError(f"{path} must end in .png, .svg or .pdf")
    picture = io.BytesIO()  # so that a failure leaves an older picture whole
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure.savefig(picture, format=kind[1:], dpi=110)
    if any("missing from" in str(warning.message) for warning in caught):  # one for each glyph
        note("some characters are in no installed font, and show as boxes; Noto Sans CJK has many")
    Path(path).write_bytes(picture.getvalue())


def attention(loaded: Generator | Translator, text: str, kind: str | None = None) -> Any:
    """One kind of attention, for every layer and head, as a model reads or translates `text`."""
    if isinstance(loaded, Translator):
        return while_translating(loaded, text, kind or "cross")
    if kind not in (None, "decoder"):
        raise InputError(f"a language model has only decoder attention, not {kind}")
    ids = drawable(loaded.encode([text], "text")[0], loaded.model.config.max_positions)
    labels = [loaded.tokenizer.decode([token]) for token in ids]
    return maps(attention_weights(loaded.model, [ids])["decoder"][:, 0], labels, labels, "decoder")


def drawable(ids: list[int], context: int = MOST_TOKENS) -> list[int]:
    most = min(MOST_TOKENS, context)
    if not 0 < len(ids) <= most:
        raise InputError(f"the text must have 1 to {most} tokens, and has {len(ids)}")
    return ids


def while_translating(translator: Translator, text: str, kind: str) -> Any:
    source = drawable(next(encode_lines(translator, [text], Search())))
    ((output, _),) = search_tokens(translator.model, [source], Search(beam=1), None)[0]
    output = output[: min(MOST_TOKENS, translator.model.config.max_positions - 1)]
    weights = attention_weights(translator.model, [[*source, END]], [[START, *output]])[kind][:, 0]
    # A row is labelled with the token that the decoder is about to write.
    pieces = translator.tokenizer.pieces
    given = translator.tokenizer.split(clean(text)) + pieces([END])
    queries = given if kind == "encoder" else pieces([*output, END])
    keys = pieces([START, *output]) if kind == "decoder" else given
    return maps(weights, queries, keys, kind)


def maps(weights: np.ndarray, queries: list[str], keys: list[str], kind: str) -> Any:
    layers, heads = weights.shape[:2]
    width, height = 0.17 * len(keys) + 0.5, 0.17 * len(queries) + 0.6
    figure, axes = grid(layers, heads, heads * width + 1.6, layers * height + 1.2)
    options = {"fontsize": 8, **typed()}
    for (layer, head), axis in np.ndenumerate(axes):
        image = axis.imshow(weights[layer, head], vmin=0, vmax=1, cmap="Blues")
        axis.set_title(f"layer {layer + 1}, head {head + 1}", fontsize=9)
        axis.set_xticks(range(len(keys)), map(printable, keys), rotation=90, **options)
        axis.set_yticks(range(len(queries)), map(printable, queries), **options)
        axis.tick_params(labelbottom=layer == layers - 1, labelleft=head == 0, length=0)
    figure.colorbar(image, ax=axes, shrink=0.6)
    figure.suptitle(KINDS[kind])
    return figure


def curve(records: list[dict[str, Any]], key: str) -> list[list[float]]:
    """The steps that have this key, and its values."""
    return [[record[column] for record in records if key in record] for column in ("step", key)]


def training(runs: dict[str, list[dict[str, Any]]]) -> Any:
    """The lines of metrics.jsonl of one run or of several."""
    figure, ((loss, score, rate),) = grid(1, 3, 11, 3.3, sharex=True)
    lines, units = [], set()
    for name, records in runs.items():
        if not records:
            raise InputError(f"{name} has no metrics yet")
        lines += loss.plot(*curve(records, "loss"), lw=1, marker="." if len(records) == 1 else "")
        colour = lines[-1].get_color()
        loss.plot(*curve(records, "valid_loss"), "o", color=colour, markersize=4, mfc="white")
        for key, label in (("valid_bleu", "BLEU"), ("valid_exact", "% exact")):
            if curve(records, key)[0]:
                score.plot(*curve(records, key), "o-", color=colour, markersize=4)
                units.add(label)
        rate.plot(*curve(records, "lr"), color=colour)
    score.set_ylabel(", or ".join(sorted(units)))
    score.set_ylim(0, 105 if "% exact" in units else None)
    score.set_visible(bool(units))
    titles = ("loss (circles: validation)", "validation score", "learning rate")
    for axis, title in zip((loss, score, rate), titles, strict=True):
        axis.set(title=title, xlabel="step")
        axis.grid(alpha=0.3)
    # Matplotlib would leave out a label that starts with "_", so the texts are set afterwards.
    for text, name in zip(loss.legend(lines, ["run"] * len(runs)).get_texts(), runs, strict=True):
        text.set(text=printable(name), **typed())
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
    dense = target.without_padding(0 - target.subtracted_from(np.zeros((len(ids), vocab_size))))
    figure, ((axis,),) = grid(1, 1, 1.6 + 0.7 * vocab_size, 3)
    axis.imshow(dense, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), value in np.ndenumerate(dense):
        colour = "white" if value > 0.6 else "black"
        axis.text(column, row, f"{value:.2g}", ha="center", va="center", color=colour)
    axis.set_xticks(range(vocab_size), ["pad", *map(str, range(1, vocab_size))])
    axis.set_yticks(range(4), [str(i or "pad") for i in ids])
    axis.set(title=f"the target, ε = {smoothing:g}", xlabel="vocabulary", ylabel="right token")
    return figure
