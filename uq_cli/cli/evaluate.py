"""`uq eval`."""

from typing import Annotated

import typer

from uq_cli.cli import options
from uq_cli.cli.reporting import report, reporting
from uq_cli.options import SCORING


@options.taking(reporting, SCORING)
def evaluate(
    context: typer.Context,
    id: Annotated[
        str,
        typer.Option(
            "--id",
            metavar="SET",
            help="In-distribution outputs: a path, a bare name, or a quoted glob of members.",
            show_default=False,
        ),
    ],
    ood: Annotated[
        list[str] | None,
        typer.Option("--ood", metavar="SET", help="Out-of-distribution outputs. Repeatable."),
    ] = None,
    require: Annotated[
        list[str] | None,
        typer.Option(
            "--require",
            metavar="GATE",
            help="Exit with 1 unless '[SET/][MEASURE/]METRIC>=X' (or <=X) holds. Repeatable.",
        ),
    ] = None,
) -> None:
    """Rank the measures by how well they detect mistakes and OOD data.

    Mistakes need labels for the --id set.

    Example:
      uq eval --id cifar10 --ood svhn
      uq eval --id cifar10 --ood svhn --rule all -o report.html
      uq eval --id cifar10 --ood svhn --require 'svhn/auroc>=0.95'
    """
    import uq_cli

    report(context, uq_cli.evaluate)
