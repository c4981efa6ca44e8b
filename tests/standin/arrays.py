"""The stand-in's array. Only what the lists below allow will run on it."""

import collections
import numbers
import types

import numpy as np

# Each name with the keywords that it may be given. test_real_cupy.py checks them against CuPy.
CREATORS = {
    "asarray": {"dtype"},
    "arange": {"dtype"},
    "empty": {"dtype"},
    "full": {"dtype"},
    "ones": {"dtype"},
    "zeros": {"dtype"},
}
FUNCTIONS = {
    "argsort": {"axis", "kind"},
    "broadcast_to": set(),
    "concatenate": {"axis"},
    "cumsum": {"axis"},
    "ones_like": set(),
    "stack": set(),
    "shape": set(),
    "take_along_axis": {"axis"},
    "where": set(),
    "zeros_like": {"dtype"},
}
METHODS = {
    "all": {"axis", "keepdims"},
    "any": {"axis", "keepdims"},
    "argmax": {"axis", "keepdims"},
    "argmin": {"axis", "keepdims"},
    "astype": {"copy"},
    "copy": set(),
    "max": {"axis", "keepdims"},
    "mean": {"axis", "keepdims"},
    "min": {"axis", "keepdims"},
    "reshape": set(),
    "sum": {"axis", "keepdims"},
    "swapaxes": set(),
    "transpose": set(),
    "view": set(),
}
UFUNCS = {
    *("add", "subtract", "multiply", "divide", "negative", "power", "matmul", "absolute"),
    *("exp", "log", "sqrt", "sin", "cos", "tanh", "maximum", "minimum", "isfinite", "sign"),
    *("log1p", "expm1", "log2", "log10", "arctan", "sinh", "cosh", "logaddexp", "isnan", "isinf"),
    *("less", "less_equal", "greater", "greater_equal", "equal", "not_equal"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "right_shift"),
}
GUARD = 256  # bytes on each side of an `empty` array, which no kernel may touch

counts = collections.Counter()  # "launches" (uploads too), "waits", and each result's dtype
current = [0]  # the current GPU


def unwrap(value):
    """The NumPy array inside an operand. A host array, even a 0-d one, is refused."""
    if isinstance(value, ndarray):
        if value.gpu != current[0]:
            raise ValueError(f"the array is on GPU {value.gpu}, but GPU {current[0]} is current")
        return value.host
    if isinstance(value, numbers.Number | np.generic):
        return value
    raise TypeError(f"Unsupported type {type(value)}")


def wrap(result, source=None):
    """Count a launch, unless `result` is a view of `source`."""
    result = np.asarray(result)
    if source is not None and np.may_share_memory(result, source.host):
        return ndarray(result, source.gpu, source.guarded)
    counts.update(["launches", result.dtype.name])
    return ndarray(result, current[0])


def check_keywords(name, keywords, allowed):
    if extra := set(keywords) - allowed:
        raise TypeError(f"{name}() got unexpected keyword arguments {extra}")


def unwrap_index(index):
    parts = index if isinstance(index, tuple) else (index,)
    if any(isinstance(part, np.ndarray | list) for part in parts):
        raise TypeError("a host array as an index would be uploaded on every call")
    arrays = [part.host for part in parts if isinstance(part, ndarray)]
    counts["waits"] += sum(part.dtype == bool for part in arrays)
    return tuple(unwrap(part) if isinstance(part, ndarray) else part for part in parts)


def add_at(array, index, values):
    if array.dtype.name == "bfloat16":
        raise TypeError("cupy.add.at does not support bfloat16")
    counts["launches"] += 1
    np.add.at(unwrap(array), unwrap_index(index), unwrap(values))


def creator(name):
    def create(first, *args, **keywords):
        check_keywords(name, keywords, CREATORS[name])
        if name == "empty":  # filled with NaN, so that what a kernel forgets to write shows
            like = np.empty(first, *args, **keywords)
            guarded = np.full(like.nbytes + 2 * GUARD, 0xFF, np.uint8)
            inside = guarded[GUARD:-GUARD].view(like.dtype).reshape(like.shape)
            return ndarray(inside, current[0], guarded)
        if name != "asarray":
            return wrap(getattr(np, name)(first, *args, **keywords))
        if isinstance(first, ndarray) and first.gpu == current[0]:
            return wrap(np.asarray(first.host, *args, **keywords), first)
        return wrap(np.array(getattr(first, "host", first), *args, **keywords))

    return create


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __hash__ = None

    def __init__(self, host, gpu, guarded=None):
        self.host, self.gpu, self.guarded = host, gpu, guarded
        self.shape, self.dtype, self.ndim, self.size = host.shape, host.dtype, host.ndim, host.size
        self.flags = types.SimpleNamespace(c_contiguous=host.flags.c_contiguous)
        self.device = types.SimpleNamespace(id=gpu)

    @property
    def T(self):
        return self.transpose()

    @property
    def data(self):
        return types.SimpleNamespace(ptr=self.host.ctypes.data)

    def get(self):
        counts["waits"] += 1
        return self.host.copy()

    def __float__(self):
        return float(self.get())

    def __bool__(self):
        return bool(self.get())

    def __len__(self):
        return len(self.host)

    def __deepcopy__(self, memo):
        return self.copy()

    def __array__(self, *args, **keywords):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __getattr__(self, name):
        if name not in METHODS:
            raise AttributeError(f"the stand-in does not allow ndarray.{name}")

        def method(*args, **keywords):
            check_keywords(name, keywords, METHODS[name])
            return wrap(getattr(unwrap(self), name)(*args, **keywords), self)

        return method

    def __getitem__(self, index):
        index = unwrap_index(index)
        whole = index if any(part is ... for part in index) else (*index, ...)  # 0-d, not a scalar
        return wrap(self.host[whole], self)

    def __setitem__(self, index, value):
        counts["launches"] += 1
        unwrap(self)[unwrap_index(index)] = unwrap(value)

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        if not all(
            isinstance(x, ndarray | np.ndarray | numbers.Number | np.generic) for x in inputs
        ):
            return NotImplemented  # lets a Tensor have its turn
        if method != "__call__" or ufunc.__name__ not in UFUNCS:
            raise TypeError(f"the stand-in does not allow {ufunc.__name__}.{method}")
        check_keywords(ufunc.__name__, keywords, {"out"})
        operands = [unwrap(x) for x in inputs]
        with np.errstate(all="ignore"):  # a GPU never warns
            if ufunc is np.matmul:
                return wrap(matmul(*operands))
            if "out" not in keywords:
                return wrap(ufunc(*operands))
            counts["launches"] += 1
            ufunc(*operands, out=unwrap(keywords["out"][0]))
        return keywords["out"][0]

    def __array_function__(self, function, kinds, args, keywords):
        name = function.__name__
        if not all(issubclass(kind, ndarray | np.ndarray) for kind in kinds):
            return NotImplemented
        if name not in FUNCTIONS:
            raise TypeError(f"the stand-in does not allow np.{name}")
        check_keywords(name, keywords, FUNCTIONS[name])
        if name == "shape":
            return self.shape
        if name in ("concatenate", "stack"):
            counts["launches"] += len(args[0]) - 1  # CuPy copies a few parts one by one
            return wrap(function([unwrap(part) for part in args[0]], **keywords))
        if name == "where" and not isinstance(args[0], ndarray):
            raise TypeError("the condition of cupy.where must be a CuPy array")
        arrays = {"where": 3, "take_along_axis": 2}.get(name, 1)
        return wrap(function(*map(unwrap, args[:arrays]), *args[arrays:], **keywords), self)


def matmul(a, b):
    """Sums in at least float32, as cuBLAS does."""
    dtype = np.result_type(a, b)
    if dtype.name == "bfloat16" and max(a.ndim, b.ndim) > 2:
        raise TypeError("data type 'E' not understood")
    wide = np.float32 if dtype.itemsize == 2 else dtype
    return np.asarray(a.astype(wide) @ b.astype(wide)).astype(dtype)
