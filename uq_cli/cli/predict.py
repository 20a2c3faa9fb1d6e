"""`uq predict`."""

from typing import Annotated

import typer

from uq_cli.cli import options
from uq_cli.cli.options import option
from uq_cli.cli.session import session
from uq_cli.train.options import PREDICTING


@options.taking(PREDICTING, options.DEVICE, options.ALLOW)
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
    split: Annotated[
        str, option("Data", "--split", "SPLIT", "test (default), val or train.")
    ] = "test",
    mc_samples: Annotated[
        int | None,
        option("MC dropout", "--mc-samples", "N", "Keep dropout on, and save N passes as members."),
    ] = None,
    seed: Annotated[
        int, option("MC dropout", "--seed", "N", "Seed for every random draw. Default: 0.")
    ] = 0,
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
    method: Annotated[
        str | None,
        typer.Option("--method", metavar="NAME", help="Needed again if it was your own code."),
    ] = None,
    quiet: options.Quiet = False,
) -> None:
    """Save a trained run's outputs on more data.

    It prints the paths of the files.

    Example:
      uq predict runs/1 --data fog:3 --data my_images/
      uq predict runs/1 --mc-samples 20 --out mc
    """
    import uq_cli

    with session(quiet) as monitor:
        for path in uq_cli.predict(**options.keywords(context, monitor)):
            print(path)
