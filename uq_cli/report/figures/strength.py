"""A metric against the strength of a shift."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from uq_cli.report.figures.canvas import canvas, in_percent, legend, literal
from uq_cli.report.figures.plot_data import PlotData
from uq_cli.report.results import Result, find


@dataclass(frozen=True)
class Trend:
    name: str
    colour: str
    strengths: list[int]
    results: list[Result]


def against_strength(
    name: str, colour: str, run: PlotData, measure: str, metric: str, indices: Sequence[int]
) -> Trend:
    """A metric on the sets with those indices. Quality metrics have the ID set as strength 0."""
    points = {}
    for index in indices if measure else [0, *indices]:
        data = run.sets[index].data
        result = find(run.results, data.name, measure, metric, run.name)
        if result and result.value is not None:
            points[data.shift[1] if data.shift else 0] = result
    return Trend(name, colour, sorted(points), [points[strength] for strength in sorted(points)])


def plot_strength(title: str, shift: str, metric: str, lines: Sequence[Trend]) -> Figure:
    figure, axes = canvas(title, f"strength of {shift}", metric)
    entries = []
    for line in lines:
        values, low, high = np.array([(r.value, r.low, r.high) for r in line.results], float).T
        axes.fill_between(line.strengths, low, high, color=line.colour, alpha=0.15, linewidth=0)
        [drawn] = axes.plot(line.strengths, values, "o-", color=line.colour, markersize=4)
        entries.append((drawn, literal(line.name, 22)))
    axes.set_xticks(sorted({strength for line in lines for strength in line.strengths}))
    in_percent(axes.yaxis)
    if any(line.name for line in lines):
        legend(axes, entries, "best")
    return figure
