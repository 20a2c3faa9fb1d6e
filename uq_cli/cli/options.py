"""Options that mean the same in every command."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, cast

import typer

from uq_cli.spec import Monitor, unknown
from uq_cli.text import canonical

if TYPE_CHECKING:
    from uq_cli.pipeline.options import Options


def _complete_rule(incomplete: str) -> list[str]:
    from uq_cli.measures.rules import RULES

    names = [name.replace("_", "-") for name in (*RULES, "all")]
    return [name for name in names if name.startswith(incomplete)]


def _complete_measure(incomplete: str) -> list[str]:
    from uq_cli.measures.registry import ALIASES, MEASURES

    return [name for name in (*ALIASES, *MEASURES, "all") if name.startswith(incomplete)]


def option(panel: str, flag: str, metavar: str, help: str, **more: Any) -> Any:
    return typer.Option(
        flag, metavar=metavar, help=help, rich_help_panel=panel, show_default=False, **more
    )


def switch(*flags: str, help: str, panel: str | None = None, **more: Any) -> Any:
    """An option without a value. Its empty metavar keeps the help from asking for a <bool>."""
    return typer.Option(
        *flags, metavar="", help=help, rich_help_panel=panel, show_default=False, **more
    )


Rule = Annotated[
    list[str] | None,
    option(
        "Measures",
        "--rule",
        "RULE",
        "log (default), brier, spherical, zero-one, neg-log or all. Repeatable.",
        autocompletion=_complete_rule,
    ),
]
Approx = Annotated[
    list[str] | None,
    option(
        "Measures",
        "--approx",
        "I,J",
        "Stand-ins for truth and forecast: 1 a draw, 2 the mean, 3 the centre. Repeatable, or "
        "all. Default: 1,2 for score, all for eval.",
    ),
]
Measure = Annotated[
    list[str] | None,
    option(
        "Measures",
        "--measure",
        "NAME",
        "A name from `uq measures`, or all. Repeatable. Alone, it replaces the defaults.",
        autocompletion=_complete_measure,
    ),
]
Temperature = Annotated[
    float, option("Measures", "--temperature", "T", "Divide the logits by T. Default: 1.")
]
Reduce = Annotated[
    str | None,
    option(
        "Measures",
        "--reduce",
        "HOW",
        "mean, max or sum: one score a sequence or image, from its tokens or pixels.",
    ),
]

Device = Annotated[
    str, option("Engine", "--device", "DEVICE", "auto (whichever is sooner), cpu, cuda or cuda:N.")
]
Threads = Annotated[
    int | None, option("Engine", "--threads", "N", "The most CPU threads. Default: every core.")
]
Fuse = Annotated[
    bool | None,
    switch(
        "--fuse/--no-fuse",
        help="Use compiled code for an ensemble. Default: when the work repays loading it.",
        panel="Engine",
    ),
]
Scheduler = Annotated[
    str | None,
    option(
        "Engine",
        "--scheduler",
        "ADDRESS",
        "Score on this Dask cluster, whose workers see the same files.",
    ),
]

DataDir = Annotated[
    str | None,
    option("Data", "--data-dir", "DIR", "Look here for data sets before downloading them."),
]
Overwrite = Annotated[bool, switch("--overwrite", help="Replace what is there already.")]

Quiet = Annotated[
    bool, switch("--quiet", "-q", help="No notes or progress. Warnings and errors stay.")
]
TableOrJson = Annotated[str, typer.Option("--format", metavar="FORMAT", help="table or json.")]


Command: TypeAlias = Callable[..., None]


def measures(
    rule: Rule = None,
    approx: Approx = None,
    measure: Measure = None,
    temperature: Temperature = 1.0,
    reduce: Reduce = None,
) -> None:
    """What to compute."""


def engine(device: Device = "auto", threads: Threads = None, fuse: Fuse = None) -> None:
    """Where and how to compute it."""


def cluster(scheduler: Scheduler = None) -> None:
    """For commands that need the scores alone, since the values stay with the workers."""


def taking(*panels: Command) -> Callable[[Command], Command]:
    """Give a command the parameters of each of `panels` too. It finds them in its context."""

    def extend(command: Command) -> Command:
        own = inspect.signature(command).parameters
        shared = [p for panel in panels for p in inspect.signature(panel).parameters.values()]

        @functools.wraps(command)
        def extended(**given: Any) -> None:
            command(**{name: given[name] for name in own})

        parameters = [*own.values(), *(p for p in shared if p.name not in own)]
        extended.__annotations__ = {p.name: p.annotation for p in parameters}
        extended.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return extended

    return extend


def shared_options(context: typer.Context, monitor: Monitor) -> "Options":
    """The values of the shared options, as keywords of the Python functions."""
    from uq_cli.pipeline.options import Options

    given = {
        name: value for name, value in context.params.items() if name in Options.__annotations__
    }
    return cast(Options, given | {"monitor": monitor})


def keywords(context: typer.Context, monitor: Monitor) -> dict[str, Any]:
    """Every option that was given, for a command that passes them all to its Python function."""
    given = {
        name: v for name, v in context.params.items() if v not in (None, (), []) and name != "quiet"
    }
    return given | {"monitor": monitor}


def choose(format: str, *known: str) -> str:
    if canonical(format) not in known:
        raise unknown("format", format, known)
    return canonical(format)
