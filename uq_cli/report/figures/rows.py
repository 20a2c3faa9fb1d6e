"""Figures with a named row per value: differences, slices, and correlations with the truth."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from uq_cli.report.figures.canvas import COLOURS, GREY, INK, Plot, canvas, literal
from uq_cli.report.figures.gallery import Gallery
from uq_cli.report.results import TRUTH, Result, find
from uq_cli.stats.metrics import METRICS, TRUTH_METRICS

_TONES = {"good": "#00795a", "bad": "#c2410c"}
_MOST_ROWS = 40
_MOST_SLICES = 20

Rows = list[tuple[str, Result]]  # Each row's name, and what it shows.


def differences(gallery: Gallery) -> Iterator[Plot]:
    base, *others = gallery.runs
    many_measures = any(len(base.aurocs(index)) > 1 for index in gallery.tasks)
    alone = len(others) == 1 and not many_measures  # Then one figure holds every test.
    figures: dict[tuple[str, str, bool], Rows] = {}
    for r in (result for other in others for result in other.results):
        if r.is_tested and _shown(r) is not None:
            test = f"{METRICS[r.metric].title} on {r.title()}"
            run = f"{r.run}, {r.measure}" if r.measure and many_measures else r.run
            key = ("", f"{run} against {base.name}") if alone else (r.set, test)
            figures.setdefault((*key, r.metric == "cost"), []).append((test if alone else run, r))
    for (name, title, is_cost), rows in figures.items():
        if len(rows) > _MOST_ROWS:
            title = f"{title}: the {'highest' if is_cost else 'lowest'} {_MOST_ROWS}"
            rows.sort(key=lambda row: _shown(row[1]) or 0, reverse=is_cost)
        axes = _changes(title, rows[:_MOST_ROWS], is_cost, gallery.summary.margin)
        yield Plot(("difference", name, "cost" * is_cost), title, axes)


def slices(gallery: Gallery) -> Iterator[Plot]:
    for table in (table for table in gallery.summary.tables if table.is_long):
        metric, results = table.columns[0].metric, table.columns[0].results
        worst, first = zip(table.names[:_MOST_SLICES], results, strict=False), results[0]
        rows = [(name, result) for name, result in worst if _shown(result) is not None]
        title = f"{metric.title} by {table.heading}"
        if len(table.names) > _MOST_SLICES:
            title += f", the worst {_MOST_SLICES}"
        if gallery.is_comparison:
            title = f"{first.run}: {title}"
            axes = _changes(title, rows, first.metric == "cost", gallery.summary.margin)
        else:
            title = title[0].upper() + title[1:]
            scale, unit = (100, ", in percent") if metric.in_percent else (1, " per row")
            axes = canvas(title, metric.title + unit, height=1.1 + 0.22 * len(rows))
            overall = "accuracy" if first.metric == "recall" else first.metric
            whole = find(gallery.runs[0].results, first.set, first.measure, overall)
            if whole and whole.value is not None:
                axes.axvline(scale * whole.value, color=INK, linewidth=0.9)
            _draw_intervals(axes, rows, COLOURS[0], scale)
        yield Plot(("slices", first.run, table.heading), title, axes)


def against_truth(gallery: Gallery) -> Iterator[Plot]:
    found = {(r.measure, r.metric): r.value for r in gallery.runs[0].results if r.task == TRUTH}
    shown = dict(list(gallery.summary.measures.items())[:_MOST_ROWS])
    if not (found and shown):
        return
    title = f"Following the true risks on {gallery.names[0]}"
    axes = canvas(title, "rank correlation", height=1.4 + 0.2 * len(shown))
    for metric, colour, marker in zip(TRUTH_METRICS, COLOURS, "oD", strict=False):
        values, label = np.array([found[m, metric] for m in shown], float), METRICS[metric].title
        axes.plot(values, range(len(shown)), marker, color=colour, markersize=4.5, label=label)
    _name_rows(axes, list(shown.values()))
    axes.figure.legend(loc="outside lower center", ncols=2)
    yield Plot(("truth",), title, axes)


def _shown(result: Result) -> float | None:
    return (result.difference or result).value


def _changes(title: str, rows: Rows, is_cost: bool, margin: float | None) -> Axes:
    """Differences in cost are negated, so that there too the right is better."""
    height = 1.1 + (0.34 if len(rows) <= 10 else 0.22) * len(rows)
    axes = canvas(
        title, "cost saved per row" if is_cost else "difference, in points", height=height
    )
    axes.axvline(0, color=INK, linewidth=0.9)
    if margin is not None and not is_cost:
        axes.axvline(-100 * margin, color=_TONES["bad"], linestyle="--", linewidth=0.9)
    _draw_intervals(axes, rows, GREY, -1 if is_cost else 100)
    return axes


def _draw_intervals(axes: Axes, rows: Rows, plain: str, scale: float) -> None:
    for row, (_, result) in enumerate(rows):
        found, colour = result.difference or result, _TONES.get(result.tone(), plain)
        value = found.value or 0
        ends = [scale * (value if end is None else end) for end in (found.low, found.high)]
        axes.plot(ends, [row, row], color=colour, linewidth=2)
        axes.plot(scale * value, row, "o", color=colour, markersize=5)
    _name_rows(axes, [name for name, _ in rows])
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))


def _name_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), [literal(name, 26) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
