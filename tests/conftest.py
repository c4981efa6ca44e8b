import contextlib
import importlib.util
import os
import shutil
import sys
from pathlib import Path

import pytest
import threadpoolctl
from hypothesis import HealthCheck, settings

import minitransformer as mt

pytest.register_assert_rewrite("tests.helpers", "tests.run_folders")

from . import devices  # noqa: E402  (it imports the helpers)
from .helpers import run, spawn, train_args  # noqa: E402

devices.install_simulator()

# The tests run in several processes, whose BLAS threads would only spin against each other.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["VECLIB_MAXIMUM_THREADS"] = "1"  # Apple's, which only new processes read
threadpoolctl.threadpool_limits(1)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=12,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "long", settings.get_profile("seeded"), derandomize=False, max_examples=300
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    """Use a few cores where pytest-xdist is installed, unless -n says otherwise."""
    option = config.option
    if getattr(option, "numprocesses", 0) is None and not hasattr(config, "workerinput"):
        option.numprocesses, option.maxprocesses, option.dist = "auto", 4, "worksteal"


def pytest_configure(config):
    if sys.platform == "darwin":  # on an M4, NumPy gives these warnings for right answers
        config.addinivalue_line("filterwarnings", "ignore:.* encountered in matmul:RuntimeWarning")


def places(*names):
    marks = {"gpu": pytest.mark.gpu}
    return [pytest.param(name, marks=marks.get(name.partition("-")[0], ())) for name in names]


def device_fixture(*names):
    @pytest.fixture(params=places(*names))
    def fixture(request):
        where, _, mode = request.param.partition("-")
        may_simulate = request.node.get_closest_marker("simulated") is not None
        place = devices.gpu(may_simulate) if where == "gpu" else contextlib.nullcontext()
        with place, mt.use_kernels(mode == "kernels"):
            yield "cuda" if where == "gpu" else "cpu"

    return fixture


# Every way to run; each device with the plain code; and the CUDA kernels alone.
device = device_fixture("cpu-plain", "cpu-kernels", "gpu-plain", "gpu-kernels")
plain_device = device_fixture("cpu", "gpu")
kernel_device = device_fixture("cpu-kernels", "gpu-kernels")
cuda_kernels = device_fixture("gpu-kernels")


@pytest.fixture
def simulator():
    """For a test that reads the device's counts or provokes a fault. A real GPU skips it."""
    with devices.simulated() as simulator:
        # A card's first use compares the kernels, which no test wants to count.
        with mt.use_kernels(None):
            mt.nn.functional.relu(mt.tensor([1.0], device="cuda"))
        simulator.reset()
        yield simulator


@pytest.fixture
def cupy(simulator):
    """The real CuPy, on the simulator."""
    import cupy

    return cupy


@pytest.fixture(autouse=True)
def seeded():
    mt.manual_seed(0)


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("template")
    assert run(*train_args(folder, steps=4, save_every=2)) == 0
    assert run(*train_args(folder, "other", steps=4, seed=2, vocab_size=60)) == 0
    return folder


@pytest.fixture
def started(template, tmp_path):
    """A folder that holds the corpus and a run at step 4, with checkpoints of steps 2 and 4."""
    shutil.copytree(template, tmp_path, dirs_exist_ok=True)
    return tmp_path


@pytest.fixture
def mpiexec():
    found = shutil.which(
        "mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    )
    if not (found and importlib.util.find_spec("mpi4py")):
        devices.missing("needs: pip install mpi4py mpich")
    return lambda ranks, argv: spawn([found, "-n", str(ranks), *argv], text=True)
