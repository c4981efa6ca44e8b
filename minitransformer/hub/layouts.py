"""Hugging Face's GPT-2 and Llama, in our terms. Loading and exporting read the same tables."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ..models.config import Config
from ..support.errors import InputError
from ..support.fields import as_list

ACTIVATIONS = dict.fromkeys(["gelu_new", "gelu_pytorch_tanh", "gelu_fast"], "gelu_tanh")
ACTIVATIONS |= {"swish": "silu"} | {name: name for name in ("relu", "gelu", "silu")}
# Beside a family's own options, these can change what transformers computes. It ignores the rest.
ONLY = {
    "is_causal": True,
    "is_encoder_decoder": False,
    **dict.fromkeys(["sliding_window", "attention_chunk_size", "per_layer_config", "pruned_heads"]),
    **dict.fromkeys(["num_kv_shared_layers", "kv_sharing_modes"]),
    **dict.fromkeys(["auto_map", "quantization_config", "transformers_weights"]),
}


class Family(NamedTuple):
    architecture: str
    fixed: dict[str, Any]  # our settings that it always has
    settings: dict[str, tuple[str, Any]]  # for each of its others: their name, and their default
    only: dict[str, Any]  # their options of which we implement one value
    aliases: dict[str, str]  # their second names for settings, which win over the first
    ids: dict[str, int]  # their default start and end tokens
    prefix: str
    outside: dict[str, str]  # our modules' names, and theirs
    layer: str
    inside: dict[str, tuple[str, ...]]  # several are stacked, in this order


GPT2 = Family(
    "GPT2LMHeadModel",
    fixed={"positions": "learned", "norm": "layer", "gated": False, "bias": True, "kv_heads": None},
    settings={
        "vocab_size": ("vocab_size", 50257),
        "max_positions": ("n_positions", 1024),
        "d_model": ("n_embd", 768),
        "decoder_layers": ("n_layer", 12),
        "heads": ("n_head", 12),
        "d_ff": ("n_inner", None),
        "activation": ("activation_function", "gelu_new"),
        "dropout": ("resid_pdrop", 0.1),
        "embedding_dropout": ("embd_pdrop", 0.1),
        "attention_dropout": ("attn_pdrop", 0.1),
        "norm_eps": ("layer_norm_epsilon", 1e-5),
        "tie": ("tie_word_embeddings", True),
    },
    only={
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "add_cross_attention": False,
    },
    aliases={
        "max_position_embeddings": "n_positions",
        "hidden_size": "n_embd",
        "num_hidden_layers": "n_layer",
        "num_attention_heads": "n_head",
    },
    ids={"bos_token_id": 50256, "eos_token_id": 50256},
    prefix="transformer.",
    outside={"embedding": "wte", "positions": "wpe", "norm": "ln_f"},
    layer="h",
    inside={
        "norm1.": ("ln_1",),
        "self_attn.in_proj_": ("attn.c_attn",),
        "self_attn.out_proj.": ("attn.c_proj",),
        "norm2.": ("ln_2",),
        "linear1.": ("mlp.c_fc",),
        "linear2.": ("mlp.c_proj",),
    },
)
LLAMA = Family(
    "LlamaForCausalLM",
    fixed={"positions": "rotary", "norm": "rms", "gated": True},
    settings={
        "vocab_size": ("vocab_size", 32000),
        "max_positions": ("max_position_embeddings", 2048),
        "d_model": ("hidden_size", 4096),
        "decoder_layers": ("num_hidden_layers", 32),
        "heads": ("num_attention_heads", 32),
        "kv_heads": ("num_key_value_heads", None),
        "d_ff": ("intermediate_size", 11008),
        "activation": ("hidden_act", "silu"),
        "attention_dropout": ("attention_dropout", 0.0),
        "norm_eps": ("rms_norm_eps", 1e-6),
        "rotary_base": ("rope_theta", 10000.0),
        "bias": ("attention_bias", False),
        "tie": ("tie_word_embeddings", False),
    },
    only={"partial_rotary_factor": 1.0, "rope_interleaved": False},
    aliases={},
    ids={"bos_token_id": 1, "eos_token_id": 2},
    prefix="model.",
    outside={"embedding": "embed_tokens", "norm": "norm"},
    layer="layers",
    inside={
        "norm1.": ("input_layernorm",),
        "self_attn.in_proj_": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
        "self_attn.out_proj.": ("self_attn.o_proj",),
        "norm2.": ("post_attention_layernorm",),
        "linear1.": ("mlp.gate_proj", "mlp.up_proj"),
        "linear2.": ("mlp.down_proj",),
    },
)
FAMILIES = {"gpt2": GPT2, "llama": LLAMA}


def derived(family: str, c: Config) -> dict[str, Any]:
    """Their options that, for us, follow from the others."""
    return {"mlp_bias": c.bias, "head_dim": c.d_model // c.heads} if family == "llama" else {}


def from_their_config(theirs: dict[str, Any]) -> tuple[Family, Config]:
    """Refuses, by name, whatever would give transformers other logits than ours."""
    kind = str(theirs.get("model_type"))
    if kind not in FAMILIES:
        raise InputError(f"model_type {kind!r} is not implemented; gpt2 and llama are")
    family = FAMILIES[kind]
    for name in as_list(theirs.get("architectures")):
        if str(name).lower() not in (family.architecture.lower(), f"{kind}model"):
            raise InputError(f"architecture {name} is not implemented; {family.architecture} is")
    given = {"mlp_bias": False} | theirs | (rope_of(theirs) if kind == "llama" else {})
    given |= {key: theirs[alias] for alias, key in family.aliases.items() if alias in theirs}

    ours = {name: given.get(key, default) for name, (key, default) in family.settings.items()}
    ours |= {name: 0.0 for name, x in ours.items() if "dropout" in name and x is None}
    if str(ours["activation"]) not in ACTIVATIONS:
        raise not_implemented(family.settings["activation"][0], ours["activation"])
    ours["activation"] = ACTIVATIONS[ours["activation"]]
    ours["tie"] = "all" if ours["tie"] else "none"
    d_ff = ours.pop("d_ff")
    config = Config(**{"dropout": 0.0, **ours, **family.fixed})
    config = replace(config, d_ff=d_ff or 4 * config.d_model)

    layers = {"layer_types": ["full_attention"] * config.decoder_layers}
    for key, wanted in (ONLY | family.only | derived(kind, config) | layers).items():
        value = given.get(key, wanted)
        is_unset = not value and wanted is not True  # but a null turns a switch off
        if value != wanted and not is_unset:
            raise not_implemented(key, value)
    return family, config


def rope_of(theirs: dict[str, Any]) -> dict[str, Any]:
    """The rotary options, which stand in a table under an older or a newer name."""
    key = "rope_scaling" if theirs.get("rope_scaling") else "rope_parameters"
    rope = theirs.get(key) or {}
    is_flat = isinstance(rope, dict) and not any(isinstance(x, dict) for x in rope.values())
    if not is_flat or rope.get("rope_type", rope.get("type", "default")) != "default":
        raise not_implemented(key, rope)
    return {name: rope[name] for name in ("rope_theta", "partial_rotary_factor") if name in rope}


def not_implemented(key: str, value: Any) -> InputError:
    return InputError(f"{key} = {value!r} is not implemented")


def to_their_config(c: Config) -> tuple[Family, dict[str, Any]]:
    kind = "llama" if c.positions == "rotary" else "gpt2"
    family = FAMILIES[kind]
    for name, value in (family.fixed | {"norm_first": True, "window": None}).items():
        if getattr(c, name) != value:
            cause = f"its {kind} needs {name} = {value!r}, and this model has {getattr(c, name)!r}"
            raise InputError(f"transformers has no model for these settings: {cause}")
    ours = vars(c) | {"tie": c.tie != "none", "kv_heads": c.kv_heads or c.heads}
    ours["activation"] = "gelu_new" if c.activation == "gelu_tanh" else c.activation
    ours["embedding_dropout"] = c.dropout if c.embedding_dropout is None else c.embedding_dropout
    theirs = {key: ours[name] for name, (key, _) in family.settings.items()} | derived(kind, c)
    return family, {"model_type": kind, "architectures": [family.architecture], **theirs}


def their_names(family: Family, name: str) -> Iterator[str]:
    """The tensors that, stacked, make our parameter of this name."""
    first, _, rest = name.partition(".")
    if first == "generator":
        yield "lm_head.weight"
    elif first != "layers":
        yield f"{family.prefix}{family.outside[first]}.{rest}"
    else:
        number, _, rest = rest.partition(".")
        start = next(start for start in family.inside if rest.startswith(start))
        for part in family.inside[start]:
            yield f"{family.prefix}{family.layer}.{number}.{part}.{rest.removeprefix(start)}"


def is_transposed(their_name: str) -> bool:
    """GPT-2 stores the matrices of its layers as (in, out)."""
    return ".c_" in their_name and their_name.endswith("weight")
