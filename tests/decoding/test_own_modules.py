"""Search gives what a model's own `forward` gives on the whole prefix, in bounded memory."""

import tracemalloc

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import nn
from minitransformer.data.tokenizers import Digits
from minitransformer.support.tokens import END, START

from ..helpers import small_model


class Shifted(nn.Module):
    """It adds the previous position's input, so it goes wrong on one token at a time."""

    def __init__(self, inner):
        self.inner = inner

    def forward(self, x):
        return self.inner(x + 3 * np.pad(x, [(0, 0), (1, 0), (0, 0)])[:, :-1])


def by_hand(logits_of, ids, count):
    with mt.no_grad():
        for _ in range(count):
            ids = [*ids, int(logits_of(np.array([ids])).numpy()[0, -1].argmax())]
    return ids[-count:]


@pytest.mark.parametrize("kernels", [False, True])
def test_generation_and_translation_give_a_module_of_ones_own_the_whole_prefix(kernels):
    config = mt.Config.preset(
        "gpt", vocab_size=30, decoder_layers=2, d_model=16, d_ff=16, tie="none"
    )
    language, translator = mt.LanguageModel(config), small_model(vocab_size=14, tie="none")
    for layer in (*language.layers, *translator.decoder.layers):
        layer.linear1 = Shifted(layer.linear1)
    translator.generator.weight.data[: END + 2] = 0  # so that it writes only digits
    prompts = [[1, 2, 3, 4, 5], [6, 7]]
    with mt.use_kernels(kernels):
        written = mt.generate(language, prompts, 8, temperature=0)
        (line,) = mt.Translator(translator, Digits(), print).translate(["3 1 4"], beam=1)
    assert written == [by_hand(language, x, 8) for x in prompts]
    expected = by_hand(lambda ids: translator([[7, 5, 8, END]], ids), [START], 8)
    assert Digits().encode(line)[:8] == expected


def test_a_wrapper_that_names_cache_does_not_answer_for_a_model_that_it_holds():
    class Wrapper(nn.Module):
        def __init__(self, inner):
            self.inner = inner

        def forward(self, ids, cache=None):
            return self.inner(ids, cache=cache)

    config = mt.Config.preset("gpt", vocab_size=30, decoder_layers=1, d_model=16, tie="none")
    model = Wrapper(mt.LanguageModel(config)).eval()
    model.inner.layers[0].linear1 = Shifted(model.inner.layers[0].linear1)
    assert mt.generate(model, [[1, 2, 3]], 8, temperature=0) == [by_hand(model, [1, 2, 3], 8)]


def test_a_subclass_never_holds_the_logits_of_every_prompt():
    class Same(mt.LanguageModel):
        pass

    shape = {"vocab_size": 50_257, "decoder_layers": 1, "d_model": 8, "d_ff": 8, "heads": 2}
    for kind in (Same, mt.LanguageModel):
        model = kind(mt.Config.preset("gpt", max_positions=128, **shape))
        tracemalloc.start()
        mt.generate(model, np.ones((12, 100), int), 1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 0.25 * 12 * 100 * 50_257 * 4


def test_only_the_last_position_gets_logits_unless_the_generator_is_watched(monkeypatch):
    model, lengths = mt.LanguageModel(mt.Config.preset("gpt", vocab_size=30, decoder_layers=1)), []
    model.layers[0].register_forward_hook(lambda *_: None)
    forward = nn.functional.linear

    def linear(x, weight, bias=None):
        lengths.extend([x.shape[1]] if weight is model.generator.weight else [])
        return forward(x, weight, bias)

    monkeypatch.setattr(nn.functional, "linear", linear)
    first = mt.generate(model, [[1, 2, 3]], 2, temperature=0)
    model.generator.register_forward_hook(lambda *_: None)
    assert mt.generate(model, [[1, 2, 3]], 2, temperature=0) == first and lengths == [1, 1, 3, 4]
