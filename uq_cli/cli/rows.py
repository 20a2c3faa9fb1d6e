"""Where the rows of `score` and `apply` go: to a file, a pipe or a table."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from uq_cli.cli.options import switch
from uq_cli.options import choose
from uq_cli.spec import Header, UqError

if TYPE_CHECKING:
    from uq_cli.cli.session import Stderr
    from uq_cli.store.source.source import Source
    from uq_cli.store.write.rows import Chunk

Out = Annotated[
    str | None,
    typer.Option("--out", "-o", metavar="FILE", help="Write .h5, .npz, .csv, .jsonl or .parquet."),
]
Format = Annotated[
    str | None,
    typer.Option(
        "--format",
        metavar="FORMAT",
        help="For stdout: table (default on a terminal), csv (default in a pipe) or jsonl.",
    ),
]
WriteNames = Annotated[bool, switch("--names", help="Write class names in place of their numbers.")]
RawText = Annotated[
    bool,
    switch(
        "--raw-text",
        help="In CSV, write text as it is. By default, text that a spreadsheet would run as a "
        "formula, such as the id -abc, gets an apostrophe in front.",
    ),
]

# Rows that went down a pipe cannot be taken back, so an input of up to this many values is checked
# whole first. For a larger one, `| head` would wait too long.
_CHECK_FIRST = 1 << 28


def destination(out: str | None, format: str | None) -> tuple[Path | None, str]:
    """The file, if any, and the format for stdout."""
    from uq_cli.store.write.rows import ROW_WRITERS

    path = None if out in (None, "-") else Path(out)
    usual = "table" if sys.stdout.isatty() and out is None else "csv"
    form = choose("format", format or usual, ["table", *ROW_WRITERS])
    if path and format and path.suffix.lower() != f".{form}":
        raise UqError(
            f"{path}: its suffix picks the format. Leave out --format, which is for stdout."
        )
    return path, form


def stream(
    form: str,
    chunks: Iterable["Chunk"],
    header: Header,
    unchecked: "Source | None",
    monitor: "Stderr",
    raw_text: bool = False,
) -> None:
    """Write rows to stdout. `unchecked` is their source, if its values are still to be checked."""
    from uq_cli.store.write.rows import ROW_WRITERS

    monitor.shows_progress &= not sys.stdout.isatty()
    if unchecked is not None and unchecked.header.size <= _CHECK_FIRST:
        for _ in unchecked.checked_blocks():
            pass
    ROW_WRITERS[form](sys.stdout, chunks, header, raw_text=raw_text)
    sys.stdout.flush()
