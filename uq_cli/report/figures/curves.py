"""ROC and risk-coverage curves, reliability diagrams, and metrics against a shift's strength."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes

from uq_cli.backend import HostArray
from uq_cli.report.figures.canvas import GREY, Plot, canvas, in_percent, legend, literal
from uq_cli.report.figures.gallery import Curve, Gallery
from uq_cli.stats.calibration import reliability
from uq_cli.stats.metrics import METRICS
from uq_cli.stats.ranking import Ranking

_POINTS = 300


def thinned(x: HostArray, y: HostArray) -> tuple[HostArray, HostArray]:
    """A few hundred of a curve's points, evenly along it. Both ends of a long step stay."""
    along = np.append(0, np.cumsum(np.abs(np.diff(x)) + np.abs(np.diff(y))))
    after = np.searchsorted(along, np.linspace(0, along[-1], _POINTS))
    kept = np.unique(np.clip([*after - 1, *after, len(x)], 0, len(x) - 1))
    return x[kept], y[kept]


def mean_curve(curves: Sequence[tuple[HostArray, HostArray]]) -> tuple[HostArray, HostArray]:
    """The mean height at each x, so that the area under it is the mean of their areas."""
    curves = [thinned(x, y) for x, y in curves]
    if len(curves) == 1:
        return curves[0]
    curves = [(x, y) if x[0] <= x[-1] else (x[::-1], y[::-1]) for x, y in curves]
    at = np.unique(np.concatenate([x for x, _ in curves]))
    # Where a curve rises straight up, the mean needs both its foot and its top.
    at = np.ravel([np.nextafter(at, -np.inf), at], order="F")
    return thinned(at, np.mean([np.interp(at, x, y) for x, y in curves], axis=0))


def roc_curves(gallery: Gallery) -> Iterator[Plot]:
    for index, task in gallery.tasks.items():
        if not (curves := gallery.curves[index]):
            continue
        title = f"Detecting {task}"
        if gallery.is_comparison and len({curve.measure for curve in curves}) == 1:
            title += f" by {curves[0].measure}"
        negatives, positives = gallery.sides(index)
        axes = _with_diagonal(title, f"{negatives} rejected", f"{positives} rejected")
        for curve in curves:
            groups = [Ranking.of(*sides).roc_curve() for sides in curve.sides(index)]
            curve.draw(axes, *mean_curve(groups), "auroc", index)
        legend(axes, "lower right")
        yield Plot(("roc", task), title, axes)


def risk_and_calibration(gallery: Gallery) -> Iterator[Plot]:
    if curves := gallery.curves.get(0):
        yield _risk_coverage(f"Risk against coverage on {gallery.names[0]}", curves)
    if curves := [each for each in gallery.models("mean prediction") if each.run.result("ece")]:
        yield _reliability(f"Reliability on {gallery.names[0]}", curves)


def against_strength(gallery: Gallery) -> Iterator[Plot]:
    shifts: dict[str, dict[int, int]] = {}  # For each shift, its sets' strengths by their index.
    for index, scored in enumerate(gallery.runs[0].sets):
        if shift := scored.data.shift:
            shifts.setdefault(shift[0], {})[index] = shift[1]
    for name, strengths in shifts.items():
        if len(strengths) > 1:
            yield from _trends(name, "accuracy", gallery.models(), {0: 0} | strengths)
            yield from _trends(name, "ece", gallery.models(), {0: 0} | strengths)
            yield from _trends(name, "auroc", gallery.curves[max(strengths)], strengths)


def _with_diagonal(title: str, x: str, y: str) -> Axes:
    axes = canvas(title, x, y)
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":", linewidth=1)
    axes.set(xlim=(-0.01, 1), ylim=(0, 1.01))
    in_percent(axes.xaxis, axes.yaxis)
    return axes


def _risk_coverage(title: str, curves: Sequence[Curve]) -> Plot:
    axes, highest = canvas(title, "coverage: rows accepted", "risk: mistakes among them"), 0.0
    for curve in curves:
        groups = [Ranking.of(*sides).risk_curve() for sides in curve.sides(0)]
        # Any share of the first group of tied rows has that group's risk.
        coverage, risk = mean_curve([(np.append(0, x), np.append(y[0], y)) for x, y in groups])
        curve.draw(axes, coverage, risk, "aurc")
        # One early mistake is a spike at the left, which would flatten the rest.
        highest = max(highest, risk[coverage >= 0.05].max())
    axes.set(xlim=(0, 1), ylim=(0, min(1.3 * highest, 1.01) or 0.01))
    in_percent(axes.xaxis, axes.yaxis)
    legend(axes)
    return Plot(("risk-coverage",), title, axes)


def _reliability(title: str, curves: Sequence[Curve]) -> Plot:
    axes = _with_diagonal(title, "confidence", "accuracy")
    for curve in curves:
        id, confidence = curve.run.sets[0], curve.run.sets[0].outcome["confidence"]
        right = np.array([id.top_is_right(group) for group in range(len(confidence))])
        counted = id.known & ~np.isnan(confidence)
        rows, x, y = reliability(confidence[counted], right[counted])
        curve.draw(axes, x, y, "ece")
        areas = 8 + 160 * np.sqrt(rows / rows.sum())
        axes.scatter(x, y, areas, curve.colour, edgecolors="white", zorder=3, clip_on=False)
    legend(axes)
    return Plot(("reliability",), title, axes)


def _trends(
    shift: str, metric: str, curves: Sequence[Curve], strengths: dict[int, int]
) -> Iterator[Plot]:
    """No figure, unless a curve has the metric at two strengths."""
    name, ticks = METRICS[metric].title, set[int]()
    title = f"{name[0].upper()}{name[1:]} under {shift}"
    axes = canvas(title, f"strength of {shift}", name)
    for curve in curves:
        points = {}
        for index, strength in strengths.items():
            if result := curve.run.result(metric, curve.measure, index):
                points[strength] = (result.value, result.low, result.high)
        if len(x := sorted(points)) > 1:
            values, low, high = np.array([points[strength] for strength in x], float).T
            axes.fill_between(x, low, high, color=curve.colour, alpha=0.15, linewidth=0)
            label = literal(curve.name, 22)
            axes.plot(x, values, "o-", color=curve.colour, markersize=4, label=label)
            ticks.update(x)
    if ticks:
        axes.set_xticks(sorted(ticks))
        in_percent(axes.yaxis)
        if curves[0].name:
            legend(axes)
        yield Plot(("strength", shift, metric), title, axes)
