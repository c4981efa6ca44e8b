"""An NCCL that sums through MPI, for ranks whose GPUs are simulated."""

import atexit
import sys
import types

import numpy as np
from cupy_on_cpu.pointers import device_array

FLOAT32, SUM = 7, 0


def install(available):
    import cupy
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    rank, reductions = world.rank, []

    class NcclCommunicator:
        def __init__(self, ndev, unique_id, rank):
            assert (ndev, unique_id, rank) == (world.size, b"made by rank 0", world.rank)

        def allReduce(self, send, receive, count, datatype, op, stream):
            assert (send, datatype, op) == (receive, FLOAT32, SUM)
            world.Allreduce(MPI.IN_PLACE, device_array(send, np.float32, (count,)))
            reductions.append(count)

    def report():
        print(f"rank {rank}: GPU {cupy.cuda.Device().id}, {len(reductions)} reductions")

    sys.modules["cupy.cuda.nccl"] = types.SimpleNamespace(
        available=available,
        get_unique_id=lambda: f"made by rank {rank}".encode(),
        NcclCommunicator=NcclCommunicator,
        NCCL_FLOAT32=FLOAT32,
        NCCL_SUM=SUM,
    )
    atexit.register(report)
