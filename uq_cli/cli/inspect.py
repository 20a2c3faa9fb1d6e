"""`uq inspect`."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from uq_cli.cli import options
from uq_cli.cli.options import Files
from uq_cli.cli.session import session
from uq_cli.options import READING, choose
from uq_cli.spec import ANSWERS, KINDS, UqError, short_prior
from uq_cli.text import count, listed, printable

_MOST_FILES = 12


@options.taking(READING)
def inspect(
    context: typer.Context,
    files: Files,
    format: options.TableOrJson = "table",
    quiet: options.Quiet = False,
) -> None:
    """Show how uq reads a file and which option changes that, and check its values.

    Given a training run's folder, show the diagnostics that it saved.

    Example:
      uq inspect cifar10
      uq inspect scores.npy --labels targets.npy
    """
    from uq_cli.api.inspect import inspect

    with session(quiet) as monitor:
        given = options.keywords(context, monitor)
        form = choose("format", given.pop("format"), ("table", "json"))
        found = inspect(given.pop("files"), **given)
        if form == "json":
            print(json.dumps(found, indent=1))
        else:
            _print(found)
        if refused := found.get("refused"):
            raise UqError(refused[0])


def _print(found: dict[str, Any]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    table.add_column(style="dim", no_wrap=True)
    for heading, text, flags in (_run_lines if "run" in found else _lines)(found):
        table.add_row(Text(printable(heading)), Text(printable(text)), flags)
    Console().print(table)


def _listed(items: Sequence[object]) -> str:
    return listed(items, quote="") or "none"


# A heading, what was found, and the options that would change it.
Line = tuple[str, str, str]


def _run_lines(found: dict[str, Any]) -> Iterator[Line]:
    figures = found["diagnostics"]
    yield "run", found["run"], ""
    if not figures:
        yield "diagnostics", "none: the run is unfinished, or its method has none", ""
    for name, value in figures.items():
        if not name.endswith("_std"):
            text = "not finite" if value is None else f"{value:,.{'0f' if value >= 1e4 else '4g'}}"
            spread = figures.get(f"{name}_std")
            yield name, text + ("" if spread is None else f" ± {spread:.2g}"), ""


def _file_lines(file: dict[str, Any], kind: str, is_multilabel: bool) -> Iterator[Line]:
    yield "file", f"{file['path']} ({file['format']})", ""
    if kind != ANSWERS:
        yield from _output_lines(file, kind, is_multilabel)
    for found in file["roles"]:
        if (role := found["role"]) not in ("outputs", "labels"):
            option = "" if role in ("mask", "failed") else f"--{role}"
            yield role, f"'{found['key']}', by {found['from']}", option
    if file["unused"]:
        yield "not used", _listed(file["unused"]), ""


def _output_lines(file: dict[str, Any], kind: str, is_multilabel: bool) -> Iterator[Line]:
    what = _listed(file["columns"]) if file["columns"] else f"'{file['key']}'"
    heading = "columns" if file["columns"] else "array"
    yield heading, f"{what}: {file['dtype']} {tuple(file['shape'])}", "--key"
    why = file["kind_from"]
    yield "kind", f"{kind}, {'from' if why in ('--kind', 'its name') else 'since'} {why}", "--kind"
    binary = "; one value per sample, for class 1 of 2" if file["binary"] else ""
    binary = "; l has the labels" if is_multilabel else binary
    yield "axes", f"{file['axes']}, from {file['axes_from']}{binary}", "--axes"


def _lines(found: dict[str, Any]) -> Iterator[Line]:
    files = found["files"]
    for file in files[:_MOST_FILES]:
        yield from _file_lines(file, found["kind"], found["multilabel"])
    if files[1:]:
        join = "groups" if KINDS[found["kind"]].is_dirichlet else found["join"]
        joined = "shards of one set" if found["join"] == "samples" else join
        yield "joined", f"{len(files):,} arrays, as {joined}", "--join"
    yield "read as", found["reading"], ""
    if found["kind"] != ANSWERS:
        yield "values", f"{float(found['min']):.4g} to {float(found['max']):.4g}, all valid", ""
    if prior := found["prior"]:
        yield "prior", _listed([f"{p:g}" for p in short_prior(tuple(prior))]), "--prior"
    yield "set", found["set"] or "not named", ""
    if labels := found["labels_from"]:
        counts = f"{found['labelled']:,} labelled, {found['unlabelled']:,} unlabelled"
        counts += ", as votes" if found["votes"] else ""
        where = f" in {labels['path']}" if labels["path"] != files[0]["path"] else ""
        where += ", joined on ids" if found["labels_joined"] else ""
        yield "labels", f"{counts}, from '{labels['key']}'{where}", "--labels"
    else:
        yield "labels", "none", "--labels"
    if found["padding"]:
        yield "padding", f"{found['padding']:,} tokens or pixels", "--ignore-label"
    if not found["ids"]:
        yield "ids", "none", "--ids"
    if found["failed"]:
        yield "no answer", count(found["failed"], "row"), ""
    if found["ood"]:
        yield "OOD", count(found["ood"], "row"), "--ood-where"
    if found["features"]:
        yield "features", f"{found['features']:,} per sample", ""
    if found["kept"]:
        yield "kept", _listed(found["kept"]), "--keep"
    names = found["class_names"] or found["label_names"] or ()
    yield "label names" if found["multilabel"] else "class names", _listed(names), "--class-names"
    yield "saved scores", _listed(found["scores"]), "--uncertainty"
    yield "data", found["data"], ""
