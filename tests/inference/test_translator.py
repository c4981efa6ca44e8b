import numpy as np
import pytest

import minitransformer as mt
from minitransformer.data.tokenizers import Subwords

from ..helpers import small_model


@pytest.mark.parametrize("beam", [1, 8])
def test_translations_are_distinct_and_never_empty(beam):
    tokenizer = Subwords.learn(["ab ab a b"], 10)
    model = small_model(vocab_size=tokenizer.size, tie="none")
    likes = np.zeros(tokenizer.size, np.float32)
    likes[2], likes[3] = 9, -30  # the end token above all
    model.generator.register_forward_hook(lambda module, inputs, out: out * 0.1 + likes)
    translator = mt.Translator(model, tokenizer)
    (found,) = translator.n_best(["ab"], beam, beam)
    texts = [x.text.strip() for x in found]
    assert all(texts) and len(set(texts)) == beam
    assert translator.translate(["ab"], beam) == [found[0].text]
