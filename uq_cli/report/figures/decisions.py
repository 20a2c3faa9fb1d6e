"""For two classes: precision against recall, and the cost against the threshold."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from uq_cli.backend import HostArray, special
from uq_cli.report.decisions import by_class, decision_counts
from uq_cli.report.figures.canvas import COLOURS, GREY, canvas, in_percent, legend, literal
from uq_cli.report.figures.curves import mean_curve
from uq_cli.report.figures.plot_data import Plot, PlotData
from uq_cli.spec import Costs
from uq_cli.stats.costs import best_constant_cost
from uq_cli.stats.ranking import Ranking, Sorted

_THRESHOLDS = 400
_WIDEST = 16  # In log odds. Beyond that, probabilities are too near 0 or 1 to label.


def decision_plots(runs: Sequence[PlotData]) -> list[Plot]:
    """One curve for each run that has a ROC AUC: with groups, their mean."""
    id = runs[0].estimator.id.data
    drawn = [
        (run, colour)
        for run, colour in zip(runs, COLOURS, strict=False)
        if any((r.set, r.metric) == (id.name, "roc_auc") and not r.reason for r in run.results)
    ]
    title = f"Finding {id.class_title(1)} in {id.name}"
    plots = [Plot(("precision-recall",), title, partial(_plot_precision, runs=drawn))]
    if costs := id.header.reported_costs:
        draw = partial(_plot_cost, runs=drawn, costs=costs)
        plots.append(Plot(("cost",), f"Cost against threshold on {id.name}", draw))
    return plots if drawn else []


def _plot_precision(title: str, runs: Sequence[tuple[PlotData, str]]) -> Figure:
    figure, axes = canvas(title, "recall", "precision")
    entries = []
    for run, colour in runs:
        curves = [_precision_curve(Ranking.of(*sides)) for sides in _sides(run)]
        [line] = axes.plot(*mean_curve(curves), color=colour)
        area = run.caption("average_precision").replace("average precision", "area")
        entries.append((line, f"{literal(run.name or 'model', 22)} ({area})"))
        if (counts := _decided(run))[:, 1].any():
            x, y = counts[1, 1] / counts[1].sum(), counts[1, 1] / counts[:, 1].sum()
            axes.scatter(x, y, 55, colour, edgecolors="white", zorder=3, clip_on=False)
    entries.append(
        (axes.axhline(counts[1].sum() / counts.sum(), color=GREY, linestyle=":"), "guessing")
    )
    axes.set(xlim=(0, 1), ylim=(0, 1.01))
    in_percent(axes.xaxis, axes.yaxis)
    legend(axes, entries, "best")
    return figure


def _precision_curve(ranking: Ranking) -> tuple[HostArray, HostArray]:
    """In steps, so that the area under it is the average precision."""
    alarms, hits = (np.cumsum(each[::-1]) for each in ranking.ties)
    recall = np.append(0, hits / hits[-1])
    return np.repeat(recall, 2)[1:-1], np.repeat(hits / (hits + alarms), 2)


def _plot_cost(title: str, runs: Sequence[tuple[PlotData, str]], costs: Costs) -> Figure:
    figure, axes = canvas(title, "threshold on the probability of class 1", "cost per row")
    table, functions, entries = np.array(costs.table), special(np), []
    # The mean of the groups' costs is that of all their rows together.
    by_run = (zip(*_sides(run), strict=True) for run, _ in runs)
    sides = [[np.sort(np.hstack([g.scores for g in side])) for side in run] for run in by_run]
    chosen = functions.logit(costs.threshold or 0.5)
    ends = [each[end] for pair in sides for each in pair for end in (0, -1)] + [chosen]
    low, high = np.clip([min(ends) - 0.3, max(ends) + 0.3], -_WIDEST, _WIDEST)
    odds, highest = np.linspace(low, high, _THRESHOLDS), 0.0
    for (run, colour), pair in zip(runs, sides, strict=True):
        counts = _decided(run)
        below = np.array([each.searchsorted(odds, "right") for each in pair])
        above = counts.sum(axis=1, keepdims=True) - below
        cost = (table[:, 0] @ below + table[:, 1] @ above) / counts.sum()
        [line] = axes.plot(functions.expit(odds), cost, color=colour)
        at_chosen = float(np.sum(table * counts) / counts.sum())
        entries.append((line, f"{literal(run.name or 'model', 22)} ({run.caption('cost')})"))
        if costs.threshold:
            axes.scatter(costs.threshold, at_chosen, 55, colour, edgecolors="white", zorder=3)
        highest = max(highest, at_chosen)
    constant = best_constant_cost(costs, np.repeat([0, 1], counts.sum(axis=1)))
    entries.append((axes.axhline(constant, color=GREY, linestyle=":"), "best constant decision"))
    # The dearer constant decision can cost many times more, which would flatten the rest.
    axes.set(xscale="logit", xlim=functions.expit([low, high]))
    axes.set_ylim(0, 1.6 * max(constant, highest) or 1)
    tails = 10.0 ** -np.arange(1, 7, 1 + (high - low) // 14)
    ticks = [t for t in (*tails, 0.5, *(1 - tails)) if low <= functions.logit(t) <= high]
    axes.set_xticks(ticks or [costs.threshold or 0.5])
    axes.xaxis.set_major_formatter(lambda share, _: f"{share:g}")
    axes.minorticks_off()
    legend(axes, entries, "best")
    return figure


def _decided(run: PlotData) -> HostArray:
    groups = range(run.estimator.groups)
    return np.asarray(sum(decision_counts(run.estimator.id, group) for group in groups))


def _sides(run: PlotData) -> list[tuple[Sorted, Sorted]]:
    return [by_class(run.estimator.id, group) for group in range(run.estimator.groups)]
