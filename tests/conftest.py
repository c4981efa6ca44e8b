import contextlib
import functools
import os
import sys

import pytest
import threadpoolctl
from hypothesis import HealthCheck, settings

import minitransformer as mt
from minitransformer.support import backend

from . import standin
from .standin import emulator

pytest.register_assert_rewrite("tests.helpers")

# The tests run in several processes, whose BLAS threads would only spin against each other.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
threadpoolctl.threadpool_limits(1)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=12,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    """Use a few cores where pytest-xdist is installed, unless -n says otherwise."""
    option = config.option
    if getattr(option, "numprocesses", 0) is None and not hasattr(config, "workerinput"):
        option.numprocesses, option.maxprocesses, option.dist = "auto", 4, "worksteal"


@functools.cache
def why_no_gpu():
    try:
        backend.namespace("cuda")
    except mt.InputError:
        return "needs a real GPU"
    return None


@contextlib.contextmanager
def pretending(cupy):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", cupy)
        backend._working_cupy.cache_clear()
        yield cupy
    backend._working_cupy.cache_clear()


@contextlib.contextmanager
def running_on(where, kernels):
    """Yields the name of the device."""
    if where == "gpu" and why_no_gpu():
        (pytest.fail if os.environ.get("REQUIRE_GPU") else pytest.skip)(why_no_gpu())
    if where == "standin" and kernels:
        emulator.require()
    context = pretending(standin.make_cupy()) if where == "standin" else contextlib.nullcontext()
    with context, mt.use_kernels(kernels):
        yield "cpu" if where == "cpu" else "cuda"


def places(*names):
    marks = {"gpu": pytest.mark.gpu}
    return [pytest.param(name, marks=marks.get(name.partition("-")[0], ())) for name in names]


def device_fixture(*names):
    @pytest.fixture(params=places(*names))
    def fixture(request):
        where, _, mode = request.param.partition("-")
        with running_on(where, mode == "kernels") as name:
            yield name

    return fixture


# Every way to run; each device with the readable rules; and the CUDA kernels alone.
device = device_fixture(
    *(f"{where}-{mode}" for where in ("cpu", "standin", "gpu") for mode in ("rules", "kernels"))
)
plain_device = device_fixture("cpu", "standin", "gpu")
kernel_device = device_fixture("cpu-kernels", "standin-kernels", "gpu-kernels")
cuda_kernels = device_fixture("standin-kernels", "gpu-kernels")


@pytest.fixture
def cupy():
    """The stand-in, whose `counts` a test can read."""
    with pretending(standin.make_cupy()) as module:
        yield module


@pytest.fixture(autouse=True)
def seeded():
    mt.manual_seed(0)
