import numpy as np
import pytest
import tokenizers

import minitransformer as mt
from minitransformer.data.exact_tokenizers import Characters, Pieces
from minitransformer.decoding.beam import beam_search
from minitransformer.decoding.greedy import greedy
from minitransformer.decoding.prompts import PromptDecoder
from minitransformer.decoding.sampling import Sampling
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


def scripted(tokenizer, script):
    """A generator that writes these ids, whatever its prompt."""
    loaded, following = generator(tokenizer=tokenizer), iter(script)
    loaded.model.generator.register_forward_hook(
        lambda module, inputs, out: out * 0 + np.eye(tokenizer.size)[next(following)]
    )
    return loaded


def test_a_character_split_over_tokens_streams_whole():
    tokenizer = Pieces.learn("abc", 256)
    (script,) = tokenizer.encode(["a🐈b"])
    assert len(script) == 6
    pieces = scripted(tokenizer, script).stream("x", max_new_tokens=6, temperature=0)
    assert list(pieces) == ["a", "🐈", "b"]


START, END, SPACE_A = 256, 257, 258


def like_llamas(template="<s> $A", start=START):
    """It falls back on bytes, whose ids are their values, and drops a text's first space."""
    names = [f"<0x{byte:02X}>" for byte in range(256)] + ["<s>", "</s>", "▁a"]
    vocabulary = {name: i for i, name in enumerate(names)}
    model = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], byte_fallback=True))
    model.add_special_tokens(["<s>", "</s>"])
    model.post_processor = tokenizers.processors.TemplateProcessing(
        template, special_tokens=[("<s>", START), ("</s>", END)]
    )
    d = tokenizers.decoders
    model.decoder = d.Sequence([d.Replace("▁", " "), d.ByteFallback(), d.Fuse(), d.Strip(" ", 1)])
    return Pieces.of(model.to_str(), start, [END])


@pytest.mark.parametrize("prompt", ["x", "猫犬"])
@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ([*"猫犬".encode(), 0xE7], "猫犬\ufffd"),
        ([*"猫".encode(), 0xE7, 0x8C, SPACE_A], "猫\ufffd a"),
        ([0x8C, *"犬".encode()], "\ufffd犬"),
        ([SPACE_A, START, *b"b"], " a<s>b"),
    ],
)
def test_a_stray_byte_spoils_no_other_character(prompt, script, expected):
    loaded, how = scripted(like_llamas(), script * 2), {"temperature": 0}
    assert loaded.generate([prompt], len(script), **how) == [expected]
    assert "".join(loaded.stream(prompt, max_new_tokens=len(script), **how)) == expected


def test_special_tokens_are_written_out():
    tokenizer = tokenizers.Tokenizer.from_str(Pieces.learn("abc", 256).to_json())
    tokenizer.add_special_tokens(["<tool>"])
    assert Pieces.of(tokenizer.to_str()).decode([256]) == "<tool>"


def test_accents_are_composed_for_our_tokenizers_and_no_others():
    composed, decomposed = "caf\xe9", "cafe\u0301"
    for tokenizer in (Characters.learn(composed), Pieces.learn(composed * 9, 260)):
        loaded = generator(tokenizer=tokenizer)
        assert loaded.encode([decomposed], "prompt") == tokenizer.encode([composed])
    loaded = generator(tokenizer=like_llamas())
    assert loaded.encode([decomposed], "prompt") == [[START, *decomposed.encode()]]


@pytest.mark.parametrize("stated", [START, None, 5])
def test_a_start_token_that_the_tokenizer_adds_stays_first(stated):
    loaded = generator(tokenizer=like_llamas(start=stated))
    loaded.tokenizer.ends, prompts = (), ["abcdefghijklmnopq", "abcdefgh", ""]
    drawn = list(
        loaded.draws(loaded.encode(prompts, ""), Sampling(max_new_tokens=9, temperature=0))
    )
    for i, prompt in enumerate(prompts):
        row = list(prompt.encode())[-11:]
        for token in (token for number, token in drawn if number == i):
            row = row[3:] if len(row) > 11 else row
            assert token == loaded.model([[START, *row]]).numpy()[0, -1].argmax()
            row.append(token)
    assert len(drawn) == 27


def test_each_scoring_window_begins_with_an_added_start_token():
    loaded, text = generator(tokenizer=like_llamas(start=None)), b"abcdefghijklmnopqrstuvwxyz"
    expected = []
    for window, known in ((text[:12], 0), (text[11:23], 1), (text[22:], 1)):
        log_p = F.log_softmax(loaded.model([[START, *window[:-1]]])).numpy()[0]
        expected += list(log_p[range(len(window)), list(window)][known:])
    assert_close(loaded.score([text.decode()])[0], expected)


def test_an_added_end_token_is_not_taken_for_a_start():
    tokenizer = like_llamas("$A </s>", start=-1)
    assert not tokenizer.adds_start and tokenizer.start == ord("\n")


def test_an_empty_prompt_is_the_start_token_and_a_long_one_gets_a_note(caplog):
    loaded = generator()
    assert loaded.generate([""], 9, seed=1) == loaded.generate(["\n"], 9, seed=1)
    assert loaded.generate(["abcd" * 4], 1, 0) == loaded.generate(["abcd" * 3], 1, 0)
    assert caplog.text.count("slides") == 1


def test_scoring_uses_no_dropout():
    loaded = generator("gpt2")
    expected = loaded.score(["abc dab"])
    loaded.model.train()
    assert_close(loaded.score(["abc dab"]), expected)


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
    loaded = generator(device="cuda")
    loaded.model.astype(np.float32)  # the fixture has compared the kernels in this dtype
    loaded.generate(PROMPTS, 15)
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
