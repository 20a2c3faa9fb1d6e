"""Score files, written a chunk at a time in the format that their suffix names."""

import zipfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import FILE_FORMAT, Header, Signature, UqError
from uq_cli.store.files.file import FIXED_TEXT, PIECE, Stored, pieces
from uq_cli.store.files.scratch import Scratch, Spool
from uq_cli.store.write.atomic import check_output, replacing
from uq_cli.store.write.outputs import new_hdf5, put
from uq_cli.store.write.rows import ROW_WRITERS, Chunk, flatten

_MOST_PADDING = 100_000_000  # Bytes.


class Rows(Protocol):
    @property
    def header(self) -> Header: ...

    @property
    def signature(self) -> Signature:
        """Known once every chunk has been taken."""


def check_score_file(path: Path, inputs: Iterable[Path]) -> None:
    check_output(path, (".h5", ".hdf5", ".npz", ".csv", ".jsonl", ".parquet"), inputs)


def write_scores(path: Path, chunks: Iterable[Chunk], table: Rows, raw_text: bool = False) -> None:
    """`raw_text` is that of `write_csv`."""
    suffix = path.suffix.lower()
    with replacing(path) as temporary:
        if suffix in (".h5", ".hdf5"):
            _write_hdf5(temporary, chunks, table)
        elif suffix == ".npz":
            _write_npz(temporary, chunks, table)
        elif suffix == ".parquet":
            _write_parquet(temporary, chunks, table)
        else:
            with temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as to:
                ROW_WRITERS[suffix[1:]](to, chunks, table.header, raw_text)


def is_too_uneven(text: Stored | HostArray) -> bool:
    """Whether its longest value would make it far larger as NumPy's strings of one length."""
    longest, total = 0, 0
    for lengths in map(np.strings.str_len, pieces(text)):
        longest, total = max(longest, int(lengths.max(initial=0))), total + int(lengths.sum())
    padding = longest * len(text) - total
    return padding > 3 * total and 4 * padding > _MOST_PADDING


def _settings(table: Rows) -> dict[str, int | float | str]:
    return {
        "uq_format": FILE_FORMAT,
        "axes": "n" + "".join(dict(table.header.inner)),
        "signature": str(table.signature),
    }


def _write_hdf5(path: Path, chunks: Iterable[Chunk], table: Rows) -> None:
    length, start = table.header.groups * table.header.samples, 0
    with new_hdf5(path) as file:
        for chunk in chunks:
            stop = start + len(chunk["index"])
            for name, values in chunk.items():
                put(file, name, values, (length, *values.shape[1:]), slice(start, stop))
            start = stop
        file.attrs.update(_settings(table))


def _write_npz(path: Path, chunks: Iterable[Chunk], table: Rows) -> None:
    # An archive takes one array after another, so the columns wait on the output's disk.
    spool = Spool(Scratch(0, path.parent))
    for chunk in chunks:
        spool.add(chunk)
    with zipfile.ZipFile(path, "w", compresslevel=1) as archive:
        for name, column in spool.columns.items():
            _write_npy(archive, name, column)
        for name, value in _settings(table).items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, value)


def _write_npy(archive: zipfile.ZipFile, name: str, column: Stored) -> None:
    dtype, archive.compression = column.dtype, zipfile.ZIP_STORED
    if dtype.kind == "T":  # NPZ has only text of one length.
        longest = max(np.strings.str_len(piece).max(initial=0) for piece in pieces(column))
        if is_too_uneven(column):
            raise UqError(
                f"NPZ would pad all {len(column):,} values of '{name}' to the longest, of "
                f"{longest:,} characters. Write .parquet, .h5, .csv or .jsonl."
            )
        dtype, archive.compression = np.dtype(f"U{max(longest, FIXED_TEXT)}"), zipfile.ZIP_DEFLATED
    fields = {"descr": dtype.str, "shape": column.shape, "fortran_order": False}
    rows = 1 + PIECE * 8 // dtype.itemsize if column.dtype.kind == "T" else None
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        np.lib.format.write_array_header_1_0(member, fields)
        member.writelines(piece.astype(dtype).tobytes() for piece in pieces(column, rows))


def _write_parquet(path: Path, chunks: Iterable[Chunk], table: Rows) -> None:
    import pyarrow
    import pyarrow.parquet

    with ExitStack() as stack:
        file, writer = stack.enter_context(path.open("wb")), None
        for chunk in chunks:
            flat = flatten(chunk, table.header).items()
            rows = pyarrow.table(
                {n: c.astype(object) if c.dtype.kind == "T" else c for n, c in flat}
            )
            writer = writer or stack.enter_context(pyarrow.parquet.ParquetWriter(file, rows.schema))
            writer.write_table(rows)
        assert writer is not None
        writer.add_key_value_metadata(
            {name: str(value) for name, value in _settings(table).items()}
        )
