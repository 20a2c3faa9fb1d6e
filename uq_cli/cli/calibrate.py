"""`uq calibrate`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from uq_cli.cli import options
from uq_cli.cli.options import Files
from uq_cli.cli.session import session
from uq_cli.policy.goals import CALIBRATE_OPTIONS
from uq_cli.spec import UqError
from uq_cli.text import printable

_STYLES = {"Policy": "bold", "Promised": "bold green"}


@options.taking(CALIBRATE_OPTIONS)
def calibrate(
    context: typer.Context,
    files: Files,
    out: Annotated[
        str | None,
        typer.Option("--out", "-o", metavar="FILE", help="Save the policy as .json; - for stdout."),
    ] = None,
    quiet: options.Quiet = False,
) -> None:
    """Fit a policy on held-out outputs: when to abstain, with a guarantee.

    It exits with 1, and writes nothing, if the data does not support the promise.

    Example:
      uq calibrate cifar10.h5 --max-risk 0.02 --measure auto -o policy.json
      uq calibrate val.parquet --max-risk 0.1 --by domain -o policy.json
      uq calibrate credit/val --costs miss=15,false_alarm=1 --budget 0.1
      uq calibrate cifar10.h5 --accept-id 0.95 --coverage 0.99 -o policy.json
    """
    from uq_cli.api.calibrate import calibrate
    from uq_cli.policy.certify import NotCertified
    from uq_cli.policy.state import state_path
    from uq_cli.policy.wording import describe

    with session(quiet) as monitor:
        given = options.keywords(context, monitor)
        given["out"] = None if out == "-" else out
        if out == "-" and "reference" in given:
            raise UqError("a detector's state is saved beside the policy, so give -o policy.json.")
        try:
            policy = calibrate(given.pop("files"), **given)
        except NotCertified as refusal:
            stale = f", so {out} is unchanged" if out and os.path.exists(out) else ""
            monitor.say("not certified", "bold red", f"{refusal} No policy was written{stale}.")
            raise typer.Exit(1) from None
        if out == "-":
            sys.stdout.write(policy.to_json())
        else:
            _print_sections(Console(), describe(policy))
            written = f"{out} and {state_path(Path(out))}" if out and policy.state else out
            monitor.note(f"wrote {written}" if out else "To keep this policy, add -o policy.json.")


def _print_sections(console: Console, sections: dict[str, list[str]]) -> None:
    for number, (title, lines) in enumerate(sections.items()):
        if number:
            console.print()
        console.print(Text(title, style=_STYLES.get(title, "bold yellow")))
        for line in lines:
            wrapped = Text(printable(line)).wrap(console, max(console.width - 2, 20))
            for row, text in enumerate(wrapped):
                console.print(Text(("  " if row else "- ") + text.plain.rstrip()), soft_wrap=True)
