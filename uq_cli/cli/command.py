"""What every command does around its own work: the short help, `--config` and missing packages."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from typer.core import TyperCommand, TyperGroup

from uq_cli import plugins
from uq_cli.cli.options import LAST_PANELS, value_type
from uq_cli.cli.session import Stderr, session
from uq_cli.spec import not_installed

# The options that `--help` shows. Any other is only in `--help-all`.
_EVERYWHERE = "out labels dir config help_all"
COMMON = {
    "score": "format top measure rule kind",
    "eval": "id ood require format by measure rule costs",
    "compare": "id ood fail_on_regression margin format by measure",
    "calibrate": "max_risk accept_id coverage budget min_recall fit_temperature costs measure by",
    "apply": "format names keep",
    "monitor": "reference by policy require fail_on_shift format",
    "inspect": "format key kind axes class_names",
    "convert": "key kind axes join class_names",
    "samples": "overwrite",
    "measures": "format",
    "edl": "data ood classes keep model epochs runs method beta resume",
    "ensemble": "data ood classes keep model epochs runs members resume",
    "predict": "data split mc_samples keep",
}


class UqGroup(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        switches: list[Any] = self.get_params(ctx)
        for switch in switches:
            switch.metavar = ""  # Or else it asks for a <bool>.
        super().format_help(ctx, formatter)


class UqCommand(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        common = f"{COMMON[str(self.name)]} {_EVERYWHERE}".split()
        options: list[Any] = [p for p in self.params if p.param_type_name == "option"]
        if not ctx.meta.get("help_all"):
            for option in options:
                option.hidden = option.name not in common
                if option.rich_help_panel in LAST_PANELS:  # Too few are left to need headings.
                    option.rich_help_panel = None
        help_option: Any = self.get_help_option(ctx)
        help_option.metavar = ""  # Or else it asks for a <bool>.
        super().format_help(ctx, formatter)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        parameters: list[Any] = self.get_params(ctx)
        for parameter in parameters:
            parameter.process_value = partial(_value, parameter, parameter.process_value)
        given = self.make_parser(ctx).parse_args(list(args))[0]
        if given.get("help_all") is True and not ctx.resilient_parsing:
            ctx.meta["help_all"], args = True, ["--help"]
        elif isinstance(path := given.get("config"), str) and not ctx.resilient_parsing:
            from uq_cli.cli.config import read_config

            words = (ctx.parent.info_name, ctx.info_name) if ctx.parent.parent else (ctx.info_name,)
            with session(quiet=True):
                ctx.default_map = read_config(path, ctx.find_root().command, words)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        from_file = {
            name: value
            for name, value in (ctx.default_map or {}).items()
            if ctx.get_parameter_source(name).name == "DEFAULT_MAP"
        }
        if path := ctx.params["config"]:
            # A later message may name an option that the user did not type.
            flags = ", ".join(f"--{name.replace('_', '-')}" for name in from_file)
            Stderr(ctx.params["quiet"]).note(f"{path} gives {flags or 'this command no option'}.")
        try:
            with plugins.never_from(path, from_file.values()):
                return super().invoke(ctx)
        except ModuleNotFoundError as error:
            if not error.name or error.name.startswith("uq_cli"):
                raise
            with session(quiet=True):
                raise not_installed("this command", error) from error


def _value(parameter: Any, by_typer: Callable[[Any, Any], Any], ctx: Any, given: Any) -> Any:
    """Convert text to the parameter's type, and leave anything unusual or wrong to Typer.

    Typer converts with pydantic, which takes half as long to import as NumPy and h5py together.
    """
    is_list = parameter.multiple or parameter.nargs == -1
    if given is None and not parameter.required:
        return () if is_list else None
    if is_list and isinstance(given, list | tuple) and given:
        return list(given)  # Every list is one of text.
    if isinstance(given, str):
        with suppress(ValueError):
            return value_type(ctx.command, parameter.name)(given)
    if isinstance(given, int | float) and not parameter.callback:
        return value_type(ctx.command, parameter.name)(given)
    return by_typer(ctx, given)
