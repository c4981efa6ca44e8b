import numpy as np
import pytest

import minitransformer as mt

from ..helpers import assert_close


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
