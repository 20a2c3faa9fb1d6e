"""`uq samples`."""

import shlex
from typing import Annotated

import typer

from uq_cli.cli import options
from uq_cli.cli.session import session
from uq_cli.text import count


@options.taking()
def samples(
    dir: Annotated[str, typer.Argument(metavar="DIR", help="The folder to copy into.")],
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> None:
    """Copy real outputs into a folder, to try uq on.

    They are an ensemble's on CIFAR-10 and SVHN, an intent classifier's, and a language model's log.

    Example:
      uq samples demo && uq eval --dir demo --id cifar10 --ood svhn
    """
    from uq_cli.api.samples import samples

    with session(quiet) as monitor:
        copies = samples(dir, overwrite=overwrite)
        monitor.note(f"{count(len(copies), 'file')} in {dir}. Try:")
        monitor.note(f"uq eval --dir {shlex.quote(dir)} --id cifar10 --ood svhn")
