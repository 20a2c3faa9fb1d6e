"""Each rule's 3 x 3 grid of risks, as a heat map of their AUROCs."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from uq_cli.measures.rules import RULES
from uq_cli.report.figures.canvas import GREY, INK, Plot, canvas
from uq_cli.report.figures.gallery import DETAILED, Gallery, PlotData

# Each block's name, the end of its measures' names for each column, and its first column.
_BLOCKS = (("bayes", ("",), 0), ("excess", ("1", "2", "3"), 2), ("total", ("1", "2", "3"), 6))
_EDGES = np.cumsum([0, 1, 0.25, 1, 1, 1, 0.25, 1, 1, 1])
_HEAD = 1.5  # Rows' worth of room for a rule's headings.


def risk_grids(gallery: Gallery) -> Iterator[Plot]:
    """For the rules of which three or more risks have an AUROC."""
    for index, task in gallery.tasks.items():
        for run in gallery.runs[:DETAILED]:
            risks, title = _risks(run, index), run.titled(f"AUROC on {task}")
            known = [name for name, value in risks.items() if value is not None]
            if rules := [r for r in RULES if sum(name.startswith(f"{r}_") for name in known) >= 3]:
                risks = {name: v for name, v in risks.items() if name.startswith(tuple(rules))}
                yield Plot(("grid", run.name, task), title, _heat_map(title, rules, risks))


def _risks(run: PlotData, index: int) -> dict[str, float | None]:
    """Each risk's AUROC by its name in the registry, or None if it is constant or undefined."""
    found = {}
    for measure, value in run.aurocs(index).items():
        if (risk := run.estimator.measures[measure]).rule:
            is_constant = value == 0.5 and len(np.unique(run.sets[0].scores[measure][0])) == 1
            found[risk.name] = None if is_constant else value
    return found


def _heat_map(title: str, rules: Sequence[str], aurocs: Mapping[str, float | None]) -> Axes:
    axes = canvas(title, height=0.45 + 1.3 * len(rules))
    known = [value for value in aurocs.values() if value is not None]
    low, high = min(known), max(known)
    # One measure that fails must not wash out the differences between the rest.
    low = max(low, min(high - 4 * (high - float(np.median(known))), high - 0.01))
    middles = (_EDGES[:-1] + _EDGES[1:]) / 2

    def write(x: float, y: float, text: str, colour: str = GREY, weight: str = "normal") -> None:
        axes.text(x, y, text, color=colour, weight=weight, size=8.5, ha="center", va="center")

    for number, rule in enumerate(rules):
        top, shades = number * (3 + _HEAD) + _HEAD, np.full((3, len(middles)), np.nan)
        name, size = rule.replace("_", "-"), len(RULES[rule].indices)
        axes.text(-0.45, top + size / 2, name, rotation=90, weight="bold", ha="right", va="center")
        for i in range(size):
            write(-0.2, top + i + 0.5, str(i + 1))
        for risk, ends, first in _BLOCKS:
            write(middles[first:][: len(ends[:size])].mean(), top - 0.9, risk.capitalize(), INK)
            for column, end in enumerate(ends[:size], first):
                write(middles[column], top - 0.3, end)
                for i in range(size):
                    if (measure := f"{rule}_{risk}_{i + 1}{end}") not in aurocs:
                        continue
                    if (value := aurocs[measure]) is None:
                        write(middles[column], top + i + 0.5, "\N{EN DASH}")
                        continue
                    shade = shades[i, column] = max(value - low, 0) / (high - low or 1)
                    colour = "white" if shade > 0.55 else INK
                    weight = "bold" if value == high else "normal"
                    write(middles[column], top + i + 0.5, f"{100 * value:.1f}", colour, weight)
        rows = top + np.arange(4)
        axes.pcolormesh(_EDGES, rows, shades, cmap="Blues", vmin=-0.12, vmax=1.1, ec="white", lw=1)
    axes.set(xlim=(-0.8, _EDGES[-1]), ylim=(len(rules) * (3 + _HEAD), 0.2))
    axes.set_axis_off()
    return axes
