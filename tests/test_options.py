import dataclasses
import pydoc

import pytest
import typer.main

import uq_cli
from uq_cli.cli.app import program
from uq_cli.options import Options


@pytest.mark.parametrize(
    "command", ["score", "eval", "compare", "calibrate", "apply", "inspect", "convert"]
)
def test_pythons_help_shows_every_flag_as_a_keyword(command):
    flags = typer.main.get_command(program()).commands[command].params
    shown = pydoc.render_doc(getattr(uq_cli, {"eval": "evaluate"}.get(command, command)))
    only_for_terminals = {"files", "format", "quiet", "config", "help_all"}
    for name in {flag.name for flag in flags} - only_for_terminals:
        assert f"{name}=" in shown or f"{name}:" in shown


@pytest.mark.parametrize("command", ["eval", "compare", "calibrate", "monitor"])
def test_commands_that_write_no_rows_have_no_keep(command):
    assert "keep" not in {
        p.name for p in typer.main.get_command(program()).commands[command].params
    }
    with pytest.raises(TypeError, match="unexpected keyword 'keep'"):
        getattr(uq_cli, {"eval": "evaluate"}.get(command, command))("a.h5", keep="text")


def test_options_are_checked_before_any_file_is_looked_for():
    with pytest.raises(uq_cli.UqError, match="--temperature is 0"):
        uq_cli.score("missing.h5", temperature=0)


def test_options_hold_their_checked_form_and_cannot_change():
    options = Options.of({"memory": "2GB", "kind": "Log-Probs", "device": " CPU", "join": None})
    assert (options.read.memory, options.read.kind) == (2 * 10**9, "log_probs")
    assert (options.engine.device, options.read.join) == ("cpu", "members")
    with pytest.raises(dataclasses.FrozenInstanceError):
        options.measure.temperature = 2
