"""Tells an earlier result, which `-o` may replace, from a user's outputs and tables."""

import csv
import json
import mmap
import re
import zipfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeAlias

from uq_cli.spec import SAVED, UqError, writing
from uq_cli.store.files.file import LONGEST_LINE
from uq_cli.text import as_number

Sort: TypeAlias = Literal["scores or decisions", "a report", "a policy", "converted outputs"]

_SIGNATURE = rb"input:\w+\|data:"
_END = 1 << 16  # Bytes that are looked at, at either end of a file.
# The columns before the scores. Single letters are the axes of tokens or pixels.
_LEADING = re.compile(
    r"(group,)?index,(([a-z],)*prediction,|count,)?(label,|correct,)?(failed,)?(id,)?"
)
_DECISIONS = ("score", "ood_score", "confidence", "decision", "reason", "set_size", "set")
_OF_ANSWERS = (
    *("negative_confidence", "answer_entropy", "off_label"),
    *("sequence_nll", "mean_nll", "max_nll", "token_entropy"),
)


def check_replaceable(
    path: Path, sort: Sort, overwrite: bool, columns: Collection[str] = ()
) -> None:
    """`columns` are the measures that rows may have, and the columns that --keep names."""
    if overwrite or not path.is_file():
        return
    with writing(path), path.open("rb") as file:
        start = file.read(_END)
    if re.fullmatch(rb"[A-Za-z .]{0,80}\s*", start):  # Nothing, or a few words as a placeholder.
        return
    with suppress(Exception):  # Bytes of another format raise errors of every type.
        if _sort_of(path, start, columns) == sort:
            return
    raise UqError(
        f"{path}: it exists, and holds something other than {sort} from uq. Choose another name, "
        "or give --overwrite."
    )


def _sort_of(path: Path, start: bytes, columns: Collection[str]) -> Sort | None:
    suffix = path.suffix.lower()
    if suffix in (".h5", ".hdf5", ".npz", ".parquet"):
        # The outputs that `uq train` writes have its settings too, and may have taken days.
        found = _settings(path, suffix) & {"uq_format", "signature", "uq", "settings"}
        if found == {"uq_format", "uq"}:
            return "converted outputs"
        return "scores or decisions" if found == {"uq_format", "signature"} else None
    if suffix in (".csv", ".jsonl"):
        if {"metric", "value", "signature"} <= (row := _first_row(path, suffix)).keys():
            return "a report"
        return "scores or decisions" if _is_scored(row, {*columns, *_OF_ANSWERS}) else None
    if suffix == ".json":
        if not (opening := re.match(rb'\{\s*"format": \d+,\s*("type": "policy")?', start)):
            return None
        if opening[1]:
            return "a policy"
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        # Text ends with the signature. A paper that a table was pasted into does not.
        if suffix in (".txt", ".md", ".tex"):
            return "a report" if re.search(_SIGNATURE, text[-_END:].splitlines()[-1]) else None
        return "a report" if re.search(_SIGNATURE, text) else None


def _settings(path: Path, suffix: str) -> set[str]:
    if suffix == ".npz":
        with zipfile.ZipFile(path) as archive:
            return {name.removesuffix(".npy") for name in archive.namelist()}
    if suffix == ".parquet":
        import pyarrow.parquet

        return {key.decode() for key in pyarrow.parquet.read_metadata(path).metadata}
    import h5py

    with h5py.File(path) as file:
        return set(file.attrs)


def _first_row(path: Path, suffix: str) -> dict[str, object]:
    with path.open(encoding="utf-8", newline="") as file:
        if suffix == ".jsonl":
            return dict(json.loads(file.readline(LONGEST_LINE)))
        header = next(csv.reader([file.readline(LONGEST_LINE)]))
        with suppress(csv.Error, StopIteration):  # It may have no rows, or a very long cell.
            return dict(zip(header, next(csv.reader(file)), strict=True))
        return dict.fromkeys(header)


def _is_scored(row: dict[str, object], known: set[str]) -> bool:
    """Rows of text have no signature, so their columns must be those that uq would write.

    Any other column may be the user's own work, and a fraction among the first a model's output.
    """
    if {"score", "decision"} <= row.keys():
        known = known.union(_DECISIONS)
    leading = list(row)
    while leading[-1].removeprefix("kept_") in known or leading[-1].startswith(SAVED):
        leading.pop()
    has_fractions = any((as_number(str(row[c])) or 0) % 1 for c in leading if c != "id")
    is_ours = _LEADING.fullmatch(",".join(leading) + ",") and len(leading) < len(row)
    return bool(is_ours) and not has_fractions
