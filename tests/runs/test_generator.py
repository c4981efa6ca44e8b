import numpy as np
import pytest

import minitransformer as mt
from minitransformer.data.exact_tokenizers import Characters, Pieces
from minitransformer.decoding.beam import beam_search
from minitransformer.decoding.greedy import greedy
from minitransformer.decoding.prompts import PromptDecoder
from minitransformer.nn import functional as F
from minitransformer.support.tokens import Special

from ..helpers import assert_close

LETTERS = Characters.learn("\n abcdé")
PROMPTS = ["abc dab", "", "d", "a b c d a b c d a b"]
SHAPE = {"decoder_layers": 2, "d_model": 16, "d_ff": 12, "heads": 4, "max_positions": 12}
STYLES = {
    "gpt2": ("gpt2", {}),
    "llama": ("gpt", {"kv_heads": 2}),
    "2017, with a window": ("base", {"window": 3}),
}
each_style = pytest.mark.parametrize("style", STYLES)


def generator(style="llama", tokenizer=LETTERS, device="cpu"):
    mt.manual_seed(0)
    preset, changes = STYLES[style]
    config = mt.Config.preset(preset, **SHAPE, **changes, vocab_size=tokenizer.size, tie="none")
    return mt.Generator(mt.LanguageModel(config).astype(np.float64).to(device), tokenizer)


@each_style
def test_greedy_is_the_plain_loop_even_past_the_context(device, style, caplog):
    loaded = generator(style, device=device)
    row, written = LETTERS.encode(["abc"])[0], []
    for _ in range(16):
        row = row[3:] if len(row) > 12 else row
        row.append(int(loaded.model([row]).numpy()[0, -1].argmax()))
        written.append(row[-1])
    loaded.model.train()
    assert loaded.generate(["abc"], 10, 0) == [LETTERS.decode(written[:10])] and not caplog.text
    assert loaded.generate(["abc"], 16, 0) == [LETTERS.decode(written)]
    assert caplog.text.count("slides") == 1 and loaded.model.training


@each_style
def test_a_batch_gives_what_each_prompt_gives_alone(style):
    loaded = generator(style)
    loaded.tokenizer = Characters(LETTERS.saved)
    loaded.tokenizer.ends = (3,)  # so that rows leave the batch
    for options in ({"temperature": 0}, {"seed": 1}, {"seed": 2, "top_k": 5, "top_p": 0.9}):
        together = loaded.generate(PROMPTS, 20, **options)
        assert together == [
            "".join(loaded.stream(x, max_new_tokens=20, **options)) for x in PROMPTS
        ]
    assert "b" not in "".join(together) and len(set(map(len, together))) > 1


def test_a_seed_repeats_and_no_seed_varies():
    loaded = generator()
    texts = [loaded.generate(["a"], 10, seed=seed)[0] for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2] and len(set(loaded.generate(["a"] * 2, 10))) == 2
    assert loaded.generate([]) == [] and loaded.generate(["a"], 0) == [""]


def test_a_character_split_over_tokens_streams_whole():
    tokenizer = Pieces.learn("abc", 256)
    loaded, (script,) = generator(tokenizer=tokenizer), tokenizer.encode(["a🐈b"])
    following = iter(script)
    loaded.model.generator.register_forward_hook(
        lambda module, inputs, out: out * 0 + np.eye(256)[next(following)]
    )
    assert len(script) == 6
    assert list(loaded.stream("x", max_new_tokens=6, temperature=0)) == ["a", "🐈", "b"]


def test_scores_are_the_log_probabilities_of_each_token(plain_device):
    loaded, (ids,) = generator(device=plain_device), LETTERS.encode(["\nabc dab abc dab"])
    long, short, empty = loaded.score(["abc dab abc dab", "abc", ""])
    windows = ids[:13], ids[12:]
    expected = [
        F.log_softmax(loaded.model([x[:-1]])).numpy()[0, range(len(x) - 1), x[1:]] for x in windows
    ]
    assert_close(long, np.concatenate(expected))
    assert_close(short, long[:3])
    assert not len(empty)


def test_greedy_and_beam_search_take_a_language_model():
    loaded, prompts, limits = generator(), LETTERS.encode(["abc", "d"]), np.array([4, 4])

    def search(how, *options):
        decoder = PromptDecoder(loaded.model, prompts)
        return how(decoder, limits, *options, special=Special(decoder.start, end=-1, never=()))

    assert list(map(LETTERS.decode, search(greedy))) == loaded.generate(["abc", "d"], 4, 0)
    for prompt, (best,) in zip(prompts, search(beam_search, 3, 0.0), strict=True):
        log_p = F.log_softmax(loaded.model([prompt + best.tokens])).numpy()[0]
        assert_close(best.score, log_p[range(len(prompt) - 1, len(log_p) - 1), best.tokens].sum())


def test_generating_waits_for_the_device_once_a_token(simulator):
    generator(device="cuda").generate(PROMPTS, 15)
    assert simulator.counts["waits"] == 15


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x.generate(["a", "aΩ"]), r"prompt 2: .* 'Ω' \(U\+03A9\)"),
        (lambda x: x.generate("abc"), "not one string"),
        (lambda x: x.generate(["a"], temperature=-1), "temperature must be at least 0"),
        (lambda x: x.generate(["a"], top_p=1.5), "top_p must be at most 1"),
        (lambda x: x.generate(["a"], top_k=0), "top_k must be at least 1"),
        (lambda x: mt.Transformer(x.model.config), "only a language model has norm, gated"),
        (lambda x: mt.Config(kv_heads=3), "must divide by kv_heads"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(mt.InputError, match=message):
        mistake(generator())
