"""`uq predict`."""

from typing import Annotated

import typer

from uq_cli.cli import options
from uq_cli.cli.options import option
from uq_cli.cli.session import session
from uq_cli.train.options import PREDICTING


@options.taking(PREDICTING, options.DEVICE)
def predict(
    context: typer.Context,
    run: Annotated[str, typer.Argument(metavar="RUN", help="A folder that `uq train` made.")],
    data: Annotated[
        list[str],
        option("Data", "--data", "NAME", "A data set, file, image folder or shift. Repeatable."),
    ],
    split: Annotated[
        str, option("Data", "--split", "SPLIT", "test (default), val or train.")
    ] = "test",
    keep: Annotated[
        list[str] | None,
        option("Data", "--keep", "ARRAY", "Also save features (the backbone's) or inputs."),
    ] = None,
    data_dir: options.DataDir = None,
    out: Annotated[
        str | None,
        typer.Option("--out", "-o", metavar="PATH", help="A folder or an .h5 file. Default: RUN."),
    ] = None,
    overwrite: options.Overwrite = False,
    model: Annotated[
        str | None,
        typer.Option("--model", metavar="MODEL", help="Needed again if it was your own code."),
    ] = None,
    quiet: options.Quiet = False,
) -> None:
    """Save a trained run's outputs on more data.

    It prints the paths of the files.

    Example:
      uq predict runs/1 --data fog:3 --data my_images/
    """
    import uq_cli

    with session(quiet) as monitor:
        for path in uq_cli.predict(**options.keywords(context, monitor)):
            print(path)
