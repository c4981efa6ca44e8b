"""Raw kernels: what CuPy's own do not use, and the faults that the simulator must catch."""

import ml_dtypes  # noqa: F401  (it gives NumPy the name bfloat16)
import numpy as np
import pytest

# Fragments are laid out as the PTX manual's section on mma.m16n8k16 says.
MMA = r"""
int g = threadIdx.x / 4, t = threadIdx.x % 4;
float* upper = c + 8 * g + 2 * t;
float* lower = upper + 64;
asm volatile(
    "mma.sync.aligned.m16n8k16.row.col.f32.KIND.KIND.f32"
    " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
    : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
    : "r"(a[8 * g + t]), "r"(a[8 * g + 64 + t]), "r"(a[8 * g + t + 4]), "r"(a[8 * g + 68 + t]),
      "r"(b[8 * g + t]), "r"(b[8 * g + t + 4]));
"""
MMA_PARAMETERS = "const unsigned* a, const unsigned* b, float* c"
TABLE = "struct Table { char tag; struct { float* to; short value; } rows[250]; };"
ROW = np.dtype([("to", np.uintp), ("value", np.int16)], align=True)


@pytest.fixture
def launch(cupy):
    def launch(body, *args, threads=64, parameters="float* x", before=""):
        source = f'{before} extern "C" __global__ void k({parameters}) {{ {body} }}'
        cupy.RawKernel(source, "k")((1,), (threads,), args)

    return launch


@pytest.mark.parametrize(("kind", "dtype"), [("f16", "float16"), ("bf16", "bfloat16")])
def test_mma_multiplies_tiles(cupy, launch, kind, dtype):
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=(rows, 16)).astype(dtype) for rows in (16, 8))
    c = rng.normal(size=(16, 8)).astype(np.float32)
    args = [cupy.asarray(x) for x in (a, b, c)]
    launch(MMA.replace("KIND", kind), *args, threads=32, parameters=MMA_PARAMETERS)
    np.testing.assert_allclose(args[2].get(), a.astype(float) @ b.astype(float).T + c, atol=1e-5)
    with pytest.raises(RuntimeError, match="ILLEGAL_ADDRESS"):  # it takes a whole warp
        launch(MMA.replace("KIND", kind), *args, threads=31, parameters=MMA_PARAMETERS)


def test_atomic_inc_wraps_around(cupy, launch):
    x = cupy.zeros(8, np.uint32)
    launch("x[1 + threadIdx.x] = atomicInc(x, 2);", x, threads=7, parameters="unsigned* x")
    assert x.tolist() == [1, 0, 1, 2, 0, 1, 2, 0]


@pytest.mark.parametrize("qualifier", ["", "const __grid_constant__"])
def test_a_large_struct_is_passed_by_value(cupy, launch, qualifier):
    x = cupy.zeros(250, np.float32)
    table = np.zeros(1, np.dtype([("tag", np.int8), ("rows", ROW, 250)], align=True))
    table["tag"] = 3
    table["rows"]["to"] = x.data.ptr + 4 * np.arange(250)[::-1]
    table["rows"]["value"] = -np.arange(250)
    body = "auto row = table.rows[threadIdx.x]; *row.to = row.value * table.tag + first;"
    options = {"parameters": f"char first, {qualifier} Table table", "before": TABLE}
    launch(body, np.int8(1), table, threads=250, **options)
    assert x.tolist() == (1 - 3 * np.arange(250)[::-1]).tolist()
    with pytest.raises(RuntimeError, match="ILLEGAL_ADDRESS"):
        launch(body, np.int8(1), table, threads=251, **options)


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
