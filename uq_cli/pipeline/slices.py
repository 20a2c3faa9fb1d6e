"""Splits a set's samples into the slices that `--by` asks for."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.budget import for_scores
from uq_cli.spec import UqError
from uq_cli.store.files.file import PIECE, pieces
from uq_cli.store.files.scratch import Scratch
from uq_cli.store.source.source import Source
from uq_cli.text import count, natural_order, spelt

CLASS = "class"
MOST_SLICES = 10_000
_UNITS = {"hour": "h", "day": "D", "week": "D", "month": "M"}
_SECONDS = range(10**8, 10**10)  # Unix times from 1973 to 2286.
_LEAST_ROWS = 20  # From this size, a column of mostly distinct values is refused as an id.


@dataclass(frozen=True)
class SampleSlices:
    column: str
    values: list[str]  # In natural order, or in order of time.
    codes: HostArray  # Each sample's place in `values`, or -1 if it is in no slice.
    recurs: bool = True  # New samples fall into these slices too. False for times and rows.
    by_class: bool = False

    @property
    def names(self) -> list[str]:
        return [f"{self.column}={value}" for value in self.values]


def slices_of(source: Source, by: str) -> SampleSlices:
    """`by` is a column, `class`, `COLUMN:day` (or hour, week, month) or `rows:N`."""
    column, _, unit = by.rpartition(":")
    if by == CLASS:
        return _by_class(source)
    if column == "rows" and unit not in _UNITS:
        return _by_rows(source, unit)
    if column and unit in _UNITS:
        return _by_values(
            source, column, lambda piece: _periods(piece, unit, source, column), False
        )
    return _by_values(source, by, np.asarray, True)


def _new_column(source: Source, parts: Iterator[HostArray]) -> HostArray:
    return Scratch(for_scores(source.memory)).column(part.astype(np.int32) for part in parts)


def _check_number(source: Source, by: str, slices: int, advice: str) -> None:
    if slices > MOST_SLICES:
        raise UqError(f"{source.name}: --by {by} gives over {MOST_SLICES:,} slices. {advice}")


def _by_class(source: Source) -> SampleSlices:
    header, names = source.header, source.class_names
    if not header.classes or header.inner:
        why = "a sample here has no single class" if header.inner else "this has no classes"
        raise UqError(f"{source.name}: --by class cannot be used, since {why}. Slice by a column.")
    _check_number(source, CLASS, header.classes, "Slice by a coarser column.")
    labels = np.full(header.samples, -1) if source.labels is None else source.labels
    values = list(map(str, range(header.classes) if names is None else names.tolist()))
    codes = _new_column(source, (np.maximum(piece, -1) for piece in pieces(labels)))
    return SampleSlices(CLASS, values, codes, by_class=True)


def _by_rows(source: Source, text: str) -> SampleSlices:
    if not re.fullmatch(r"0*[1-9][0-9]{0,17}", text):
        raise UqError(f"--by rows:{text} needs a number of rows above 0, as in --by rows:1000.")
    size, samples = int(text), source.header.samples
    starts = range(0, samples, size)
    _check_number(source, f"rows:{text}", len(starts), "Give more rows per slice.")
    values = [f"{start}-{min(start + size, samples) - 1}" for start in starts]
    parts = (np.arange(at, min(at + PIECE, samples)) // size for at in range(0, samples, PIECE))
    return SampleSlices("rows", values, _new_column(source, parts), recurs=False)


def _by_values(
    source: Source, name: str, keys: Callable[[HostArray], HostArray], recurs: bool
) -> SampleSlices:
    column, seen = source.metadata(name), {"": -1}
    advice = "Slice by a column with fewer values; for times, add :hour, :day, :week or :month."

    def in_order_seen(piece: HostArray) -> HostArray:
        found, places = np.unique(keys(piece), return_inverse=True)
        codes = [seen.setdefault(spelt(value), len(seen) - 1) for value in found]
        _check_number(source, name, len(seen) - 1, advice)
        return np.array(codes)[places]

    unsorted = _new_column(source, map(in_order_seen, pieces(column)))
    values = sorted(seen.keys() - {""}, key=natural_order)
    if not values:
        raise UqError(f"{source.name}: '{name}' is empty in every row. Give --by another column.")
    if recurs and len(column) >= _LEAST_ROWS and len(values) > len(column) / 2:
        raise UqError(
            f"{source.name}: '{name}' has {count(len(values), 'value')} in "
            f"{count(len(column), 'row')}, too few rows per slice to judge. {advice}"
        )
    ranks = np.full(len(seen), -1)  # The last stays -1, for the code -1.
    ranks[[seen[value] for value in values]] = np.arange(len(values))
    return SampleSlices(
        name, values, _new_column(source, map(ranks.take, pieces(unsorted))), recurs
    )


def _periods(values: HostArray, unit: str, source: Source, name: str) -> HostArray:
    """The start of each time's hour, day, week (from Monday) or month, in UTC."""
    try:
        times = _times(values)
    except ValueError as error:
        raise UqError(
            f"{source.name}: '{name}' holds {error}, which is not a time. Save times as "
            "timestamps, as ISO 8601 text such as 2026-03-01T14:30:00, or as Unix seconds."
        ) from None
    starts = times.astype(f"datetime64[{_UNITS[unit]}]")
    if unit == "week":
        return np.asarray(np.busday_offset(starts, 0, roll="backward", weekmask="Mon"))
    return starts


def _times(values: HostArray) -> HostArray:
    """Raises ValueError with the first value that is no time, or is missing."""
    if values.dtype.kind in "iuf":
        # Milliseconds, microseconds and nanoseconds lie in ranges that do not overlap seconds'.
        seconds = values.astype(np.float64)
        for _ in range(3):
            seconds[seconds >= _SECONDS.stop] /= 1000
        if not (valid := (seconds >= _SECONDS.start) & (seconds < _SECONDS.stop)).all():
            raise ValueError(values[valid.argmin()])
        return seconds.astype(np.int64).astype("datetime64[s]")
    if values.dtype.kind != "M":
        values = np.array([_parsed(str(text)) for text in values.tolist()], np.int64)
        return values.astype("datetime64[s]")
    if np.isnat(values).any():
        raise ValueError("an empty cell")
    return values


def _parsed(text: str) -> float:
    try:
        time = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ValueError(f"'{text[:40]}'" if text else "an empty cell") from None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
