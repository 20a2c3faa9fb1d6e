"""Policies and their decisions, for the terminal."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from uq_cli.backend import HostArray
from uq_cli.policy.record import Policy
from uq_cli.policy.wording import describe
from uq_cli.spec import Header
from uq_cli.store.write.rows import Chunk, flatten
from uq_cli.text import printable

_STYLES = {"Policy": "bold", "Promised": "bold green", "Not promised": "bold yellow"}
_SHOWN = 10
_LEAST_SET = 12  # The width that a set's cell gets in any case.
_GAP = 2
# Left out of a table that is too wide, in this order.
_SPARE = ("confidence", "ood_score", "label")


def print_policy(console: Console, policy: Policy) -> None:
    for number, (title, lines) in enumerate(describe(policy).items()):
        console.print(Text("\n" * bool(number) + title, style=_STYLES[title]))
        for line in lines:
            wrapped = Text(printable(line)).wrap(console, max(console.width - 2, 20))
            for row, text in enumerate(wrapped):
                console.print(Text(("  " if row else "- ") + text.plain.rstrip()), soft_wrap=True)


def print_first_rows(
    console: Console, chunks: Iterable[Chunk], header: Header, class_names: HostArray | None
) -> None:
    """Takes every chunk, so that the tally is whole. Sets are lists of classes."""
    first: Chunk = {}
    for chunk in chunks:
        first = first or {name: c[:_SHOWN].copy() for name, c in flatten(chunk, header).items()}
    first.pop("set_size", None)
    if "reason" in first:
        reasons = first.pop("reason")
        first["decision"] = np.where(reasons == "", first["decision"], "abstain: " + reasons)

    def cell(column: str, value: Any) -> str:
        if column in ("prediction", "label") and class_names is not None and value >= 0:
            value = class_names[value]
        return printable(f"{value:.4g}" if column in numeric else str(value))

    sets = first.pop("set", None)
    numeric = {name for name, values in first.items() if values.dtype.kind == "f"} - {"id"}
    cells = {name: [cell(name, value) for value in c.tolist()] for name, c in first.items()}

    def room() -> int:
        widths = (max(map(cell_len, [name, *texts])) + _GAP for name, texts in cells.items())
        return console.width - sum(widths)

    for name in _SPARE:
        if room() < (-_GAP if sets is None else _LEAST_SET):
            cells.pop(name, None)
    if sets is not None:
        cells["set"] = [
            _listed([cell("label", k) for k in sorted(classes, key=top.__ne__)], room())
            for classes, top in zip(sets, first["prediction"].tolist(), strict=True)
        ]

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in cells:
        table.add_column(name, justify="right" if name in numeric else "left", overflow="fold")
    for decision, *row in zip(cells["decision"], *cells.values(), strict=True):
        table.add_row(*map(Text, row), style=None if decision == "accept" else "yellow")
    console.print(table)
    console.print()


def _listed(names: list[str], width: int) -> str:
    """As many as fit, and the number of the others."""
    for shown in range(min(len(names), max(width, 1)), 0, -1):
        text = ", ".join(names[:shown]) + (f" +{len(names) - shown}" if names[shown:] else "")
        if cell_len(text) <= width:
            break
    return text
