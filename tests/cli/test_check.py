import re
import sys

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.autograd import rules
from minitransformer.checking import cases
from minitransformer.kernels.cpu import attention
from minitransformer.nn import functional as F

from ..helpers import leaf, run, spawn


def test_check_passes_with_no_extras():
    absent = "torch pytest hypothesis sentencepiece sacrebleu matplotlib graphviz cupy mpi4py"
    program = f"import sys; sys.modules.update(dict.fromkeys({absent.split()}))\n"
    program += "import minitransformer.__main__"
    done = spawn([sys.executable, "-c", program, "check"], text=True)
    assert done.returncode == 0, done.stderr
    assert re.search(r"^(\d{3}) of \1 gradient checks passed$", done.stdout, re.MULTILINE)


def test_check_fails_on_a_wrong_rule(plain_device, capsys, monkeypatch):
    monkeypatch.setattr(
        rules, "exp", lambda x: (np.exp(x), lambda grad: (grad * np.exp(x) * 1.001,))
    )
    chosen = [c for c in cases.checks(plain_device) if c.name in ("exp", "linear", "Linear")]
    monkeypatch.setattr(cases, "checks", lambda device: chosen)
    assert run("check", "--device", plain_device) == 1
    out, err = capsys.readouterr()
    assert [line.split()[0] for line in out.splitlines() if "FAILED" in line] == ["exp"]
    assert "the rule of exp is wrong: input 0, element (0,)" in err and "kernel of" not in err


@pytest.mark.parametrize(("in_value", "in_gradient"), [(1, 1.01), (1.01, 1.01)])
def test_check_names_a_wrong_kernel(capsys, monkeypatch, in_value, in_gradient):
    right = mt.kernels.cpu.KERNELS["layer_norm"]

    def wrong(*arrays, **options):
        value, pullback = right(*arrays, **options)
        return value * in_value, lambda grad: pullback(grad * in_gradient)

    monkeypatch.setitem(mt.kernels.cpu.KERNELS, "layer_norm", wrong)
    chosen = [check for check in cases.checks("cpu") if check.name == "layer_norm"]
    monkeypatch.setattr(cases, "checks", lambda device: chosen)
    assert run("check", "--device", "cpu") == 1
    error = capsys.readouterr().err
    assert "the kernel of layer_norm is wrong" in error and "rule of" not in error


def test_check_names_a_kernel_that_is_wrong_only_with_no_graph(capsys, monkeypatch):
    right = attention.few_queries
    monkeypatch.setattr(attention, "few_queries", lambda *args: right(*args) * 1.001)
    check = cases.Check(
        "attention",
        lambda x: F.scaled_dot_product_attention(x, x, x),
        [leaf(np.eye(2)[None, None])],
        False,
    )
    monkeypatch.setattr(cases, "checks", lambda device: [check])
    assert run("check", "--device", "cpu") == 1
    assert "the kernel of attention is wrong" in capsys.readouterr().err
