"""Scores and decisions at a glance, for a terminal."""

import math
from collections.abc import Iterable

import numpy as np
from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from uq_cli.backend import HostArray
from uq_cli.pipeline.score_rows import highest
from uq_cli.spec import Header
from uq_cli.store.write.rows import Chunk, flatten
from uq_cli.text import printable

_SHOWN_SCORES = 5
_SHOWN_DECISIONS = 10
_LEAST_SET_WIDTH = 12
_COLUMN_GAP = 2
_DROPPED_IF_TOO_WIDE = ("confidence", "ood_score", "label")  # In this order.
_MOST_MEASURES = 3  # Shown per sample. More would not fit in 80 columns.
# The default score, under each of its names. Without it the first column ranks the samples.
_RANK_BY = ("vacuity", "variance", "entropy", "log_total_12", "log_bayes_2", "log_total_22")


class _Range:
    """The least, mean and greatest of the scores that are not NaN."""

    def __init__(self) -> None:
        self.low, self.high, self.sum, self.rows = math.inf, -math.inf, 0.0, 0

    def add(self, scores: HostArray) -> None:
        scores = scores[~np.isnan(scores)]
        self.low, self.high = scores.min(initial=self.low), scores.max(initial=self.high)
        with np.errstate(all="ignore"):
            self.sum += scores.sum()
        self.rows += len(scores)

    def figures(self) -> tuple[float, ...]:
        return (self.low, self.sum / self.rows, self.high) if self.rows else (math.nan,) * 3


def print_overview(
    chunks: Iterable[Chunk], header: Header, measures: list[str], class_names: HostArray | None
) -> None:
    ranked_by = next((name for name in _RANK_BY if name in measures), measures[0])
    ranges = {name: _Range() for name in measures}
    top: list[Chunk] = []
    for chunk in chunks:
        rows = flatten(chunk, header)
        for name, seen in ranges.items():
            seen.add(rows[name])
        top = [highest([*top, rows], ranked_by, _SHOWN_SCORES)]

    figures = np.array([seen.figures() for seen in ranges.values()]).T
    summary = {
        "measure": np.array(measures),
        **dict(zip(("min", "mean", "max"), figures, strict=True)),
    }
    _print_table(summary, None)
    print()
    print_samples(top[0], list(dict.fromkeys([ranked_by, *measures])), class_names)


def print_samples(rows: Chunk, measures: list[str], class_names: HostArray | None) -> None:
    """`rows` are in the order of the first of `measures`."""
    shown = measures if len(measures) <= _MOST_MEASURES else measures[:1]
    names = [name for name in rows if name not in measures] + shown
    Console().print(Text(f"Most uncertain, by {printable(measures[0])}", style="bold"))
    _print_table({name: rows[name] for name in names}, class_names)


def print_first_rows(
    chunks: Iterable[Chunk], header: Header, class_names: HostArray | None
) -> None:
    """The first decisions. It reads every chunk, so that the tally is complete."""
    first: Chunk = {}
    for chunk in chunks:
        first = first or {n: c[:_SHOWN_DECISIONS].copy() for n, c in flatten(chunk, header).items()}
    first.pop("set_size", None)
    if "reason" in first:
        reasons = first.pop("reason")
        first["decision"] = np.where(reasons == "", first["decision"], "abstain: " + reasons)
    sets = first.pop("set", None)

    def room() -> int:
        cells = ([name, *_texts(name, values, class_names)] for name, values in first.items())
        return Console().width - sum(max(map(cell_len, texts)) + _COLUMN_GAP for texts in cells)

    for name in _DROPPED_IF_TOO_WIDE:
        if room() < (-_COLUMN_GAP if sets is None else _LEAST_SET_WIDTH):
            first.pop(name, None)
    if sets is not None:
        pairs = zip(sets, first["prediction"].tolist(), strict=True)
        ordered = (np.array(sorted(classes, key=top.__ne__)) for classes, top in pairs)
        first["set"] = np.array([_fit(_texts("label", s, class_names), room()) for s in ordered])
    _print_table(first, class_names)
    print()


def _fit(names: list[str], width: int) -> str:
    """As many names as fit in `width` terminal cells, and the number of the others."""
    for shown in range(min(len(names), max(width, 1)), 0, -1):
        text = ", ".join(names[:shown]) + (f" +{len(names) - shown}" if names[shown:] else "")
        if cell_len(text) <= width:
            break
    return text


def _is_score(name: str, values: HostArray) -> bool:
    return values.dtype.kind == "f" and name != "id"


def _texts(name: str, values: HostArray, class_names: HostArray | None) -> list[str]:
    items = values.tolist()
    if class_names is not None and name in ("prediction", "label") and values.dtype.kind == "i":
        items = [class_names[k] if k >= 0 else k for k in items]
    return [f"{item:.4g}" if _is_score(name, values) else printable(str(item)) for item in items]


def _print_table(columns: Chunk, class_names: HostArray | None) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name, values in columns.items():
        side: JustifyMethod = "right" if _is_score(name, values) else "left"
        table.add_column(Text(printable(name)), justify=side, overflow="fold")
    texts = (_texts(name, values, class_names) for name, values in columns.items())
    for number, row in enumerate(zip(*texts, strict=True)):
        abstains = "decision" in columns and columns["decision"][number] != "accept"
        table.add_row(*map(Text, row), style="yellow" if abstains else None)
    Console().print(table)
