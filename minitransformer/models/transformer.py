"""The model of "Attention Is All You Need" (Vaswani et al., 2017), in the paper's order."""

import math
from typing import Any

import numpy as np

from .. import nn
from ..autograd.tensor import Tensor, tensor
from ..nn import checks
from ..nn import functional as F
from ..nn.module import initialise
from ..nn.places import Places
from ..nn.positions import sinusoids
from ..support.backend import on_device_of
from ..support.slots import replaceable
from .config import Config


class Transformer(nn.Module):
    """An encoder that reads the source, and a decoder that predicts each next target token."""

    def __init__(self, config: Config) -> None:
        self.config = c = config
        c.check_for_translation()

        # 3.1 Encoder and decoder stacks. Pre-norm leaves their outputs to be normalised.
        norms = [nn.LayerNorm(c.d_model) if c.norm_first else None for _ in range(2)]
        encoder_layer = nn.TransformerEncoderLayer(**c.layer_options)
        decoder_layer = nn.TransformerDecoderLayer(**c.layer_options)
        self.encoder = nn.TransformerEncoder(encoder_layer, c.encoder_layers, norms[0])
        self.decoder = nn.TransformerDecoder(decoder_layer, c.decoder_layers, norms[1])
        for module in self.modules():  # a stack starts as copies of one layer
            initialise(module)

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

    def forward(self, src_ids: Any, tgt_ids: Any, cache: nn.Cache | None = None) -> Tensor:
        """Logits for the token after each of `tgt_ids`: (batch, target length, vocabulary)."""
        if cache is None:
            return self.generator(self.decode(tgt_ids, self.encode(src_ids), src_ids))
        (memory,) = cache.once(self, lambda: [self.encode(src_ids)])
        return self.generator(self.decode(tgt_ids, memory, src_ids, cache=cache))

    @replaceable
    def loss(self, src_ids: Any, tgt_ids: Any, targets: Any, smoothing: float = 0.1) -> Tensor:
        """The label-smoothed loss of the logits (section 5.4)."""
        logits = self(src_ids, tgt_ids)
        return F.label_smoothed_kl(logits, targets, smoothing, self.config.pad_id)

    def encode(self, src_ids: Any) -> Tensor:
        """The memory that the decoder attends to: (batch, source length, d_model)."""
        places = Places(self.is_real(src_ids))
        x = self.embed(src_ids, self.src_embedding, places.positions)
        return self.encoder(x, places.mask(x, causal=False, window=self.config.window))

    def decode(
        self, tgt_ids: Any, memory: Tensor, src_ids: Any, cache: nn.Cache | None = None
    ) -> Tensor:
        """What `generator` turns into logits: (batch, target length, d_model)."""
        places = Places.after(cache, self, self.is_real(tgt_ids))
        x = self.embed(tgt_ids, self.tgt_embedding, places.positions)
        causal = places.mask(x, causal=True, window=self.config.window)
        padding = on_device_of(x, nn.padding_mask(src_ids, self.config.pad_id))
        return self.decoder(x, memory, causal, padding, cache=cache)

    def embed(self, ids: Any, table: nn.Embedding, positions: np.ndarray) -> Tensor:
        """Token vectors times √d_model, plus the encoding of their positions (section 3.5)."""
        c = self.config
        x = table(ids) * math.sqrt(c.d_model)
        if self.positions:
            x = x + self.positions(checks.learned_positions(positions, c.max_positions))
        elif c.positions == "sinusoidal":
            x = x + tensor(sinusoids(positions, c.d_model), dtype=x.dtype, device=x.device)
        return F.dropout(x, c.dropout, self.training)

    def is_real(self, ids: Any) -> np.ndarray:
        """(batch, length): False at the padding."""
        return checks.batch_of_ids(ids) != self.config.pad_id
