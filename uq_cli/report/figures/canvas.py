"""The look that all figures share, and a figure as the bytes of a file."""

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure

from uq_cli.text import printable

# Okabe and Ito's colours, which colour-blind readers can tell apart, and then darker ones.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#5d3a9b", "#8c510a")
INK, GREY, FAINT = "#1f2933", "#7b8794", "#e4e7eb"
WIDTH, HEIGHT = 4.4, 3.4  # Inches. At a phone's width the text is still legible.

_STYLE: dict[str, Any] = {
    "font.size": 9.5,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "grid.linewidth": 0.6,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "xtick.labelsize": 8.5,
    "ytick.labelsize": 8.5,
    "legend.fontsize": 8.5,
    "legend.edgecolor": "none",
    "lines.linewidth": 1.6,
    "savefig.dpi": 200,
    "svg.fonttype": "none",  # Text stays text, so the viewer's fonts cover any alphabet.
    "svg.hashsalt": "uq",  # With no date either, the same report gives the same bytes.
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
}
_UNDATED: dict[str, dict[str, None]] = {
    "svg": dict.fromkeys(("Date", "Creator", "Format", "Type")),
    "pdf": {"CreationDate": None},
}
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@contextmanager
def styled() -> Iterator[None]:
    """Use uq's style and not the user's matplotlibrc, which might pass their names to TeX."""
    with matplotlib.style.context(["default", _STYLE]):
        yield


def literal(text: str, most: int = 32) -> str:
    """Users' text, cut to fit, and never read as mathematics or as a hidden legend entry."""
    text = printable(text)
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"
    return (f" {text}" if text.startswith("_") else text).replace("$", r"\$")


def canvas(title: str, x: str = "", y: str = "", height: float = HEIGHT) -> tuple[Figure, Axes]:
    figure = Figure((WIDTH, height), layout="constrained")
    axes = figure.add_subplot(xlabel=literal(x, 52), ylabel=literal(y, 34))
    figure.suptitle(literal(title, 44), x=0.01, ha="left", size=10, weight="bold")
    return figure, axes


def stamp(figure: Figure, text: str) -> None:
    figure.text(0.005, 0.01, text, size=7.5, color=GREY, va="bottom")


def in_percent(*scales: Axis) -> None:
    for axis in scales:
        axis.set_major_formatter(lambda share, _: f"{100 * share:g}%")


def power_of_ten(exponent: float, _: object = None) -> str:
    """A tick's text, for an axis that holds logarithms."""
    if abs(exponent) <= 2:
        return f"{math.pow(10, exponent):g}"
    return f"10{f'{exponent:.0f}'.translate(_RAISED)}"


def legend(axes: Axes, entries: Sequence[tuple[Artist, str]], place: Any) -> None:
    handles, labels = zip(*entries, strict=True)
    box = axes.legend(handles, labels, loc=place, handlelength=1.4, borderaxespad=0.3)
    box.set_in_layout(False)  # Long names may not squeeze the axes.


def to_bytes(figure: Figure, format: str) -> bytes:
    for axes in figure.axes:
        for shading in axes.collections:
            if isinstance(shading, ContourSet):  # As paths, a few would fill a page's 3 MB.
                shading.set_rasterized(format == "svg")
    file = io.BytesIO()
    figure.savefig(file, format=format, metadata=_UNDATED.get(format))
    return file.getvalue()
