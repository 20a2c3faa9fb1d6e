"""Each measure's rank correlation with the true Bayes risk and with the true Excess risk."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from uq_cli.report.figures.canvas import COLOURS, canvas, literal


def plot_truth(
    title: str, measures: Sequence[str], correlations: Mapping[str, Sequence[float | None]]
) -> Figure:
    """`correlations` has a value per measure, by the name of the true risk."""
    figure, axes = canvas(title, "rank correlation", height=1.4 + 0.2 * len(measures))
    rows = np.arange(len(measures))
    for (name, values), colour, marker in zip(correlations.items(), COLOURS, "oD", strict=False):
        axes.plot(np.array(values, float), rows, marker, color=colour, markersize=4.5, label=name)
    axes.set_yticks(rows, [literal(name, 26) for name in measures])
    axes.set_ylim(len(measures) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2)
    return figure
