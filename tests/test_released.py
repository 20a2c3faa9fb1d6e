"""Later releases only add to the commands, flags, Python names and output fields of earlier ones.

`python tests/test_released.py > tests/stored/interface-VERSION.txt` records a release.
"""

import dataclasses
import inspect
import json
import os
import tempfile
import typing
import warnings
from pathlib import Path

import pytest
import typer.main
from typer.testing import CliRunner

import uq_cli
from uq_cli.cli.app import app

ROOT = Path(__file__).parents[1]
DATA = ROOT / "sample_data"


def flags(command, name="uq"):
    yield f"command {name}"
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    for place, argument in enumerate(arguments):
        yield f"command {name} argument {place}" + (" ..." if argument.nargs < 0 else "")
    for option in (p for p in command.params if p not in arguments):
        for flag in (*option.opts, *option.secondary_opts):
            yield f"command {name} {flag}" + ("" if option.is_flag else " VALUE")
            if option.multiple:
                yield f"command {name} {flag} repeats"
    for word, inner in getattr(command, "commands", {}).items():
        yield from flags(inner, f"{name} {word}")


def keywords(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        names = [parameter.name]
        if parameter.kind is parameter.VAR_KEYWORD:
            typed = typing.get_args(parameter.annotation)
            names = typed[0].__annotations__ if typed else []
        elif parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"python {name}({parameter.name}) is argument {place}"
        for keyword in names:
            yield f"python {name}({keyword}=)"
            if parameter.default is not parameter.empty or keyword != parameter.name:
                yield f"python {name}({keyword}=) is optional"


def attributes(name, value):
    """The public attributes of a result, and of the records inside it."""
    for attribute in (a for a in dir(value) if not a.startswith("_")):
        if isinstance(value, dict) and hasattr(dict, attribute):
            continue
        found = getattr(value, attribute)
        if inspect.ismethod(found) and "." in name:
            continue  # The inner records' methods are uq's own.
        yield f"python {name}.{attribute}"
        if inspect.ismethod(found):
            yield from keywords(f"{name}.{attribute}", found)
        found = list(found.values()) if isinstance(found, dict) else found
        found = found[-1] if isinstance(found, tuple | list) and found else found
        if dataclasses.is_dataclass(found) and name.count(".") < 2:
            yield from attributes(f"{name}.{attribute}", found)


def fields(name, value):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{name}.{key}"
            yield from fields(f"{name}.{key}", item)
    elif isinstance(value, list):
        for item in value:
            yield from fields(f"{name}[]", item)


def printed(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--quiet"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def columns(name, text):
    return (f"columns {name}: {n} {title}" for n, title in enumerate(text.split()[0].split(",")))


def interface():
    """One line for each thing that a user's program may rely on."""
    yield from flags(typer.main.get_command(app))
    for name in uq_cli.__all__:
        yield f"python {name}"
        if inspect.isfunction(found := getattr(uq_cli, name)):
            yield from keywords(name, found)

    ensemble, evidence, small = DATA / "cifar10.h5", DATA / "vi_edl/cifar10.h5", DATA / "logits.h5"
    sets = {"id": "cifar10", "ood": "svhn", "measure": "entropy,msp"}
    goals = {"max_risk": 0.05, "accept_id": 0.95, "coverage": 0.9, "fit_temperature": True}
    results = {
        "Report": uq_cli.evaluate(**sets, dir=DATA, require="auroc>=0.5", bootstrap=40),
        "GroupedReport": uq_cli.evaluate(**sets, dir=DATA / "vi_edl"),
        "Comparison": uq_cli.compare([DATA / "vi_edl", DATA], **sets, fail_on_regression=True),
        "Policy": uq_cli.calibrate(ensemble, **goals, out="policy.json"),
        "Decisions": uq_cli.apply("policy.json", ensemble),
        "Run": uq_cli.Run(Path("run"), "id", "val", ("ood",)),
        "Monitor": uq_cli.Monitor(),
    }
    for name, result in results.items():
        yield from attributes(name, result)
        if hasattr(result, "to_dict"):
            yield from fields(f"json {name}", result.to_dict())
        if hasattr(result, "render"):
            yield from columns(name, result.render("csv"))
    yield from fields("json inspect", json.loads(printed("inspect", ensemble, "--format", "json")))
    yield from fields("json diagnose", uq_cli.diagnose(ROOT / "tests/stored/run-1"))
    yield from fields("json measures", uq_cli.list_measures())
    for measure in uq_cli.list_measures():
        yield from (f"measure {n} is {measure['name']}" for n in measure["aliases"])
        yield f"measure {measure['name']}"
    yield from columns("score ensemble", printed("score", small))
    yield from columns("score all", printed("score", small, "--measure", "all"))
    yield from columns("score evidence", printed("score", evidence))
    yield from columns("score top", printed("score", small, "--top", 3))
    yield from columns("apply", printed("apply", "policy.json", ensemble))


@pytest.mark.filterwarnings("ignore::uq_cli.spec.UqWarning")
def test_nothing_that_was_released_is_gone():
    releases = [file.read_text() for file in ROOT.glob("tests/stored/interface-*.txt")]
    released = {line for text in releases for line in text.splitlines()}
    assert len(released) > 1000
    assert sorted(released - set(interface())) == []


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        os.chdir(folder)
        print(*sorted(set(interface())), sep="\n")
