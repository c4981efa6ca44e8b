"""The training settings, and how a preset, a TOML file and flags combine."""

import dataclasses
import tomllib
from dataclasses import dataclass
from typing import Any

from ..data.scores import TOKENIZERS
from ..data.text import read_lines
from ..models.config import Config
from ..optim import noam_rate
from ..support.errors import InputError
from ..support.fields import check_known, field, validate

Paths = str | list[str] | None


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything about a run but the model's shape."""

    src: Paths = field(None, "source sentences, one a line; plain or .gz", many=True)
    tgt: Paths = field(None, "their translations, line by line", many=True)
    pairs: Paths = field(None, "a tab-separated file, in place of src and tgt", many=True)
    valid_src: Paths = field(None, "validation sources; by default a split is held out", many=True)
    valid_tgt: Paths = field(None, "their translations", many=True)
    valid_pairs: Paths = field(None, "tab-separated validation pairs", many=True)
    columns: str = field("1,2", "source and target columns: numbers, or names in a header row")
    vocab_size: int = field(Config.vocab_size, "joint subwords to learn", least=5, below=2**24)
    max_length: int = field(256, "drop pairs with more tokens than this on a side", least=1)

    preset: str = field("tiny", "the model's shape and schedule: tiny, small, base or big")
    seed: int = field(1, "for the weights, the order of the data, and dropout", least=0)
    steps: int | None = field(None, "stop at this step, counted from the run's start", least=1)
    epochs: int | None = field(10, "stop after this many passes over the data", least=1)
    batch_tokens: int = field(2048, "tokens a side in one update, padding included", least=1)
    batch_sentences: int | None = field(None, "batch by sentences, not by tokens", least=1)
    smoothing: float = field(0.1, "label smoothing", least=0, below=1)
    schedule: str = field("noam", "of the learning rate", choices=("noam",))
    lr_factor: float = field(0.7, "the Noam schedule's factor", above=0)
    warmup: int = field(400, "steps over which the rate rises", least=1, below=2**62)
    cooldown_start: int = field(0, "the step at which the cooldown begins", least=0)
    cooldown_end: int | None = field(None, "fade the rate to 0 by this step, then stop", least=1)
    clip_norm: float | None = field(None, "clip the gradient to this norm", above=0)
    precision: str = field("fp32", "of the arithmetic", choices=("fp32", "tf32", "fp16", "bf16"))

    split: int | None = field(None, "micro-batches a step; by default ranks times workers", least=1)
    workers: int | None = field(
        None, "threads; by default one a core, up to 8", least=1, below=1025
    )
    checkpoint_activations: bool = field(False, "recompute each layer in backward, to save memory")

    valid_every: int | None = field(None, "steps between validations; by default an epoch", least=1)
    bleu_tokenize: str = field("13a", "sacreBLEU's tokenizer, in validation", choices=TOKENIZERS)
    patience: int = field(10, "stop after this many validations with no gain; 0 never", least=0)
    average: int = field(3, "how many of the last validated weights to average", least=1)
    save_every: int = field(500, "steps between checkpoints", least=1)
    keep_checkpoints: int = field(2, "how many checkpoints to keep", least=1)
    log_every: int = field(10, "steps between lines of metrics.jsonl", least=1)

    def __post_init__(self) -> None:
        validate(self)
        if (self.steps is None) == (self.epochs is None):
            raise InputError("give either steps or epochs, not both")
        if self.cooldown_start and self.cooldown_start >= (self.cooldown_end or 0):
            raise InputError("cooldown_start needs a cooldown_end after it")

    def rate(self, update: int, d_model: int) -> float:
        rate = noam_rate(update, d_model, self.lr_factor, self.warmup)
        if self.cooldown_end:
            left = (self.cooldown_end + 1 - update) / (self.cooldown_end - self.cooldown_start)
            rate *= min(1.0, left)
        return rate


# The tokenizer decides these, so they are not the user's to set.
MODEL_FIELDS = [
    f
    for f in dataclasses.fields(Config)
    if f.name not in ("vocab_size", "src_vocab_size", "pad_id")
]
FIELDS = [*dataclasses.fields(Settings), *MODEL_FIELDS]

# A resumed run may change these, which do not alter any step. Files are compared by content.
MAY_CHANGE = {
    *("src", "tgt", "pairs", "valid_src", "valid_tgt", "valid_pairs", "columns"),
    *("steps", "epochs", "workers", "checkpoint_activations", "patience"),
    *("save_every", "keep_checkpoints", "log_every"),
}
# Giving one side of a choice withdraws the other side, wherever that came from.
CHOICES = [
    ({"steps"}, {"epochs"}),
    ({"src", "tgt"}, {"pairs"}),
    ({"valid_src", "valid_tgt"}, {"valid_pairs"}),
]

PAPER = {"lr_factor": 1.0, "warmup": 4000}
SCHEDULES: dict[str, dict[str, Any]] = {
    "toy": {"steps": 400, "batch_sentences": 64, "lr_factor": 0.5, "warmup": 100},
    "annotated": {"steps": 400, "batch_sentences": 80, "lr_factor": 0.5, "warmup": 400},
    "small": {"warmup": 800},
    "base": PAPER,
    "big": PAPER,
}


def merge(*layers: dict[str, Any]) -> dict[str, Any]:
    """Later layers win."""
    merged: dict[str, Any] = {}
    for layer in layers:
        given = {name for name, value in layer.items() if value is not None}
        for one, other in CHOICES:
            for chosen, withdrawn in ((one, other), (other, one)):
                if chosen & given:
                    merged |= dict.fromkeys(withdrawn)
        merged |= layer
    return merged


def resolve(given: dict[str, Any]) -> tuple[Config, Settings]:
    """The model and the settings that result from the preset and what the user gave."""
    for name in given:
        check_known("setting", name, (f.name for f in FIELDS))
    preset = str(given.get("preset", Settings.preset))
    values = merge(SCHEDULES.get(preset, {}), given)
    model = {f.name: values.pop(f.name) for f in MODEL_FIELDS if f.name in values}
    return Config.preset(preset, **model), Settings(**values)


def flatten(config: Config, settings: Settings) -> dict[str, Any]:
    """The inverse of `resolve`."""
    return dataclasses.asdict(settings) | {f.name: getattr(config, f.name) for f in MODEL_FIELDS}


def read_toml(path: str) -> dict[str, Any]:
    """Keys are the flags' names, at the top level or under [model] and [training]."""
    try:
        table = tomllib.loads("\n".join(read_lines(path)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    for section in ("model", "training"):
        if isinstance(table.get(section), dict):
            table.update(table.pop(section))
    values = {name.replace("-", "_"): value for name, value in table.items()}
    for name in values:
        check_known(f"setting in {path}:", name, (f.name for f in FIELDS))
    return values


def for_copy_task(preset: str, given: dict[str, Any]) -> dict[str, Any]:
    """The copy task's cooldown ends with the run, however many steps it is given."""
    steps = given.get("steps", SCHEDULES[preset]["steps"])
    return {"preset": preset, "cooldown_start": steps // 2, "cooldown_end": max(steps, 1)} | given
