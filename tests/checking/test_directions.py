"""Large inputs are checked along random directions, in few evaluations."""

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.checking import progress

from ..helpers import padded_ids
from .test_verdicts import failure

TABLE = np.random.default_rng(0).standard_normal((300, 300))
SRC, TGT = padded_ids([7, 5]), padded_ids([6, 6], 1)


def toy():
    model, calls = mt.Transformer(mt.Config.preset("toy", vocab_size=30)), []
    model.encoder.register_forward_hook(lambda *_: calls.append(1))
    return model, calls


def test_a_whole_model_takes_a_few_evaluations_for_each_array():
    model, calls = toy()
    for f, inputs in ((model.loss, [SRC, TGT, TGT]), (model, [SRC, TGT])):
        calls.clear()
        passed = mt.gradcheck(f, inputs)
        assert passed.evaluations == len(calls) <= 6 * len(model.parameters())
        assert passed.elements == sum(x.size for x in model.parameters())
        assert str(passed).count("along 2 random directions") == len(model.parameters())


def test_one_wrong_element_of_a_model_is_found_with_its_op():
    @mt.op
    def spoilt(x):
        return x.copy(), lambda grad: (grad + 0.01 * (np.arange(x.size) == 0).reshape(x.shape),)

    model, calls = toy()
    layer = model.encoder.layers[0].linear1
    layer.forward = lambda x: mt.nn.functional.linear(x, spoilt(layer.weight), layer.bias)
    message = str(failure(model.loss, [SRC, TGT, TGT]))
    assert message.startswith("encoder.layers.0.linear1.weight, element (0, 0): backward gives")
    assert "at fault is spoilt" in message and "Also" not in message and len(calls) <= 300


@pytest.mark.parametrize("wrong", [-1, np.nan])
def test_halving_finds_the_element_among_kinks(wrong):
    factors = np.ones(TABLE.shape)
    factors[place := (123, int(np.argmax(TABLE[123] > 0)))] = wrong
    error = failure(
        lambda x: np.maximum(x, 0), [TABLE], backward=lambda g, x: g * (x > 0) * factors
    )
    assert str(error).startswith(f"input 0, element {place}")


def test_large_outputs_do_not_hide_the_small_ones():
    x = 8 * TABLE[:20]
    assert mt.gradcheck(np.exp, [x], backward=lambda g, x: g * np.exp(x))
    assert not failure(np.exp, [x], backward=lambda g, x: g * np.exp(x) * (x > -10)).undecided


def test_every_element_can_be_asked_for_and_a_long_check_shows_progress(monkeypatch, capsys):
    options = {"backward": lambda g, x: g * np.ones(x.shape)}
    assert mt.gradcheck(np.sum, [TABLE[:14]], **options).evaluations == 5
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "PATIENCE", -1)
    assert mt.gradcheck(np.sum, [TABLE[:14]], every_element=True, **options).evaluations == 8401
    assert "/4200" in capsys.readouterr().err
