"""What every command shares while it runs: notes, warnings and progress on stderr; exit codes."""

import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

import typer
from rich.console import Console
from rich.text import Text

from uq_cli.cli.streams import ReaderLeft
from uq_cli.spec import Monitor, UqError, UqWarning
from uq_cli.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress

_BAR_DELAY = 0.5  # Seconds of work before a progress bar appears.
_LOG_EVERY = 30  # Seconds between lines of progress, where there is no terminal.


class Stderr(Monitor):
    """Shows notes, warnings, errors and a progress bar on stderr."""

    def __init__(self, quiet: bool) -> None:
        self._console = Console(stderr=True, soft_wrap=True)
        self._quiet = quiet
        self._noted: set[str] = set()  # A set that is read twice is described once.
        self._started = time.monotonic()
        self._task: str | None = None
        self._since = (self._started, 0)  # The time and the steps done at the task's first report.
        self._logged = self._started
        self._bar: Progress | None = None
        self.shows_progress = not quiet and sys.stderr.isatty()

    def say(self, label: str, style: str, message: object) -> None:
        self._console.print(Text.assemble((f"{label}: ", style), printable(str(message))))

    def note(self, message: str) -> None:
        if not self._quiet and message not in self._noted:
            self._noted.add(message)
            self._console.print(Text(printable(message), style="dim"))

    def progress(self, task: str, done: int, total: int, detail: str = "") -> None:
        now = time.monotonic()
        if task != self._task:
            self.clear()
            self._task, self._since, self._logged = task, (now, done), now
        since, before = self._since
        left = (now - since) * (total - done) / (done - before) if done > before else None
        text = printable(detail or task)
        time_left = "" if left is None else f"{timedelta(seconds=round(left))} left"
        if done == total:
            self.clear()
        elif self._bar:
            bar = self._bar.task_ids[0]
            self._bar.update(bar, description=text, completed=done, total=total, left=time_left)
        elif self.shows_progress and now - self._started > _BAR_DELAY:
            self._bar = self._new_bar()
            self._bar.add_task(text, completed=done, total=total, left=time_left)
            self._bar.start()
        elif not self.shows_progress and now - self._logged > _LOG_EVERY:
            self._logged = now
            self.note(f"{text}; {done / total:.0%} done, {time_left}")

    def _new_bar(self) -> "Progress":
        from rich import progress

        return progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(None),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[left]}"),
            console=self._console,
            transient=True,
            redirect_stdout=False,
        )

    def clear(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None


@contextmanager
def session(quiet: bool) -> Iterator[Stderr]:
    """The one place where the library's errors and warnings reach the user."""
    monitor = Stderr(quiet)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UqWarning)
            shown: set[str] = set()

            def show(message: Warning | str, *_: object, **__: object) -> None:
                if str(message) not in shown:
                    shown.add(str(message))
                    monitor.say("warning", "bold yellow", message)

            warnings.showwarning = show
            try:
                yield monitor
                sys.stdout.flush()
            finally:
                monitor.clear()
    except UqError as error:
        monitor.say("error", "bold red", error)
        raise typer.Exit(2) from None
    except OSError as error:
        if not error.filename:
            raise
        advice = "Check the path and its permissions."
        monitor.say("error", "bold red", f"{error.filename}: {error.strerror}. {advice}")
        raise typer.Exit(2) from None
    except EOFError as error:  # Typer would take it for an aborted prompt, and exit with 1.
        raise RuntimeError("a stream ended early") from error
    except ReaderLeft:
        pass
    except KeyboardInterrupt:
        raise typer.Exit(130) from None
