"""The stand-in as one rank of several, with an NCCL that sums through MPI."""

import atexit
import ctypes
import sys
import types

import numpy as np

from . import arrays, make_cupy

FLOAT32, SUM = 7, 0


def install(gpus, available):
    from mpi4py import MPI

    world = MPI.COMM_WORLD

    class NcclCommunicator:
        def __init__(self, ndev, unique_id, rank):
            assert (ndev, unique_id, rank) == (world.size, b"made by rank 0", world.rank)

        def allReduce(self, send, receive, count, datatype, op, stream):
            assert (send, datatype, op) == (receive, FLOAT32, SUM)
            world.Allreduce(
                MPI.IN_PLACE, np.ctypeslib.as_array((ctypes.c_float * count).from_address(send))
            )
            arrays.counts["reductions"] += 1

    sys.modules["cupy"] = make_cupy(gpus)
    sys.modules["cupy.cuda.nccl"] = types.SimpleNamespace(
        available=available,
        get_unique_id=lambda: f"made by rank {world.rank}".encode(),
        NcclCommunicator=NcclCommunicator,
        NCCL_FLOAT32=FLOAT32,
        NCCL_SUM=SUM,
    )
    rank = world.rank
    atexit.register(
        lambda: print(
            f"rank {rank}: GPU {arrays.current[0]}, {arrays.counts['reductions']} reductions"
        )
    )
