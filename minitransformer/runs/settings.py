"""The training settings, and how a preset, a TOML file and flags combine."""

import dataclasses
import tomllib
from dataclasses import dataclass
from typing import Any

from ..data.scores import TOKENIZERS
from ..data.text import read_lines
from ..models.config import LANGUAGE_ONLY, PRESETS, Config
from ..optim import cosine_rate, noam_rate
from ..support.errors import InputError, rephrased
from ..support.fields import check_known, count, field, flag, fraction, validate
from ..support.workers import USUAL

Paths = str | list[str] | None
COSINE_FLOOR = 0.02  # of the peak
COOLDOWN = 0.4  # of a new run on the Noam schedule. Not the field's default: older runs have none
DECAY = 0.1  # of adamw and muon
OPTIMIZERS = ("adam", "adamw", "muon")
SCORES = ("loss", "bleu", "exact")
PRECISIONS = ("fp32", "tf32", "fp16", "bf16")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything about a run but the model's shape. See `DEFAULTS` for each kind of run's own."""

    src: Paths = field(None, "source sentences, one on each line; plain or .gz", many=True)
    tgt: Paths = field(None, "the translations of --src, line by line", many=True)
    pairs: Paths = field(None, "pairs, as tab-separated text, .csv or .jsonl", many=True)
    valid_src: Paths = field(None, "validation sources", many=True, unset="held-out pairs")
    valid_tgt: Paths = field(None, "the translations of --valid-src", many=True)
    valid_pairs: Paths = field(None, "validation pairs, like --pairs", many=True)
    text: Paths = field(None, "train a language model on this text; plain or .gz", many=True)
    valid_text: Paths = field(None, "validation text", many=True, unset="the end of --text")
    tokenizer: str | None = field(None, "what a token is", choices=("char", "bpe"))
    context: int | None = count(
        None, "tokens in each training window of --text", below=2**31, unset="--max-positions"
    )
    init: str | None = field(None, "start from this model's weights and tokenizer", metavar="MODEL")
    freeze: Paths = field(None, "do not train the weights that match", many=True, metavar="PATTERN")
    chat: bool = field(False, "give --pairs to a language model through its chat template")
    columns: str | None = field(
        None,
        "the two columns or keys of --pairs, by number or by name",
        metavar="A,B",
        unset="a known layout, or the only two",
    )
    vocab_size: int = field(Config.vocab_size, "subwords for BPE to learn", least=5, below=2**24)
    max_length: int = count(256, "drop pairs with more tokens than this on either side")

    preset: str = field("tiny", "the model's shape and its schedule", choices=tuple(PRESETS))
    seed: int = field(1, "seeds the weights, the order of the data, and dropout", least=0)
    steps: int | None = count(None, "stop at this step, counted from the run's start")
    epochs: int | None = count(10, "stop after this many passes over the data")
    batch_tokens: int = count(2048, "the batch size in tokens on each side, padding included")
    batch_sentences: int | None = count(None, "the batch size in sequences, not in tokens")
    smoothing: float = fraction(0.1, "label smoothing")
    word_dropout: float = fraction(0.0, "the share of input tokens to replace with the unknown one")
    optimizer: str = field("adam", "adamw and muon use weight decay", choices=OPTIMIZERS)
    weight_decay: float | None = field(None, "weight decay of adamw and muon", least=0, unset=DECAY)
    beta2: float = fraction(0.98, "Adam's decay rate for its average of squared gradients")
    schedule: str = field("noam", "the learning rate's schedule", choices=("noam", "cosine"))
    lr: float | None = field(None, "the peak learning rate, in place of --lr-factor", above=0)
    lr_factor: float | None = field(0.7, "multiplies the Noam schedule's learning rate", above=0)
    cosine_end: int | None = count(None, "the step where the cosine ends", unset="the last step")
    warmup: int = count(400, "steps over which the learning rate rises", below=2**62)
    cooldown: float | None = fraction(None, "fade the rate to 0 over this last share of the run")
    cooldown_start: int = field(0, "with --cooldown-end, start to fade at this step", least=0)
    cooldown_end: int | None = count(None, "fade the rate to 0 by this step, then stop")
    clip_norm: float | None = field(None, "clip the gradient to this norm", above=0)
    precision: str = field("fp32", "the floating-point format to compute in", choices=PRECISIONS)

    split: int | None = count(None, "micro-batches in each step", unset="ranks times workers")
    workers: int | None = count(None, "CPU threads", below=1025, unset=USUAL)
    checkpoint_activations: bool = field(False, "recompute each layer in backward, to save memory")

    valid_every: int | None = count(None, "steps between validations", unset="one epoch")
    select: str | None = field(
        None, "the score that chooses the model", choices=SCORES, unset="bleu, if it fits"
    )
    bleu_tokenize: str = field("13a", "sacreBLEU's tokenizer, in validation", choices=TOKENIZERS)
    patience: int = field(10, "stop after this many validations with no gain; 0 is never", least=0)
    average: int = count(3, "also try the average of the weights at this many last validations")
    save_every: int = count(500, "steps between checkpoints")
    keep_checkpoints: int = count(2, "how many checkpoints to keep")
    log_every: int = count(10, "steps between lines of metrics.jsonl")

    def __post_init__(self) -> None:
        validate(self)
        if (self.steps is None) == (self.epochs is None):
            raise InputError("give either steps or epochs, not both")
        if self.cooldown_start and self.cooldown_start >= (self.cooldown_end or 0):
            raise InputError("cooldown_start needs a cooldown_end after it")
        if self.cooldown and self.cooldown_end:
            raise InputError("give either cooldown or cooldown_end, not both")
        if (self.lr is None) == (self.lr_factor is None):
            raise InputError("give either lr or lr_factor, not both")
        if self.weight_decay and self.optimizer == "adam":
            raise InputError("weight_decay needs optimizer adamw or muon")
        if self.cosine_end and self.schedule != "cosine":
            raise InputError("cosine_end needs schedule cosine")

    @property
    def decay(self) -> float:
        default = 0.0 if self.optimizer == "adam" else DECAY
        return default if self.weight_decay is None else self.weight_decay

    def last_step(self, per_epoch: int) -> int:
        return self.steps or per_epoch * (self.epochs or 0)

    def with_cooldown_in_steps(self, per_epoch: int) -> "Settings":
        """`rate` knows a cooldown only by its start and end. It never cuts into the warm-up."""
        last = self.last_step(per_epoch)
        start = max(self.warmup, round(last * (1 - (self.cooldown or 0))))
        if start >= last:
            return self
        return dataclasses.replace(self, cooldown=None, cooldown_start=start, cooldown_end=last)

    def rate(self, update: int, d_model: int) -> float:
        factor = self.lr_factor or (self.lr or 0) * (d_model * self.warmup) ** 0.5
        rate = noam_rate(update, d_model, factor, self.warmup)
        if self.schedule == "cosine":
            peak = noam_rate(self.warmup, d_model, factor, self.warmup)
            end = self.cosine_end or self.steps or 0
            rate = cosine_rate(update, peak, self.warmup, end, COSINE_FLOOR * peak)
        if self.cooldown_end:
            left = (self.cooldown_end + 1 - update) / (self.cooldown_end - self.cooldown_start)
            rate *= min(1.0, left)
        return rate


# The tokenizer decides these, so they are not the user's to set.
FROM_TOKENIZER = ("vocab_size", "src_vocab_size", "pad_id")
MODEL_FIELDS = [f for f in dataclasses.fields(Config) if f.name not in FROM_TOKENIZER]
FIELDS = [*dataclasses.fields(Settings), *MODEL_FIELDS]
NAMES = [f.name for f in FIELDS]

PAIR_FILES = {"src", "tgt", "pairs", "valid_src", "valid_tgt", "valid_pairs", "columns"}
# A resumed run may change these, which do not alter any step. Files are compared by content.
MAY_CHANGE = {*PAIR_FILES, "text", "valid_text", "steps", "epochs", "patience", "workers"}
MAY_CHANGE |= {"checkpoint_activations", "save_every", "keep_checkpoints", "log_every"}
# Giving one side of a choice withdraws the other side, wherever that came from.
CHOICES = [
    ({"steps"}, {"epochs"}),
    ({"lr"}, {"lr_factor"}),
    ({"src", "tgt"}, {"pairs"}),
    ({"valid_src", "valid_tgt"}, {"valid_pairs"}),
]
# One kind of model has these, and the other refuses them.
FOR_PAIRS = {*PAIR_FILES, "max_length", "bleu_tokenize", "encoder_layers", "word_dropout"}
FOR_PAIRS |= {"chat", "select"}
FOR_TEXT = {"text", "valid_text", "context"}

# What each kind of run changes in the fields' defaults. `kinds_of` says which apply.
DEFAULTS: dict[str, dict[str, Any]] = {
    # These were tuned on the default translator. Post-norm keeps the gentler rate.
    "translator": {"optimizer": "adamw", "lr_factor": 1.0},
    # Characters are mostly for short tasks, such as arithmetic, where an epoch is a few steps.
    "characters": {
        "lr_factor": 0.5,
        "warmup": 200,
        "dropout": 0.0,
        "clip_norm": 1.0,
        "steps": 2500,
        "batch_tokens": 768,
        "valid_every": 250,
    },
    "language": {
        "preset": "gpt",
        "smoothing": 0.0,
        "optimizer": "adamw",
        "schedule": "cosine",
        "steps": 2000,
        "batch_tokens": 768,
        "lr": 0.003,
        "warmup": 100,
        "beta2": 0.99,
        "clip_norm": 1.0,
        "valid_every": 500,
        "average": 1,
    },
    # The presets
    "toy": {"steps": 400, "batch_sentences": 64, "lr_factor": 0.5, "warmup": 100},
    "annotated": {"steps": 400, "batch_sentences": 80, "lr_factor": 0.5, "warmup": 400},
    "small": {"warmup": 800},
    "base": {"lr_factor": 1.0, "warmup": 4000, "cooldown": None},
    "big": {"lr_factor": 1.0, "warmup": 4000, "cooldown": None},
    "gpt2": {"lr": 6e-4},
    # With --init
    "tuning a translator": {"lr": 3e-4, "warmup": 100},
    "tuning a language model": {
        "lr": 1e-4,
        "warmup": 20,
        "steps": 200,
        "batch_tokens": 512,
        "valid_every": 100,
    },
    # Untied embeddings learn to copy sooner, and a step is too short for two workers.
    "toy copy": {
        "steps": 500,
        "tie": "none",
        "workers": 1,
        "clip_norm": 0.3,
        "lr_factor": 0.6,
        "warmup": 80,
        "beta2": 0.99,
    },
}


def kinds_of(given: dict[str, Any], is_language: bool) -> list[str]:
    """Later ones win."""
    usual = DEFAULTS["language"]["preset"] if is_language else Settings.preset
    preset = str(given.get("preset", usual))
    check_known("preset", preset, PRESETS)
    if is_language:
        kinds = ["language", preset]
        return [*kinds, "tuning a language model"] if given.get("init") else kinds
    if given.get("init"):
        return [preset, "tuning a translator"]
    if preset == "tiny" and given.get("norm_first", True):
        return ["translator", "characters"] if given.get("tokenizer") == "char" else ["translator"]
    return [preset]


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


def resolve(given: dict[str, Any], learns_answers: bool = False) -> tuple[Config, Settings]:
    """The model and the settings that result from the preset and what the user gave."""
    for name in given:
        check_known("setting", name, NAMES)
    kinds = kinds_of(given, learns_answers or bool(given.get("text")))
    values = merge(*(DEFAULTS.get(kind, {}) for kind in kinds), given)
    if values.get("schedule", "noam") == "noam" and not values.get("cooldown_end"):
        values.setdefault("cooldown", COOLDOWN)
    model = {f.name: values.pop(f.name) for f in MODEL_FIELDS if f.name in values}
    settings = Settings(**values)
    if settings.context:
        model.setdefault("max_positions", settings.context)
    return Config.preset(settings.preset, **model), settings


def check_applies(given: dict[str, Any]) -> None:
    """Refuse a setting that this kind of run would ignore."""
    names = {name for name, value in given.items() if value is not None}
    names -= {name for name, x in (("chat", False), ("select", "loss")) if given.get(name) == x}
    if odd := sorted(names & (FOR_PAIRS if "text" in names else FOR_TEXT)):
        how = "does not go with" if "text" in names else "needs"
        raise InputError(f"{flag(odd[0])} {how} --text")
    if "init" in names and (odd := sorted(names & {"preset", "tokenizer", "vocab_size"})):
        raise InputError(f"{flag(odd[0])} does not go with --init, whose model has its own")
    if names >= {"text", "vocab_size"} and given.get("tokenizer") != "bpe":
        raise InputError("with --text, --vocab-size needs --tokenizer bpe")
    if "vocab_size" in names and given.get("tokenizer") == "char":
        raise InputError("--vocab-size does not go with --tokenizer char")


def flatten(config: Config, settings: Settings) -> dict[str, Any]:
    """The inverse of `resolve`."""
    return dataclasses.asdict(settings) | {f.name: getattr(config, f.name) for f in MODEL_FIELDS}


def fixed(values: dict[str, Any]) -> dict[str, Any]:
    """The settings that a resumed run may not change."""
    return {name: value for name, value in values.items() if name not in MAY_CHANGE}


def defaults_for(given: dict[str, Any]) -> dict[str, Any]:
    """What a new run gets for each setting that its kind of model takes."""
    refused = FOR_PAIRS if "text" in given else {*FOR_TEXT, *LANGUAGE_ONLY}
    values = flatten(*resolve(given)) | {"text": None}
    values["tokenizer"] = "char" if "text" in given else "bpe"
    return {name: value for name, value in values.items() if name not in refused}


def read_toml(path: str) -> dict[str, Any]:
    """Keys are the flags' names, at the top level or under [model] and [training]."""
    with rephrased(tomllib.TOMLDecodeError, before=f"{path} is not valid TOML: "):
        table = tomllib.loads("\n".join(read_lines(path)))
    for section in ("model", "training"):
        if isinstance(table.get(section), dict):
            table.update(table.pop(section))
    values = {name.replace("-", "_"): value for name, value in table.items()}
    for name in values:
        check_known(f"setting in {path}:", name, NAMES)
    return values


def for_copy_task(preset: str, given: dict[str, Any], reverse: bool = False) -> dict[str, Any]:
    """The copy task's cooldown ends with the run, however many steps it is given."""
    if preset == "toy":  # reversing is harder, and keeps the larger batch
        given = merge(DEFAULTS["toy copy"], {} if reverse else {"batch_sentences": 32}, given)
    steps = given.get("steps", DEFAULTS[preset]["steps"])
    cooldown = {"cooldown_start": steps // 2, "cooldown_end": max(steps, 1)}
    return {"preset": preset} | ({} if "cooldown" in given else cooldown) | given
