import numpy as np
import pytest
import torch

import minitransformer as mt
from minitransformer import explain
from minitransformer.data.exact_tokenizers import Characters, Pieces
from minitransformer.explain import labels
from minitransformer.support.tokens import END, START

from .. import published_models
from ..helpers import SMALL, refusal, run, small_model
from .browsing import HOSTILE, fits_its_width, is_in_view, number, texts


def numbers(tab, selector):
    return [number(x) for x in texts(tab, selector)]


def deep_model(layers):
    return mt.LanguageModel(mt.Config(vocab_size=9, **SMALL | {"decoder_layers": layers}))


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
    assert "".join(texts(tab, "#outputs button")) == HOSTILE[:60].replace(" ", "␣") + "\\n⟨U+202E⟩"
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
    assert "1 to 64" in refusal(
        capsys, "explore", started / "run", "--text", "a " * 2000, "--out", started / "a.html"
    )
    assert "no folder" in refusal(
        capsys, "explore", "absent", "--text=a", "--out", started / "b/a.html"
    )
    assert "both MODEL and --text" in refusal(capsys, "explore", started / "run")
    loaded.model.embedding.weight.data[:] = np.nan
    with pytest.raises(mt.InputError, match="not finite"):
        explain.explore(loaded, "ab")


def test_every_token_has_a_label_of_its_own_and_a_part_names_its_character(visit):
    tokenizer = Pieces.learn("the cat " * 9, 260)
    loaded = mt.Generator(mt.LanguageModel(mt.Config(vocab_size=260, **SMALL)), tokenizer)
    assert len({labels.label_of(tokenizer, token) for token in range(260)}) == 260
    tab = visit(explain.explore(loaded, "n’犬"))
    assert texts(tab, "#outputs button")[:5] == [
        "n",
        "⟨E2⟩ of ’",
        "⟨80⟩ of ’",
        "⟨99⟩ of ’",
        "⟨E7⟩ of 犬",
    ]
    assert "\ufffd" not in tab.inner_text("body")
    tab = visit(explain.explore(characters(text := "a \xa0\u200d▁␣"), text))
    assert texts(tab, "#outputs button")[1:] == ["␣", *(f"⟨U+{ord(c):04X}⟩" for c in text[2:])]


def test_a_translator_marks_what_it_lacks_and_follows_a_source_token(visit, started):
    tab = visit(explain.explore(mt.load(started / "run"), "eins 犬 zwei"))
    assert "犬⟨unknown⟩" in texts(
        tab, "#sources button"
    ) and "run (Transformer, " in tab.inner_text("h1")
    tab.locator("#kinds button").last.click()
    tab.locator("#sources button").nth(2).click()
    assert tab.inner_text("#keys-about") == texts(tab, "#sources button")[2] + " looks at:"


@pytest.mark.parametrize("width", [1200, 390])
def test_in_a_deep_model_the_chosen_head_and_its_map_stay_in_view(visit, width):
    model = deep_model(30)
    tab = visit(explain.explore(model, np.array([[1, 2, 3]]), "abcdefghi".__getitem__), width)
    tab.keyboard.press("PageDown")
    tab.wait_for_function("scrollY > 0")
    tab.locator("#heads button").nth(41).click()
    for _ in range(8):
        tab.keyboard.press("ArrowDown")
    drawn = tab.query_selector("#map")
    tab.emulate_media(color_scheme="dark")
    drawn.wait_for_element_state("hidden")
    assert is_in_view(tab, '#heads [aria-pressed="true"]') and is_in_view(tab, "#map")
    assert tab.inner_text("#head-name") == "Layer 29, head 2"
    assert texts(tab, ".rows bdi") == texts(tab, ".columns bdi") == ["b", "c", "d"]


def test_a_transformer_built_in_python_takes_a_source_and_a_target(visit):
    model, ids = small_model(), ([5, 6, 2], [1, 7])
    tab = visit(explain.explore(model, ids))
    expected = explain.attention_weights(model, *([x] for x in ids))["cross"][0, 0, 0, 1]
    np.testing.assert_allclose(numbers(tab, "#keys small"), expected, atol=0.0051)
    with pytest.raises(mt.InputError, match="source, target"):
        explain.explore(model, [5, 6, 2])


def test_hebrew_reads_from_the_right(visit):
    tab = visit(explain.explore(characters(text := "שלום"), text))
    first, *_, last = (x.bounding_box()["x"] for x in tab.locator("#outputs button").all())
    tab.keyboard.press("ArrowRight")
    assert first > last and texts(tab, '#outputs [aria-pressed="true"]') == [text[2]]


def test_attention_follows_the_last_token_chosen_on_the_same_head(visit):
    tab = visit(explain.explore(small_model(), ([5, 6, 2], [1, 7, 8])))
    tab.locator("#heads button").nth(3).click()
    head = tab.inner_text("#head-name")
    for row, token, kind in [("sources", "6", "encoder self"), ("outputs", "7", "to the source")]:
        tab.locator(f"#{row} button").nth(1).click()
        assert tab.inner_text("#keys-about") == f"{token} looks at:"
        assert kind in tab.inner_text('#kinds [aria-pressed="true"]')
        assert tab.inner_text("#head-name") == head != "Layer 1, head 1"


# For each place where a token shows, its characters from left to right.
AS_DRAWN = """(places, token) => places.filter(x => x.textContent.startsWith(token)).map(place => {
    const walk = document.createTreeWalker(place, NodeFilter.SHOW_TEXT), drawn = [];
    while (walk.nextNode()) [...walk.currentNode.data].forEach((c, i) => {
        const range = new Range();
        range.setStart(walk.currentNode, i);
        range.setEnd(walk.currentNode, i + 1);
        drawn.push([range.getBoundingClientRect().x, c]);
    });
    return drawn.slice(0, token.length).sort((a, b) => a[0] - b[0]).map(x => x[1]).join("");
})"""


def test_among_hebrew_a_token_looks_the_same_everywhere_and_the_lens_keeps_its_names(visit):
    words = ["\n", " של", " the", "ם\n", *"אבגדה"]
    tab = visit(explain.explore(deep_model(2), [0, 1, 2, 3, *[4] * 30], words.__getitem__), 700)
    places = tab.locator(".token, th, .rows .tick")
    for token, drawn in {"\\n": "\\n", "␣של": "לש␣", "␣the": "␣the", "ם\\n": "\\nם"}.items():
        assert set(places.evaluate_all(AS_DRAWN, token)) == {drawn}
    assert tab.evaluate("document.getElementById('lens').parentElement.scrollLeft") < 0
    assert is_in_view(tab, '#lens th:text("Layer 2")')


def test_neither_a_double_click_nor_the_header_loses_what_was_chosen(visit):
    tab = visit(explain.explore(deep_model(30), [1, 2, 3]), height=600)
    head = tab.locator("#heads button").nth(2)
    head.evaluate("x => x.scrollIntoView({block: 'end'})")
    box = head.bounding_box()
    tab.mouse.dblclick(box["x"] + 9, box["y"] + box["height"] / 2)
    assert head.bounding_box()["y"] < box["y"] - box["height"]  # the page moved under the pointer
    assert tab.inner_text("#head-name") == "Layer 2, head 1"

    tab.keyboard.press("Shift+Tab")
    assert is_in_view(tab, "#lens :focus")
    for _ in range(25):
        tab.keyboard.press("ArrowUp")
    assert is_in_view(tab, "#lens :focus")


def test_a_long_text_on_a_phone_leaves_room_and_its_map_has_labels_and_takes_a_tap(visit):
    page = explain.explore(deep_model(4), [i % 9 for i in range(63)], " word{}".format)
    tab = visit(page, width=390, height=844, has_touch=True)
    assert tab.locator("header").bounding_box()["height"] < 844 / 4 and fits_its_width(tab)
    assert "Scroll for more" in tab.inner_text("header")
    assert tab.locator("#every-head").evaluate("x => x.scrollHeight <= x.clientHeight")
    assert tab.is_hidden("#every-head + .more")

    assert len(texts(tab, ".rows bdi")) == len(texts(tab, ".columns bdi")) == 21
    tab.locator("#map").scroll_into_view_if_needed()
    label, chart = (
        tab.locator(".rows bdi").nth(10).bounding_box(),
        tab.locator("#map").bounding_box(),
    )
    tab.touchscreen.tap(chart["x"] + 20, label["y"] + label["height"] / 2)
    assert tab.locator("#outputs button").nth(30).get_attribute("aria-pressed") == "true"


def test_a_slip_in_the_arguments_is_told_what_to_write():
    loaded = characters("abc")
    for arguments, advice in [
        ((loaded.model, [0, 1], loaded.tokenizer.decode), r"lambda i: tokenizer.decode\(\[i\]\)"),
        ((loaded.model, [0, 1], loaded.tokenizer), "a function from one id.*not Characters"),
        ((small_model(), [5, 6], [1, 7]), r"explore\(model, \(source, target\)\)"),
    ]:
        with pytest.raises(mt.InputError, match=advice):
            explain.explore(*arguments)
