"""Splits a set's samples into the slices that `--by` asks for."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.budget import for_scores
from uq_cli.pipeline.times import ORDERS, read_times
from uq_cli.spec import UqError
from uq_cli.store.files.file import PIECE, pieces
from uq_cli.store.files.scratch import Scratch
from uq_cli.store.source.source import Source
from uq_cli.store.source.votes import by_rows, is_tied, most_voted
from uq_cli.text import count, made_distinct, natural_order, spelt

CLASS = "class"
MOST_SLICES = 10_000
_UNITS = {"hour": "h", "day": "D", "week": "D", "month": "M"}
_BY_TIME = re.compile(rf"(.+):({'|'.join(_UNITS)})(?::({'|'.join(ORDERS)}))?")
_EMPTY = "(empty)"
_LEAST_ROWS = 20  # From this size, a column of mostly distinct values is refused as an id.


@dataclass(frozen=True)
class SampleSlices:
    column: str
    values: list[str]  # In natural order, or in order of time. Empty cells have "", the first.
    codes: HostArray  # Each sample's place in `values`, or -1 if it is in no slice.
    recurs: bool = True  # New samples fall into these slices too. False for times and rows.
    by_class: bool = False

    @property
    def titles(self) -> list[str]:
        """The values as a report shows them. Two classes may have one name, as ImageNet's do."""
        return made_distinct([value or _EMPTY for value in self.values])

    @property
    def names(self) -> list[str]:
        return [f"{self.column}={title}" for title in self.titles]


def slices_of(source: Source, by: str) -> SampleSlices:
    """`by` is a column, `class`, `COLUMN:day` (or hour, week, month) or `rows:N`."""
    if by == CLASS:
        return _by_class(source)
    if match := _BY_TIME.fullmatch(by):
        name, unit, order = match.groups()
        scratch = Scratch(for_scores(source.memory))
        times = read_times(source.metadata(name), f"{source.name}: '{name}'", order, scratch)
        return _by_values(source, name, (_periods(piece, unit) for piece in times), recurs=False)
    column, _, size = by.rpartition(":")
    if column == "rows":
        return _by_rows(source, size)
    return _by_values(source, by, pieces(source.metadata(by)), recurs=True)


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
    if (votes := source.columns.get("votes")) is not None:  # A tie belongs to no class.
        rows = by_rows(votes, header.classes)
        labels = _new_column(source, (np.where(is_tied(v), -1, most_voted(v)) for v in rows))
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


def numbered(
    source: Source, parts: Iterator[HostArray], most: float = np.inf
) -> tuple[list[str], HostArray]:
    """The distinct values, and each sample's place among them. Past `most` values it stops."""
    seen = dict[str, int]()

    def codes(piece: HostArray) -> HostArray:
        found, places = np.unique(piece, return_inverse=True)
        return np.array([seen.setdefault(spelt(value), len(seen)) for value in found])[places]

    column = _new_column(source, map(codes, takewhile(lambda _: len(seen) <= most, parts)))
    return list(seen), column


def _by_values(source: Source, name: str, parts: Iterator[HostArray], recurs: bool) -> SampleSlices:
    rows, (seen, unsorted) = source.header.samples, numbered(source, parts, MOST_SLICES)
    advice = "Slice by a column with fewer values; for times, add :hour, :day, :week or :month."
    _check_number(source, name, len(seen), advice)
    order = sorted(range(len(seen)), key=lambda place: natural_order(seen[place]))
    values = [seen[place] for place in order]
    if not any(values):
        raise UqError(f"{source.name}: '{name}' is empty in every row. Give --by another column.")
    if recurs and rows >= _LEAST_ROWS and len(values) > rows / 2:
        raise UqError(
            f"{source.name}: '{name}' has {count(len(values), 'value')} in "
            f"{count(rows, 'row')}, too few rows per slice to judge. {advice}"
        )
    codes = _new_column(source, map(np.argsort(order).take, pieces(unsorted)))
    return SampleSlices(name, values, codes, recurs)


def _periods(times: HostArray, unit: str) -> HostArray:
    """The start of each time's hour, day, week (from Monday) or month."""
    starts = times.astype(f"datetime64[{_UNITS[unit]}]")
    if unit == "week":
        return np.asarray(np.busday_offset(starts, 0, roll="backward", weekmask="Mon"))
    return starts
