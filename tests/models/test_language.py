"""Each of the language model's settings does what it says."""

import copy

import numpy as np
import pytest

import minitransformer as mt

from ..helpers import SMALL, assert_close

IDS = np.array([[1, 2, 3, 4, 5, 6]])


def model_with(**changes):
    return mt.LanguageModel(mt.Config.preset("gpt", **SMALL | changes, vocab_size=11))


@pytest.mark.parametrize(("layers", "seen"), [(1, 3), (2, 5)])
def test_each_layer_looks_back_by_the_window(plain_device, layers, seen):
    model = model_with(window=2, decoder_layers=layers).to(plain_device)
    each_changed = np.where(np.eye(6, dtype=bool), 9, IDS)
    moved = np.abs(model(each_changed).numpy() - model(IDS).numpy())[:, -1].max(axis=-1)
    assert list(moved > 1e-5) == [False] * (6 - seen) + [True] * seen


@pytest.mark.parametrize(
    ("dropout", "embedding_dropout", "expected"), [(0.0, 0.5, 0.5), (0.5, 0.0, 0), (0.5, None, 0.5)]
)
def test_embedding_dropout_is_its_own_rate_or_else_dropouts(dropout, embedding_dropout, expected):
    model = model_with(dropout=dropout, embedding_dropout=embedding_dropout)
    ids = IDS.repeat(50, axis=0)
    assert_close((model.embed(ids, ids).numpy() == 0).mean(), expected, 0.03)


@pytest.mark.parametrize("norm", ["layer", "rms"])
def test_every_norm_adds_the_epsilon(norm):
    model, x = model_with(norm=norm, norm_eps=3.0), np.tile(np.float32([1, -1]), 8)
    for each in (model.norm, model.layers[0].norm1, model.layers[1].norm2):
        assert_close(each(mt.tensor(x)), x / 2)


@pytest.fixture
def model():
    shape = {"vocab_size": 11, "decoder_layers": 1, "d_model": 16, "d_ff": 8}
    return mt.LanguageModel(mt.Config.preset("gpt", **shape)).eval()


def test_padding_on_either_side_changes_no_logit(model):
    ids = np.array([[9, 9, 3, 4, 5], [3, 4, 5, 9, 9]])
    logits, (expected,) = model(ids, ids != 9).numpy(), model([[3, 4, 5]]).numpy()
    assert_close(logits[0, 2:], expected)
    assert_close(logits[1, :3], expected)


@pytest.mark.parametrize("real", [[[1, 1]], [[True]]], ids=["integers", "too short"])
def test_real_needs_a_boolean_for_each_id(model, real):
    with pytest.raises(mt.InputError, match="a boolean for each id"):
        model([[3, 4]], real)


@pytest.mark.parametrize("kernels", [False, True])
@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_cache_goes_on_by_itself(clone, kernels):
    model = mt.LanguageModel(mt.Config.preset("gpt", vocab_size=9, decoder_layers=1))
    with mt.no_grad(), mt.use_kernels(kernels):
        model([[1, 2, 3, 4, 5]], cache=(cache := mt.nn.Cache()))
        for each, token in ((clone(cache), 6), (cache, 7)):
            assert_close(model([[token]], cache=each), model([[1, 2, 3, 4, 5, token]])[:, -1:])
        with pytest.raises(mt.InputError, match="another model"):
            copy.deepcopy(model)([[6]], cache=clone(cache))
