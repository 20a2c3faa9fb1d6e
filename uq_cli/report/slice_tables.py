"""The tables of slices, one for each column that they were made by, with the worst first."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from uq_cli.report.results import CLASS_SLICE, MISCLASSIFICATION, OOD, PREDICTION, Result
from uq_cli.report.summary import (
    Cell,
    SummaryColumn,
    SummaryTable,
    difference_cell,
    pivot,
    value_cell,
)
from uq_cli.stats.metrics import CLASS_METRICS

_SHOWN = ("cost", "accuracy", "roc_auc", "precision", "recall", "ece")  # Those that a set has.


def slice_tables(
    results: Iterable[Result], auroc: Result | None, names: Mapping[str, str]
) -> list[SummaryTable]:
    """With the AUROC of the measure and task of `auroc`. `names` has the measure's name to show."""
    tables, wanted = [], (auroc.measure, auroc.set) if auroc else None
    results = (r for r in results if not r.measure or (r.measure, r.set) == wanted)
    for by, slices in _by_column(results).items():
        metrics: dict[str, Sequence[str]] = {PREDICTION: CLASS_METRICS}
        if f"{by}=" != CLASS_SLICE:
            metrics = {PREDICTION: _SHOWN, OOD: ("auroc",), MISCLASSIFICATION: ("auroc",)}
        # Metrics of the predictions come first, and the first column with values sets the order.
        rows = [sorted(row, key=lambda result: bool(result.measure)) for row in slices]
        columns = [
            c for c in pivot(rows, metrics, _cell) if any(c.value is not None for c in c.cells)
        ]
        if not columns:
            continue
        better = columns[0].metric.better
        values = [math.inf if c.value is None else better * c.value for c in columns[0].cells]
        columns = [
            replace(c, task=f"{c.task}, by {names[m]}") if (m := c.results[0].measure) else c
            for c in columns
        ]
        tables.append(_table(by, columns, values, f"By {by}, the worst first"))
    return tables


def worst_slice(table: SummaryTable) -> str:
    worst = table.columns[0].results[0]
    if len(table.names) < 2 or worst.measure:
        return ""
    return f"Worst slice: {worst.slice}, {worst.in_words(with_interval=True)}"


def slice_change_tables(results: Iterable[Result], base: str) -> list[SummaryTable]:
    """For each run beyond the baseline: both accuracies, costs or recalls, and their difference."""
    tables = []
    tested = (result for result in results if result.is_tested and result.value is not None)
    for by, slices in _by_column(tested).items():
        before, *others = map(list, zip(*slices, strict=True))
        for after in others:
            metric, run = after[0].about, after[0].run
            changes = list(map(difference_cell, after))
            if others[1:] and not any(cell.value for cell in changes):
                continue  # Such as the baseline's model with another score.
            columns = [
                SummaryColumn("difference", metric, changes, after),
                SummaryColumn(base, metric, list(map(value_cell, before)), before),
                SummaryColumn(run, metric, list(map(value_cell, after)), after),
            ]
            order = [(cell.tone != "bad", metric.better * (cell.value or 0)) for cell in changes]
            tables.append(_table(by, columns, order, f"{run} by {by}, the worst first"))
    return tables


def _by_column(results: Iterable[Result]) -> dict[str, list[list[Result]]]:
    """The results of each slice that has rows, by the column that it was made by."""
    found: dict[str, dict[str, list[Result]]] = {}
    for result in (result for result in results if result.rows):
        slices = found.setdefault(result.slice.partition("=")[0], {})
        slices.setdefault(result.slice, []).append(result)
    return {by: list(slices.values()) for by, slices in found.items()}


def _cell(result: Result) -> Cell:
    cell = value_cell(result)
    is_rate = result.is_tested and result.std is None and cell.interval
    return replace(cell, brief=f" {cell.interval}") if is_rate else cell


def _table(by: str, columns: list[SummaryColumn], keys: Sequence[Any], title: str) -> SummaryTable:
    """With its rows in the order of their keys."""
    names = [result.slice.partition("=")[2] for result in columns[0].results]
    sizes = [f"{result.rows:,}" for result in columns[0].results]
    table = SummaryTable(by, names, "rows", sizes, columns, True, title, is_long=True)
    return table.only(sorted(range(len(keys)), key=lambda row: keys[row]))
