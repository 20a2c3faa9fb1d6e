"""The `uq` program."""

import atexit
import gc
import importlib
import signal
import sys
import threading
import traceback
from typing import Annotated

import typer

from uq_cli.cli.command import UqCommand, UqGroup
from uq_cli.cli.options import switch
from uq_cli.cli.session import session
from uq_cli.cli.streams import ReaderLeft, guard_streams
from uq_cli.spec import VERSION, UqError

_BUG = 70  # EX_SOFTWARE. Python's own 1 would read as a failed gate.

# Each command, with its heading in the help. It has a module and a function of the same name.
COMMANDS = {
    **dict.fromkeys(("score", "eval", "compare")),
    **dict.fromkeys(("calibrate", "apply", "monitor"), "In production"),
    **dict.fromkeys(("inspect", "convert", "samples", "measures"), "Files and names"),
    **dict.fromkeys(("train", "predict"), "Training"),
}


def program(only: str | None = None) -> typer.Typer:
    """With every command, or with `only` one, which is quicker to build."""
    app = typer.Typer(
        name="uq",
        cls=UqGroup,
        callback=uq,
        add_completion=not only,  # These two would import pydantic, which is slow.
        add_help_option=not only,
        no_args_is_help=True,
        rich_markup_mode="rich",
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    for name in [only] if only else COMMANDS:
        in_python = "evaluate" if name == "eval" else name
        module, panel = importlib.import_module(f"uq_cli.cli.{in_python}"), COMMANDS[name]
        if name == "train":
            app.add_typer(module.app, name=name, rich_help_panel=panel)
        else:
            app.command(name, cls=UqCommand, rich_help_panel=panel)(getattr(module, in_python))
    return app


def _show_version(asked: bool) -> None:
    if asked:
        with session(quiet=True):
            print(f"uq {VERSION}")
        raise typer.Exit


def uq(
    version: Annotated[
        bool,
        switch("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Uncertainty scores, and OOD and misclassification reports, from saved classifier outputs.

    `uq COMMAND --help` gives a command's common options, and `--help-all` the rest.

    Example:
      uq samples demo
      uq eval --dir demo --id cifar10 --ood svhn
    """


def main() -> None:
    # Most objects belong to modules and never die, so seldom look at old ones, and not at exit.
    gc.set_threshold(50_000, 10, 100)
    atexit.register(gc.freeze)
    guard_streams()
    # A cancelled CI job or a closed terminal must clear temporary files away, as Ctrl-C does.
    signal.signal(signal.SIGTERM, _terminate)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, _terminate)
    sys.unraisablehook = _repeat_lost_signal
    try:
        # uq expands globs itself: a quoted one is one set of several members.
        program(only_command(sys.argv[1:]))(prog_name="uq", windows_expand_args=False)
    except ReaderLeft:
        pass
    except UqError as error:  # Help that could not be written.
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except Exception:
        traceback.print_exc()
        print("This is a bug in uq. Please report it with the lines above.", file=sys.stderr)
        sys.exit(_BUG)


def only_command(arguments: list[str]) -> str | None:
    if any(argument.startswith("--config") for argument in arguments):
        return None  # Its keys are checked against every command.
    return arguments[0] if arguments and arguments[0] in COMMANDS else None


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
