"""`uq train`."""

from typing import Annotated

import typer

from uq_cli.cli import options
from uq_cli.cli.command import UqCommand
from uq_cli.cli.session import session
from uq_cli.options import fields_of
from uq_cli.train.options import EDL_ONLY, ENSEMBLE_ONLY, TrainOptions

app = typer.Typer(
    no_args_is_help=True,
    help="""Train a model, and save its outputs for `uq score` and `uq eval`.

    The default data, scikit-learn's digits, needs no download.

    Example:
      uq train edl --beta 0.5
      uq train ensemble --data fashion-mnist --classes 0-5
    """,
)

Out = Annotated[
    str | None,
    typer.Option("--out", "-o", metavar="DIR", help="Default: a new numbered folder under runs/."),
]
Resume = Annotated[
    bool, options.switch("--resume", help="Continue the run in --out, or the newest under runs/.")
]
Member = Annotated[
    int | None,
    options.option("Method", "--member", "I", "Train only member I, from 0: one job of an array."),
]


def _common(
    data_dir: options.DataDir = None,
    out: Out = None,
    resume: Resume = False,
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> None:
    """Its parameters are the flags of both commands that do not change the result."""


def _train(kind: str, context: typer.Context) -> None:
    import uq_cli

    with session(context.params["quiet"]) as monitor:
        print(uq_cli.fit(kind, **options.keywords(context, monitor)).eval_command)


@app.command(cls=UqCommand)
@options.taking(
    fields_of(TrainOptions, without=ENSEMBLE_ONLY), _common, options.DEVICE, options.ALLOW
)
def edl(context: typer.Context) -> None:
    """Train an evidential network, by VI-EDL or another --method.

    The last line printed is the `uq eval` command to run next.

    Example:
      uq train edl --beta 0.5
      uq train edl --method natpn --runs 3 --ood fog
    """
    _train("edl", context)


@app.command(cls=UqCommand)
@options.taking(fields_of(TrainOptions, without=EDL_ONLY), _common, options.DEVICE, options.ALLOW)
def ensemble(context: typer.Context, member: Member = None) -> None:
    """Train a deep ensemble.

    The last line printed is the `uq eval` command to run next.

    Example:
      uq train ensemble --members 5
      uq train ensemble --members 1 --keep features
      uq train ensemble --data my_data.npz --ood other.npz
    """
    _train("ensemble", context)
