"""Time and peak memory of `uq score` on tables, beside pyarrow's bare read and the same in HDF5.

Run from the checkout: python benchmarks/tables.py 1GB [--growth] [--cpu] [--folder DIR]
The size is that of each table's file. The folder and TMPDIR each need room for twice that.
"""

import argparse
import os
import resource
import tempfile
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from timing import command, processor, show

from uq_cli.options import parse_memory

CLASSES = 100
BLOCK = 1 << 22  # Values that are written at a time.
# Each format's bare read, and about how many bytes a value takes in it.
FORMATS = {
    "Parquet, a list column": ("parquet.read_table", 4.1),
    "Parquet, 100 columns": ("parquet.read_table", 4.4),
    "CSV, 100 columns": ("csv.read_csv", 19.4),
}
GROWTH = {
    "rows": ((100_000, 10), (1_000_000, 10)),
    "columns, 20 rows": ((20, 5_000), (20, 50_000)),
    "columns, 200 rows": ((200, 5_000), (200, 50_000)),
}


def blocks(rows: int, classes: int, dtype: type) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Logits and their labels."""
    rng, step = np.random.default_rng(0), max(1, BLOCK // classes)
    for start in range(0, rows, step):
        logits = 2 * rng.standard_normal((min(step, rows - start), classes), dtype)
        yield logits, logits.argmax(axis=1)


def as_table(logits: np.ndarray, labels: np.ndarray, form: str) -> pa.Table:
    if "list" in form:
        lists = pa.FixedSizeListArray.from_arrays(logits.ravel(), logits.shape[1])
        return pa.table({"logits": lists, "label": labels})
    return pa.table({f"logit_{k}": column for k, column in enumerate(logits.T)} | {"label": labels})


def write_table(path: Path, form: str, rows: int, classes: int) -> None:
    """Parquet gets pyarrow's default row groups, of a million rows."""
    tables = (as_table(*block, form) for block in blocks(rows, classes, type_of(form)))
    write = pyarrow.csv.write_csv if "CSV" in form else pyarrow.parquet.write_table
    write(pa.concat_tables(tables), path)


def write_hdf5(path: Path, form: str, rows: int) -> None:
    with h5py.File(path, "w") as file:
        file.create_dataset("logits", (rows, CLASSES), type_of(form))
        file.create_dataset("labels", (rows,), np.int64)
        start = 0
        for logits, labels in blocks(rows, CLASSES, type_of(form)):
            file["logits"][start : start + len(labels)] = logits
            file["labels"][start : start + len(labels)] = labels
            start += len(labels)


def type_of(form: str) -> type:
    """Text is read as float64, so that is what HDF5 must hold to give the same scores."""
    return np.float64 if "CSV" in form else np.float32


def cost(arguments: list[str], *, cpu: bool) -> tuple[float, float]:
    """The better seconds of two runs, and the peak megabytes."""
    runs = []
    for _ in range(2):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        seconds, peak = command(arguments)
        used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        runs.append((used if cpu else seconds, peak))
    return min(seconds for seconds, _ in runs), max(peak for _, peak in runs)


def score(path: Path, *, cpu: bool) -> tuple[float, float]:
    out = str(path.with_suffix(".scores.h5"))
    return cost(["-m", "uq_cli", "score", str(path), "-o", out], cpu=cpu)


def against_bare_read(folder: Path, form: str, size: int, *, cpu: bool) -> dict[str, float]:
    table, hdf5 = folder / "table", folder / "same.h5"
    reader, value_bytes = FORMATS[form]
    rows = int(size / value_bytes / CLASSES)
    write_table(table, form, rows, CLASSES)
    write_hdf5(hdf5, form, rows)
    read = f"import pyarrow.csv, pyarrow.parquet; pyarrow.{reader}({str(table)!r})"
    bare, from_hdf5 = cost(["-c", read], cpu=cpu)[0], score(hdf5, cpu=cpu)[0]
    seconds, peak = score(table, cpu=cpu)
    with h5py.File(folder / "table.scores.h5") as a, h5py.File(folder / "same.scores.h5") as b:
        assert a.attrs["signature"] == b.attrs["signature"], "the values read differ"
    return {
        "file, MB": table.stat().st_size // 10**6,
        "bare read, s": bare,
        "from HDF5, s": from_hdf5,
        "from the table, s": seconds,
        "ratio to their sum": seconds / (bare + from_hdf5),
        "peak, MB": int(peak),
    }


def growth(folder: Path, form: str, *, cpu: bool) -> dict[str, float]:
    def seconds(shape: tuple[int, int]) -> float:
        write_table(folder / "table", form, *shape)
        return score(folder / "table", cpu=cpu)[0]

    return {name: seconds(large) / seconds(small) for name, (small, large) in GROWTH.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", nargs="?")
    parser.add_argument("--growth", action="store_true", help="time ten times the rows or columns")
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    parser.add_argument("--folder")
    options = parser.parse_args()
    print(f"{processor()}, {os.cpu_count()} cores, pyarrow {pa.__version__}\n")
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder, cpu = Path(name), options.cpu
        if options.size:
            size = parse_memory(options.size)
            found = {form: against_bare_read(folder, form, size, cpu=cpu) for form in FORMATS}
            show("uq score", found)
        if options.growth:
            found = {form: growth(folder, form, cpu=cpu) for form in ("Parquet", "CSV")}
            show("How many times as long, for ten times the", found)


if __name__ == "__main__":
    main()
