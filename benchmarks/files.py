"""Peak memory and time of `uq score` as a file grows.

Run from the checkout: python benchmarks/files.py 1GB 10GB [--layout NAME]... [--folder DIR]
A size is that of the float32 logits, uncompressed. One file exists at a time. The folder and TMPDIR
each need room for it, and must be on a disk: a tmpfs would hide their use of memory.
"""

import argparse
import os
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO

import h5py
import numpy as np
from scipy.special import softmax
from timing import command, processor, show

from uq_cli.engine.plan import available_cores
from uq_cli.options import DEFAULT_MEMORY, parse_memory

MEMBERS, CLASSES = 5, 100
ROWS = 1 << 15  # Written at a time. Every such block holds the same values.

_rng = np.random.default_rng(0)
LABELS = _rng.integers(CLASSES, size=ROWS)
LOGITS = 2 * _rng.standard_normal((MEMBERS, ROWS, CLASSES), dtype=np.float32)
LOGITS[:, np.arange(ROWS), LABELS] += 5
PREDICTED = softmax(LOGITS, axis=-1).mean(axis=0).argmax(axis=-1)


def repeated(values: np.ndarray, samples: int) -> Iterator[np.ndarray]:
    for start in range(0, samples, ROWS):
        yield values[: samples - start]


def hdf5(path: Path, samples: int, *, by_class: bool = False) -> None:
    """`by_class` compresses each class of each member as one chunk, the worst case for rows."""
    storage = {"chunks": (1, samples, 1), "compression": "lzf"} if by_class else {}
    with h5py.File(path, "w") as file:
        logits = file.create_dataset("logits", (MEMBERS, samples, CLASSES), "f4", **storage)
        file["labels"] = np.resize(LABELS, samples)
        for member, values in enumerate(LOGITS):
            if by_class:
                for k in range(CLASSES):
                    logits[member, :, k] = np.resize(values[:, k], samples)
                continue
            for number, block in enumerate(repeated(values, samples)):
                logits[member, number * ROWS : number * ROWS + len(block)] = block


def write_npy(stream: IO[bytes], samples: int, *, fortran: bool) -> None:
    header = {"descr": "<f4", "fortran_order": fortran, "shape": (MEMBERS, samples, CLASSES)}
    np.lib.format.write_array_header_1_0(stream, header)
    for outermost in LOGITS.T if fortran else LOGITS:
        for block in repeated(np.ascontiguousarray(outermost), samples):
            stream.write(block.tobytes())


def npz(path: Path, samples: int) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open("logits.npy", "w", force_zip64=True) as stream:
            write_npy(stream, samples, fortran=False)
        with archive.open("labels.npy", "w", force_zip64=True) as stream:
            np.save(stream, np.resize(LABELS, samples))


def fortran(path: Path, samples: int) -> None:
    with path.open("wb") as stream:
        write_npy(stream, samples, fortran=True)


LAYOUTS = {
    "hdf5": hdf5,
    "compressed-npz": npz,
    "chunked-hdf5": partial(hdf5, by_class=True),
    "fortran-npy": fortran,
}


def measure(layout: str, size: int, parent: str | None) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    samples = size // (4 * MEMBERS * CLASSES)
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        source, out = Path(folder, "outputs"), Path(folder, "scores.h5")
        LAYOUTS[layout](source, samples)
        os.sync()  # Or writing it back would be timed too.
        found = command(["-m", "uq_cli", "score", str(source), "-o", str(out), "--fuse"])
        with h5py.File(out) as scores:
            predicted = np.resize(PREDICTED, samples)
            assert np.mean(scores["prediction"][:] == predicted) > 0.9999
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="+", type=parse_memory)
    parser.add_argument("--layout", action="append", choices=LAYOUTS, help="default: the first two")
    parser.add_argument("--folder")
    given = parser.parse_args()
    print(f"{processor()}, {available_cores()} cores; {MEMBERS} members x {CLASSES} classes\n")
    measure("hdf5", 10**6, given.folder)  # Compiles the kernel, if that has not been done.
    columns: dict[str, dict[str, float]] = {}
    for layout in given.layout or list(LAYOUTS)[:2]:
        first = None
        for size in given.sizes:
            seconds, peak = measure(layout, size, given.folder)
            first = first or seconds / size
            figures = {
                "seconds": seconds,
                "peak MB": round(peak),
                "time per byte / first's": seconds / size / first,
            }
            for name, value in figures.items():
                columns.setdefault(name, {})[f"{layout}, {size / 1e9:g} GB"] = value
    show("uq score FILE -o scores.h5", columns)
    if max(columns["peak MB"].values()) >= DEFAULT_MEMORY / 1e6:
        sys.exit(f"A peak is over the default budget of {DEFAULT_MEMORY / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
