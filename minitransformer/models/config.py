"""The model's settings, and the presets."""

from dataclasses import dataclass, fields
from typing import Any, Self

from ..support.errors import InputError
from ..support.fields import check_known, count, field, fraction, validate

ACTIVATIONS = ("relu", "gelu_tanh", "gelu", "silu")
TIES = ("all", "target", "none")
POSITIONS = ("sinusoidal", "learned", "rotary", "none")


@dataclass(frozen=True, kw_only=True)
class Config:
    """Everything that shapes a Transformer. The defaults are the `tiny` preset."""

    vocab_size: int = field(8000, "tokens in the vocabulary, special ones included", least=2)
    src_vocab_size: int | None = field(None, "the source's own vocabulary size", least=2)
    pad_id: int = field(0, "the token that stands for padding", least=0)
    encoder_layers: int = count(4, "layers in the encoder", below=2**12)
    decoder_layers: int = count(4, "layers in the decoder, or in a language model", below=2**12)
    d_model: int = count(128, "the model's width: features for each token", below=2**24)
    d_ff: int = count(256, "hidden features in the feed-forward network", below=2**24)
    heads: int = count(4, "attention heads")
    activation: str = field("relu", "the feed-forward network's activation", choices=ACTIVATIONS)
    norm_first: bool = field(True, "use pre-norm; the paper has post-norm")
    dropout: float = fraction(0.1, "dropout on embeddings and on each sublayer's output")
    attention_dropout: float = fraction(0.0, "dropout on attention weights")
    activation_dropout: float = fraction(0.0, "dropout after the activation")
    tie: str = field("all", "which embeddings share the output layer's weights", choices=TIES)
    positions: str = field("sinusoidal", "the positional encoding", choices=POSITIONS)
    max_positions: int = count(1024, "learned positions; a language model's context", below=2**31)
    window: int | None = field(
        None, "limit self-attention to this many tokens on each side", least=0, below=2**62
    )

    # Only a language model has these, and rotary positions.
    norm: str = field("layer", "LayerNorm or RMSNorm", choices=("layer", "rms"), language=True)
    norm_eps: float = field(1e-5, "the norm's epsilon", least=0, language=True)
    gated: bool = field(False, "gate the activation; with silu, that is SwiGLU", language=True)
    bias: bool = field(True, "give the layers biases", language=True)
    kv_heads: int | None = count(None, "key-value heads", unset="the same as heads", language=True)
    rotary_base: float = field(10000.0, "the base of rotary positions", above=0, language=True)
    embedding_dropout: float | None = fraction(
        None, "dropout on embeddings", unset="the same as dropout", language=True
    )

    def __post_init__(self) -> None:
        validate(self)
        source = self.src_vocab_size or self.vocab_size
        if self.d_model % self.heads:
            raise InputError(f"d_model ({self.d_model}) must divide by heads ({self.heads})")
        if self.pad_id >= min(source, self.vocab_size):
            raise InputError(f"pad_id ({self.pad_id}) is outside the vocabulary")
        if self.tie == "all" and source != self.vocab_size:
            raise InputError('tie="all" needs one vocabulary; use tie="target" or tie="none"')
        if self.heads % (self.kv_heads or 1):
            raise InputError(f"heads ({self.heads}) must divide by kv_heads ({self.kv_heads})")
        if self.positions == "rotary" and self.d_model // self.heads % 2:
            raise InputError("rotary positions turn pairs, so a head's width must be even")

    @property
    def layer_options(self) -> dict[str, Any]:
        """The arguments of each encoder or decoder layer."""
        sizes = {"d_model": self.d_model, "nhead": self.heads, "dim_feedforward": self.d_ff}
        rates = ("dropout", "attention_dropout", "activation_dropout")
        return sizes | {x: getattr(self, x) for x in ("activation", "norm_first", "bias", *rates)}

    def check_for_translation(self) -> None:
        changed = [name for name in LANGUAGE_ONLY if getattr(self, name) != getattr(Config, name)]
        if self.positions == "rotary":
            changed.append("rotary positions")
        if changed:
            raise InputError(f"only a language model has {', '.join(changed)}")

    @classmethod
    def preset(cls, name: str, **changes: Any) -> Self:
        """One of toy, annotated, tiny, small, base, big, gpt and gpt2, with any changes."""
        check_known("preset", name, PRESETS)
        return cls(**PRESETS[name] | changes)


def shape(layers: int, d_model: int, d_ff: int, heads: int, **rest: Any) -> dict[str, Any]:
    sizes = {"d_model": d_model, "d_ff": d_ff, "heads": heads}
    return {"encoder_layers": layers, "decoder_layers": layers, **sizes, **rest}


LANGUAGE_ONLY = tuple(x.name for x in fields(Config) if x.metadata.get("language"))
LLAMA = {"positions": "rotary", "norm": "rms", "activation": "silu", "gated": True, "bias": False}
GPT2 = {"positions": "learned", "activation": "gelu_tanh", "attention_dropout": 0.1}
PRESETS = {
    "toy": shape(1, 64, 128, 4, dropout=0.0),
    "annotated": shape(2, 512, 2048, 8, tie="none", attention_dropout=0.1, activation_dropout=0.1),
    "tiny": {},
    "small": shape(3, 256, 1024, 4),
    "base": shape(6, 512, 2048, 8, norm_first=False),
    "big": shape(6, 1024, 4096, 16, norm_first=False, dropout=0.3),
    "gpt": shape(4, 128, 352, 4, **LLAMA, dropout=0.0, max_positions=64),
    "gpt2": shape(12, 768, 3072, 12, **GPT2),
}
