"""Reads `--costs`, as the user wrote it. It is matched with a set's classes once that is open."""

import csv
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uq_cli.spec import UqError
from uq_cli.text import canonical, count, spelt

_PAIR = "--costs miss=15,false_alarm=1"
_TABLE = "a table with a row per true class and a column per decision"


@dataclass(frozen=True)
class GivenCosts:
    """A square table. Its rows are the true classes and its columns the decisions."""

    name: str  # For messages.
    table: tuple[tuple[float, ...], ...]
    rows: tuple[str, ...] | None = None  # Their names.
    columns: tuple[str, ...] | None = None
    file: Path | None = None
    is_pair: bool = False  # Given as miss and false_alarm, so class 1 is the positive.


def read_costs(given: Any) -> GivenCosts | None:
    """From `miss=15,false_alarm=1` or such a mapping, a CSV file, a data frame or an array."""
    if given is None or isinstance(given, GivenCosts):
        return given
    if isinstance(given, str | os.PathLike):
        if os.path.isfile(path := os.path.expanduser(given)):
            return _from_file(Path(path))
        if "=" not in (text := os.fspath(given)):
            raise UqError(f"{text}: no such file. Give {_PAIR}, or a CSV file: {_TABLE}.")
        return _from_pair([part.partition("=")[::2] for part in text.split(",")])
    if isinstance(given, Mapping):
        return _from_pair(list(given.items()))
    if hasattr(given, "columns") and hasattr(given, "index"):  # A pandas data frame.
        rows, columns = (tuple(map(spelt, names)) for names in (given.index, given.columns))
        if rows == tuple(map(str, range(len(rows)))) and set(rows) != set(columns):
            rows = columns
        return GivenCosts("--costs", _numbers("--costs", given.values.tolist()), rows, columns)
    cells = given.tolist() if hasattr(given, "tolist") else given
    if not (isinstance(cells, list | tuple) and all(isinstance(r, list | tuple) for r in cells)):
        raise UqError(f"--costs is {given!r:.60}. Give {_PAIR}, or {_TABLE}.")
    return GivenCosts("--costs", _numbers("--costs", cells))


def _from_pair(pairs: Sequence[tuple[object, object]]) -> GivenCosts:
    costs = {canonical(str(name)): cost for name, cost in pairs}
    if len(pairs) != 2 or costs.keys() != {"miss", "false_alarm"}:
        names = ", ".join(f"'{name}'" for name, _ in pairs) or "nothing"
        raise UqError(f"--costs names {names}. Give both costs once, as in {_PAIR}, or {_TABLE}.")
    table = _numbers("--costs", [[0, costs["false_alarm"]], [costs["miss"], 0]])
    return GivenCosts("--costs miss=...,false_alarm=...", table, is_pair=True)


def _from_file(path: Path) -> GivenCosts:
    try:
        lines = [line for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
        mark = next((mark for mark in "\t;," if mark in "".join(lines[-1:])), None)
        rows = csv.reader(lines, delimiter=mark) if mark else map(str.split, lines)
        cells = [[cell.strip() for cell in row] for row in rows if "".join(row).strip()]
    except (OSError, UnicodeError, csv.Error) as error:
        raise UqError(f"{path}: cannot be read as CSV ({error}). Save {_TABLE}.") from error
    while cells and not any(cells[0][1:]):  # A title.
        del cells[0]
    while cells and not any(row[-1] for row in cells):  # Each line ends with the separator.
        cells = [row[:-1] for row in cells]
    if mark == ";":
        cells = [[re.sub(r"^(\d+),(\d+)$", r"\1.\2", cell) for cell in row] for row in cells]
    row_names = column_names = None
    # The costs are a square, so the shape shows the names, even where those are numbers.
    height, width = len(cells), len(cells[-1]) if cells else 0
    has_corner = height == width > 2 and not _is_number(cells[0][0]) and len(cells[0]) == width
    if has_corner or height == width + 1 or (height > 2 and len(cells[0]) == width - 1):
        header, *cells = cells
        column_names = tuple(header[-len(cells) :])
    if cells and all(len(row) == len(cells) + 1 for row in cells):
        row_names, cells = tuple(row[0] for row in cells), [row[1:] for row in cells]
    table = _numbers(str(path), cells)
    return GivenCosts(str(path), table, row_names or column_names, column_names or row_names, path)


def _is_number(cell: Any) -> bool:
    try:
        float(cell)
    except (TypeError, ValueError):
        return False
    return True


def _numbers(name: str, cells: Sequence[Sequence[Any]]) -> tuple[tuple[float, ...], ...]:
    for row in cells or [[]]:
        if len(row) != len(cells) or len(row) < 2:
            raise UqError(
                f"{name}: it has {count(len(cells), 'row')}, and one has "
                f"{count(len(row), 'value')}. Give a square of costs: {_TABLE}."
            )
    every: Iterable[Any] = (cell for row in cells for cell in row)
    for cell in every:
        if not (_is_number(cell) and 0 <= float(cell) < math.inf):
            advice = "Give finite numbers of 0 or more."
            if _is_number(cell) and -math.inf < float(cell) < 0:
                advice += " Adding one amount to every cost changes no decision."
            raise UqError(f"{name}: one cost is '{cell}'. {advice}")
    if not any(float(cell) for row in cells for cell in row):
        raise UqError(f"{name}: every cost is 0. Give the mistakes a cost above 0.")
    return tuple(tuple(float(cell) + 0.0 for cell in row) for row in cells)
