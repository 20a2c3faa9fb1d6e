"""The `uq` program."""

import atexit
import gc
import signal
import sys
import threading
import traceback
from typing import Annotated

import typer

from uq_cli.cli import (
    apply,
    calibrate,
    compare,
    convert,
    evaluate,
    inspect,
    measures,
    monitor,
    predict,
    samples,
    score,
    train,
)
from uq_cli.cli.options import switch
from uq_cli.cli.session import session
from uq_cli.cli.streams import ReaderLeft, guard_streams
from uq_cli.spec import VERSION, UqError

_BUG = 70  # EX_SOFTWARE. Python's own 1 would read as a failed gate.

app = typer.Typer(
    name="uq",
    no_args_is_help=True,
    rich_markup_mode="rich",
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)
app.command("score")(score.score)
app.command("eval")(evaluate.evaluate)
app.command("compare")(compare.compare)
app.command("calibrate", rich_help_panel="In production")(calibrate.calibrate)
app.command("apply", rich_help_panel="In production")(apply.apply)
app.command("monitor", rich_help_panel="In production")(monitor.monitor)
app.command("inspect", rich_help_panel="Files and names")(inspect.inspect)
app.command("convert", rich_help_panel="Files and names")(convert.convert)
app.command("samples", rich_help_panel="Files and names")(samples.samples)
app.command("measures", rich_help_panel="Files and names")(measures.measures)
app.add_typer(train.app, name="train", rich_help_panel="Training")
app.command("predict", rich_help_panel="Training")(predict.predict)


def _show_version(asked: bool) -> None:
    if asked:
        with session(quiet=True):
            print(f"uq {VERSION}")
        raise typer.Exit


@app.callback()
def uq(
    version: Annotated[
        bool,
        switch("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Uncertainty scores, and OOD and misclassification reports, from saved classifier outputs.

    `uq COMMAND --help` gives a command's options.

    Example:
      uq samples demo
      uq eval --dir demo --id cifar10 --ood svhn
    """


def main() -> None:
    _start_quickly()
    guard_streams()
    # A cancelled CI job or a closed terminal must clear temporary files away, as Ctrl-C does.
    signal.signal(signal.SIGTERM, _terminate)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, _terminate)
    sys.unraisablehook = _repeat_lost_signal
    try:
        # uq expands globs itself: a quoted one is one set of several members.
        app(prog_name="uq", windows_expand_args=False)
    except ReaderLeft:
        pass
    except UqError as error:  # Help that could not be written.
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except Exception:
        traceback.print_exc()
        print("This is a bug in uq. Please report it with the lines above.", file=sys.stderr)
        sys.exit(_BUG)


def _start_quickly() -> None:
    """Skip work that would take a noticeable part of a short command's time."""
    # Typer builds every command that it is given.
    if named := [each for each in app.registered_commands if [each.name] == sys.argv[1:2]]:
        app.registered_commands, app.registered_groups = named, []
    # Most objects belong to modules and never die, so seldom look at old ones, and not at exit.
    gc.set_threshold(5_000, 10, 100)
    atexit.register(gc.freeze)


def _terminate(number: int, _: object) -> None:
    raise SystemExit(128 + number)


def _repeat_lost_signal(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops an exception that is raised inside a finaliser, and h5py runs many of them."""
    stop = lost.exc_value
    if isinstance(stop, KeyboardInterrupt):
        number = int(signal.SIGINT)
    elif isinstance(stop, SystemExit) and isinstance(stop.code, int) and stop.code > 128:
        number = stop.code - 128
    else:
        sys.__unraisablehook__(lost)
        return
    threading.Timer(0.001, signal.raise_signal, [number]).start()
