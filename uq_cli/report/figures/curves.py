"""ROC curves, risk-coverage curves and reliability diagrams."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from uq_cli.backend import HostArray
from uq_cli.report.figures.canvas import GREY, canvas, in_percent, legend, literal

_POINTS = 300


@dataclass(frozen=True)
class Line:
    name: str
    metric: str  # The text of the metric that sums it up, for the legend.
    colour: str
    x: HostArray
    y: HostArray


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


def plot_roc(title: str, negatives: str, positives: str, lines: Sequence[Line]) -> Figure:
    figure, axes = canvas(title, f"{negatives} rejected", f"{positives} rejected")
    _diagonal(axes)
    legend(axes, _draw(axes, lines), "lower right")
    return figure


def plot_risk(title: str, lines: Sequence[Line]) -> Figure:
    figure, axes = canvas(title, "coverage: rows accepted", "risk: mistakes among them")
    entries = _draw(axes, lines)
    # One early mistake is a spike at the left, which would flatten the rest.
    highest = max(line.y[line.x >= 0.05].max() for line in lines)
    axes.set(xlim=(0, 1), ylim=(0, min(1.3 * highest, 1.01) or 0.01))
    legend(axes, entries, "best")
    return figure


def plot_reliability(title: str, lines: Sequence[Line], rows: Sequence[HostArray]) -> Figure:
    """`rows` gives the size of each line's bins."""
    figure, axes = canvas(title, "confidence", "accuracy")
    _diagonal(axes)
    legend(axes, _draw(axes, lines), "best")
    for line, sizes in zip(lines, rows, strict=True):
        areas = 8 + 160 * np.sqrt(sizes / sizes.sum())
        axes.scatter(
            line.x, line.y, areas, line.colour, edgecolors="white", zorder=3, clip_on=False
        )
    return figure


def _diagonal(axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":", linewidth=1)
    axes.set(xlim=(-0.01, 1), ylim=(0, 1.01))


def _draw(axes: Axes, lines: Sequence[Line]) -> list[tuple[Artist, str]]:
    """The first line lies on top."""
    in_percent(axes.xaxis, axes.yaxis)
    return [
        (
            axes.plot(line.x, line.y, color=line.colour, zorder=2.5 - n / 1000)[0],
            f"{literal(line.name, 22)} ({line.metric})",
        )
        for n, line in enumerate(lines)
    ]
