"""Every command, flag, Python name and keyword that the manual shows exists."""

import ast
import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest
import typer.main

from uq_cli.cli.app import program

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FLAG = r"(?<![\w-])--[a-z][\w-]*"
OTHER_PROGRAMS = re.compile(r"\b(pip|python3?|dask|pytest) [^`\n&]*|--log_samples")


def commands(command, name="uq"):
    """Each command's full name, with the command."""
    yield name, command
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


COMMANDS = dict(commands(typer.main.get_command(program())))


def flags_of(*commands):
    options = [option for command in commands for option in command.params]
    return {"--help", *(flag for o in options for flag in (*o.opts, *o.secondary_opts))}


def missing_commands(text):
    text = text.replace("\\\n", "")
    blocks = re.findall(r"^```\w+\n(.*?)^```", text, re.M | re.S)
    lines = re.findall(r"^(?:\$ )?(uq .*)", "".join(blocks), re.M)
    for line in lines + re.findall(r"`(uq [^`]*)`", text):
        name, words = "uq", line.partition("#")[0].split()[1:]
        while hasattr(COMMANDS.get(name), "commands") and words and words[0][0].islower():
            name += f" {words.pop(0)}"
        if name not in COMMANDS:
            yield name
            continue
        shown = set(re.findall(FLAG, " ".join(words)))
        # Prose such as `uq train --keep` speaks of the commands in a group.
        meant = dict(commands(COMMANDS[name])).values()
        yield from (f"{name} {flag}" for flag in shown - flags_of(*meant))
    yield from set(re.findall(FLAG, OTHER_PROGRAMS.sub("", text))) - flags_of(*COMMANDS.values())


def missing_keywords(text):
    """Of calls to uq's functions in Python blocks. A name that is imported must exist too."""
    imported = {}
    for block in re.findall(r"^```python\n(.*?)^```", text, re.M | re.S):
        for node in ast.walk(ast.parse(block)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("uq_cli"):
                imported |= {n.name: resolve_name(f"{node.module}.{n.name}") for n in node.names}
            elif isinstance(node, ast.Call):
                name = ast.unparse(node.func)
                function = resolve_name(name) if re.fullmatch(r"uq_cli[\w.]+", name) else None
                if function := function or imported.get(name):
                    known = inspect.signature(function).parameters
                    yield from (f"{name}({k.arg}=)" for k in node.keywords if k.arg not in known)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_names_on_a_page_exist(page):
    text = page.read_text("utf-8")
    for name in re.findall(r"\buq_cli(?:\.\w+)+", text):
        resolve_name(name)
    assert [*missing_commands(text), *missing_keywords(text)] == []


def test_a_name_that_does_not_exist_is_found():
    text = "`uq scor`, `uq measures --top 3`, `--gone`\n```python\nuq_cli.score(x, gone=1)\n```\n"
    found = [*missing_commands(text), *missing_keywords(text)]
    assert found == ["uq scor", "uq measures --top", "--gone", "uq_cli.score(gone=)"]
