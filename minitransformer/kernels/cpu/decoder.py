"""The twin of decoding/cache.py. A step is so little work that copies and Python dominate it.

It runs on plain arrays with folded weights, and almost never moves its cache:

- Keys and values are written in place, into room that doubles when it runs out.
- A beam is not reordered. Each hypothesis attends to every key that its sentence has made,
  under a mask that hides those of other lineages.
- When a sentence finishes, the last one moves into its slot.
"""

from typing import Any

import numpy as np

from ...autograd.tensor import no_grad
from .common import supported
from .folding import FoldedLayer, centred, normalise

WIDEST_BEAM = 16  # not reordering makes attention's cost grow with the square of the beam


def decoder_for(source_mask: np.ndarray, *, model: Any, src_ids: np.ndarray, beam: int) -> Any:
    takes = model.config.activation == "relu" and source_mask.any(axis=-1).all()
    if not takes or beam > WIDEST_BEAM or not supported(model.generator.weight.data):
        return NotImplemented
    return InPlaceDecoder(model, src_ids, source_mask)


class InPlaceDecoder:
    """Keys and values are (slots, 2, heads, keys, d_k). A bias is (keys, slots, 1, width)."""

    @no_grad()
    def __init__(self, model: Any, src_ids: np.ndarray, source_mask: np.ndarray) -> None:
        self.model, self.layers = model, [FoldedLayer(layer) for layer in model.decoder.layers]
        self.d, self.heads, self.length = model.config.d_model, model.config.heads, 0
        self.slots = np.arange(len(src_ids))  # where each live sentence is kept
        memory = model.encode(src_ids).data.reshape(-1, self.d)
        self.source = [np.ascontiguousarray(self.split(x.source_kv(memory))) for x in self.layers]
        hidden = np.where(source_mask, 0, -np.inf).astype(memory.dtype)
        self.source_bias = np.ascontiguousarray(hidden.transpose(3, 0, 1, 2))
        self.past = [kv[..., :0, :] for kv in self.source]
        self.past_bias = self.source_bias[:0]
        self.key_positions = np.zeros(0, int)

    def split(self, x: np.ndarray) -> np.ndarray:
        """(slots·rows, parts·d_model) to (slots, parts, heads, rows, d_k)."""
        parts, d_k = x.shape[1] // self.d, self.d // self.heads
        return x.reshape(len(self.slots), -1, parts, self.heads, d_k).transpose(0, 2, 3, 1, 4)

    @no_grad()
    def step(self, tokens: np.ndarray) -> np.ndarray:
        model, (count, width), window = self.model, tokens.shape, self.model.config.window
        in_slots = tokens[np.argsort(self.slots)].reshape(-1, 1)
        x = model.embed(in_slots, model.tgt_embedding, start=self.length).data[:, 0]
        x = centred(x, axis=1) if model.config.norm_first else x
        keys = self.add_keys(count, width)
        first = 0 if window is None else self.key_positions.searchsorted(self.length - 1 - window)

        for layer, past, source in zip(self.layers, self.past, self.source, strict=True):
            qkv = self.split(layer.qkv(layer.enter(x, 0)))
            past[..., keys - width : keys, :] = qkv[:, 1:]
            y = self.attend(qkv[:, 0], past[..., first:keys, :], self.past_bias[first:])
            x = layer.leave(x, y, 0)
            q = self.split(layer.source_q(layer.enter(x, 1)))[:, 0]
            x = layer.leave(x, self.attend(q, source, self.source_bias), 1)
            hidden = layer.widen(layer.enter(x, 2))
            x = layer.leave(x, np.maximum(hidden, layer.zeros, out=hidden), 2)

        x = normalise(x, model.decoder.norm) if model.decoder.norm else x
        x = x.reshape(count, width, -1)[self.slots].reshape(x.shape)
        return x @ model.generator.weight.data.T

    def add_keys(self, count: int, width: int) -> int:
        """Make room for one key from each hypothesis, seen only by it. Returns the new total."""
        own = np.where(np.eye(width), 0, -np.inf).astype(self.past_bias.dtype)[:, None, None]
        old = np.broadcast_to(self.past_bias, (len(self.past_bias), count, 1, width))
        self.past_bias = np.concatenate([old, np.broadcast_to(own, (width, count, 1, width))])
        self.key_positions = np.append(self.key_positions, [self.length] * width)
        self.length += 1
        keys, room = len(self.past_bias), self.past[0].shape[3]
        if keys > room:
            for i, kv in enumerate(self.past):
                shape = (*kv.shape[:3], max(2 * keys, 16 * width), kv.shape[4])
                self.past[i] = np.empty(shape, kv.dtype)
                self.past[i][..., :room, :] = kv
        return keys

    def attend(self, q: np.ndarray, kv: np.ndarray, bias: np.ndarray) -> np.ndarray:
        weights = q @ kv[:, 0].swapaxes(-1, -2)
        keys_first = weights.transpose(3, 0, 1, 2)  # for the softmax, as in attention.py
        scores = np.add(keys_first, bias, order="C")
        scores -= scores.max(axis=0)
        np.exp(scores, out=scores)
        np.divide(scores, scores.sum(axis=0), out=keys_first)
        out = np.empty((len(q) * q.shape[2], self.d), q.dtype)
        np.matmul(weights, kv[:, 1], out=self.split(out)[:, 0])
        return out

    def select(self, sentences: np.ndarray, origins: np.ndarray) -> None:
        old, count = self.slots[sentences], len(sentences)
        if count < len(self.slots):
            self.slots = old.copy()
            movers = np.flatnonzero(old >= count)
            self.slots[movers] = holes = np.flatnonzero(
                np.bincount(old, minlength=count)[:count] == 0
            )
            for cache, used in ((self.source, None), (self.past, len(self.past_bias))):
                for i, kv in enumerate(cache):
                    if len(holes):
                        kv[holes, ..., :used, :] = kv[old[movers], ..., :used, :]
                    cache[i] = kv[:count]
        order = np.argsort(self.slots)
        self.source_bias = self.source_bias[:, old[order]]
        self.past_bias = self.past_bias[:, :, 0][:, old[order, None], origins[order]][:, :, None]
