"""`uq train`."""

import typer

from uq_cli.cli import options
from uq_cli.cli.command import UqCommand, UqGroup
from uq_cli.cli.session import session
from uq_cli.train.options import EDL_ONLY, ENSEMBLE_ONLY, FITTING

app = typer.Typer(
    cls=UqGroup,
    no_args_is_help=True,
    help="""Train a model, and save its outputs for `uq score` and `uq eval`.

    The default data, scikit-learn's digits, needs no download.

    Example:
      uq train edl --beta 0.5
      uq train ensemble --data fashion-mnist --classes 0-5
    """,
)


def _without(names: tuple[str, ...]) -> options.Fields:
    return {name: field for name, field in FITTING.items() if name not in names}


def _train(kind: str, context: typer.Context) -> None:
    import uq_cli

    with session(context.params["quiet"]) as monitor:
        print(uq_cli.fit(kind, **options.keywords(context, monitor)).eval_command)


@app.command(cls=UqCommand)
@options.taking(_without((*ENSEMBLE_ONLY, "member")))
def edl(context: typer.Context) -> None:
    """Train an evidential network, by VI-EDL or another --method.

    The last line printed is the `uq eval` command to run next.

    Example:
      uq train edl --beta 0.5
      uq train edl --method natpn --runs 3 --ood fog
    """
    _train("edl", context)


@app.command(cls=UqCommand)
@options.taking(_without(EDL_ONLY))
def ensemble(context: typer.Context) -> None:
    """Train a deep ensemble.

    The last line printed is the `uq eval` command to run next.

    Example:
      uq train ensemble --members 5
      uq train ensemble --members 1 --keep features
      uq train ensemble --data my_data.npz --ood other.npz
    """
    _train("ensemble", context)
