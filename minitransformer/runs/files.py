"""Writing files so that a crash leaves the old one or the new one, and checking what is read."""

import contextlib
import errno
import hashlib
import json
import math
import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import safetensors
import safetensors.numpy

from ..support.errors import InputError, rephrased, require

PARTIAL = ".partial"
PIECE = 1 << 21  # elements
# What SMB shares, WSL's drives and Windows answer when they lack a call.
UNSUPPORTED = {errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EPERM, errno.EACCES, errno.EBADF}
# What file managers, disks and notebooks leave in a folder that its owner sees as empty.
CLUTTER = {".DS_Store", ".localized", "Thumbs.db", "desktop.ini", ".directory", "lost+found"}
CLUTTER |= {".ipynb_checkpoints", ".gitkeep"}
WAITS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)  # seconds


def names_in(folder: Path) -> set[str]:
    """What the folder holds, clutter aside. On some disks, macOS puts `._NAME` beside NAME."""
    return {name for name in os.listdir(folder) if not name.startswith("._")} - CLUTTER


def check_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or names_in(folder)):
        raise InputError(f"{folder} is not an empty folder; choose a new --out")


@contextlib.contextmanager
def filling(folder: Path) -> Iterator[None]:
    """After a failure, what was added to the folder is removed, so that a retry finds it empty."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    before = set(folder.iterdir())
    try:
        yield
    except BaseException:
        for path in set(folder.iterdir()) - before:
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()
        raise


def with_retries(action: Callable[[], Any]) -> Any:
    """Windows refuses to change a file while a reader, such as a virus scanner, has it open."""
    for seconds in WAITS:
        with contextlib.suppress(PermissionError):
            return action()
        time.sleep(seconds)
    return action()


def writing(path: Path) -> contextlib.AbstractContextManager[None]:
    before, after = f"cannot write {path}: ", "; what was saved before is whole"
    return rephrased(OSError, safetensors.SafetensorError, before=before, after=after)


@contextlib.contextmanager
def where_supported() -> Iterator[None]:
    """For calls that only add safety. A full or failing disk is still an error."""
    try:
        yield
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise


def sync(path: Path) -> None:
    with where_supported():
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write. It takes the place of `path` once it is wholly on disk."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        with writing(path):
            path.parent.mkdir(exist_ok=True)
            partial.write_bytes(b"")
            mode = partial.stat().st_mode
            yield partial
            with where_supported():
                partial.chmod(mode)  # safetensors makes its files private, whatever the umask
            sync(partial)
            with_retries(lambda: partial.replace(path))
            sync(path.parent)  # the new name must be on disk before we prune old ones
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data)


def as_json(content: dict[str, Any]) -> bytes:
    return json.dumps(content, indent=2).encode() + b"\n"


def without_nan(x: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(x, dict):
        return {key: without_nan(item) for key, item in x.items()}
    if isinstance(x, list):
        return list(map(without_nan, x))
    return None if isinstance(x, float) and not math.isfinite(x) else x


def checksum(arrays: dict[str, np.ndarray], about: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(about, sort_keys=True).encode())
    for name, x in sorted(arrays.items()):
        digest.update(f"{name} {x.dtype.name} {x.shape}".encode())
        digest.update(x.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def write_arrays(path: Path, arrays: dict[str, np.ndarray], about: dict[str, Any]) -> None:
    arrays = {name: np.asarray(x, order="C") for name, x in arrays.items()}  # strides are not saved
    about = about | {"sha256": checksum(arrays, about)}
    with replacing(path) as partial:
        safetensors.numpy.save_file(arrays, partial, {"minitransformer": json.dumps(about)})


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Any]:
    """A safetensors file, whose arrays can be read one at a time."""
    if not os.path.exists(path):
        raise InputError(f"{path} is missing")
    kinds = OSError, ValueError, TypeError, safetensors.SafetensorError
    failures = rephrased(*kinds, before=f"{path} is truncated or is not a safetensors file: ")
    with failures, safetensors.safe_open(path, "numpy") as file:
        yield file


def check_finite(path: Path, name: str, x: np.ndarray) -> None:
    if x.size and not np.isfinite([x.min(), x.max()]).all():
        raise InputError(f"{path} is damaged: {name} is not finite")


def read_array(path: Path, name: str, as_float32: bool = False) -> np.ndarray:
    """`as_float32` is for a published model's weight, which no checksum vouches for."""
    with np.errstate(all="ignore"):
        array = read_in_pieces(path, name, as_float32)
    if as_float32:
        check_finite(path, name, array)
    return array


def read_in_pieces(path: Path, name: str, as_float32: bool) -> np.ndarray:
    """What is read of a mapped file stays in memory until it is closed."""
    with opened(path) as file:
        stored = file.get_slice(name)
        shape, kind = stored.get_shape(), stored.get_dtype()
        if kind == "BF16":
            require("ml_dtypes", "bf16")  # importing it teaches NumPy the type
        if as_float32 and kind not in ("F64", "F32", "F16", "BF16"):
            raise InputError(f"{path}: {name} is stored as {kind}, which is not implemented")
        if math.prod(shape) <= PIECE:
            array = file.get_tensor(name)
            return array.astype(np.float32, copy=False) if as_float32 else array
        array = np.empty(shape, np.float32 if as_float32 else stored[:1].dtype)
    rows = max(1, PIECE // math.prod(shape[1:]))
    for start in range(0, len(array), rows):
        piece = slice(start, min(start + rows, len(array)))
        with opened(path) as file:
            array[piece] = file.get_slice(name)[piece]
    return array


def read_about(path: Path) -> dict[str, Any]:
    with opened(path) as file:
        return dict(json.loads((file.metadata() or {}).get("minitransformer", "{}")))


def read_arrays(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The one place where a run's arrays are read, and checked against their checksum."""
    with opened(path) as file:
        names = list(file.keys())
    arrays, about = {name: read_array(path, name) for name in names}, read_about(path)
    if "sha256" in about and about.pop("sha256") != checksum(arrays, about):
        raise InputError(f"{path} is damaged: its content does not match its checksum")
    return arrays, about


@contextlib.contextmanager
def locked(path: Path, note: Any = print) -> Iterator[None]:
    """The system drops this lock when the process dies, however it dies."""
    lock = filelock.FileLock(path, timeout=0, fallback_to_soft=False)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise InputError(f"another trainer is already running in {path.parent}") from error
    except OSError:
        with writing(path.parent):
            path.touch()  # so the fault is in the lock, and not in the folder
        note(f"this disk has no locks, so nothing keeps a second trainer out of {path.parent}")
    try:
        yield
    finally:
        lock.release()
