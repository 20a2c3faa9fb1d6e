"""Named values with their intervals: differences from the baseline, or slices' metrics."""

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from uq_cli.report.figures.canvas import COLOURS, GREY, INK, canvas, literal
from uq_cli.stats.metrics import Metric

_TONES = {"good": "#00795a", "bad": "#c2410c"}


@dataclass(frozen=True)
class Change:
    name: str
    value: float
    low: float
    high: float
    tone: str


def plot_differences(title: str, changes: Sequence[Change], margin: float | None) -> Figure:
    figure, axes = canvas(title, "difference, in points", height=_height(changes))
    axes.axvline(0, color=INK, linewidth=0.9)
    if margin is not None:
        axes.axvline(-100 * margin, color=_TONES["bad"], linestyle="--", linewidth=0.9)
    _draw(axes, changes, GREY, 100)
    return figure


def plot_savings(title: str, changes: Sequence[Change]) -> Figure:
    """For differences in cost. They are negated, so that here too the right is better."""
    figure, axes = canvas(title, "cost saved per row", height=_height(changes))
    axes.axvline(0, color=INK, linewidth=0.9)
    _draw(axes, changes, GREY, -1)
    return figure


def plot_slices(
    title: str, rows: Sequence[Change], metric: Metric, overall: float | None
) -> Figure:
    scale, unit = (100, ", in percent") if metric.in_percent else (1, " per row")
    figure, axes = canvas(title, metric.title + unit, height=1.1 + 0.22 * len(rows))
    if overall is not None:
        axes.axvline(scale * overall, color=INK, linewidth=0.9)
    _draw(axes, rows, COLOURS[0], scale)
    return figure


def _height(changes: Sequence[Change]) -> float:
    return 1.1 + (0.34 if len(changes) <= 10 else 0.22) * len(changes)


def _draw(axes: Axes, changes: Sequence[Change], plain: str, scale: float) -> None:
    for row, change in enumerate(changes):
        colour = _TONES.get(change.tone, plain)
        axes.plot([scale * change.low, scale * change.high], [row, row], color=colour, linewidth=2)
        axes.plot(scale * change.value, row, "o", color=colour, markersize=5)
    axes.set_yticks(range(len(changes)), [literal(change.name, 26) for change in changes])
    axes.set_ylim(len(changes) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
