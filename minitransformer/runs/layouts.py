"""Hugging Face's GPT-2 and Llama, in our terms. Loading and exporting read the same tables."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ..models.config import Config
from ..support.errors import InputError

ACTIVATIONS = {"gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh", "swish": "silu"}
ACTIVATIONS |= {name: name for name in ("relu", "gelu", "silu")}
# These say nothing about the logits.
HARMLESS = {
    *("model_type", "architectures", "transformers_version", "dtype", "torch_dtype", "use_cache"),
    *("bos_token_id", "eos_token_id", "pad_token_id", "initializer_range", "task_specific_params"),
    *("id2label", "label2id", "problem_type", "return_dict", "output_attentions", "n_ctx"),
    *("output_hidden_states", "output_past", "gradient_checkpointing", "transformers.js_config"),
    *("is_llama_config", "pretraining_tp", "reorder_and_upcast_attn", "chunk_size_feed_forward"),
}


class Family(NamedTuple):
    architecture: str
    fixed: dict[str, Any]  # our settings that it always has
    settings: dict[str, tuple[str, Any]]  # for each of its others: their name, and their default
    only: dict[str, Any]  # their options of which we implement one value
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
    only={"scale_attn_weights": True},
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
    only={},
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
    if family != "llama":
        return {}
    rope = {"rope_type": "default", "rope_theta": c.rotary_base}
    return {"mlp_bias": c.bias, "head_dim": c.d_model // c.heads, "rope_parameters": rope}


def from_their_config(theirs: dict[str, Any]) -> tuple[Family, Config]:
    """Refuses, by name, whatever we would otherwise ignore."""
    kind = str(theirs.get("model_type"))
    if kind not in FAMILIES:
        raise InputError(f"model_type {kind!r} is not implemented; gpt2 and llama are")
    family, rope = FAMILIES[kind], theirs.get("rope_parameters") or {}
    if (names := theirs.get("architectures") or [family.architecture]) != [family.architecture]:
        raise InputError(f"the architecture {names} is not implemented; {family.architecture} is")
    given = {"mlp_bias": False} | theirs | {k: x for k, x in rope.items() if k == "rope_theta"}
    ours = {name: given.pop(key, default) for name, (key, default) in family.settings.items()}
    if ours["activation"] not in ACTIVATIONS:
        key = family.settings["activation"][0]
        raise InputError(f"{key} = {ours['activation']!r} is not implemented")
    ours["activation"] = ACTIVATIONS[ours["activation"]]
    ours["tie"] = "all" if ours["tie"] else "none"
    ours["d_ff"] = ours["d_ff"] or 4 * ours["d_model"]
    config = Config(**{"dropout": 0.0, **ours, **family.fixed})

    implemented = family.only | derived(kind, config)
    for key, value in given.items():
        says_nothing = key in HARMLESS or key.startswith(("_", "summary_")) or value is None
        if not says_nothing and (value != implemented[key] if key in implemented else value):
            raise InputError(f"{key} = {value!r} is not implemented")
    return family, config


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
