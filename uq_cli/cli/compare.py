"""`uq compare`."""

from typing import Annotated

import typer

from uq_cli.cli import options
from uq_cli.cli.reporting import Ood, Shifted, main_option, report, reporting
from uq_cli.report.options import REPORTING


@options.taking(reporting, REPORTING)
def compare(
    context: typer.Context,
    dirs: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN RUN...",
            help="Each is NAME=FOLDER@SCORE, or just a folder with one file per set, as uq train "
            "writes. A glob of folders is one run's seeds, and a file is a run's ID set. The "
            "first run is the baseline.",
            show_default=False,
        ),
    ],
    id: Annotated[
        str | None, main_option("--id", "SET", "The in-distribution set in each folder.")
    ] = None,
    ood: Ood = None,
    shifted: Shifted = None,
    fail_on_regression: Annotated[
        bool,
        options.switch(
            "--fail-on-regression",
            help="Exit with 1 if a run loses more than the margin in accuracy, also under shift, "
            "or in AUROC on an OOD set. A class or a slice fails if that loss is significant, "
            "and so does the ROC AUC of two classes. With --costs, a significant rise in cost "
            "fails in place of accuracy.",
        ),
    ] = False,
    margin: Annotated[
        float, main_option("--margin", "X", "The loss to allow, as a fraction. Default: 0.01.")
    ] = 0.01,
) -> None:
    """Test whether runs are better or worse than a baseline.

    Each run is judged by its default score, unless it names one or measures
    are selected.

    Example:
      uq compare sample_data sample_data/vi_edl --id cifar10 --ood svhn
      uq compare released candidate --id val --ood far --fail-on-regression
      uq compare MSP=softmax@msp EDL=edl --id test --ood near=a,b --ood far=c
      uq compare one Laplace=one@laplace:epkl --id test --reference train
    """
    from uq_cli.api.compare import compare

    report(context, compare)
