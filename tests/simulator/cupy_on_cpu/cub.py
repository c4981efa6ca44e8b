"""The reductions, scans and sorts that CuPy ships compiled, from CUB and Thrust, in NumPy."""

import numpy as np

from .device import submit
from .pointers import Int, Shape, Word, device_array, host_array

DTYPES = "bBhHiIlLefdFD?"  # in the order of CuPy's numbers for them
SUM, MIN, MAX, ARGMIN, ARGMAX, CUMSUM, CUMPROD, PROD = range(8)
COMBINE = {SUM: np.add, MIN: np.minimum, MAX: np.maximum, PROD: np.multiply}


def reduce_rows(data: np.ndarray, combine: np.ufunc) -> np.ndarray:
    # CUB rounds every partial result to float16, where NumPy would round only the last.
    while data.dtype == np.float16 and (half := data.shape[1] // 2):
        pairs = combine(data[:, :half], data[:, -half:])
        data = np.hstack([pairs, data[:, half:-half]])
    return combine.reduce(data, axis=1)


def cub_device_segmented_reduce(
    space: Word, size: Word, x: Word, y: Word, rows: Int, n: Int, stream: Word, op: Int, kind: Int
) -> None:
    def work() -> None:
        data = device_array(x, DTYPES[kind], (rows, n))
        if op in (ARGMIN, ARGMAX):  # CuPy asks for these only of a whole array
            device_array(y, np.int32)[...] = data.argmin() if op == ARGMIN else data.argmax()
        else:
            device_array(y, data.dtype, (rows,))[...] = reduce_rows(data, COMBINE[op])

    submit("cub", work)


def cub_device_reduce(
    space: Word, size: Word, x: Word, y: Word, n: Int, stream: Word, op: Int, kind: Int
) -> None:
    cub_device_segmented_reduce(space, size, x, y, 1, n, stream, op, kind)


def cub_device_scan(
    space: Word, size: Word, x: Word, y: Word, n: Int, stream: Word, op: Int, kind: Int
) -> None:
    def work() -> None:
        data, out = (device_array(address, DTYPES[kind], (n,)) for address in (x, y))
        out[...] = data.cumsum() if op == CUMSUM else data.cumprod()

    submit("cub", work)


def cub_device_histogram_even(
    space: Word, size: Word, x: Word, y: Word, edges: Int, low: Int, high: Int, n: Word,
    stream: Word, kind: Int,
) -> None:  # fmt: skip
    def work() -> None:
        data = device_array(x, DTYPES[kind], (n,)).astype(np.int64)
        device_array(y, np.int64, (edges - 1,))[...] = np.histogram(data, edges - 1, (low, high))[0]

    submit("cub", work)


def shape_in(vector: int) -> Shape:
    """The contents of a std::vector."""
    begin, end = host_array(vector, np.int64, (2,)).tolist()
    return tuple(host_array(begin, np.int64, ((end - begin) // 8,)).tolist())


def thrust_sort(kind: Int, data: Word, keys: Word, vector: Word, stream: Word) -> None:
    shape = shape_in(vector)
    submit("cub", lambda: device_array(data, DTYPES[kind], shape).sort(kind="stable"))


def thrust_argsort(
    kind: Int, out: Word, data: Word, keys: Word, vector: Word, stream: Word
) -> None:
    shape = shape_in(vector)

    def work() -> None:
        order = device_array(data, DTYPES[kind], shape).argsort(kind="stable")
        device_array(out, np.int64, shape)[...] = order

    submit("cub", work)


def thrust_lexsort(kind: Int, out: Word, keys: Word, count: Word, n: Word, stream: Word) -> None:
    def work() -> None:
        order = np.lexsort(device_array(keys, DTYPES[kind], (count, n)))
        device_array(out, np.int64, (n,))[...] = order

    submit("cub", work)


def no_workspace() -> int:
    return 0


FUNCTIONS = {name: x for name, x in globals().items() if name.startswith(("cub_", "thrust_"))}
for name in ("reduce", "segmented_reduce", "scan", "histogram_even"):
    FUNCTIONS[f"cub_device_{name}_get_workspace_size"] = no_workspace
