"""Our model, built on torch.nn.Transformer. The benchmarks race it and the tests trust it."""

import math
import warnings

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from minitransformer import Config


class TorchTransformer(nn.Module):
    """Has our state-dict keys, so it loads our weights as they are."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = c = config
        activation = getattr(F, c.activation, lambda x: F.gelu(x, approximate="tanh"))
        with warnings.catch_warnings(action="ignore"):  # pre-norm rules out nested tensors
            core = nn.Transformer(
                *(c.d_model, c.heads, c.encoder_layers, c.decoder_layers, c.d_ff, c.dropout),
                activation=activation,
                batch_first=True,
                norm_first=c.norm_first,
            )
        self.encoder, self.decoder = core.encoder, core.decoder
        if not c.norm_first:  # the paper has no final norms
            self.encoder.norm = self.decoder.norm = None
        for module in core.modules():  # torch has one rate where we have three
            if isinstance(module, nn.MultiheadAttention):
                module.dropout = c.attention_dropout
            if hasattr(module, "linear1"):
                module.dropout.p = c.activation_dropout

        self.src_embedding = nn.Embedding(c.src_vocab_size or c.vocab_size, c.d_model, c.pad_id)
        self.tgt_embedding = nn.Embedding(c.vocab_size, c.d_model, c.pad_id)
        self.generator = nn.Linear(c.d_model, c.vocab_size, bias=False)
        if c.tie != "none":
            self.generator.weight = self.tgt_embedding.weight
        if c.tie == "all":
            self.src_embedding.weight = self.tgt_embedding.weight
        self.positions = (
            nn.Embedding(c.max_positions, c.d_model) if c.positions == "learned" else None
        )
        rates = 10000 ** (-torch.arange(0, c.d_model, 2, dtype=torch.float64) / c.d_model)
        angles = torch.arange(c.max_positions)[:, None] * rates
        table = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, : c.d_model]
        self.register_buffer("sinusoids", table.float(), persistent=False)

    def load(self, state: dict[str, np.ndarray]) -> "TorchTransformer":
        self.load_state_dict({name: torch.from_numpy(array) for name, array in state.items()})
        return self

    def embed(self, ids: Tensor, table: nn.Embedding) -> Tensor:
        where = self.positions.weight if self.positions else self.sinusoids
        x = table(ids) * math.sqrt(self.config.d_model) + where[: ids.shape[1]]
        return F.dropout(x, self.config.dropout, self.training)

    def hidden(self, ids: Tensor, causal: bool) -> Tensor | None:
        """In torch's masks, True means "may not attend"."""
        window = self.config.window
        if window is None and not causal:
            return None
        places = torch.arange(ids.shape[1], device=ids.device)
        ahead = places - places[:, None]
        return (ahead > 0) & causal | (ahead.abs() > (len(places) if window is None else window))

    def encode(self, src: Tensor) -> Tensor:
        x = self.embed(src, self.src_embedding)
        return self.encoder(x, self.hidden(src, False), src == self.config.pad_id)

    def decode(self, tgt: Tensor, memory: Tensor, src: Tensor, mask_padding: bool = True) -> Tensor:
        """Padding at the end of a target needs no mask of its own, and torch is faster without."""
        return self.decoder(
            self.embed(tgt, self.tgt_embedding),
            memory,
            tgt_mask=self.hidden(tgt, True),
            tgt_key_padding_mask=tgt == self.config.pad_id if mask_padding else None,
            memory_key_padding_mask=src == self.config.pad_id,
            tgt_is_causal=self.config.window is None,
        )

    def forward(self, src: Tensor, tgt: Tensor, mask_padding: bool = True) -> Tensor:
        return self.generator(self.decode(tgt, self.encode(src), src, mask_padding))


def fast_kl(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """Our loss (pad 0) in closed form. It costs torch what its own smoothed cross_entropy does."""
    size, targets = logits.shape[-1], targets.flatten()
    right, wrong = 1 - smoothing, smoothing / (size - 2)
    log_p, real = logits.flatten(0, -2).log_softmax(-1), targets != 0
    spread = (torch.arange(size, device=logits.device) != 0) * wrong
    with torch.autocast(logits.device.type, enabled=False):
        cross = ((log_p.float() @ spread) * real).sum() / real.sum()
    cross = cross - (right - wrong) * F.nll_loss(log_p, targets, ignore_index=0)
    return right * math.log(right) + smoothing * math.log(wrong) - cross
