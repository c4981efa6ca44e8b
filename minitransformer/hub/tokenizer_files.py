"""A published tokenizer. transformers changes tokenizer.json by what the files beside it say."""

import json
from pathlib import Path
from typing import Any

from ..data.exact_tokenizers import Missing, Pieces
from ..support.errors import InputError, rephrased, require
from ..support.fields import as_list
from .layouts import Family
from .reading import read_json, read_text

TEMPLATE, NAMED_TEMPLATES = "chat_template.jinja", "additional_chat_templates/*.jinja"
TOKEN_IDS = ("bos_token_id", "eos_token_id", "pad_token_id")
TOKEN_OPTIONS = ("single_word", "lstrip", "rstrip", "normalized", "special")
# The special tokens that transformers' tokenizer classes assume, where their files name none.
ASSUMED = {
    "gpt2": dict.fromkeys(["bos_token", "eos_token", "unk_token"], "<|endoftext|>"),
    "llama": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
}


def read_tokenizer(folder: Path, family: Family) -> Any:
    """With what the other files say about tokens, which an export writes back."""
    config = family.ids | read_json(folder / "config.json")
    generation = read_json(folder / "generation_config.json", optional=True)
    settings = tokenizer_settings(folder)
    kept = {
        "config.json": {key: config.get(key) for key in TOKEN_IDS},
        "generation_config.json": generation,
        "tokenizer_config.json": {key: spelt(x) for key, x in settings.items()},
    }
    if not (path := folder / "tokenizer.json").exists():
        return Missing(path, kept)
    ids = config | {key: x for key, x in generation.items() if x is not None}
    start, ends = ids.get("bos_token_id"), as_list(ids.get("eos_token_id"))
    if start is not None and type(start) is not int:
        raise InputError(f"{folder}: bos_token_id must be one whole number, not {start!r}")
    if any(type(x) is not int for x in ends):
        raise InputError(f"{folder}: eos_token_id must be whole numbers, not {ends!r}")
    if settings.get("split_special_tokens"):
        raise InputError(f"{folder}: a tokenizer with split_special_tokens is not supported")
    with rephrased(Exception, before=f"the tokenizer in {folder} cannot be read: "):
        added = read_json(folder / "added_tokens.json", optional=True)
        text, named = as_transformers(read_text(path), settings, added, config)
    kept["tokenizer_config.json"] |= {key: spelt(x) for key, x in named.items()}
    return Pieces.of(text, start, ends, kept=kept)


def tokenizer_settings(folder: Path) -> dict[str, Any]:
    """tokenizer_config.json, with the special tokens and chat templates that lie beside it."""
    settings = read_json(folder / "tokenizer_config.json", optional=True)
    if "added_tokens_decoder" not in settings:  # which took the older file's place
        settings |= read_json(folder / "special_tokens_map.json", optional=True)
    named = {path.stem: read_text(path) for path in sorted(folder.glob(NAMED_TEMPLATES))}
    if (folder / TEMPLATE).exists():
        named["default"] = read_text(folder / TEMPLATE)
    if list(named) == ["default"]:
        settings["chat_template"] = named["default"]
    elif named:
        settings["chat_template"] = [{"name": name, "template": x} for name, x in named.items()]
    return settings


def spelt(token: Any) -> Any:
    """A special token may be a table of its text and options, and a template needs the text."""
    if isinstance(token, list):
        return list(map(spelt, token))
    return token.get("content", token) if isinstance(token, dict) else token


def class_of(settings: dict[str, Any], config: dict[str, Any]) -> str:
    """Such as "llama", for LlamaTokenizerFast."""
    name = settings.get("tokenizer_class") or config.get("tokenizer_class")
    name = name or ("gpt2" if config.get("model_type") == "gpt2" else "")
    return str(name).lower().partition("tokenizer")[0]


def special_tokens(settings: dict[str, Any], kind: str, model: Any) -> dict[str, Any]:
    """Each one that has a name, such as eos_token."""
    assumed = {k: x for k, x in ASSUMED.get(kind, {}).items() if model.token_to_id(x) is not None}
    keys = [key for key in settings if key.endswith("_token") and not key.startswith("add_")]
    extra = settings.get("extra_special_tokens")
    extra = extra if isinstance(extra, dict) else {}
    return assumed | {key: settings[key] for key in keys} | extra


def as_transformers(
    text: str, settings: dict[str, Any], added: dict[str, int], config: dict[str, Any]
) -> tuple[str, dict[str, Any]]:
    """The tokenizer.json that gives transformers' ids, and the special tokens that have names."""
    lib = require("tokenizers", "hub")
    model, kind = lib.Tokenizer.from_str(text), class_of(settings, config)
    before, named = model.to_str(), special_tokens(settings, kind, model)
    set_spaces(model, settings, kind)

    listed = settings.get("added_tokens_decoder")
    listed = {i: {"content": x} for x, i in added.items()} if listed is None else listed
    for _, token in sorted(listed.items(), key=lambda item: int(item[0])):
        model.add_tokens([with_options(token)])
    more = settings.get("extra_special_tokens") or settings.get("additional_special_tokens")
    known = {token.content for token in model.get_added_tokens_decoder().values()}
    for token in [*named.values(), *(more if isinstance(more, list) else [])]:
        if isinstance(spelt(token), str) and spelt(token) not in known:
            model.add_special_tokens([with_options(token) if isinstance(token, dict) else token])
            known.add(spelt(token))
    return text if model.to_str() == before else str(model.to_str()), named


def with_options(token: dict[str, Any]) -> Any:
    options = {name: token[name] for name in TOKEN_OPTIONS if name in token}
    return require("tokenizers", "hub").AddedToken(token["content"], **options)


def set_spaces(model: Any, settings: dict[str, Any], kind: str) -> None:
    """Whether a text, and the text after a special token, gets a space before it."""
    lib, prefix = require("tokenizers", "hub"), settings.get("add_prefix_space")
    content = json.loads(model.to_str())
    # transformers 5 would also replace SmolLM2's, which parts digits as the model was trained to.
    if kind == "gpt2" and (content["pre_tokenizer"] or {}).get("type") == "ByteLevel":
        model.pre_tokenizer = lib.pre_tokenizers.ByteLevel(add_prefix_space=bool(prefix))
    if kind == "gpt2":
        model.normalizer = None
    if kind == "llama" and "ByteLevel" not in json.dumps(content["pre_tokenizer"]):
        scheme = "never" if prefix is False else "always" if settings.get("legacy") else "first"
        model.normalizer = None
        model.pre_tokenizer = lib.pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
        steps = [lib.decoders.Replace("▁", " "), lib.decoders.ByteFallback(), lib.decoders.Fuse()]
        strips = [] if prefix is False else [lib.decoders.Strip(" ", 1)]
        model.decoder = lib.decoders.Sequence(steps + strips)
