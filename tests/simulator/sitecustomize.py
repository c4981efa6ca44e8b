"""Python imports this as it starts, because `run` puts this folder on PYTHONPATH."""

import cupy_on_cpu

cupy_on_cpu.install()
