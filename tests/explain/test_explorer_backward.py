import types

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import explain, nn
from minitransformer.checking.cases import cases
from minitransformer.explain.explorer import backward
from minitransformer.nn import functional as F

from ..helpers import leaf, padded_ids, refusal, run, small_model
from .browsing import HOSTILE, cards, fits_its_width, go_to, heading, is_in_view, texts

IDS = padded_ids([3, 2])


def test_each_step_shows_the_engines_numbers_the_line_and_the_rule(visit):
    rng = np.random.default_rng(0)
    x, bias = leaf(rng.normal(size=(2, 3))), leaf(rng.normal(size=3))
    made = []

    def forward():
        shifted = x + bias
        bent = shifted.tanh()
        out = bent * shifted
        made.extend([shifted, bent, out])
        return out

    tab = visit(explain.explore(forward))
    shifted, bent, out = made
    assert x.grad is None and bias.grad is None and not tab.is_visible("#lacking")
    for each in (shifted, bent):
        each.retain_grad()
    out.backward(np.ones((2, 3)))

    def shows(part, *arrays):
        found = cards(tab, part)
        assert len(found) == len(arrays)
        for numbers, array in zip(found, arrays, strict=True):
            np.testing.assert_allclose(numbers, np.ravel(array), rtol=5e-4)

    assert heading(tab) == "out = multiply(bent, shifted)"
    assert texts(tab, "#line") == ["out = bent * shifted"]
    assert texts(tab, "#line mark") == ["bent * shifted"]
    assert texts(tab, ".rule mark") == ["lambda grad: (grad * y, grad * x)"]
    shows(".arriving", np.ones(6))
    shows(".rule", bent.data, shifted.data)
    shows(".leaving", shifted.data, bent.data)

    tab.keyboard.press("ArrowRight")
    assert heading(tab) == "bent = tanh(shifted)"
    shows(".arriving", bent.grad)

    tab.click("#next")
    assert "used 2 times" in tab.inner_text(".arriving")
    shows(".arriving", bent.data, shifted.grad - bent.data, shifted.grad)
    assert "summed over axis 0" in tab.inner_text(".broadcast")
    shows(".leaving", x.grad, shifted.grad, bias.grad)

    tab.keyboard.press("End")
    assert heading(tab) == "x" and tab.inner_text("#count") == "5 of 5"
    shows(".arriving", x.grad)
    assert float(tab.get_attribute(".arriving td", "title")) == x.grad[0, 0]
    tab.keyboard.press("ArrowRight")
    tab.click("#back")
    assert heading(tab) == "bias"
    tab.keyboard.press("ArrowLeft")
    assert tab.input_value("#slider") == "2"
    tab.fill("#slider", "1")
    assert heading(tab).startswith("bent")
    go_to(tab, "out")
    assert tab.inner_text("#count") == "1 of 5" and not texts(tab, "#faults button")


def test_the_page_shows_what_a_wrong_pullback_really_gave(visit):
    @mt.op
    def square(x):
        return x * x, lambda grad: (grad * 7,)

    tab = visit(explain.explore(lambda: square(leaf(3.0))))
    assert cards(tab, ".leaving") == [[7]]
    assert texts(tab, ".rule mark") == ["lambda grad: (grad * 7,)"]


def test_a_heat_map_keeps_the_one_large_number_and_the_first_faults_are_marked(visit):
    x = leaf(np.ones((48, 64)))
    x.data[47, 63], x.data[0, 1], x.data[9, 9] = 1e-4, 0, -1

    @np.errstate(all="ignore")
    def forward():
        logs = x.log()
        return (logs * -2).sum()

    tab = visit(explain.explore(forward), color_scheme="dark")
    value, gradient = texts(tab, "#faults button")
    assert "value with NaN is logs" in value and "gradient with infinity is at logs" in gradient
    tab.click("#faults button")
    assert heading(tab) == "logs = log(x)" and tab.locator(".box.now.faulty").count() == 1
    assert "1 of 3072 not finite" in tab.inner_text(".leaving")
    assert texts(tab, ".leaving .swatch") == ["−20000", "2"]
    read = "x => [...x.getContext('2d').getImageData(0, 0, x.width, x.height).data]"
    pixels = np.reshape(tab.locator(".leaving canvas").evaluate(read), (24, 32, 4))
    assert np.argwhere(pixels[..., 3]).tolist() == [[0, 0], [23, 31]]
    assert pixels[23, 31, 2] > pixels[23, 31, 0] and any(pixels[0, 0] != pixels[23, 31])


@pytest.mark.parametrize("kernels", [False, True])
def test_a_transformer_folds_by_module_and_every_step_can_be_shown(visit, kernels):
    model = small_model(d_model=4, d_ff=4, dropout=0.1, encoder_layers=1)
    with mt.use_kernels(kernels):
        mt.manual_seed(0)
        tab = visit(explain.explore(lambda: model.loss(IDS, IDS, IDS)), width=360)
        mt.manual_seed(0)
        loss = model.loss(IDS, IDS, IDS)
    assert tab.locator(".box").count() <= 30
    loss.backward()
    go_to(tab, "⊞ layers.1")
    assert heading(tab) == "model.decoder.layers.1"
    tab.focus("#step .primary")
    tab.keyboard.press("Enter")
    go_to(tab, "⊞ linear2")
    layer = model.decoder.layers[1].linear2
    shown = np.concatenate(cards(tab, ".weights"))
    np.testing.assert_allclose(shown, [*layer.weight.grad.flat, *layer.bias.grad], rtol=5e-4)
    tab.click("#step .primary")
    assert "dx = dy·W" in tab.inner_text(".rule pre")
    assert ("kernel ran" in tab.inner_text(".rule")) == kernels
    assert fits_its_width(tab)

    tab.click("#open-all")
    tab.keyboard.press("Home")
    count = len(mt.autograd.graph.newest_first(loss.node))
    walk = """n => Array.from({length: n}, () => {
        const text = document.getElementById('step').textContent;
        document.getElementById('next').click();
        return text;
    })"""
    steps = tab.evaluate(walk, count)
    assert len(set(steps)) == count == tab.locator(".box").count()
    assert not [x for x in steps if "undefined" in x or "could not be read" in x]
    tab.click("#fold-all")
    assert tab.locator(".frame").count() == 0


def test_names_and_lines_stay_text_and_two_pages_share_a_notebook(visit, tmp_path):
    x = leaf(2.0)

    def forward():
        return x * len("é</script><img src=x onerror=alert(1)>") + x

    pages = explain.explore(forward, {HOSTILE: x}), explain.explore(x)
    (notebook := tmp_path / "notebook.html").write_text(
        "<meta charset=utf-8>" + "".join(page._repr_html_() for page in pages), "utf-8"
    )
    first, second = visit(notebook).frames[1:]
    assert heading(first) == f"add(multiply, {HOSTILE})"
    first.click("#next")
    assert heading(first) == f"multiply({HOSTILE}, 38)" and heading(second) == "x"
    assert texts(first, "#line mark") == ['x * len("é</script><img src=x onerror=alert(1)>")']
    assert first.locator("img").count() == 0


def test_the_command_writes_a_worked_example(visit, tmp_path, capsys):
    page = tmp_path / "example.html"
    assert run("explore", "--out", page) == 0
    go_to(tab := visit(page), "scores")
    assert texts(tab, "#line") == ["scores = product + bias"] and cards(tab, ".broadcast")[1] == [
        2,
        8,
    ]
    assert ".html" in refusal(capsys, "explore", "--out", tmp_path / "notes.txt")
    assert "both MODEL and --text" in refusal(capsys, "explore", "--text", "a")


def test_a_loss_by_itself_has_its_rules_and_names_the_other_form(visit):
    y = nn.Linear(2, 2)(leaf([1.0, 2.0], dtype=np.float32)).exp()
    tab = visit(explain.explore(y))
    assert "explore(lambda" in tab.inner_text("#lacking")
    assert "def exp" in tab.inner_text(".rule")
    tab.click("#next")
    assert "dx = dy·W" in tab.inner_text(".rule")


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_exploring_changes_nothing(device, dtype):
    model = small_model(encoder_layers=1, decoder_layers=1).astype(dtype).to(device)
    model.loss(IDS, IDS, IDS).backward()
    once = [x.grad.copy() for x in model.parameters()]
    loss = mt.checkpoint(model.loss, IDS, IDS, IDS)
    assert "model.decoder.layers.0" in explain.explore(loss)._html()
    explain.explore(lambda: mt.checkpoint(model.loss, IDS, IDS, IDS))
    assert all((x.grad == grad).all() for x, grad in zip(model.parameters(), once, strict=True))
    model.zero_grad()
    loss.backward()
    for x, grad in zip(model.parameters(), once, strict=True):
        assert np.allclose(x.grad, grad, rtol=1e-2, atol=1e-3)


def test_what_cannot_be_explored_is_refused_with_advice():
    y = x = leaf(1.0)
    for _ in range(backward.MOST_NODES):
        y = y + x
    (done := x * x).backward()
    for arguments, advice in [
        ([y], "3,001 nodes.*detach"),
        ([done], "explore before backward"),
        ([mt.tensor(1.0)], "requires_grad=True"),
        ([nn.Linear(1, 1)], "not Linear"),
        ([x, "text"], "takes no text"),
        ([x, {"x": 1}], "must be a Tensor or a Module"),
    ]:
        with pytest.raises(mt.InputError, match=advice):
            explain.explore(*arguments)


@pytest.mark.parametrize("kernels", [False, True])
def test_every_op_has_a_page_in_both_forms(kernels):
    with mt.use_kernels(kernels):
        for case in (x for x in cases("cpu") if x.nests):
            for subject in (case.f(*case.inputs), lambda case=case: case.f(*case.inputs)):
                recorded = explain.explore(subject)._recorded
                ops = [node for node in recorded["nodes"] if node["inputs"]]
                assert all(recorded["rules"][node["rule"]] for node in ops), case.name


class Net(nn.Module):
    def __init__(self):
        self.fc1, self.fc2 = nn.Linear(2, 128), nn.Linear(128, 1)

    def forward(self, x):
        h = self.fc1(x).sqrt()
        hidden = h * 2
        pred = self.fc2(hidden)
        return pred


@np.errstate(all="ignore")
def test_the_first_nan_is_found_in_a_large_value_and_past_a_harmless_mask(visit):
    net, x = Net(), np.ones((64, 2), np.float32)
    tab = visit(explain.explore(lambda: net(x).sum()), width=900)
    assert "first value with NaN is h." in texts(tab, "#faults button")[0]
    assert {"h", "hidden"} <= set(texts(tab, ".box title"))
    tab.click("#faults button")
    assert "sqrt" in heading(tab) and "0 to 0" not in tab.inner_text("#step")
    assert (
        "Perhaps not the first" in texts(visit(explain.explore(net(x).sum())), "#faults button")[0]
    )

    def masked(shift):
        p = F.softmax(mt.where(np.array([True, False]), leaf([1.0, 2.0]), -np.inf))
        late = np.log(p + shift)
        return late.sum()

    assert not texts(visit(explain.explore(lambda: masked(1))), "#faults button")
    assert "NaN is late" in texts(visit(explain.explore(lambda: masked(-2))), "#faults button")[0]


def test_weights_have_their_names_wherever_they_are_kept_and_constants_their_values(visit):
    params, b2 = {"w": leaf([1.0, 2.0])}, leaf(1.0)
    plain, target = types.SimpleNamespace(gain=leaf(3.0)), np.array([4.0, 5.0])
    for p in (*params.values(), b2):
        p.grad = None
    tab = visit(explain.explore(lambda: (params["w"] * plain.gain + b2 - target).sum()))
    assert {"params['w']", "plain.gain", "b2"} <= set(texts(tab, ".box title"))
    assert "second half of a sum" in tab.inner_text(".rule")
    go_to(tab, "subtract")
    assert heading(tab) == "subtract(add, target)" and cards(tab, ".constants") == [[4, 5]]


def test_q_k_and_v_have_their_names_and_each_call_its_box(visit):
    attention, x = nn.MultiheadAttention(4, 2), np.ones((1, 3, 4), np.float32)
    tab = visit(explain.explore(lambda: attention(attention(x)).sum()))
    tab.click("#fold-all")
    assert {f"attention {i}: click twice to open it" for i in "12"} <= {*texts(tab, ".box title")}
    tab.click("#open-all")
    names = {f"{x} {i}" for x in ("Q", "K", "V", "Q's weight") for i in "12"}
    assert names <= set(texts(tab, ".box title"))


def test_a_broadcast_is_noted_where_there_is_one(visit):
    vector, matrix, layer = leaf([1.0, 2.0]), leaf(np.eye(2)), nn.Linear(2, 2).astype(float)
    assert not texts(visit(explain.explore(vector @ matrix)), ".broadcast")
    assert "layer.bias was broadcast" in visit(explain.explore(layer(matrix))).inner_text(
        ".broadcast"
    )


def test_a_tall_value_leaves_the_rule_in_view_and_on_a_phone_its_code_scrolls(visit):
    layer, x = nn.Linear(2, 1), np.ones((64, 2), np.float32)
    tab = visit(page := explain.explore(lambda: layer(x)), width=900)
    tab.set_viewport_size({"width": 900, "height": 720})
    assert is_in_view(tab, ".arriving figure") and is_in_view(tab, ".rule h3")
    tab = visit(page, width=390)
    buttons, graph = (tab.locator(x).bounding_box() for x in ("#folding", "#graph"))
    assert buttons["y"] + buttons["height"] <= graph["y"]
    tab.focus(".rule pre")
    tab.keyboard.press("ArrowRight")
    tab.wait_for_function("document.querySelector('.rule pre').scrollLeft > 0")
    assert tab.inner_text("#count").startswith("1 of")
