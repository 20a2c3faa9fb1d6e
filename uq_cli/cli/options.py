"""Flags that mean the same in every command."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeAlias, get_args

import typer

from uq_cli.options import COLUMNS, DECISIONS, LOGS, READING, EngineOptions, fields_of
from uq_cli.spec import Monitor

Command: TypeAlias = Callable[..., None]
Fields: TypeAlias = Mapping[str, dataclasses.Field[Any]]

PLUGIN_HELP = "The policy's plug-in measure, if it has one. uq imports it only if you name it."
_PANELS = dict.fromkeys(READING, "Input") | dict.fromkeys(fields_of(EngineOptions), "Engine")
# The order of `--help-all`. A command's own panels come after its first one.
LAST_PANELS = ("Report", DECISIONS, "Measures", "Input", COLUMNS, LOGS, "Engine")


def option(panel: str, flag: str, metavar: str, help: str, **more: Any) -> Any:
    return typer.Option(
        flag, metavar=metavar, help=help, rich_help_panel=panel, show_default=False, **more
    )


def switch(*flags: str, help: str, panel: str | None = None, **more: Any) -> Any:
    """An option without a value. Its empty metavar keeps the help from asking for a <bool>."""
    return typer.Option(
        *flags, metavar="", help=help, rich_help_panel=panel, show_default=False, **more
    )


Files = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE",
        help="Arrays (HDF5, NPZ, .npy, safetensors, torch, Zarr, MATLAB), a table (CSV, Parquet, "
        "JSON, Arrow, Excel) or a language model's log: a path, a quoted glob, a bare name, "
        "FILE:KEY, or - for stdin. Several files are the members of one ensemble.",
        show_default=False,
    ),
]
Overwrite = Annotated[bool, switch("--overwrite", help="Replace what is there already.")]
Quiet = Annotated[
    bool, switch("--quiet", "-q", help="No notes or progress. Warnings and errors stay.")
]
TableOrJson = Annotated[str, typer.Option("--format", metavar="FORMAT", help="table or json.")]


def _on_every_command(
    quiet: Quiet = False,
    config: Annotated[
        str | None, option("Options", "--config", "FILE", "Take options from this TOML file.")
    ] = None,
    help_all: Annotated[bool, switch("--help-all", help="Show every option.")] = False,
) -> None:
    """No workflow gets these: they are for `session` and `UqCommand`."""


def taking(*shared: Command | Fields) -> Callable[[Command], Command]:
    """Give a command more flags: another function's parameters, or fields of `uq_cli.options`.

    The command finds their values with `keywords`.
    """

    def extend(command: Command) -> Command:
        declared = inspect.signature(command).parameters
        parameters = dict(declared)
        for each in shared:
            if callable(each):
                parameters |= inspect.signature(each).parameters
            else:
                parameters |= {name: _parameter(field) for name, field in each.items()}
        parameters = dict(sorted(parameters.items(), key=lambda item: _place(item[1])))
        parameters |= inspect.signature(_on_every_command).parameters

        @functools.wraps(command)
        def extended(**given: Any) -> None:
            command(**{name: given[name] for name in declared})

        extended.__annotations__ = {name: p.annotation for name, p in parameters.items()}
        extended.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
        return extended

    return extend


def keywords(context: typer.Context, monitor: Monitor) -> dict[str, Any]:
    """Every argument and flag that was given, as keywords for the command's Python function."""
    given = {
        name: value
        for name, value in context.params.items()
        if value not in (None, (), []) and name not in ("quiet", "config", "help_all")
    }
    return given | {"monitor": monitor}


def value_type(command: Any, name: str) -> type:
    """str, int, float or bool: the type of one value of a command's parameter."""
    declared: type = command.callback.__annotations__[name]
    while inner := get_args(declared):  # Through Annotated, `| None` and list.
        declared = inner[0]
    return declared


def _place(parameter: inspect.Parameter) -> int:
    declared = getattr(parameter.annotation, "__metadata__", [None])[0]
    panel = getattr(declared, "rich_help_panel", None)
    return LAST_PANELS.index(panel) if panel in LAST_PANELS else -1


def _parameter(field: dataclasses.Field[Any]) -> inspect.Parameter:
    """The flag for a field. It defaults to None, so that the field's default applies."""
    about, name = field.metadata, field.name.replace("_", "-")
    parsed_as = about["parsed_as"]
    flags = ["--out", "-o"] if name == "out" else [f"--{name}"]
    if parsed_as is bool and field.default is None:
        flags = [f"--{name}/--no-{name}"]
    declared = typer.Option(
        *flags,
        metavar=about["metavar"],
        help=about["help"],
        rich_help_panel=about["panel"] or _PANELS.get(field.name, "Measures"),
        show_default=False,
        autocompletion={"rule": _complete_rule, "measure": _complete_measure}.get(name),
    )
    return inspect.Parameter(
        field.name,
        inspect.Parameter.POSITIONAL_OR_KEYWORD,
        default=None,
        annotation=Annotated[parsed_as | None, declared],
    )


def _complete_rule(incomplete: str) -> list[str]:
    from uq_cli.measures.rules import RULES

    names = [name.replace("_", "-") for name in (*RULES, "all")]
    return [name for name in names if name.startswith(incomplete)]


def _complete_measure(incomplete: str) -> list[str]:
    from uq_cli.measures.registry import ALIASES, MEASURES

    return [name for name in (*ALIASES, *MEASURES, "all") if name.startswith(incomplete)]
