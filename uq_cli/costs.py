"""Reads `--costs`, as the user wrote it. It is matched with a set's classes once that is open."""

import csv
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from uq_cli.spec import UqError
from uq_cli.text import canonical, count, spelt

_PAIR = "--costs miss=15,false_alarm=1"
_TABLE = "a table with a row per true class and a column per decision"
_DECIMAL = re.compile(r"\d*[.,]\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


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
    if hasattr(given, "columns") and hasattr(given, "to_numpy"):  # A pandas or polars data frame.
        index = getattr(given, "index", ())
        return _named("--costs", given.to_numpy().tolist(), list(index), list(given.columns))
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
    """A row of whole costs looks like a header, so the rules for tables of samples do not fit."""
    try:
        text = path.read_text("utf-8-sig").removeprefix("#")  # np.savetxt marks its header so.
        lines = [line for line in text.splitlines() if line.strip()]
        mark = next((mark for mark in "\t;," if mark in "".join(lines[-1:])), " ")
        lines = [" ".join(line.split()) for line in lines] if mark == " " else lines
        rows = csv.reader(lines, delimiter=mark, skipinitialspace=True)
        cells = [[cell.strip() for cell in row] for row in rows if "".join(row).strip()]
    except (OSError, UnicodeError, csv.Error) as error:
        raise UqError(f"{path}: cannot be read as CSV ({error}). Save {_TABLE}.") from error
    while cells and sum(map(bool, cells[0])) < 2:  # A title.
        del cells[0]
    for edge in (0, -1):  # A spreadsheet's margins.
        while cells and not any(row[edge] for row in cells):
            for row in cells:
                del row[edge]
    # The costs are a square, so the shape shows a header, even if its names are numbers.
    height, width = len(cells), len(cells[-1]) if cells else 0
    has_corner = height == width > 2 and not _is_number(cells[0][0]) and len(cells[0]) == width
    has_header = has_corner or height == width + 1 or (height > 2 and len(cells[0]) == width - 1)
    header = cells.pop(0) if has_header else []
    return _named(str(path), _with_points(path, cells, mark), [], header, path)


def _with_points(path: Path, cells: list[list[str]], delimiter: str) -> list[list[str]]:
    """The rows, with a decimal point in each cost that has a decimal comma."""
    costs = [cell for row in cells for cell in row[-len(cells) :] if _DECIMAL.fullmatch(cell)]
    for mark in ",." if delimiter == ";" else ",":
        marked = [cell for cell in costs if mark in cell]
        if marked and all(map(_THOUSANDS.fullmatch, marked)):
            raise UqError(
                f"{path}: in '{marked[0]}', the '{mark}' may mark thousands or decimals. Write it "
                f"as {marked[0].replace(mark, '')} or as {marked[0]}0."
            )
    return [[c.replace(",", ".") if _DECIMAL.fullmatch(c) else c for c in row] for row in cells]


def _named(
    name: str, cells: list[list[Any]], index: list[Any], header: list[Any], file: Path | None = None
) -> GivenCosts:
    """The rows of `cells` may start with their names, and the `header` with a title for those."""
    size = len(cells)
    if cells and all(len(row) == size + 1 for row in cells):
        index, cells = [row[0] for row in cells], [row[1:] for row in cells]
    rows, columns = tuple(map(spelt, index)), tuple(map(spelt, header[-size:]))
    if set(rows) != set(columns):
        # pandas and R number an axis that has no names. It is in the order of the other one.
        unnamed = [(), *(tuple(map(str, range(first, first + size))) for first in (0, 1))]
        if columns and rows in unnamed:
            rows = columns
        elif columns in unnamed:
            columns = rows
    return GivenCosts(name, _numbers(name, cells), rows or None, columns or None, file)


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
    for cell in chain(*cells):
        if not (_is_number(cell) and 0 <= float(cell) < math.inf):
            advice = "Give finite numbers of 0 or more."
            if _is_number(cell) and -math.inf < float(cell) < 0:
                advice += " Adding one amount to every cost changes no decision."
            raise UqError(f"{name}: one cost is '{cell}'. {advice}")
    if not any(map(float, chain(*cells))):
        raise UqError(f"{name}: every cost is 0. Give the mistakes a cost above 0.")
    return tuple(tuple(float(cell) + 0.0 for cell in row) for row in cells)
