"""Weights that a program has changed can be saved and exported."""

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import nn
from minitransformer.data.exact_tokenizers import Characters

from ..helpers import SMALL, assert_close, refusal
from ..run_folders import SAVED, contents

IDS = [[1, 2, 0]]


def generator(**changes):
    config = mt.Config.preset("gpt", **SMALL, vocab_size=3, **changes)
    return mt.Generator(mt.LanguageModel(config), Characters.learn("ab\n"))


@pytest.mark.parametrize("make", [generator, lambda: mt.load(SAVED)])
def test_the_present_weights_come_back(tmp_path, make):
    loaded = make()
    for x in loaded.model.parameters():
        x.data += 0.25
    loaded.save(tmp_path / "run")
    again, before = mt.load(tmp_path / "run"), contents(tmp_path)
    assert type(again) is type(loaded) and again.tokenizer.saved == loaded.tokenizer.saved
    for name, x in loaded.model.state_dict().items():
        np.testing.assert_array_equal(again.model.state_dict()[name], x)
    for write in (loaded.save, loaded.export):
        with pytest.raises(mt.InputError, match="not an empty folder"):
            write(tmp_path / "run")
    assert contents(tmp_path) == before


def wrap(model):
    model.layers[0].linear2 = nn.Sequential(model.layers[0].linear2)


def steer(model):
    model.norm.register_forward_hook(lambda module, inputs, out: out + 1)


@pytest.mark.parametrize("change", [wrap, steer])
def test_a_model_that_is_no_longer_built_in_is_saved_but_not_exported(tmp_path, change):
    loaded, fresh = generator(), generator().model
    change(loaded.model)
    with pytest.raises(mt.InputError, match="transformers cannot run this model"):
        loaded.export(tmp_path / "export")
    loaded.save(tmp_path / "run")
    with pytest.raises(mt.InputError, match="an instance of the changed LanguageModel"):
        mt.load(tmp_path / "run")
    change(fresh)
    assert mt.load(tmp_path / "run", model=fresh).model is fresh
    assert_close(fresh(IDS), loaded.model(IDS))
    assert not (tmp_path / "export").exists()


def test_an_instance_with_other_settings_is_refused(tmp_path):
    generator().save(tmp_path)
    with pytest.raises(mt.InputError, match=r"rotary_base must be 10000\.0, not 5"):
        mt.load(tmp_path, model=generator(rotary_base=5).model)


def test_a_saved_model_has_no_training_to_resume(tmp_path, capsys):
    generator().save(tmp_path)
    assert "give it as --init" in refusal(capsys, "train", "--out", tmp_path, "--resume")
