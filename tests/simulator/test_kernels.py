"""Raw kernels: what CuPy's own do not use, and the faults that the simulator must catch."""

import numpy as np
import pytest


@pytest.fixture
def launch(cupy):
    def launch(body, *args, threads=64):
        source = f'extern "C" __global__ void k(float* x) {{ {body} }}'
        cupy.RawKernel(source, "k")((1,), (threads,), args)

    return launch


def test_the_kernels_of_a_module_share_its_variables(cupy):
    module = cupy.RawModule(
        code="""
        __device__ int total = 5;
        extern "C" __global__ void add() { total += 2; }
        extern "C" __global__ void read(int* x) { *x = total; }
        """
    )
    x = cupy.zeros(1, np.int32)
    module.get_function("add")((3,), (1,), ())
    module.get_function("read")((1,), (1,), (x,))
    assert x.item() == 11


@pytest.mark.parametrize(
    "body",
    [
        "x[-1] = 0;",
        "x[64] = 0;",
        "*(float*)((char*)x + 2) = 0;",
        "__shared__ float s[8]; s[threadIdx.x] = *x; __syncthreads(); *x = s[3];",
        "if (threadIdx.x % 2) __syncthreads(); else *x = __shfl_sync(~0u, *x, 1);",
    ],
    ids=["before", "after", "misaligned", "shared", "deadlock"],
)
def test_a_fault_is_caught(cupy, launch, body):
    with pytest.raises(RuntimeError, match="ILLEGAL_ADDRESS"):
        launch(body, cupy.zeros(64, np.float32))


def test_a_host_pointer_is_caught(launch):
    with pytest.raises(RuntimeError, match="ILLEGAL_ADDRESS"):
        launch("*x = 0;", np.uintp(np.zeros(1).ctypes.data))


def test_a_missing_barrier_shows_when_threads_run_backward(cupy, simulator, launch):
    body = "volatile __shared__ float s; if (threadIdx.x == 0) s = 1; x[threadIdx.x] = s;"
    x = cupy.zeros(64, np.float32)
    launch(body, x)
    assert (x.get() == 1).all()
    with simulator.configured(backward=True):
        launch(body, x)
    assert np.isnan(x.get()[1:]).all()


def test_too_many_registers_for_the_block_are_caught(cupy, launch):
    body = """
    volatile float* p = x;
    float v[99];
    _Pragma("unroll") for (int i = 0; i < 99; i++) v[i] = p[i];
    _Pragma("unroll") for (int i = 0; i < 99; i++) p[i] = v[98 - i];
    """
    launch(body, cupy.zeros(99, np.float32), threads=256)
    with pytest.raises(RuntimeError, match="OUT_OF_RESOURCES"):
        launch(body, cupy.zeros(99, np.float32), threads=1024)


def test_an_unknown_instruction_is_an_error_that_names_it(cupy, launch, capsys):
    with pytest.raises(RuntimeError, match="INVALID_PTX"):
        launch("__nanosleep(5);", cupy.zeros(1, np.float32))
    assert "does not know the PTX instruction 'nanosleep" in capsys.readouterr().err
