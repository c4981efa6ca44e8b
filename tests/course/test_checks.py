"""The checks pass right answers, and trace each wrong one to its own function."""

import ast
import textwrap

import pytest

from minitransformer.course import skeleton
from minitransformer.course.checks.tools import Now
from minitransformer.course.stages import REQUIRED

from .answers import PLACES, answer, failure, sections, swap
from .wrong_answers import WRONG

WHOLE = [(*heading.split(maxsplit=2), body) for heading, body in sections("stage_answers.txt")]


@pytest.mark.parametrize("symbol", PLACES)
def test_each_slip_is_caught_by_its_own_functions_checks(solution, monkeypatch, symbol):
    (number, file), missed = PLACES[symbol], []
    source = (skeleton.SOURCE / file).read_text("utf-8")
    node, lines = skeleton.find(source, symbol), source.splitlines(keepends=True)
    body = "".join(lines[node.body[bool(ast.get_docstring(node))].lineno - 1 : node.end_lineno])
    for right, wrong in WRONG[symbol]:
        assert right in body
        answer(monkeypatch, symbol, textwrap.dedent(body.replace(right, wrong)))
        if not failure(solution, number, symbol):
            missed.append(wrong)
    assert not missed


@pytest.mark.parametrize(("kind", "symbol", "why", "body"), WHOLE, ids=[x[1] for x in WHOLE])
def test_a_whole_answer_gets_its_verdict(solution, monkeypatch, kind, symbol, why, body):
    answer(monkeypatch, symbol := symbol.rstrip(":"), body)
    found = failure(solution, PLACES[symbol][0], symbol)
    assert bool(found) == (kind == "wrong"), (why, found)


@pytest.mark.parametrize("number", range(1, REQUIRED))
def test_a_stage_needs_nothing_from_later_ones(solution, monkeypatch, number):
    later = skeleton.sources(number + 1)
    for symbol, (stage, file) in PLACES.items():
        if stage > number:
            swap(monkeypatch, symbol, later[file])
    assert failure(solution, number) is None and not Now.notes
    assert "is not written yet" in failure(solution, number + 1)[1]


ADAM = """g = grad * scale
mean += (1 - betas[0]) * (g - mean)
square += (1 - betas[1]) * (g * g - square)
root = np.sqrt(square / (1 - betas[1] ** step))
weight -= lr * mean / (1 - betas[0] ** step) / (root + 1e-9)"""


@pytest.mark.parametrize(
    ("symbol", "body", "said", "unsaid"),
    [
        ("adam", ADAM, "eps is not 1e-9 here", "1 − β^step"),
        ("adam", ADAM.replace("1e-9", "eps / (1 - betas[1] ** step) ** 0.5"), "before", "first"),
        ("share_among", "return chosen, lambda grad: (grad,)", "the pullback alone", "missing"),
        ("relu", "return x, lambda grad: (grad,)", "max(x, 0)", "NumPy's relu"),
        ("merge_heads", "pass", "`return` is probably missing", "Hint"),
        ("matmul", "return x @ y, lambda grad: (grad @ y, x)", "gradient 1", "raised"),
        ("multiply", "return x * y, lambda g: (g * x * y / x, g * x)", "has zeros", "slopes"),
        ("tanh", "return np.tanh(x).reshape(7), None", "shapes (5,)", "missing"),
        ("upstream_for", "np.random.seed(3)\nreturn np.random.random(shape)", "global", "yours"),
    ],
)
def test_a_hint_is_about_the_real_mistake(solution, monkeypatch, symbol, body, said, unsaid):
    answer(monkeypatch, symbol, body)
    function, message = failure(solution, PLACES[symbol][0])
    assert function == symbol and said in message and unsaid not in message


def test_widening_float32_passes_with_a_note(solution, monkeypatch):
    body = "scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])\n"
    body += "bias = mask.bias(scores)\n"
    answer(monkeypatch, "attention_weights", body + "return softmax_or_zeros(scores + bias)")
    assert failure(solution, 9, "attention_weights") is None
    assert "attention_weights turns float32 into float64" in Now.notes[0]


ADDS_AT = """def pullback(grad):
    np.add.at(zeros := np.zeros(x.shape, grad.dtype), index, grad)
    return (zeros,)
return x[index], pullback"""
REDUCES = """p = np.exp(x - np.logaddexp.reduce(x, axis, keepdims=True))
return p, lambda g: (p * (g - (p * g).sum(axis, keepdims=True)),)"""


@pytest.mark.parametrize(("symbol", "body"), [("getitem", ADDS_AT), ("softmax", REDUCES)])
def test_a_rule_that_a_later_chapter_cannot_use_has_a_note(solution, monkeypatch, symbol, body):
    answer(monkeypatch, symbol, body)
    assert failure(solution, PLACES[symbol][0], symbol) is None
    (note,) = Now.notes
    assert note.startswith(f"{symbol} will fail in chapters") and "does not take Tensors" in note


def test_with_no_formulas_a_hint_gives_no_derivation(solution, monkeypatch):
    answer(monkeypatch, "tanh", "return np.tanh(x), lambda grad: (grad,)")
    assert "1 − tanh²" in failure(solution, 2, "tanh")[1]
    monkeypatch.setattr(solution, "FORMULAS", False, raising=False)
    assert "tanh²" not in failure(solution, 2, "tanh")[1]
