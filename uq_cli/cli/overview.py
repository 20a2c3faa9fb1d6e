"""Per-sample scores at a glance: each measure's range, and the most uncertain samples."""

import math
from collections.abc import Iterable

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from uq_cli.backend import HostArray
from uq_cli.pipeline.score_rows import TopRows, highest
from uq_cli.spec import Header
from uq_cli.store.write.rows import Chunk, flatten
from uq_cli.text import printable

_SHOWN = 5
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

    def cells(self) -> list[str]:
        values = (self.low, self.sum / self.rows, self.high) if self.rows else (math.nan,) * 3
        return [f"{value:.4g}" for value in values]


def print_overview(
    console: Console,
    chunks: Iterable[Chunk],
    header: Header,
    measures: list[str],
    class_names: HostArray | None,
) -> None:
    ranked_by = next((name for name in _RANK_BY if name in measures), measures[0])
    ranges = {name: _Range() for name in measures}
    top = TopRows(ranked_by, _SHOWN)
    for chunk in chunks:
        rows = flatten(chunk, header)
        for name, seen in ranges.items():
            seen.add(rows[name])
        top.add(rows)

    summary = _table(["measure"], ["min", "mean", "max"])
    for name, seen in ranges.items():
        summary.add_row(Text(printable(name)), *seen.cells())
    console.print(summary, "")

    first = highest(top.rows(), ranked_by, _SHOWN)
    print_samples(console, first, list(dict.fromkeys([ranked_by, *measures])), class_names)


def print_samples(
    console: Console, rows: Chunk, measures: list[str], class_names: HostArray | None
) -> None:
    """`rows` are in the order of the first of `measures`."""
    places = [name for name in rows if name not in measures]
    shown = measures if len(measures) <= _MOST_MEASURES else measures[:1]
    samples = _table(places, shown)
    for row in range(len(rows["index"])):
        cells = [_cell(name, rows[name][row], class_names) for name in places]
        samples.add_row(*cells, *(f"{rows[name][row]:.4g}" for name in shown))
    console.print(Text(f"Most uncertain, by {printable(measures[0])}", style="bold"))
    console.print(samples)


def _cell(column: str, value: np.generic, class_names: HostArray | None) -> Text:
    shown = value.item()
    if class_names is not None and column in ("prediction", "label") and int(shown) >= 0:
        shown = class_names[int(shown)]
    return Text(printable(str(shown)))


def _table(left: list[str], right: list[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in (*left, *right):
        table.add_column(
            Text(printable(name)), justify="left" if name in left else "right", overflow="fold"
        )
    return table
