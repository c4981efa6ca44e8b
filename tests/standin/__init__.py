"""A strict stand-in for CuPy, so that the GPU path is tested on machines with no GPU.

Its arrays hold NumPy arrays, refuse what CuPy refuses, and count launches and waits.
Its RawModule runs our CUDA source on the CPU.
"""

import types

import numpy as np

from benchmarks.race import peak_megabytes

from . import arrays, emulator


def make_cupy(gpus=2, capability="90"):
    cupy = types.ModuleType("cupy")
    arrays.counts.clear()
    arrays.current[0] = 0

    class Device:
        compute_capability = capability

        def __init__(self, index=None):
            self.id = arrays.current[0] if index is None else index
            self.pci_bus_id = f"0000:0{self.id}:00.0"

        def use(self):
            arrays.current[0] = self.id

        def __enter__(self):
            self.before, arrays.current[0] = arrays.current[0], self.id

        def __exit__(self, *_):
            arrays.current[0] = self.before

    space = types.SimpleNamespace
    cupy.ndarray, cupy.counts, cupy.compute_types = arrays.ndarray, arrays.counts, {}
    cupy.RawModule, cupy.__version__ = emulator.RawModule, "(none)"
    cupy.get_default_memory_pool = lambda: space(total_bytes=lambda: 1e6 * peak_megabytes())
    cupy.add = space(at=arrays.add_at)
    cupy.cuda = space(
        Device=Device,
        runtime=space(
            getDeviceCount=lambda: gpus, getDeviceProperties=lambda _: {"name": b"The stand-in"}
        ),
        get_current_stream=lambda: space(
            ptr=0, synchronize=lambda: arrays.counts.update(["waits"])
        ),
    )
    cupy._core = space(
        _routines_linalg=space(
            COMPUTE_TYPE_DEFAULT=1,
            COMPUTE_TYPE_TF32=7,
            set_compute_type=lambda dtype, mode: cupy.compute_types.update({np.dtype(dtype): mode}),
        )
    )
    for name in arrays.CREATORS:
        setattr(cupy, name, arrays.creator(name))
    return cupy
