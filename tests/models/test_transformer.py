import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import minitransformer as mt
from benchmarks.torch_model import TorchTransformer, fast_kl
from minitransformer import nn, optim
from minitransformer.nn import functional as F

from ..helpers import assert_close, padded_ids, small_model
from ..op_table.layers import dense_kl

SRC, TGT, TARGETS = padded_ids([6, 3, 5]), padded_ids([4, 5, 2], 1), padded_ids([4, 5, 2], 2)


@st.composite
def models_and_batches(draw):
    heads, vocab_size = draw(st.integers(1, 3)), draw(st.integers(4, 12))
    tie, rows = draw(st.sampled_from(["all", "target", "none"])), draw(st.integers(1, 4))
    settings = {
        "encoder_layers": draw(st.integers(1, 3)),
        "decoder_layers": draw(st.integers(1, 3)),
        "heads": heads,
        "d_model": heads * draw(st.integers(2, 5)),
        "d_ff": draw(st.integers(1, 9)),
        "vocab_size": vocab_size,
        "src_vocab_size": None if tie == "all" else vocab_size + draw(st.integers(0, 3)),
        "tie": tie,
        "norm_first": draw(st.booleans()),
        "activation": draw(st.sampled_from(["relu", "gelu_tanh", "gelu", "silu"])),
        "positions": draw(st.sampled_from(["sinusoidal", "learned"])),
        "max_positions": 12,
        "window": draw(st.none() | st.integers(0, 4)),
    }
    lengths = st.lists(st.integers(1, 9), min_size=rows, max_size=rows)
    sources, targets, seed = draw(lengths), draw(lengths), draw(st.integers(0, 999))
    batch = [padded_ids(x, seed + i, vocab_size) for i, x in enumerate([sources, targets, targets])]
    more = [(0, 0), (0, draw(st.integers(0, 3)))]  # columns of nothing but padding
    return settings, [np.pad(x, more) for x in batch], draw(st.sampled_from([0.0, 0.1, 0.4]))


def twins(device, **changes):
    ours = small_model(**changes).astype(np.float64)
    rng = np.random.default_rng(0)
    for parameter in ours.parameters():
        parameter.data += 0.05 * rng.standard_normal(parameter.shape)
    return ours.to(device), TorchTransformer(ours.config).double().load(ours.state_dict())


def torch_loss(model):
    return dense_kl(model(torch.tensor(SRC), torch.tensor(TGT)), TARGETS)


@given(models_and_batches())
def test_logits_loss_and_every_gradient_match_torch(device, case):
    settings, (src, tgt, targets), smoothing = case
    ours, theirs = twins(device, **settings)
    logits = theirs(torch.tensor(src), torch.tensor(tgt))
    assert_close(ours(src, tgt), logits, 1e-9)
    expected = dense_kl(logits, targets, smoothing)
    expected.backward()
    from_logits = F.label_smoothed_kl(ours(src, tgt), targets, smoothing)
    for loss in (from_logits, ours.loss(src, tgt, targets, smoothing)):
        ours.zero_grad()
        loss.backward()
        assert_close(loss, expected, 1e-9)
        for name, parameter in ours.named_parameters():
            assert_close(parameter.grad, theirs.get_parameter(name).grad, 1e-9)
    assert len(ours.parameters()) == len(list(theirs.parameters()))


@pytest.mark.parametrize("norm_first", [True, False])
def test_weights_after_twenty_noam_adam_steps_match_torch(device, norm_first):
    ours, theirs = twins(device, norm_first=norm_first)
    start = ours.state_dict()
    adam = optim.Adam(ours.parameters(), lambda step: optim.noam_rate(step, 16, 0.1, 8))
    torch_adam = torch.optim.Adam(theirs.parameters(), 0.1 / 4, (0.9, 0.98), 1e-9)
    rate = torch.optim.lr_scheduler.LambdaLR(
        torch_adam, lambda n: min((n + 1) ** -0.5, (n + 1) / 8**1.5)
    )
    for _ in range(20):
        for optimizer, loss in (
            (adam, ours.loss(SRC, TGT, TARGETS)),
            (torch_adam, torch_loss(theirs)),
        ):
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        rate.step()
    for name, value in ours.state_dict().items():
        assert_close(value, theirs.state_dict()[name], 1e-6)
        assert np.abs(value - start[name]).max() > 1e-3


def test_the_benchmarks_loss_is_ours():
    logits = torch.randn(3, 5, 11, generator=torch.Generator().manual_seed(0))
    assert_close(fast_kl(logits, torch.tensor(TARGETS), 0.1), dense_kl(logits, TARGETS))


def test_the_decoder_cannot_see_ahead(device):
    model, changed = small_model().to(device), TGT.copy()
    changed[1, 3] = 1
    before, after = model(SRC, TGT).numpy(), model(SRC, changed).numpy()
    assert_close(after[1, :3], before[1, :3], 1e-6)
    assert np.abs(after[1, 3:] - before[1, 3:]).max(-1).min() > 1e-3


@pytest.mark.parametrize("window", [None, 1])
def test_padding_and_neighbours_change_nothing(device, window):
    model = small_model(window=window).to(device)
    alone = model(SRC[1:2, :3], TGT[2:3, :2])
    among = model(np.pad(SRC[[0, 1]], ((0, 0), (0, 4))), TGT[[1, 2]])
    assert_close(among[1:, :2], alone)


def test_tied_weights_are_one_parameter_through_a_step_and_a_reload():
    tied, untied = small_model(), small_model(tie="none")
    untied.load_state_dict(tied.state_dict())
    assert len(tied.parameters()) == len(untied.parameters()) - 2
    for model in (tied, untied):
        model.loss(SRC, TGT, TARGETS).backward()
    parts = (untied.src_embedding, untied.tgt_embedding, untied.generator)
    assert_close(tied.generator.weight.grad, sum(part.weight.grad for part in parts))

    before = tied.generator.weight.numpy().copy()
    optim.Adam([*tied.parameters(), tied.generator.weight], 0.01).step()
    assert_close(np.abs(tied.generator.weight.data - before).max(), 0.01)  # one update, not two

    fresh = small_model()
    fresh.load_state_dict(tied.state_dict())
    assert fresh.generator.weight is fresh.src_embedding.weight is fresh.tgt_embedding.weight
    assert_close(fresh.generator.weight, tied.generator.weight, 0)
    with pytest.raises(ValueError, match="tied"):
        fresh.load_state_dict(small_model(tie="none").state_dict())


def test_initial_weights():
    model = mt.Transformer(mt.Config(vocab_size=500))
    first, second = model.encoder.layers[:2]
    assert np.abs(first.self_attn.in_proj_weight.data).max() == pytest.approx(
        (6 / 256) ** 0.5, 0.01
    )
    assert np.abs(first.linear1.weight.data).max() == pytest.approx((6 / 384) ** 0.5, 0.01)
    assert model.generator.weight.data.std() == pytest.approx(128**-0.5, 0.02)
    assert not first.linear1.bias.data.any()
    assert not np.array_equal(first.linear1.weight.data, second.linear1.weight.data)


@pytest.mark.parametrize("rate", ["dropout", "attention_dropout", "activation_dropout"])
def test_each_dropout_acts_only_in_training(rate):
    model = small_model(**{rate: 0.5})
    assert not np.array_equal(model(SRC, TGT).data, model(SRC, TGT).data)
    assert np.array_equal(model.eval()(SRC, TGT).data, model(SRC, TGT).data)


def test_a_source_or_target_padded_on_the_left_gives_the_same_logits(device):
    for changes in ({}, {"positions": "learned", "max_positions": 3}):
        model = small_model(**changes).to(device)
        padded = model([[0, 0, 5, 6, 2]], [[0, 1, 7]])
        assert_close(padded[:, 1:], model([[5, 6, 2]], [[1, 7]]))


def test_a_window_is_the_sliding_window_mask():
    model = small_model(window=2)
    x = model.embed(SRC[:1], model.src_embedding, np.arange(6))
    assert_close(model.encode(SRC[:1]), model.encoder(x, nn.sliding_window_mask(6, 2)))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("annotated", (2, 512, 2048, 8, True, 0.1)),
        ("tiny", (4, 128, 256, 4, True, 0.1)),
        ("small", (3, 256, 1024, 4, True, 0.1)),
        ("base", (6, 512, 2048, 8, False, 0.1)),
        ("big", (6, 1024, 4096, 16, False, 0.3)),
    ],
)
def test_presets(name, expected):
    c = mt.Config.preset(name)
    assert (c.decoder_layers, c.d_model, c.d_ff, c.heads, c.norm_first, c.dropout) == expected


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: mt.Config(heads=3), "must divide"),
        (lambda: mt.Config(dropout=1.0), "dropout must be below 1"),
        (lambda: mt.Config(d_model="big"), "d_model must be a whole number"),
        (lambda: mt.Config(src_vocab_size=9), "one vocabulary"),
        (lambda: mt.Config.preset("tin"), "nearest is 'tiny'"),
        (lambda: small_model()(SRC[0], TGT), r"\(batch, length\), not \(6,\)"),
        (lambda: small_model()(SRC[:2], TGT), r"key must have shape \(3, keys, 16\)"),
        (
            lambda: small_model(positions="learned", max_positions=5)(SRC, TGT),
            "6 tokens do not fit",
        ),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(mt.InputError, match=message):
        mistake()
