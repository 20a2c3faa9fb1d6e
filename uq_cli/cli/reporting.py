"""What `eval`, `compare` and `monitor` share: their options, their output and their exit code."""

import re
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from uq_cli.cli import options
from uq_cli.cli.options import option
from uq_cli.cli.session import session
from uq_cli.text import printable

if TYPE_CHECKING:
    from uq_cli.report.base import BaseReport

main_option = partial(option, "Options")  # In the help's first panel.

Ood = Annotated[
    list[str] | None,
    main_option(
        "--ood",
        "SET",
        "Out-of-distribution outputs, a family to average as in near=cifar100,tinyimagenet, or a "
        "shift such as noise, for all its strengths. Repeatable.",
    ),
]
Shifted = Annotated[
    list[str] | None,
    main_option(
        "--shifted", "SET", "As --ood, for a set of the same classes: its labels give its accuracy."
    ),
]


def reporting(
    out: Annotated[
        list[str] | None,
        typer.Option(
            "--out",
            "-o",
            metavar="FILE",
            help="Also write .html, .json, .csv, .md, .tex, .txt or .xml (JUnit). Repeatable.",
        ),
    ] = None,
    format: Annotated[
        str,
        main_option("--format", "FORMAT", "table (default), json, csv, md, latex or junit."),
    ] = "table",
    quiet: options.Quiet = False,
) -> None:
    """Where a report goes. `options.taking` adds these to a command."""


def report(context: typer.Context, workflow: Callable[..., "BaseReport"]) -> None:
    """Run `workflow` with the command's options, print its result, and name each failed gate."""
    from uq_cli.report.render import choose_format
    from uq_cli.report.render.terminal import print_summary

    with session(context.params["quiet"]) as monitor:
        given = options.keywords(context, monitor)
        form, metric = choose_format(given.pop("format")), given.get("metric")
        given["out"] = [path for path in given.get("out", ()) if path != "-"]
        record = workflow(**given)
        for path in given["out"]:
            monitor.note(f"wrote {path}")
        console = Console()
        if sys.stdout.isatty() and sys.stderr.isatty() and form != "json":
            record = replace(record, warnings=())  # They are on the screen already.
        if form == "table" and console.is_terminal:
            print_summary(console, record.summary(metric))
        else:
            pieces = record.pieces(form, metric)
            if sys.stdout.isatty():
                pieces = ("\n".join(map(printable, piece.split("\n"))) for piece in pieces)
            sys.stdout.writelines(pieces)
    # Outside the session, so that a closed pipe cannot turn a failure into exit code 0.
    for verdict in record.gates:
        if not verdict.passed:
            # In quotes, since "failed: no shift" would say the opposite.
            gate = verdict.gate if re.search("[<>]=", verdict.gate) else f"'{verdict.gate}'"
            monitor.say("failed", "bold red", f"{gate}: {verdict.message}")
    raise typer.Exit(0 if record.passed else 1)
