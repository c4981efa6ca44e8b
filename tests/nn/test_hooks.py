"""Hooks behave as PyTorch's, and one on `pattern` sees and changes the attention weights."""

import numpy as np
import pytest
import torch

import minitransformer as mt
from minitransformer import explain, nn
from minitransformer.decoding.decoder import CachedDecoder

from ..helpers import SMALL, assert_close, padded_ids, small_model

SRC, TGT = padded_ids([3, 5]), padded_ids([4, 2], 1)


def scaled(base):
    class Scaled(base):
        def forward(self, x, by=1.0):
            return x * by

    return Scaled()


PRE, POST = "register_forward_pre_hook", "register_forward_hook"
CASES = {
    "reads": [(PRE, lambda m, args: None, {})],
    "one value": [(PRE, lambda m, args: args[0] + 1, {})],
    "a tuple": [(PRE, lambda m, args: (args[0] + 1,), {})],
    "keywords": [(PRE, lambda m, args, kw: (args, {"by": kw["by"] + 5}), {"with_kwargs": True})],
    "keywords in place": [(PRE, lambda m, args, kw: kw.update(by=7), {"with_kwargs": True})],
    "sees changed inputs": [
        (PRE, lambda m, args: args[0] + 1, {}),
        (POST, lambda m, args, kw, out: out + args[0] * kw["by"] ** 2, {"with_kwargs": True}),
    ],
    "prepends": [
        (POST, lambda m, args, out: out + 1, {}),
        (POST, lambda m, args, out: out * 5, {"prepend": True}),
    ],
}


@pytest.mark.parametrize("case", CASES)
def test_hooks_do_what_torchs_do(case):
    results = []
    for library in (mt, torch):
        module, x = scaled(library.nn.Module), library.tensor(2.0)
        handles = [getattr(module, how)(hook, **options) for how, hook, options in CASES[case]]
        results.append(module(x, by=3).item())
        for handle in handles:
            handle.remove()
        assert module(x, by=3).item() == 6
    assert results[0] == results[1]


def test_a_pre_hook_with_keywords_must_return_both():
    layer = nn.ReLU()
    layer.register_forward_pre_hook(lambda m, args, kwargs: args, with_kwargs=True)
    with pytest.raises(mt.InputError, match=r"\(args, kwargs\)"):
        layer(mt.tensor([1.0]))


def test_a_pre_hook_on_the_generator_changes_the_fused_loss():
    model = small_model()
    model.generator.register_forward_pre_hook(lambda module, args: args[0] * 0)
    with mt.use_kernels(True):
        assert_close(model.loss(SRC, TGT, TGT, 0.0), np.log(11))


def language_model(preset="gpt", **changes):
    return mt.LanguageModel(mt.Config.preset(preset, **SMALL | changes, vocab_size=11))


def test_pattern_gives_torchs_weights_and_keeps_their_gradient(plain_device):
    ours, theirs = nn.MultiheadAttention(8, 2), torch.nn.MultiheadAttention(8, 2, batch_first=True)
    ours.load_state_dict(theirs.state_dict())
    x, seen = torch.randn(3, 5, 8, generator=torch.Generator().manual_seed(0)), []
    ours.pattern.register_forward_hook(lambda m, args, out: out.retain_grad() or seen.append(out))
    ours.to(plain_device)(mt.tensor(x.numpy(), device=plain_device)).sum().backward()
    assert_close(seen[0], theirs(x, x, x, average_attn_weights=False)[1])
    values = (x @ theirs.in_proj_weight[16:].T) * theirs.out_proj.weight.sum(0)
    by_key = values.reshape(3, 5, 2, 4).sum(-1).transpose(1, 2)
    assert_close(seen[0].grad, by_key[:, :, None].expand(3, 2, 5, 5))


@pytest.mark.parametrize("preset", ["gpt", "gpt2"])
def test_a_hook_that_only_reads_changes_no_gradient_even_with_dropout(preset):
    model, results, shapes = language_model(preset, attention_dropout=0.3, kv_heads=1), [], []
    for _ in range(2):
        mt.manual_seed(1)
        model.zero_grad()
        model.loss(SRC, SRC).backward()
        results.append([x.grad for x in model.parameters()])
        pattern = model.layers[1].self_attn.pattern
        pattern.register_forward_hook(lambda module, inputs, out: shapes.append(out.shape))
    assert shapes == [(2, 2, 5, 5)]
    for plain, hooked in zip(*results, strict=True):
        assert_close(hooked, plain)


@pytest.mark.parametrize("how", ["hook", "pre-hook", "module"])
def test_replaced_weights_are_what_decoding_uses(how):
    class Off(nn.Module):
        def forward(self, weights):
            return weights * 0

    model = small_model().eval()
    for attention in (layer.multihead_attn for layer in model.decoder.layers):
        if how == "module":
            attention.pattern = Off()
        else:
            register = getattr(attention.pattern, POST if how == "hook" else PRE)
            register(lambda module, args, *_: args[0] * 0)
    decoder = CachedDecoder(model, SRC)
    for token in (1, 5):
        first, second = decoder.step(np.full((2, 1), token))
        assert_close(first, second)  # their sources differ, but are not seen
    assert not explain.attention_weights(model, SRC, TGT)["cross"].any()


def test_a_subclass_may_use_the_name_pattern_for_something_else():
    attention, x = nn.MultiheadAttention(4, 2), np.ones((1, 3, 4), np.float32)
    expected = attention(x)
    attention.pattern = np.tri(3)
    assert_close(attention(x), expected)
