"""The model's settings, and the presets."""

from dataclasses import dataclass
from typing import Any, Self

from ..support.errors import InputError
from ..support.fields import check_known, field, validate


@dataclass(frozen=True, kw_only=True)
class Config:
    """Everything that shapes a Transformer. The defaults are the `tiny` preset."""

    vocab_size: int = field(8000, "tokens in the vocabulary, special ones included", least=2)
    src_vocab_size: int | None = field(None, "the source's own vocabulary size", least=2)
    pad_id: int = field(0, "the token that stands for padding", least=0)
    encoder_layers: int = field(4, "layers in the encoder", least=1, below=2**12)
    decoder_layers: int = field(4, "layers in the decoder", least=1, below=2**12)
    d_model: int = field(128, "features for each token", least=1, below=2**24)
    d_ff: int = field(256, "hidden features in the feed-forward network", least=1, below=2**24)
    heads: int = field(4, "attention heads", least=1)
    activation: str = field(
        "relu", "the feed-forward activation", choices=("relu", "gelu_tanh", "gelu", "silu")
    )
    norm_first: bool = field(True, "pre-norm; the paper has post-norm")
    dropout: float = field(0.1, "dropout on embeddings and residuals", least=0, below=1)
    attention_dropout: float = field(0.0, "dropout on attention weights", least=0, below=1)
    activation_dropout: float = field(0.0, "dropout after the activation", least=0, below=1)
    tie: str = field(
        "all", "which embeddings share the output weights", choices=("all", "target", "none")
    )
    positions: str = field(
        "sinusoidal", "positional encoding", choices=("sinusoidal", "learned", "rotary")
    )
    max_positions: int = field(
        1024,
        "length of a learned table of positions; a language model's context",
        least=1,
        below=2**31,
    )
    window: int | None = field(
        None, "positions that self-attention sees to each side", least=0, below=2**62
    )

    # Only a language model has these, and rotary positions. Its layers are `decoder_layers`.
    norm: str = field("layer", "a language model's norm", choices=("layer", "rms"))
    norm_eps: float = field(1e-5, "what a language model's norm adds under its root", least=0)
    gated: bool = field(False, "gate a language model's activation; with silu, that is SwiGLU")
    bias: bool = field(True, "biases in a language model's layers")
    kv_heads: int | None = field(None, "key-value heads, if a language model has fewer", least=1)
    rotary_base: float = field(10000.0, "rotary wavelengths reach 2π times this", above=0)
    embedding_dropout: float | None = field(
        None, "a language model's, if not dropout", least=0, below=1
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
            raise InputError(
                "rotary positions turn pairs of features, so a head's width must be even"
            )

    def check_for_translation(self) -> None:
        changed = [name for name in LANGUAGE_ONLY if getattr(self, name) != getattr(Config, name)]
        if changed := changed + ["rotary positions"] * (self.positions == "rotary"):
            raise InputError(f"only a language model has {', '.join(changed)}")

    @classmethod
    def preset(cls, name: str, **changes: Any) -> Self:
        """One of toy, annotated, tiny, small, base, big, gpt and gpt2, with any changes."""
        check_known("preset", name, PRESETS)
        return cls(**PRESETS[name] | changes)


def shape(layers: int, d_model: int, d_ff: int, heads: int, **rest: Any) -> dict[str, Any]:
    sizes = {"d_model": d_model, "d_ff": d_ff, "heads": heads}
    return {"encoder_layers": layers, "decoder_layers": layers, **sizes, **rest}


LANGUAGE_ONLY = (
    "norm",
    "norm_eps",
    "gated",
    "bias",
    "kv_heads",
    "rotary_base",
    "embedding_dropout",
)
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
