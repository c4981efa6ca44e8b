"""A subclass, a hook or a patched method is what runs, in training and in decoding."""

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import nn, optim
from minitransformer.decoding.decoder import CachedDecoder
from minitransformer.nn import functional as F
from minitransformer.runs.folder import Folder

from ..helpers import assert_close, padded_ids, run, small_model, train_args

SRC, TGT = padded_ids([5, 3, 4]), padded_ids([4, 4, 4], 1)


class KnowsNoCache(nn.TransformerDecoderLayer):
    def forward(self, x, memory, mask=None, memory_mask=None):
        return super().forward(x, memory, mask, memory_mask) + x[:, :1] * memory[:, :1]


class PassesTheCache(nn.TransformerDecoderLayer):
    def forward(self, x, memory, mask=None, memory_mask=None, cache=None):
        return super().forward(x, memory, mask, memory_mask, cache).tanh()


class OtherFeedForward(nn.TransformerDecoderLayer):
    def feed_forward(self, x):
        return super().feed_forward(x).sin()


class OtherAttention(nn.MultiheadAttention):
    def forward(self, *args, **kwargs):
        return super().forward(*args, **kwargs).sin()


class OtherLinear(nn.Linear):
    def forward(self, x):
        return super().forward(x).tanh()


class OtherModel(mt.Transformer):
    def forward(self, src_ids, tgt_ids):
        return super().forward(src_ids, tgt_ids) / 2


def becomes(path, kind):
    def change(model, _):
        dict(model.members(), **{"": model})[path].__class__ = kind

    return change


def hook(model, _):
    model.decoder.layers[0].norm2.register_forward_hook(lambda module, inputs, out: out * 2)


def own_method(model, _):
    model.decoder.layers[0].feed_forward = lambda x: x


CHANGES = {
    "a layer that knows no cache": (becomes("decoder.layers.1", KnowsNoCache), False),
    "a layer that passes it": (becomes("decoder.layers.1", PassesTheCache), True),
    "feed_forward": (becomes("decoder.layers.0", OtherFeedForward), False),
    "attention": (becomes("decoder.layers.0.self_attn", OtherAttention), False),
    "a linear layer": (becomes("decoder.layers.0.self_attn.out_proj", OtherLinear), False),
    "the generator": (becomes("generator", OtherLinear), False),
    "the model": (becomes("", OtherModel), False),
    "a hook": (hook, False),
    "an instance's method": (own_method, False),
}


@pytest.mark.parametrize("name", CHANGES)
def test_an_override_runs_in_the_loss_and_in_search(device, monkeypatch, name):
    (change, cached), model = CHANGES[name], small_model().to(device)
    built_in = model(SRC, TGT).numpy()
    change(model, monkeypatch)
    logits = model(SRC, TGT)
    assert np.abs(logits.numpy() - built_in).max() > 0.05
    assert_close(model.loss(SRC, TGT, TGT), F.label_smoothed_kl(logits, TGT))

    decoder, rows = CachedDecoder(model, SRC), np.arange(3)
    assert bool(decoder.cache) == cached
    for t in range(4):
        tokens = TGT[rows, t].reshape(len(decoder.src), -1)
        assert_close(decoder.step(tokens), logits.numpy()[rows, t])
        if t == 1:
            rows = np.array([2, 2, 0, 0])
            decoder.select(np.array([2, 0]), np.zeros((2, 2), int))


def test_the_trainer_calls_the_users_optimizer(tmp_path, monkeypatch):
    monkeypatch.setattr(optim.Adam, "step", lambda self: None)
    assert run(*train_args(tmp_path, steps=3)) == 0
    mt.manual_seed(Folder(tmp_path / "run").read_run().training.seed)
    model = mt.load(tmp_path / "run").model
    assert_close(model.generator.weight, mt.Transformer(model.config).generator.weight, 0)
