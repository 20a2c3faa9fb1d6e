"""Compiles a kernel on its first use, keeps it on disk, and gives it aligned memory."""

import functools
import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numba
import numpy as np

from uq_cli.backend import HostArray
from uq_cli.engine.fused.lanes import LEAN, WIDTH


def _digest(paths: Iterable[Path]) -> bytes:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).digest()


# Taken on import, since an upgrade may replace the files while this process runs.
_HERE = Path(__file__).parent
_SOURCE_DIGEST = _digest([*_HERE.glob("*.py"), _HERE.parents[1] / "backend.py"])
_LOADING = threading.Lock()


def call(kernel: Callable[..., None], *arguments: Any) -> None:
    """Run a kernel, whose last argument takes the results.

    One compilation serves arrays of any memory layout. All but the last may be read-only.
    """
    kinds: Any = tuple(
        (a.dtype, a.ndim) if isinstance(a, np.ndarray) else type(a) for a in arguments
    )
    with _LOADING:
        compiled = _compiled(kernel, kinds)
    compiled(*arguments)


def table(rows: int, length: int) -> HostArray:
    """Uninitialised float64 rows, each starting and ending on a boundary of `WIDTH` values."""
    length += -length % WIDTH
    memory = np.empty(rows * length + WIDTH)
    start = -(memory.ctypes.data // 8) % WIDTH
    return memory[start : start + rows * length].reshape(rows, length)


@functools.cache
def _compiled(kernel: Callable[..., None], kinds: tuple[Any, ...]) -> Callable[..., None]:
    signature = tuple(_numba_type(kind, n < len(kinds) - 1) for n, kind in enumerate(kinds))
    jit: Any = functools.partial(numba.njit, nogil=True, **LEAN)
    try:
        folder = Path(jit(cache=True)(kernel).stats.cache_path)
        with _checked_cache(folder, f"{kernel.__module__.rpartition('.')[2]}.{kernel.__name__}"):
            compiled: Callable[..., None] = jit(signature, cache=True)(kernel)
    except (RuntimeError, OSError):  # Neither the install nor the user's cache can be written.
        compiled = jit(signature)(kernel)
    return compiled


def _numba_type(kind: Any, readonly: bool) -> Any:
    if isinstance(kind, tuple):
        return numba.types.Array(numba.from_dtype(kind[0]), kind[1], "A", readonly=readonly)
    return numba.typeof(kind())


@contextmanager
def _checked_cache(folder: Path, name: str) -> Iterator[None]:
    """Delete a kernel's cached code unless it is intact and was compiled from this source.

    numba notices changes to the kernel's own file alone, and runs whatever its cache files hold.
    """
    record, files = folder / f"{name}.checksum", f"{name}-*.nb[ic]"
    recorded = record.read_bytes() if record.exists() else None
    if recorded != _SOURCE_DIGEST + _digest(folder.glob(files)):
        for path in folder.glob(files):
            path.unlink(missing_ok=True)
    yield
    if recorded != (current := _SOURCE_DIGEST + _digest(folder.glob(files))):
        record.write_bytes(current)
