"""How scores are spread: histograms of one measure, and one measure against another."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axis import Axis
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from uq_cli.backend import HostArray
from uq_cli.report.figures.canvas import INK, canvas, in_percent, legend, literal, power_of_ten

_BINS = 48
_TAIL = 0.002  # The share of scores at each end that may not stretch an axis.
_SAMPLED = 20_000  # The most scores per set that decide an axis.
_LARGEST = 1e300  # Past this, the width of an axis overflows.


@dataclass(frozen=True)
class Scores:
    name: str
    colour: str
    x: HostArray
    y: HostArray | None = None


class Scale:
    """An axis that shows the bulk of each set of scores. The others pile up at its ends."""

    def __init__(self, columns: Sequence[HostArray]) -> None:
        samples = [column[:: 1 + len(column) // _SAMPLED] for column in columns]
        samples = [kept for sample in samples if len(kept := sample[np.abs(sample) < _LARGEST])]
        pooled = np.concatenate([np.empty(0), *samples])
        above = pooled[pooled > 0]
        # Confident models' scores span many decades, and would all share the first even bin.
        self.logarithmic = bool(
            len(above) > len(pooled) / 2
            and pooled.min() >= 0
            and np.quantile(above, 0.95) > 30 * np.quantile(above, 0.05)
        )
        if self.logarithmic:
            samples = [np.log10(kept) for g in samples if len(kept := g[g > 0])]
        ends = [np.quantile(sample, [_TAIL, 1 - _TAIL]) for sample in samples] or [np.zeros(1)]
        self.low, self.high = float(np.min(ends)), float(np.max(ends))
        if self.high - self.low <= 1e-9 * abs(self.high) + 1e-280:
            room = abs(self.high) / 10 if abs(self.high) > 1e-280 else 1
            self.low, self.high = self.low - room, self.high + room

    def place(self, scores: HostArray) -> HostArray:
        with np.errstate(divide="ignore"):
            scores = np.log10(np.maximum(scores, 0)) if self.logarithmic else scores
        return np.asarray(np.clip(scores, self.low, self.high))

    def mark(self, axis: Axis) -> None:
        axis.set_major_locator(
            MaxNLocator(6, steps=[1, 2, 5, 10], integer=self.logarithmic, min_n_ticks=1)
        )
        if self.logarithmic:
            axis.set_major_formatter(FuncFormatter(power_of_ten))


def plot_histograms(title: str, measure: str, sets: Sequence[Scores], threshold: float) -> Figure:
    """`threshold` accepts 95% of the first set."""
    figure, axes = canvas(title, measure, "share of rows")
    scale = Scale([scores.x for scores in sets])
    entries: list[tuple[Artist, str]] = []
    highest = 0.0
    for scores in sets:
        rows, edges = np.histogram(scale.place(scores.x), _BINS, (scale.low, scale.high))
        shares, tint = rows / len(scores.x), to_rgba(scores.colour, 0.25)
        steps = axes.stairs(shares, edges, fill=True, fc=tint, ec=scores.colour, linewidth=1.2)
        entries.append((steps, literal(scores.name)))
        highest = max(highest, shares.max())
    at = float(scale.place(np.array(threshold)))
    line = axes.axvline(at, ymax=0.72, color=INK, linestyle="--", linewidth=1)
    axes.set_ylim(0, 1.42 * highest)  # Room for the legend.
    scale.mark(axes.xaxis)
    in_percent(axes.yaxis)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    legend(axes, [*entries, (line, f"accepts 95% of {literal(sets[0].name, 20)}")], "upper left")
    return figure


def plot_scatter(title: str, x: str, y: str, sets: Sequence[Scores]) -> Figure:
    figure, axes = canvas(title, x, y)
    heights = [scores.y for scores in sets if scores.y is not None]
    across, up = Scale([scores.x for scores in sets]), Scale(heights)
    colours = np.repeat([to_rgba(s.colour) for s in sets], [len(s.x) for s in sets], axis=0)
    mixed = np.random.default_rng(0).permutation(len(colours))  # So that no set hides another.
    axes.scatter(
        across.place(np.concatenate([scores.x for scores in sets]))[mixed],
        up.place(np.concatenate(heights))[mixed],
        s=2.5,
        c=colours[mixed],
        linewidths=0,
        rasterized=True,
        antialiased=False,  # With no transparency either, few colours make a small file.
    )
    across.mark(axes.xaxis)
    up.mark(axes.yaxis)
    dots = [(Line2D([], [], ls="", marker="o", color=s.colour), literal(s.name)) for s in sets]
    legend(axes, dots, "best")
    return figure
