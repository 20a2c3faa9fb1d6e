"""The look that all figures share, and a figure as the bytes of a file."""

import io
import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure

from uq_cli.spec import warn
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


class Plot(NamedTuple):
    name: tuple[str, ...]  # The parts of its file's name.
    title: str
    axes: Axes
    is_group_0: bool = False  # It shows only the first of several groups.


class Section(NamedTuple):
    title: str
    caption: str
    plots: Iterable[Plot]  # Drawn as they are taken, to hold one at a time. There may be none.


@contextmanager
def styled() -> Iterator[None]:
    """Use uq's style and not the user's matplotlibrc, which might pass their names to TeX."""
    with matplotlib.style.context(["default", _STYLE]):
        yield


@contextmanager
def one_warning_for_missing_letters(formats: Iterable[str]) -> Iterator[None]:
    """matplotlib warns once per letter. An SVG needs no warning: it uses the viewer's fonts."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph .* missing")
        yield
    others = [found for found in caught if not str(found.message).startswith("Glyph ")]
    for found in others:
        warnings.warn(found.message, found.category, stacklevel=1)
    if len(others) < len(caught) and set(formats) - {"svg"}:
        warn("the figures' font lacks some letters of your names. --plot-format svg shows them.")


def literal(text: str, most: int = 32) -> str:
    """Users' text, cut to fit, and never read as mathematics or as a hidden legend entry."""
    text = printable(text)
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"
    return (f" {text}" if text.startswith("_") else text).replace("$", r"\$")


def canvas(title: str, x: str = "", y: str = "", height: float = HEIGHT) -> Axes:
    figure = Figure((WIDTH, height), layout="constrained")
    axes = figure.add_subplot(xlabel=literal(x, 52), ylabel=literal(y, 34))
    figure.suptitle(literal(title, 44), x=0.01, ha="left", size=10, weight="bold")
    return axes


def in_percent(*scales: Axis) -> None:
    for axis in scales:
        axis.set_major_formatter(lambda share, _: f"{100 * share:g}%")


def power_of_ten(exponent: float, _: object = None) -> str:
    """A tick's text, for an axis that holds logarithms."""
    if abs(exponent) <= 2:
        return f"{math.pow(10, exponent):g}"
    return f"10{f'{exponent:.0f}'.translate(_RAISED)}"


def legend(axes: Axes, place: Any = "best", **entries: Any) -> None:
    box = axes.legend(loc=place, handlelength=1.4, borderaxespad=0.3, **entries)
    box.set_in_layout(False)  # Long names may not squeeze the axes.


def to_files(plot: Plot, formats: Iterable[str]) -> dict[str, bytes]:
    """The figure in each format."""
    figure, files = plot.axes.figure.figure, {}
    if plot.is_group_0:
        figure.text(0.005, 0.01, "group 0", size=7.5, color=GREY, va="bottom")
    for format in formats:
        for shading in plot.axes.collections:
            if isinstance(shading, ContourSet):  # As paths, a few would fill a page's 3 MB.
                shading.set_rasterized(format == "svg")
        file = io.BytesIO()
        figure.savefig(file, format=format, metadata=_UNDATED.get(format))
        files[format] = file.getvalue()
    return files
