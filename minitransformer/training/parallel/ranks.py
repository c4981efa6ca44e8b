"""Several processes, through MPI. With no mpiexec, this process is the only rank."""

import os
import socket
import time
from typing import Any

import numpy as np

from ...support import backend, gpu, workers
from ...support.backend import Array
from ...support.errors import InputError, require
from ...support.packing import pack, unpack


def launched_ranks() -> int | None:
    """How many ranks the launcher says it started. None under PMIx, which gives only our own."""
    for name in ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE"):  # MPICH's, and Open MPI's
        if os.environ.get(name):
            return int(os.environ[name])
    if "PMIX_RANK" not in os.environ:
        return 1
    return int(os.environ.get("SLURM_STEP_NUM_TASKS") or 0) or None


def is_one_of_several() -> bool:
    return (launched_ranks() or 1) > 1 or int(os.environ.get("PMIX_RANK") or 0) > 0


class Ranks:
    """The ranks of one job. Rank 0 alone reads and writes files, and shares what it reads."""

    def __init__(self, join: bool = False) -> None:
        self.rank, self.size, self.local_rank = 0, 1, 0
        self.cores = workers.usable_cores()
        self.nccl: Any = None
        if not join or launched_ranks() == 1:
            return
        try:
            self.mpi = require("mpi4py.MPI", "mpi")
        except RuntimeError as error:
            raise InputError("mpi4py found no MPI library; run: pip install mpich") from error
        # pkl5 lifts MPI's limit of 2 GB on one message.
        self.comm = require("mpi4py.util.pkl5", "mpi").Intracomm(self.mpi.COMM_WORLD)
        self.rank, self.size = self.comm.rank, self.comm.size
        launched = launched_ranks() or self.size, int(os.environ.get("PMIX_RANK") or self.rank)
        if (self.size, self.rank) != launched:
            raise InputError("mpi4py uses another MPI library than the mpiexec that started it")
        hosts = self.comm.allgather(socket.gethostname())
        self.local_rank = hosts[: self.rank].count(hosts[self.rank])
        share = (os.cpu_count() or 1) // hosts.count(hosts[self.rank])
        self.cores = min(self.comm.allgather(max(1, min(self.cores, share))))

    def share(self, value: Any) -> Any:
        """Rank 0's `value`."""
        return value if self.size == 1 else self.comm.bcast(value)

    def largest(self, value: int) -> int:
        return value if self.size == 1 else int(self.comm.allreduce(value, op=self.mpi.MAX))

    def abort(self, status: int) -> None:
        """End every rank, which would otherwise wait for this one for ever."""
        if self.size > 1:
            time.sleep(0.5)  # mpiexec drops what it has not yet passed on, such as our error
            self.comm.Abort(status)

    def own_gpu(self) -> str:
        """This rank's GPU. Ranks share GPUs when a machine has fewer of them than ranks."""
        return f"cuda:{self.local_rank % gpu.count()}"

    def connect(self, device: str) -> None:
        """Set up NCCL, if every rank has it and has a GPU to itself."""
        if self.size == 1:
            return
        nccl, place = None, None
        if device != "cpu":
            nccl = require("cupy.cuda.nccl", "cuda12")
            if nccl.available:
                place = socket.gethostname(), backend.namespace(device).cuda.Device().pci_bus_id
        places = self.comm.allgather(place)
        if nccl and None not in places and len(set(places)) == self.size:
            unique_id = self.share(nccl.get_unique_id() if self.rank == 0 else None)
            self.nccl = nccl, nccl.NcclCommunicator(self.size, unique_id, self.rank)

    def add_arrays(self, total: list[Any], mine: list[Any], parameters: list[Any]) -> list[Any]:
        """`total` plus every rank's gradients and loss. What nobody has stays None."""
        shapes, xp = [*(x.shape for x in parameters), ()], backend.namespace(parameters[0].device)

        def packed(arrays: list[Any]) -> Array:
            pairs = zip(arrays, shapes, strict=True)
            return pack(*(xp.zeros(shape, np.float32) if x is None else x for x, shape in pairs))

        had = np.array([a is not None or b is not None for a, b in zip(total, mine, strict=True)])
        self.add(flat := packed(total), packed(mine))
        sums = zip(unpack(flat, shapes), np.any(self.comm.allgather(had), axis=0), strict=True)
        return [x if anyone else None for x, anyone in sums]

    def add(self, total: Array, mine: Array) -> None:
        """Add every rank's float32 `mine` to `total`, on every rank. `mine` is used up."""
        if self.nccl:
            nccl, communicator = self.nccl
            stream = backend.namespace(backend.device_of(mine)).cuda.get_current_stream()
            address, summing = mine.data.ptr, (nccl.NCCL_FLOAT32, nccl.NCCL_SUM)
            communicator.allReduce(address, address, mine.size, *summing, stream.ptr)
            total += mine
            return
        # Allreduce may add in any order. Here each rank adds up one slice, in rank order,
        # so the sum has the same bits as one process would get.
        host = backend.to_numpy(total)
        edges = np.arange(self.size + 1) * host.size // self.size
        counts = np.diff(edges).tolist()
        own = counts[self.rank]
        received = np.empty((self.size, own), np.float32)
        self.comm.Alltoallv([backend.to_numpy(mine), counts], [received, [own] * self.size])
        for part in received:
            host[edges[self.rank] : edges[self.rank + 1]] += part
        self.comm.Allgatherv(self.mpi.IN_PLACE, [host, counts])
        if host is not total:
            total[...] = backend.on_device_of(total, host)
