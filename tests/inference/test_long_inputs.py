"""Costs that must not grow faster than the job. They are counted, and not timed."""

import json
import tracemalloc

import numpy as np
import pytest
import sacrebleu

import minitransformer as mt
from minitransformer.data import exact_tokenizers, scores
from minitransformer.data.exact_tokenizers import Characters, Pieces
from minitransformer.data.tokenizers import Digits
from minitransformer.nn import functional as F
from minitransformer.runs.settings import Settings
from minitransformer.training.commands import sources

from ..helpers import small_model

TEXT = "Zwölf  Boxkämpfer's 1234567 <s> jagen,\n\n  犬と猫。🙂 <|end of it|> " * 40


def generator(tokenizer, preset="gpt", **changes):
    shape = {"decoder_layers": 2, "d_model": 16, "d_ff": 16, "heads": 2, "max_positions": 16}
    config = mt.Config.preset(preset, **shape | {"vocab_size": tokenizer.size} | changes)
    model = mt.LanguageModel(config)
    for i, x in enumerate(model.parameters()):  # so that every token in the context matters
        x.data += np.random.default_rng(i).normal(0, 0.3, x.shape).astype(x.dtype)
    return mt.Generator(model, tokenizer, note=lambda _: None)


def pieces(style):
    """Over bytes as GPT-2's is, or as Llama 2's: no splitting, a space in front, a start token."""
    import tokenizers as lib

    model = Pieces.learn(TEXT, 300).model
    if style == "llama":
        model = lib.Tokenizer(lib.models.BPE())
        spaces = [lib.normalizers.Prepend("▁"), lib.normalizers.Replace(" ", "▁")]
        model.normalizer = lib.normalizers.Sequence(spaces)
        trainer = lib.trainers.BpeTrainer(vocab_size=70, special_tokens=["<s>", "</s>"])
        model.train_from_iterator([TEXT], trainer)
        added = [("<s>", 0), ("</s>", 1)]
        model.post_processor = lib.processors.TemplateProcessing("<s> $A </s>", None, added)
    model.add_special_tokens(["<|end of it|>"])
    return Pieces.of(model.to_str())


@pytest.mark.parametrize("style", ["gpt2", "llama"])
def test_a_text_read_in_stretches_gives_the_ids_of_the_whole(style, monkeypatch):
    tokenizer, lengths = pieces(style), []
    at_once = tokenizer.at_once
    monkeypatch.setattr(
        tokenizer, "at_once", lambda x, *a: lengths.append(len(x)) or at_once(x, *a)
    )
    for stretch in range(300, 340):
        monkeypatch.setattr(exact_tokenizers, "STRETCH", stretch)
        assert tokenizer.encode(TEXT) == tokenizer.model.encode(TEXT).ids
    assert lengths.count(len(TEXT)) < 20  # where no place is safe, it does not cut
    for text in (TEXT, "a" * 999):
        alone = tokenizer.model.encode(text, add_special_tokens=False).ids
        assert tokenizer.encode_alone(text) == alone


@pytest.mark.parametrize("tokenizer", [Characters.learn(TEXT), "gpt2"])
def test_a_stream_handles_only_the_end_of_its_prompt_and_of_its_text(tokenizer, monkeypatch):
    loaded = generator(tokenizer := pieces(tokenizer) if tokenizer == "gpt2" else tokenizer)
    ids = tokenizer.encode(TEXT)
    (new,) = mt.generate(loaded.model, [ids], 300, seed=1)
    expected, sizes = tokenizer.decode(ids + new)[len(TEXT) :], []
    for name in ("encode", "decode"):
        f = getattr(tokenizer, name)
        monkeypatch.setattr(tokenizer, name, lambda x, f=f: sizes.append(len(x)) or f(x))
    assert "".join(loaded.stream(TEXT * 100, max_new_tokens=300, seed=1)) == expected
    assert sum(sizes) < 40 * 300
    assert loaded.generate([TEXT * 100], 300, seed=1) == [expected]


@pytest.mark.parametrize("changes", [{}, {"preset": "gpt2"}, {"window": 5, "kv_heads": 1}])
def test_only_the_row_that_slides_is_read_again(device, changes, monkeypatch):
    model = generator(Characters.learn("abcdefgh"), **changes).model.to(device)
    prompts = [np.random.default_rng(n).integers(0, 8, n).tolist() for n in (16, 2, 3, 13, 1)]
    alone = [mt.generate(model, [x], 45, seed=3)[0] for x in prompts]
    assert mt.generate(model, prompts, 45, seed=3) == alone

    shapes, embedding = [], F.embedding
    monkeypatch.setattr(
        F, "embedding", lambda x, *rest: shapes.append(x.shape) or embedding(x, *rest)
    )
    monkeypatch.setattr(model, "positions", None)
    mt.generate(model, prompts[:3], 12, seed=3)
    assert [rows for rows, length in shapes if length > 1] == [3, 1, 1, 1]


def peak_of(f):
    tracemalloc.start()
    found = f()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return found, peak


def test_scoring_never_holds_all_the_logits():
    size, logits = 30_000, 4 * 1000 * 30_000
    loaded = generator(
        Characters(json.dumps(list("\nab")).encode()), vocab_size=size, max_positions=999
    )
    (found,), peak = peak_of(lambda: loaded.score(["ab" * 499]))
    ids = np.array([0, *[1, 2] * 499])
    with mt.no_grad():
        expected = F.log_softmax(loaded.model(ids[None, :-1])).numpy()[0, np.arange(998), ids[1:]]
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    assert peak < 0.6 * logits

    translator = mt.Translator(small_model(vocab_size=size), Digits())
    assert peak_of(lambda: translator.score(["1"] * 100, ["123456789"] * 100))[1] < 0.6 * logits


def test_a_long_prompt_is_never_cut_between_a_letter_and_its_accent():
    loaded = generator(Characters.learn("éa"))
    for end in ("", "a"):
        texts = ["é" * 999 + end, "e\u0301" * 999 + end]
        assert len(set(loaded.generate(texts, 20, seed=0))) == 1


def test_bpe_never_learns_from_one_endless_word():
    text = "".join(np.random.default_rng(0).choice(list("ab"), 3000))
    tokenizer = Pieces.learn(text, 9000)  # it merges until each word is one token
    assert max(map(len, tokenizer.model.get_vocab())) <= 256
    assert tokenizer.decode(tokenizer.encode(text)) == text


def test_only_the_end_of_a_long_text_is_held_out(tmp_path):
    (path := tmp_path / "text").write_text("abcd\n" * 500_000)
    data = sources.read_text(Settings(text=str(path)), 64, None, None, print).data
    assert (len(data.train), len(data.valid)) == (2_300_000, 200_000)


def test_scoring_translations_keeps_a_few_numbers_for_each():
    lines = [f"line {i} of a rather long list of them" for i in range(1500)]
    metric = sacrebleu.CHRF()
    rows, peak = peak_of(lambda: scores.statistics(metric, lines, [lines[::-1]]))
    assert str(scores.score_of(metric, rows)) == str(metric.corpus_score(lines, [lines[::-1]]))
    assert peak < 0.5 * peak_of(lambda: metric.corpus_score(lines, [lines[::-1]]))[1]
