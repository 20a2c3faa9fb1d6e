"""The figures of `uq monitor`: each rate from window to window, over bands for the verdicts."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from uq_cli.report.figures.canvas import COLOURS, Plot, Section, canvas, in_percent, literal
from uq_cli.report.results import Result

_BANDS = {"class_mix": COLOURS[4], "inputs": COLOURS[1], "worse": COLOURS[3]}
_PLOTS = {
    "cost": ("Cost per row", {"cost": "labelled"}),
    "recall": ("Recall of class 1", {"recall": "labelled"}),
    "class-1": ("Rows decided as class 1", {"positive_rate": "all rows"}),
    "accuracy": ("Accuracy", {"estimated_accuracy": "estimated", "accuracy": "labelled"}),
    "accepted": ("Rows accepted", {"accepted": "accepted"}),
    "risk": ("Mistakes among accepted rows", {"risk": "labelled", "max_risk": "promised"}),
}
_MOST_MARKERS = 60


def over_windows(table: Sequence[Result]) -> list[Section]:
    by_metric: dict[str, list[Result]] = {}
    for result in table:
        by_metric.setdefault(result.metric, []).append(result)
    plots = []
    for name, (title, metrics) in _PLOTS.items():
        lines = {label: by_metric[m] for m, label in metrics.items() if m in by_metric}
        if any(
            r.value is not None for m in metrics.keys() - {"max_risk"} for r in by_metric.get(m, ())
        ):
            plots.append(Plot((name,), title, _plot(title, lines)))
    caption = "Lines have 95% intervals. A shaded window's verdict is not steady."
    return [Section("From window to window", caption, plots)] if plots else []


def _plot(title: str, lines: Mapping[str, Sequence[Result]]) -> Axes:
    axes = canvas(title)
    windows = next(iter(lines.values()))
    places, entries = np.arange(len(windows)), dict[str, Artist]()
    for colour, (label, results) in zip((COLOURS[0], COLOURS[2]), lines.items(), strict=False):
        values, low, high = np.array([(r.value, r.low, r.high) for r in results], float).T
        style = "--" if label == "promised" else "o-" if len(places) <= _MOST_MARKERS else "-"
        [entries[label]] = axes.plot(places, values, style, color=colour, markersize=3.5)
        if len(places) > 1:
            axes.fill_between(places, low, high, color=colour, alpha=0.15, linewidth=0)
        else:
            axes.vlines(places, low, high, color=colour)
    for verdict, colour in _BANDS.items():
        if spans := [(n - 0.5, 1) for n, r in enumerate(windows) if vars(r)["verdict"] == verdict]:
            entries[verdict.replace("_", " ")] = axes.broken_barh(
                spans, (0, 1), transform=axes.get_xaxis_transform(), facecolor=colour, alpha=0.16
            )
    ticks = MaxNLocator(4, integer=True).tick_values(0, max(len(places) - 1, 1))
    shown = [int(tick) for tick in ticks if 0 <= tick < len(places)]
    axes.set_xticks(shown, [literal(windows[n].slice, 13) for n in shown])
    axes.set_xlim(-0.5, len(places) - 0.5)
    if windows[0].metric != "cost":
        in_percent(axes.yaxis)
    axes.figure.legend(
        entries.values(), entries, loc="outside lower center", ncols=4, columnspacing=1.0
    )
    return axes
