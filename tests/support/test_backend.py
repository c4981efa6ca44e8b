import sys

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import nn
from minitransformer.support import backend

from ..helpers import assert_close, leaf, refusal, run


def test_gradients_cross_devices(simulator):
    x = leaf([1.0, 2.0])
    y = x.to("cuda:1")
    assert y.device == "cuda:1" and backend.on_gpu(y.data)
    (y * y * [1, 3]).sum().backward()
    assert type(x.grad) is np.ndarray
    assert_close(x.grad, [2, 12], 0)


def test_mixing_devices_names_both(simulator):
    with pytest.raises(TypeError, match=r"add of \(1,\) on cpu and \(1,\) on cuda:0"):
        mt.tensor([1.0]) + mt.tensor([1.0], device="cuda")
    with pytest.raises(ValueError, match="on cpu and on cuda:0"):
        nn.Linear(1, 1).to("cuda")(mt.tensor([1.0]))


def test_cuda_says_that_cupy_is_missing(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    error = refusal(capsys, "check", "--device", "cuda")
    assert "needs CuPy" in error and "pip install" in error


def test_cuda_says_that_a_gpu_is_missing(simulator, capsys):
    assert "no cuda:2: this machine has 2" in refusal(capsys, "check", "--device", "cuda:2")
    with simulator.configured(gpus=0):
        assert "driver" in refusal(capsys, "check", "--device", "cuda")
        assert run("copy", "--steps", 1, "--d-model", 4, "--d-ff", 4) == 0  # auto falls back
    assert "device: cpu" in capsys.readouterr().err


def test_cuda_says_that_cublas_is_missing(simulator, capsys, monkeypatch):
    """Without the library, CuPy's first product fails to import its binding."""
    monkeypatch.delattr("cupy_backends.cuda.libs.cublas")
    monkeypatch.setitem(sys.modules, "cupy_backends.cuda.libs.cublas", None)
    assert "needs cuBLAS" in refusal(capsys, "check", "--device", "cuda:1")
