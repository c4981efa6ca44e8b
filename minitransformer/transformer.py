"""The model of "Attention Is All You Need" (Vaswani et al., 2017), in the paper's order."""

import math
from typing import Any

import numpy as np

from . import backend, nn
from .autograd.tensor import Tensor, raw, tensor
from .config import Config
from .nn import checks
from .nn import functional as F


class Transformer(nn.Module):
    """An encoder that reads the source, and a decoder that predicts each next target token."""

    def __init__(self, config: Config) -> None:
        self.config = c = config

        # 3.1 Encoder and decoder stacks. Pre-norm leaves their outputs to be normalised.
        options: dict[str, Any] = {
            "d_model": c.d_model,
            "nhead": c.heads,
            "dim_feedforward": c.d_ff,
            "activation": c.activation,
            "norm_first": c.norm_first,
            "dropout": c.dropout,
            "attention_dropout": c.attention_dropout,
            "activation_dropout": c.activation_dropout,
        }
        norms = [nn.LayerNorm(c.d_model) if c.norm_first else None for _ in range(2)]
        encoder_layer = nn.TransformerEncoderLayer(**options)
        decoder_layer = nn.TransformerDecoderLayer(**options)
        self.encoder = nn.TransformerEncoder(encoder_layer, c.encoder_layers, norms[0])
        self.decoder = nn.TransformerDecoder(decoder_layer, c.decoder_layers, norms[1])
        for module in self.modules():  # a stack starts as copies of one layer
            module.reset_parameters()

        # 3.4 Embeddings and softmax. Tied weights are one Parameter under several names.
        self.src_embedding = nn.Embedding(c.src_vocab_size or c.vocab_size, c.d_model, c.pad_id)
        self.tgt_embedding = nn.Embedding(c.vocab_size, c.d_model, c.pad_id)
        self.generator = nn.Linear(c.d_model, c.vocab_size, bias=False)
        if c.tie != "none":
            self.generator.weight = self.tgt_embedding.weight
        if c.tie == "all":
            self.src_embedding.weight = self.tgt_embedding.weight

        # 3.5 Positional encoding
        learned = c.positions == "learned"
        self.positions = nn.Embedding(c.max_positions, c.d_model) if learned else None

    def forward(self, src_ids: Any, tgt_ids: Any) -> Tensor:
        """Logits for the token after each of `tgt_ids`: (batch, target length, vocabulary)."""
        return self.generator(self.decode(tgt_ids, self.encode(src_ids), src_ids))

    def loss(self, src_ids: Any, tgt_ids: Any, targets: Any, smoothing: float = 0.1) -> Tensor:
        """`F.label_smoothed_kl(self(src_ids, tgt_ids), targets)`, in less time and memory."""
        states = self.decode(tgt_ids, self.encode(src_ids), src_ids)
        return F.linear_kl(states, self.generator.weight, targets, smoothing, self.config.pad_id)

    def encode(self, src_ids: Any) -> Tensor:
        """The memory that the decoder attends to: (batch, source length, d_model)."""
        x = self.embed(src_ids, self.src_embedding)
        window = self.config.window
        return self.encoder(x, nn.Mask(self.not_padding(src_ids), before=window, after=window))

    def decode(self, tgt_ids: Any, memory: Tensor, src_ids: Any) -> Tensor:
        """What `generator` turns into logits: (batch, target length, d_model)."""
        x = self.embed(tgt_ids, self.tgt_embedding)
        causal = nn.Mask(self.not_padding(tgt_ids), before=self.config.window, after=0)
        return self.decoder(x, memory, causal, self.not_padding(src_ids))

    def embed(self, ids: Any, table: nn.Embedding, start: int = 0) -> Tensor:
        """Token vectors times √d_model, plus the encoding of positions from `start` on."""
        c, shape = self.config, np.shape(raw(ids))
        checks.expect(len(shape) == 2 and all(shape), f"ids must be (batch, length), not {shape}")
        x, stop = table(ids) * math.sqrt(c.d_model), start + shape[1]
        if self.positions:
            checks.expect(
                stop <= c.max_positions,
                f"{stop} tokens do not fit the {c.max_positions} learned positions",
            )
            where = self.positions(np.arange(start, stop))
        else:
            where = tensor(
                nn.sinusoidal_positions(shape[1], c.d_model, start), False, x.dtype, x.device
            )
        return F.dropout(x + where, c.dropout, self.training)

    def not_padding(self, ids: Any) -> backend.Array:
        return backend.beside(self.generator.weight, nn.padding_mask(ids, self.config.pad_id))
