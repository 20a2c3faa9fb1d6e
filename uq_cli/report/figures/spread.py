"""How scores are spread: histograms of one measure, and one measure against another."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axis import Axis
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from uq_cli.backend import HostArray
from uq_cli.report.figures import ALEATORIC, EPISTEMIC, has_epistemic
from uq_cli.report.figures.canvas import (
    COLOURS,
    INK,
    Plot,
    canvas,
    in_percent,
    legend,
    literal,
    power_of_ten,
)
from uq_cli.report.figures.gallery import DETAILED, Curve, Gallery, PlotData

DOTS = 1500  # The most dots per set in a scatter plot.
_BINS = 48
_TAIL = 0.002  # The share of scores at each end that may not stretch an axis.
_SAMPLED = 20_000  # The most scores per set that decide an axis.
_LARGEST = 1e300  # Past this, the width of an axis overflows.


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


def histograms(gallery: Gallery) -> Iterator[Plot]:
    """For each task: of a report's best measure, or of each run's."""
    for index in gallery.tasks:
        for curve in gallery.curves[index][: DETAILED if gallery.is_comparison else 1]:
            yield _histograms(gallery, curve, index)


def scatters(gallery: Gallery) -> Iterator[Plot]:
    """The ID set beside each OOD set, or else alone."""
    for index in range(1, len(gallery.names)) or [0]:
        for run in gallery.runs[:DETAILED]:
            if has_epistemic(run.sets[0].data.header):
                yield _scatter(run, {0: gallery.names[0], index: gallery.names[index]})


def _histograms(gallery: Gallery, curve: Curve, index: int) -> Plot:
    run, names, highest = curve.run, gallery.sides(index), 0.0
    title, sides = run.titled(" and ".join(names)), [side.scores for side in curve.sides(index)[0]]
    axes = canvas(
        title, gallery.summary.measures.get(curve.measure, curve.measure), "share of rows"
    )
    scale = Scale(sides)
    for name, colour, scores in zip(names, COLOURS, sides, strict=False):
        rows, edges = np.histogram(scale.place(scores), _BINS, (scale.low, scale.high))
        shares, tint = rows / len(scores), to_rgba(colour, 0.25)
        axes.stairs(shares, edges, fill=True, fc=tint, ec=colour, lw=1.2, label=literal(name))
        highest = max(highest, shares.max())
    threshold = float(scale.place(sides[0][math.ceil(19 * len(sides[0]) / 20) - 1]))
    label = f"accepts 95% of {literal(names[0], 20)}"
    axes.axvline(threshold, ymax=0.72, color=INK, linestyle="--", linewidth=1, label=label)
    axes.set_ylim(0, 1.42 * highest)  # Room for the legend.
    scale.mark(axes.xaxis)
    in_percent(axes.yaxis)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    legend(axes, "upper left")
    return Plot(("scores", run.name, gallery.tasks[index]), title, axes, run.estimator.groups > 1)


def _scatter(run: PlotData, names: dict[int, str]) -> Plot:
    """`names` has the name of each set to show, by its index."""
    title = run.titled(" and ".join(names.values()))
    axes = canvas(title, f"aleatoric ({ALEATORIC})", f"epistemic ({EPISTEMIC})")
    xs, ys, colours, dots = [], [], [], []
    for (index, name), colour in zip(names.items(), COLOURS, strict=False):
        x, y = (run.sets[index].scores[measure][0] for measure in (ALEATORIC, EPISTEMIC))
        rows = np.random.default_rng(0).choice(len(x), min(len(x), DOTS), replace=False)
        xs.append(x[rows])
        ys.append(y[rows])
        colours += [colour] * len(rows)
        dots.append(Line2D([], [], ls="", marker="o", color=colour, label=literal(name)))
    across, up = Scale(xs), Scale(ys)
    mixed = np.random.default_rng(0).permutation(len(colours))  # So that no set hides another.
    axes.scatter(
        across.place(np.concatenate(xs))[mixed],
        up.place(np.concatenate(ys))[mixed],
        s=2.5,
        c=np.array(colours)[mixed],
        linewidths=0,
        rasterized=True,
        antialiased=False,  # With no transparency either, few colours make a small file.
    )
    across.mark(axes.xaxis)
    up.mark(axes.yaxis)
    legend(axes, handles=dots)
    return Plot(("aleatoric-epistemic", run.name, name), title, axes, run.estimator.groups > 1)
