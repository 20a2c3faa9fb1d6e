"""For two classes: precision against recall, and the cost against the threshold."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import expit, logit

from uq_cli.backend import HostArray
from uq_cli.report.decisions import by_class
from uq_cli.report.figures.canvas import GREY, Plot, canvas, in_percent, legend
from uq_cli.report.figures.curves import mean_curve
from uq_cli.report.figures.gallery import Curve, Gallery
from uq_cli.spec import Costs
from uq_cli.stats.costs import best_constant_cost
from uq_cli.stats.ranking import Ranking, Sorted

_THRESHOLDS = 400
_WIDEST = 16  # In log odds. Beyond that, probabilities are too near 0 or 1 to label.


def thresholds(gallery: Gallery) -> Iterator[Plot]:
    """One curve for each run that has a ROC AUC: with groups, their mean."""
    id = gallery.runs[0].sets[0].data
    if curves := [each for each in gallery.models("model") if each.run.result("roc_auc")]:
        yield _precision(f"Finding {id.class_title(1)} in {id.name}", curves)
        if costs := id.header.reported_costs:
            yield _cost(f"Cost against threshold on {id.name}", curves, costs)


def _precision(title: str, curves: Sequence[Curve]) -> Plot:
    axes = canvas(title, "recall", "precision")
    for curve in curves:
        groups, counts = _decided(curve)
        steps = [_precision_curve(Ranking.of(*sides)) for sides in groups]
        curve.draw(axes, *mean_curve(steps), "average_precision")
        if counts[:, 1].any():
            x, y = counts[1, 1] / counts[1].sum(), counts[1, 1] / counts[:, 1].sum()
            axes.scatter(x, y, 55, curve.colour, edgecolors="white", zorder=3, clip_on=False)
    axes.axhline(counts[1].sum() / counts.sum(), color=GREY, linestyle=":", label="guessing")
    axes.set(xlim=(0, 1), ylim=(0, 1.01))
    in_percent(axes.xaxis, axes.yaxis)
    legend(axes)
    return Plot(("precision-recall",), title, axes)


def _precision_curve(ranking: Ranking) -> tuple[HostArray, HostArray]:
    """In steps, so that the area under it is the average precision."""
    alarms, hits = (np.cumsum(each[::-1]) for each in ranking.ties)
    recall = np.append(0, hits / hits[-1])
    return np.repeat(recall, 2)[1:-1], np.repeat(hits / (hits + alarms), 2)


def _cost(title: str, curves: Sequence[Curve], costs: Costs) -> Plot:
    axes = canvas(title, "threshold on the probability of class 1", "cost per row")
    table, runs = np.array(costs.table), list(map(_decided, curves))
    ends = [s.scores[end] for groups, _ in runs for pair in groups for s in pair for end in (0, -1)]
    ends.append(logit(costs.threshold or 0.5))
    low, high = np.clip([min(ends) - 0.3, max(ends) + 0.3], -_WIDEST, _WIDEST)
    odds, highest = np.linspace(low, high, _THRESHOLDS), 0.0
    for curve, (groups, counts) in zip(curves, runs, strict=True):
        # The mean of the groups' costs is that of all their rows together.
        below = np.sum([[s.scores.searchsorted(odds, "right") for s in g] for g in groups], axis=0)
        above = counts.sum(axis=1, keepdims=True) - below
        cost = (table[:, 0] @ below + table[:, 1] @ above) / counts.sum()
        curve.draw(axes, expit(odds), cost, "cost")
        at_chosen = float(np.sum(table * counts) / counts.sum())
        if costs.threshold:
            axes.scatter(costs.threshold, at_chosen, 55, curve.colour, edgecolors="white", zorder=3)
        highest = max(highest, at_chosen)
    constant = best_constant_cost(costs, np.repeat([0, 1], counts.sum(axis=1)))
    axes.axhline(constant, color=GREY, linestyle=":", label="best constant decision")
    axes.set(xscale="logit", xlim=expit([low, high]))
    # The dearer constant decision can cost many times more, which would flatten the rest.
    axes.set_ylim(0, 1.6 * max(constant, highest) or 1)
    tails = 10.0 ** -np.arange(1, 7, 1 + (high - low) // 14)
    ticks = [t for t in (*tails, 0.5, *(1 - tails)) if low <= logit(t) <= high]
    axes.set_xticks(ticks or [costs.threshold or 0.5])
    axes.xaxis.set_major_formatter(lambda share, _: f"{share:g}")
    axes.minorticks_off()
    legend(axes)
    return Plot(("cost",), title, axes)


def _decided(curve: Curve) -> tuple[list[tuple[Sorted, Sorted]], HostArray]:
    """Each group's `by_class`, and how many of all their rows have each class and decision."""
    id, counts = curve.run.sets[0], np.zeros((2, 2), int)
    groups = [by_class(id, group) for group in range(len(id.prediction))]
    for sides, decisions in zip(
        groups, id.prediction[:, id.as_classes(id.labels) >= 0], strict=True
    ):
        counts += [np.bincount(decisions[side.rows], minlength=2) for side in sides]
    return groups, counts
