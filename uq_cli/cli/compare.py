"""`uq compare`."""

from typing import Annotated

import typer

from uq_cli.cli import options
from uq_cli.cli.reporting import report, reporting
from uq_cli.options import SCORING


@options.taking(reporting, SCORING)
def compare(
    context: typer.Context,
    dirs: Annotated[
        list[str],
        typer.Argument(
            metavar="DIR DIR...",
            help="Folders with one file per set, as uq train writes. The first is the baseline.",
            show_default=False,
        ),
    ],
    id: Annotated[
        str,
        typer.Option(
            "--id",
            metavar="SET",
            help="The in-distribution set's name in each folder.",
            show_default=False,
        ),
    ],
    ood: Annotated[
        list[str] | None,
        typer.Option("--ood", metavar="SET", help="An out-of-distribution set's name. Repeatable."),
    ] = None,
    fail_on_regression: Annotated[
        bool,
        options.switch(
            "--fail-on-regression",
            help="Exit with 1 if a run's accuracy, or its AUROC on an OOD set, is worse than the "
            "baseline's by significantly more than the margin.",
        ),
    ] = False,
    margin: Annotated[
        float,
        typer.Option(
            "--margin",
            metavar="X",
            help="The loss that --fail-on-regression allows, as a fraction. Default: 0.01.",
        ),
    ] = 0.01,
) -> None:
    """Test whether runs are better or worse than a baseline.

    Each run is judged by its default score, unless measures are selected.

    Example:
      uq compare sample_data sample_data/vi_edl --id cifar10 --ood svhn
      uq compare released candidate --id val --ood far --fail-on-regression
    """
    from uq_cli.api.compare import compare

    report(context, compare)
