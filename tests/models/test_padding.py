"""Padding counts for nothing wherever it lies, even between a prompt and what follows it."""

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import nn

from ..helpers import assert_close, small_model

PROMPTS = np.array([[5, 6, 0, 0], [0, 4, 9, 0], [3, 8, 6, 5]])
NEW = np.array([[7, 3], [8, 4], [9, 9]])
SRC = np.array([[4, 5, 2]] * 3)
WHOLE = [[*row[row != 0], *new] for row, new in zip(PROMPTS, NEW, strict=True)]


@pytest.mark.parametrize("window", [None, 1])
@pytest.mark.parametrize("positions", ["sinusoidal", "learned"])
def test_a_translator_goes_on_from_a_padded_target(device, positions, window):
    model, cache = small_model(positions=positions, window=window).to(device), nn.Cache()
    with mt.no_grad():
        model(SRC, PROMPTS, cache=cache)
        found = mt.concatenate([model(SRC, NEW[:, i, None], cache=cache) for i in (0, 1)], 1)
    for row, ids in enumerate(WHOLE):
        assert_close(found[row], model(SRC[:1], [ids])[0, -2:])
    assert_close(found, model(SRC, np.hstack([PROMPTS, NEW]))[:, -2:])


@pytest.mark.parametrize("window", [None, 1])
@pytest.mark.parametrize("positions", ["rotary", "learned", "sinusoidal"])
def test_a_language_model_goes_on_from_a_padded_prompt(device, positions, window):
    config = mt.Config.preset("gpt", vocab_size=11, d_model=16, positions=positions, window=window)
    model, cache = mt.LanguageModel(config).to(device), nn.Cache()
    with mt.no_grad():
        model(PROMPTS, PROMPTS != 0, cache)
        found = mt.concatenate([model(NEW[:, i, None], cache=cache) for i in (0, 1)], 1)
    for row, ids in enumerate(WHOLE):
        assert_close(found[row], model([ids])[0, -2:])
