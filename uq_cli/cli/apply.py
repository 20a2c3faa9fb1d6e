"""`uq apply`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from uq_cli.cli import options, rows
from uq_cli.cli.options import Files
from uq_cli.cli.session import session
from uq_cli.options import DECIDING, Options
from uq_cli.spec import Header
from uq_cli.text import count, printable

if TYPE_CHECKING:
    from uq_cli.backend import HostArray
    from uq_cli.store.write.rows import Chunk

_SHOWN_ROWS = 10
_LEAST_SET_WIDTH = 12
_COLUMN_GAP = 2
_DROPPED_IF_TOO_WIDE = ("confidence", "ood_score", "label")  # In this order.


@options.taking(DECIDING)
def apply(
    context: typer.Context,
    policy: Annotated[
        str,
        typer.Argument(metavar="POLICY", help="A file from `uq calibrate`.", show_default=False),
    ],
    files: Files,
    out: rows.Out = None,
    format: rows.Format = None,
    group: Annotated[
        int | None,
        options.option("Input", "--group", "I", "The group to use. Default: the policy's."),
    ] = None,
    raw_text: rows.RawText = False,
    quiet: options.Quiet = False,
) -> None:
    """Accept or abstain on each sample, by a policy from `uq calibrate`.

    With labels, it also reports the risk reached. It warns if the data seems to have shifted.

    Example:
      uq apply policy.json svhn.h5
      uq apply policy.json cifar10_noise.h5 -o decisions.csv
    """
    from uq_cli.pipeline.decisions import SET_FORMS, open_decisions, set_form
    from uq_cli.store.write.scores import write_scores

    with session(quiet) as monitor:
        path, form = rows.destination(out, format)
        shared = Options.of(options.keywords(context, monitor))
        with open_decisions(policy, files, group, path, shared) as table:
            header, source = table.header, table.source
            chunks = table.chunks(set_form(path) if path else SET_FORMS[form])
            if path:
                write_scores(path, chunks, table, raw_text=raw_text)
                print(*table.tally.lines(), sep="\n", flush=True)
                monitor.note(f"wrote {path}: {count(table.tally.reached.rows, 'row')}")
            elif form == "table":
                _print_first_rows(Console(), chunks, header, source.class_names)
                print(*table.tally.lines(), sep="\n", flush=True)
                monitor.note("For every row, pipe this or add -o decisions.csv.")
            else:
                rows.stream(form, chunks, header, source, monitor, raw_text)
                for line in table.tally.lines():
                    monitor.note(line)


def _print_first_rows(
    console: Console, chunks: Iterable["Chunk"], header: Header, class_names: "HostArray | None"
) -> None:
    """Reads every chunk, so that the tally is complete. Sets must be lists of classes."""
    import numpy as np
    from rich.table import Table

    from uq_cli.store.write.rows import flatten

    first: Chunk = {}
    for chunk in chunks:
        first = first or {n: c[:_SHOWN_ROWS].copy() for n, c in flatten(chunk, header).items()}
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
        widths = (max(map(cell_len, [name, *texts])) + _COLUMN_GAP for name, texts in cells.items())
        return console.width - sum(widths)

    for name in _DROPPED_IF_TOO_WIDE:
        if room() < (-_COLUMN_GAP if sets is None else _LEAST_SET_WIDTH):
            cells.pop(name, None)
    if sets is not None:
        cells["set"] = [
            _fit_names([cell("label", k) for k in sorted(classes, key=top.__ne__)], room())
            for classes, top in zip(sets, first["prediction"].tolist(), strict=True)
        ]

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in cells:
        table.add_column(name, justify="right" if name in numeric else "left", overflow="fold")
    for decision, *row in zip(cells["decision"], *cells.values(), strict=True):
        table.add_row(*map(Text, row), style=None if decision == "accept" else "yellow")
    console.print(table)
    console.print()


def _fit_names(names: list[str], width: int) -> str:
    """As many names as fit in `width` terminal cells, and the number of the others."""
    for shown in range(min(len(names), max(width, 1)), 0, -1):
        text = ", ".join(names[:shown]) + (f" +{len(names) - shown}" if names[shown:] else "")
        if cell_len(text) <= width:
            break
    return text
