import sys
import threading

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import nn
from minitransformer.support import backend, gpu, workers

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
    assert "cupy is not installed" in error and 'pip install ".[cuda12]"' in error


def test_cuda_says_that_a_gpu_is_missing(simulator, capsys):
    assert "no cuda:2: this machine has 2" in refusal(capsys, "check", "--device", "cuda:2")
    gpu.working_cupy.cache_clear()
    with simulator.configured(gpus=0):
        assert "driver" in refusal(capsys, "check", "--device", "cuda")
        assert run("copy", "--steps", 1, "--d-model", 4, "--d-ff", 4) == 0  # auto falls back
    assert "device: cpu" in capsys.readouterr().err


def test_cuda_says_that_cublas_is_missing(simulator, capsys, monkeypatch):
    """Without the library, CuPy's first product fails to import its binding."""
    monkeypatch.delattr("cupy_backends.cuda.libs.cublas")
    monkeypatch.setitem(sys.modules, "cupy_backends.cuda.libs.cublas", None)
    assert "needs cuBLAS" in refusal(capsys, "check", "--device", "cuda:1")


@pytest.mark.parametrize(
    "failure", ["ImportError('====\\nno libcuda\\n====')", "__import__('libcuda')"]
)
def test_a_cupy_that_cannot_be_imported_gives_its_own_reason(
    failure, tmp_path, capsys, monkeypatch
):
    (tmp_path / "cupy.py").write_text(f"raise {failure}")
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", [x for x in sys.meta_path if "Watcher" not in repr(x)])
    error = refusal(capsys, "check", "--device", "cuda")
    assert "cupy is installed, but" in error and "libcuda" in error and "==" not in error
    assert run("copy", "--steps", 1, "--d-model", 4, "--d-ff", 4) == 0
    notes = capsys.readouterr().err
    assert "not using a GPU" in notes and "libcuda" in notes and "device: cpu" in notes


@pytest.mark.parametrize(
    ("driver", "advice"),
    [(0, "install the driver"), (11080, "update it"), (12080, "uninstall cupy-cuda13x.*cuda12")],
)
def test_a_driver_that_is_too_old_is_told_from_none(simulator, cupy, monkeypatch, driver, advice):
    monkeypatch.setattr(cupy.cuda.runtime, "driverGetVersion", lambda: driver)
    with simulator.configured(gpus=0), pytest.raises(mt.InputError, match=advice):
        gpu.count()


def test_a_compiler_that_fails_gets_the_advice_that_can_help(cupy, monkeypatch):
    def advice():
        with pytest.raises(mt.InputError, match=r"needs NVRTC.*cannot open source file") as error:
            gpu.working_cupy(1)
        return str(error.value)

    def ones(*_):
        raise RuntimeError("cannot open source file")

    monkeypatch.setattr(cupy, "ones", ones)
    monkeypatch.setattr(cupy, "__path__", ["C:/Users/Zoë/cupy"])
    assert 'pip install ".[cuda13]"' in advice()
    monkeypatch.setattr(
        cupy.cuda, "Device", type("Old", (cupy.cuda.Device,), {"compute_capability": "70"})
    )
    assert "pip uninstall cupy-cuda13x" in advice()
    monkeypatch.setattr(sys, "platform", "win32")
    assert "non-ASCII letters, such as C:/Users/Zoë" in advice() and "pip" not in advice()


def test_helper_threads_work_on_the_callers_gpu(simulator):
    x, both = mt.tensor([1.0], device="cuda:1").data, threading.Barrier(2, timeout=60)

    def double(_):
        both.wait()  # so that a helper takes one of the two
        return (x + x).item()

    with workers.threads(2) as pool:
        assert pool.map(double, range(2)) == [2, 2]
