"""`uq predict`."""

from typing import Annotated

import typer

from uq_cli.cli import options
from uq_cli.cli.options import option
from uq_cli.cli.session import session
from uq_cli.train.options import PREDICTING


@options.taking(PREDICTING)
def predict(
    context: typer.Context,
    run: Annotated[str, typer.Argument(metavar="RUN", help="A folder that `uq train` made.")],
    data: Annotated[
        list[str] | None,
        option(
            "Data",
            "--data",
            "NAME",
            "A data set, file, image folder, shift, or held-out. Repeatable. "
            "Default: the run's test and OOD sets.",
        ),
    ] = None,
) -> None:
    """Save a trained run's outputs on more data.

    It prints the paths of the files.

    Example:
      uq predict runs/1 --data fog:3 --data my_images/
      uq predict runs/1 --mc-samples 20 --out mc
    """
    import uq_cli

    with session(context.params["quiet"]) as monitor:
        for path in uq_cli.predict(**options.keywords(context, monitor)):
            print(path)
