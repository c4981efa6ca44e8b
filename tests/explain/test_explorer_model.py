import numpy as np
import pytest
import torch

import minitransformer as mt
from minitransformer import explain
from minitransformer.data.exact_tokenizers import Characters
from minitransformer.support.tokens import END, START

from .. import published_models
from ..helpers import SMALL, refusal, run
from .browsing import HOSTILE, fits_its_width, number, texts


def numbers(tab, selector):
    return [number(x) for x in texts(tab, selector)]


def characters(text, kind=mt.LanguageModel):
    tokenizer = Characters.learn(text)
    config = mt.Config(vocab_size=tokenizer.size, **SMALL)
    return mt.Generator(kind(config), tokenizer)


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_the_numbers_on_screen_are_those_of_transformers(visit, tmp_path, name):
    theirs = published_models.make(tmp_path, name)
    theirs.set_attn_implementation("eager")
    loaded, text = mt.load(tmp_path), "the dog sat"
    ids = loaded.tokenizer.encode(text)
    vectors = theirs.get_input_embeddings()(torch.tensor([ids])).detach().requires_grad_()
    out = theirs(inputs_embeds=vectors, output_attentions=True, output_hidden_states=True)
    with mt.no_grad():
        tab = visit(explain.explore(loaded, text))
    assert "".join(texts(tab, "#outputs button")) == "the␣dog␣sat"

    tab.keyboard.press("ArrowLeft")
    at = len(ids) - 2
    best = out.logits[0, at].softmax(-1).topk(5)
    np.testing.assert_allclose(numbers(tab, "#next code"), 100 * best.values.detach(), atol=0.051)
    best.values[0].log().backward()
    norms = vectors.grad[0].norm(dim=-1)
    np.testing.assert_allclose(numbers(tab, "#gradient-read small"), norms, rtol=0.051)

    tab.locator("#lens button").nth(at + len(ids)).focus()
    tab.keyboard.press("ArrowUp")
    norm = theirs.transformer.ln_f if name == "gpt2" else theirs.model.norm
    early = theirs.lm_head(norm(out.hidden_states[1][0, at])).softmax(-1).topk(5).values.detach()
    np.testing.assert_allclose(numbers(tab, "#next code"), 100 * early, atol=0.051)
    assert "layer 1 would say" in tab.inner_text("#next-about")

    tab.locator("#heads button").nth(1).click()
    tab.keyboard.press("ArrowDown")
    assert tab.inner_text("#head-name") == "Layer 2, head 2"
    weights = out.attentions[1][0, 1].detach()
    np.testing.assert_allclose(numbers(tab, "#keys small"), weights[at], atol=0.0051)
    tab.locator("#queries button").nth(3).hover()
    np.testing.assert_allclose(numbers(tab, "#keys small"), weights[3], atol=0.0051)


def test_a_translator_shows_each_kind_of_attention_on_a_phone(visit, started):
    folder, text, page = started / "run", "eins zwei", started / "page.html"
    assert run("explore", folder, "--text", text, "--out", page, "--device", "cpu") == 0
    tab, loaded = visit(page, width=360, color_scheme="dark"), mt.load(folder)
    source = [*loaded.tokenizer.encode(text), END]
    first = int(loaded.model([source], [[START]]).numpy()[0, 0, 3:].argmax()) + 3
    expected = explain.attention_weights(loaded.model, [source], [[START, first]])
    tab.locator("#outputs button").nth(1).click()
    for i, (kind, query) in enumerate([("cross", 1), ("decoder", 1), ("encoder", 0)]):
        tab.locator("#kinds button").nth(i).click()
        weights = expected[kind][0, 0, 0, query]
        np.testing.assert_allclose(
            numbers(tab, "#keys small")[: len(weights)], weights, atol=0.0051
        )
    assert min(numbers(tab, "#gradient-source small")) > 0
    assert np.flatnonzero(numbers(tab, "#gradient-read small")).tolist() == [0, 1]
    assert fits_its_width(tab)


def test_the_text_stays_text(visit):
    text = HOSTILE[:60] + "\n\u202e"
    tab = visit(explain.explore(characters(text), text=text))
    assert "".join(texts(tab, "#outputs button")) == text.replace(" ", "␣").replace("\n", "\\n")
    assert tab.locator("img").count() == 0


def test_a_model_with_no_attention_has_the_other_sections(visit):
    class Bigrams(mt.LanguageModel):
        def forward(self, ids):
            return self.generator(self.embedding(ids))

    tab = visit(explain.explore(characters("abc", Bigrams), "cab"))
    assert tab.is_hidden("#attention") and len(texts(tab, "#lens button")) == 3
    assert np.flatnonzero(numbers(tab, "#gradient-read small")).tolist() == [2]


def test_exploring_leaves_the_model_as_it_was(device):
    model = (loaded := characters("abc")).model.to(device).train()
    model.loss([[0, 1]], [[1, 2]]).backward()
    before = [(x.node, x.grad.copy()) for x in model.parameters()]
    assert explain.explore(loaded, "abc")._html() == explain.explore(loaded, "abc")._html()
    for x, (node, grad) in zip(model.parameters(), before, strict=True):
        assert x.node is node and (x.grad == grad).all()
    assert all(x.training and not x.forward_hooks for x in model.modules())


def test_a_text_past_the_limit_is_refused_with_advice(started, capsys):
    loaded = characters("ab")
    for text, advice in [
        ("a" * 65, "shorter"),
        ("a" * 10**7, "shorter"),
        ("", "has 0"),
        (None, "text"),
    ]:
        with pytest.raises(mt.InputError, match=advice):
            explain.explore(loaded, text)
    assert "both MODEL and --text" in refusal(capsys, "explore", started / "run")
    loaded.model.embedding.weight.data[:] = np.nan
    with pytest.raises(mt.InputError, match="not finite"):
        explain.explore(loaded, "ab")
