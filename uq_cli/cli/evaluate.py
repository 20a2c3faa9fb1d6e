"""`uq eval`."""

from typing import Annotated

import typer

from uq_cli.cli import options
from uq_cli.cli.reporting import Ood, Shifted, main_option, report, reporting
from uq_cli.report.options import REPORTING


@options.taking(reporting, REPORTING)
def evaluate(
    context: typer.Context,
    id: Annotated[
        str,
        main_option(
            "--id", "SET", "In-distribution outputs: a path, a bare name, or a quoted glob."
        ),
    ],
    ood: Ood = None,
    shifted: Shifted = None,
    require: Annotated[
        list[str] | None,
        main_option(
            "--require",
            "GATE",
            "Exit with 1 unless '[SLICE/][SET/][MEASURE/]METRIC>=X' (or <=X) holds. Repeatable.",
        ),
    ] = None,
) -> None:
    """Rank the measures by how well they detect mistakes and OOD data.

    Mistakes need labels for the --id set.

    Example:
      uq eval --id cifar10 --ood svhn
      uq eval --id cifar10 --ood svhn --rule all -o report.html
      uq eval --id cifar10 --ood svhn --require 'svhn/auroc>=0.95'
      uq eval --dir sample_data/intents --id test --by domain
    """
    import uq_cli

    report(context, uq_cli.evaluate)
