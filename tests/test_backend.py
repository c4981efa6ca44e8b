import numpy as np
import pytest

import minitransformer as mt
from minitransformer import nn
from minitransformer.support import backend

from . import standin
from .conftest import pretending
from .helpers import assert_close, leaf, refusal, run
from .standin import arrays


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + np.ones(2),
        lambda x: np.array(1.0) * x,
        lambda x: x + [1, 2],  # noqa: RUF005
        lambda x: np.asarray(x),
        lambda x: x[np.array([0])],
        lambda x: x.__setitem__(slice(None), np.ones(2)),
        lambda x: np.where(np.array([True, False]), x, x),
        lambda x: np.add(x, x, where=True),
        lambda x: np.maximum.reduce(x),
        lambda x: x.sum(initial=0),
        lambda x: np.vecdot(x, x),
        lambda x: range(x[0]),
    ],
)
def test_the_standin_refuses_what_cupy_refuses(cupy, mistake):
    with pytest.raises(TypeError):
        mistake(cupy.ones(2))


@pytest.mark.parametrize("wait", [lambda x: float(x[0]), lambda x: bool(x[0]), lambda x: x[x > 0]])
def test_the_standin_counts_waits(cupy, wait):
    x = cupy.ones(2) * 2
    assert cupy.counts["waits"] == 0
    wait(x)
    assert cupy.counts["waits"] == 1


def test_gradients_cross_devices(cupy):
    x = leaf([1.0, 2.0])
    y = x.to("cuda:1")
    assert y.device == "cuda:1" and backend.on_gpu(y.data)
    (y * y * [1, 3]).sum().backward()
    assert type(x.grad) is np.ndarray
    assert_close(x.grad, [2, 12], 0)


def test_mixing_devices_names_both(cupy):
    with pytest.raises(TypeError, match=r"add of \(1,\) on cpu and \(1,\) on cuda:0"):
        mt.tensor([1.0]) + mt.tensor([1.0], device="cuda")
    with pytest.raises(ValueError, match="on cpu and on cuda:0"):
        nn.Linear(1, 1).to("cuda")(mt.tensor([1.0]))


def test_cuda_says_what_is_missing(capsys, monkeypatch):
    def fails(error):
        def raiser(*_):
            raise error

        return raiser

    with pretending(None):
        assert "needs CuPy" in (error := refusal(capsys, "check", "--device", "cuda"))
        assert "pip install" in error
    with pretending(standin.make_cupy()) as cupy:
        assert "no cuda:2: this machine has 2" in refusal(capsys, "check", "--device", "cuda:2")
        monkeypatch.setattr(arrays, "matmul", fails(ImportError("libcublas.so.13: not found")))
        assert "needs cuBLAS" in refusal(capsys, "check", "--device", "cuda")
        cupy.cuda.runtime.getDeviceCount = fails(RuntimeError("cudaErrorInsufficientDriver"))
        assert "driver" in refusal(capsys, "check", "--device", "cuda")
        assert run("copy", "--steps", 1, "--d-model", 4, "--d-ff", 4) == 0  # auto falls back
        assert "device: cpu" in capsys.readouterr().err
