"""The runs of a comparison: their folders, their pairing, and the measures to compare."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from uq_cli.measures.registry import Measure
from uq_cli.measures.selection import EVAL_DEFAULTS, Selection
from uq_cli.options import Options, PathLike
from uq_cli.pipeline.inputs import Outputs, names_in
from uq_cli.pipeline.sets import ModelSets, OodSets, ScoreColumns, ood_sets
from uq_cli.report.comparison import MeasurePair
from uq_cli.spec import UqError, warn
from uq_cli.store.locate import STDIN, root_folder
from uq_cli.store.source import Source
from uq_cli.store.verify.agreement import check_agree, differences
from uq_cli.text import count, listed

Folders: TypeAlias = Sequence[PathLike] | Mapping[str, PathLike]

_ADVICE = "Paired tests need the same samples in the same order; export every run from one split."


def open_runs(
    dirs: Folders, id: Outputs, ood: OodSets, options: Options, resources: ExitStack
) -> dict[str, ModelSets]:
    """Each run's sets by the run's name, checked to hold the same samples as the first's."""
    for outputs in (id, *(outputs for _, outputs in ood_sets(ood))):
        _check_name(outputs)
    root, runs = root_folder(options.read.dir), {}
    labels = _shared_labels(options.read.labels, root)
    for name, folder in _folders(dirs, root).items():
        read = replace(options.read, dir=folder, labels=labels)
        runs[name] = ModelSets(id, ood, replace(options, read=read), resources)
    base, *others = runs.values()
    for run in others:
        for ours, theirs in zip(base.sources, run.sources, strict=True):
            _check_paired(ours, theirs)
        run.names = base.names
    return runs


def choose_measures(
    runs: list[ModelSets], options: Options
) -> list[tuple[ScoreColumns, list[MeasurePair]]]:
    """Per run: its default scores, or else the selected measures that all the runs have."""
    selected = options.measure.rule, options.measure.approx, options.measure.measure
    if not any(selected):
        kinds = [run.id.header.traits for run in runs]
        pairs = [MeasurePair(kind.ood_score, kind.mistake_score) for kind in kinds]
        return [(run.columns_named(pair), [pair]) for run, pair in zip(runs, pairs, strict=True)]
    found = [run.columns(Selection(*selected, EVAL_DEFAULTS)) for run in runs]
    common = [name for name in found[0] if all(name in columns for columns in found)]
    chosen = [{name: columns[name] for name in common} for columns in found]
    for run, columns in zip(runs, chosen, strict=True):
        _warn_of_constants(run.id, columns)
    return [(columns, [MeasurePair(name, name) for name in common]) for columns in chosen]


def _warn_of_constants(source: Source, columns: ScoreColumns) -> None:
    header, ensemble = source.header, replace(source.header, members=2)
    measures = {name: c for name, c in columns.items() if isinstance(c, Measure)}
    if zero := [n for n, m in measures.items() if m.is_constant(header) != m.is_constant(ensemble)]:
        warn(
            f"{source.name} holds one network, so {listed(zero, 3)} cannot be compared: "
            "an epistemic score needs two or more members. Select another, such as entropy."
        )


def _check_paired(base: Source, run: Source) -> None:
    check_agree(base, run, ["samples", "inner", "classes", "labels", "ids", "padding"], _ADVICE)
    if (base.labels is None) != (run.labels is None):
        both = f"{base.name} and {run.name}"
        raise UqError(f"{both}: only one has labels. Give both the same with --labels FILE.")
    for found in differences(base, run, ["set_name", "class_names"]):
        warn(f"{found}, but are paired row by row as the same samples.")


def _check_name(outputs: Outputs) -> None:
    names = names_in(outputs)
    paths = [Path(name).expanduser() for name in names]
    if not names or STDIN in names or any(p.is_absolute() or ".." in p.parts for p in paths):
        raise UqError(
            f"{', '.join(names) or 'an array'} would be the same for every run. Give a name that "
            "each folder holds, such as --id cifar10."
        )


def _shared_labels(labels: object, root: Path) -> object:
    """A file of labels beside the folders serves them all. Any other is looked for in each."""
    if isinstance(labels, str | os.PathLike):
        text = os.fspath(labels)
        if any((root / file).is_file() for file in (text, text.rpartition(":")[0])):
            return str((root / text).absolute())
    return labels


def _folders(dirs: Folders, root: Path) -> dict[str, Path]:
    if isinstance(dirs, Mapping):
        named = {str(name): Path(folder) for name, folder in dirs.items()}
    else:
        typed = [Path(folder) for folder in ([dirs] if isinstance(dirs, str | Path) else dirs)]
        # A long path is shortened to its last part, if that tells the runs apart.
        names = [str(folder) for folder in typed]
        if max(map(len, names), default=0) > 16 and len({f.name for f in typed}) == len(typed):
            names = [folder.name or str(folder) for folder in typed]
        names = [f"{n} ({i})" if n in names[:i] else n for i, n in enumerate(names)]
        named = dict(zip(names, typed, strict=True))
    if len(named) < 2:
        raise UqError(
            f"found {count(len(named), 'folder')} to compare. Give the baseline and at least one "
            "more, or use `uq eval --dir DIR` for one."
        )
    folders = {name: root / folder.expanduser() for name, folder in named.items()}
    for folder in folders.values():
        if not folder.is_dir():
            raise UqError(f"{folder}: no such folder. Give folders that hold one file per set.")
    return folders
