"""MATLAB's files up to version 7, which are loaded whole. Those of version 7.3 are HDF5."""

import subprocess
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from uq_cli.backend import HostArray
from uq_cli.store import names
from uq_cli.store.files.file import File, from_memory

# A damaged file can crash SciPy's reader, so another process tries it first.
_LOAD = """
import sys
path, *sys.path = sys.argv[1:]
import scipy.io
scipy.io.loadmat(path, appendmat=False)
"""


def open_matlab(path: Path, name: str) -> File:
    """Arrays have the shape that MATLAB shows, and a struct's fields are nested keys."""
    command = [sys.executable, "-W", "ignore", "-c", _LOAD, str(path), *map(str, sys.path)]
    if (done := subprocess.run(command, capture_output=True)).returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ValueError(cause or "it crashed SciPy's reader")
    with warnings.catch_warnings(action="ignore"):
        saved = scipy.io.loadmat(str(path), appendmat=False)
    variables = (item for item in saved.items() if not item[0].startswith("__"))
    leaves = dict(leaf for key, value in variables for leaf in _leaves(key, value))
    file = from_memory(leaves, name, "MATLAB")
    file.seekable = False
    if any(value is None for value in leaves.values()):
        file.notes.append(
            "left out variables that are not plain arrays, such as a table or a categorical; "
            "convert those with double() or cellstr()"
        )
    return file


def _leaves(key: str, value: Any) -> Iterator[tuple[str, HostArray | None]]:
    """None stands for what is neither numbers nor text."""
    if hasattr(value, "toarray") and names.is_known(key):
        value.check_format()  # Or damaged indices would be followed out of bounds.
        yield key, value.toarray()
    elif type(value) is not np.ndarray:
        yield key, None
    elif value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _leaves(f"{key}/{field}", value[field].item())
    elif value.dtype.kind in "OU":  # A cell array of names, or a matrix of padded characters.
        items = [np.asarray(item) for item in value.ravel()]
        is_text = all(item.dtype.kind == "U" and item.size <= 1 for item in items)
        yield key, np.array(["".join(item.flat).rstrip() for item in items]) if is_text else None
    elif value.dtype.names:
        yield key, None
    else:  # MATLAB has no arrays of under two axes, so a vector is often saved as one row.
        is_row = value.ndim == 2 and len(value) == 1 and names.has_other_role(key)
        yield key, value[0] if is_row else value
