"""A speed trick that only the command may use: a library must not change its host's allocator."""

import contextlib
import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """Have glibc reuse freed arrays. By default, each step gives them back and faults them in."""
    with contextlib.suppress(OSError):  # libc_ver reads python.exe, which Windows may not allow
        if platform.libc_ver()[0] == "glibc":
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(M_MMAP_MAX, 0)
            mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
            mallopt(M_ARENA_MAX, 1)  # a thread's own arena is unmapped whenever it empties
