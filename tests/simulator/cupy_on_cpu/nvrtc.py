"""NVRTC compiles all the way to machine code, as for a GPU, but CuPy is handed the PTX."""

import importlib
import struct
from collections import namedtuple
from typing import Any

Section = namedtuple("Section", "name type flags address offset size link info")


def registers_of_kernels(cubin: bytes) -> dict[str, int]:
    """How many registers each kernel needs, from the ELF file that holds its machine code."""
    (start,) = struct.unpack_from("Q", cubin, 40)
    size, count, names_index = struct.unpack_from("3H", cubin, 58)
    sections = [
        Section(*struct.unpack_from("IIQQQQII", cubin, start + i * size)) for i in range(count)
    ]
    found = {}
    for section in sections:
        begin = sections[names_index].offset + section.name
        name = cubin[begin : cubin.index(0, begin)].decode()
        if name.startswith(".text.") and (registers := section.info >> 24):
            found[name.removeprefix(".text.")] = registers
    return found


def hand_over_ptx() -> None:
    nvrtc: Any = importlib.import_module("cupy_backends.cuda.libs.nvrtc")
    get_cubin = nvrtc.getCUBIN

    def get_ptx(program: int) -> bytes:
        registers = registers_of_kernels(get_cubin(program))
        comments = "".join(f"// registers {name} {n}\n" for name, n in registers.items())
        return comments.encode() + nvrtc.getPTX(program)

    nvrtc.getCUBIN = get_ptx
