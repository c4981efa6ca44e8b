import re
import sys

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.autograd import graph, rules
from minitransformer.checking import survey
from minitransformer.checking.cases import cases
from minitransformer.kernels.cpu import attention
from minitransformer.nn import rules as layer_rules

from ..checking import mutants
from ..helpers import refusal, run, spawn
from ..run_folders import CPU


def test_check_passes_with_no_extras_and_says_little():
    absent = "torch pytest hypothesis sentencepiece sacrebleu matplotlib graphviz cupy mpi4py"
    program = f"import sys; sys.modules.update(dict.fromkeys({absent.split()}))\n"
    program += "import minitransformer.__main__"
    done = spawn([sys.executable, "-c", program, "check"], text=True)
    assert done.returncode == 0, done.stderr
    assert re.fullmatch(r".*\n(\d{3}) of \1 gradient checks passed\n", done.stdout)


def test_a_name_chooses_its_checks_and_a_flag_prints_them(plain_device, capsys):
    assert run("check", "softmax", "--table", "--device", plain_device) == 0
    _, *rows, _, last = capsys.readouterr().out.splitlines()
    assert [x[:7] for x in rows] == ["softmax"] * 3 and last == "9 of 9 gradient checks passed"
    assert "the nearest is 'softmax'" in refusal(capsys, "check", "sofmax", *CPU)


def test_a_wrong_rule_is_reported_once_with_its_line(capsys, monkeypatch):
    def relu(x):
        return np.maximum(x, 0), lambda grad: (grad * (x > 0) * 1.001,)

    monkeypatch.setattr(rules, "relu", relu)
    monkeypatch.setitem(layer_rules.ACTIVATIONS, "relu", relu)
    assert run("check", "relu", "activation", "Sequential", *CPU) == 1
    error = capsys.readouterr().err
    assert error.count("fails:") == 1 and re.search(r"\d more check\(s\) fail", error)
    assert f"relu, in {__file__}, line {relu.__code__.co_firstlineno}".endswith(
        re.search(r"at fault is relu, in (.*?, line \d+)", error)[1]
    )


def test_a_promise_that_is_built_on_a_wrong_op_is_no_root_cause(capsys, monkeypatch):
    def multiply(x, y):
        return x * y, lambda grad: (grad * y, 1.1 * grad * x)

    monkeypatch.setattr(rules, "multiply", multiply)
    assert run("check", "multiply", "power", "logaddexp", "linalg.norm", *CPU) == 1
    assert (error := capsys.readouterr().err).count(" fails: ") == 1 and "runpy" not in error


@pytest.mark.simulated
def test_a_gpu_is_checked_along_directions(plain_device):
    (case,) = (x for x in cases(plain_device) if x.name == "Linear")
    is_by_element = "element by element" in str(survey.first_order(case, {}))
    assert is_by_element == (plain_device == "cpu")


def test_a_walk_that_overwrites_is_the_one_cause(capsys, monkeypatch):
    codes = dict(mutants.mutants_of(graph.backward))
    monkeypatch.setattr(
        graph.backward, "__code__", codes["backward: widen(arrived[parent]) + share -> share"]
    )
    assert run("check", "log", "sqrt", *CPU) == 1
    error = capsys.readouterr().err
    assert re.search(r"The walk is wrong: backward, in .*graph\.py, line \d+", error)
    assert "log" not in error and "more check(s) fail" in error


def test_each_mutant_of_the_softmaxes_fails():
    count, alive = mutants.survivors([layer_rules.softmax, layer_rules.log_softmax])
    assert count > 10 and not alive


@pytest.mark.parametrize(("in_value", "in_gradient"), [(1, 1.01), (1.01, 1.01)])
def test_check_names_a_wrong_kernel(capsys, monkeypatch, in_value, in_gradient):
    right = mt.kernels.cpu.KERNELS["layer_norm"]

    def wrong(*arrays, **options):
        value, pullback = right(*arrays, **options)
        return value * in_value, lambda grad: pullback(grad * in_gradient)

    monkeypatch.setitem(mt.kernels.cpu.KERNELS, "layer_norm", wrong)
    assert run("check", "layer_norm", *CPU) == 1
    error = capsys.readouterr().err
    assert "The kernel for layer_norm is wrong" in error and "fails:" not in error
    assert run("check", "layer_norm", "--no-kernels", *CPU) == 0


def test_check_names_a_kernel_that_is_wrong_only_with_no_graph(capsys, monkeypatch):
    right = attention.few_queries
    monkeypatch.setattr(attention, "few_queries", lambda *args: right(*args) * 1.001)
    assert run("check", "attention", "MultiheadAttention", *CPU) == 1
    assert "The kernel for" in capsys.readouterr().err
