"""`uq convert`."""

from typing import Annotated

import typer

from uq_cli.cli import options
from uq_cli.cli.options import Files
from uq_cli.cli.session import session
from uq_cli.options import CONVERTING


@options.taking(CONVERTING)
def convert(
    context: typer.Context,
    files: Files,
    out: Annotated[
        str,
        typer.Option(
            "--out", "-o", metavar="FILE", help="The .h5 file to write.", show_default=False
        ),
    ],
    quiet: options.Quiet = False,
) -> None:
    """Write any input as one standard HDF5 file.

    It holds the outputs, labels and the rest, and needs no options to read.

    Example:
      uq convert 'member_*.npy' --labels targets.npy -o test.h5
      uq convert 'batch_*.pt' --join samples -o test.h5
      uq convert test --posterior laplace --reference train -o ensemble.h5
    """
    from uq_cli.api.convert import convert

    with session(quiet) as monitor:
        given = options.keywords(context, monitor)
        convert(given.pop("files"), **given)
