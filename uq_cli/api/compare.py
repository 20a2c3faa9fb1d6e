"""Runs side by side on the same samples."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from uq_cli.measures.selection import EVAL_DEFAULTS, Selection, default_score
from uq_cli.options import SCORING, Options, PathLike, takes
from uq_cli.pipeline.figures import Drawings, Samples
from uq_cli.pipeline.inputs import Outputs, names_in
from uq_cli.pipeline.outputs import Destinations
from uq_cli.pipeline.sets import ModelSets, OodSets, ScoreColumns, ood_sets
from uq_cli.report.comparison import Comparison
from uq_cli.report.pairing import Measures, build_comparison
from uq_cli.spec import UqError, warn
from uq_cli.stats.inference import Bootstrap
from uq_cli.stats.metrics import METRICS, choose_metrics
from uq_cli.store.locate import STDIN
from uq_cli.store.source import Source
from uq_cli.text import Names, count

_ADVICE = "Paired tests need the same samples in the same order; export every run from one split."
_ROWS = 1 << 20


@takes(SCORING)
def compare(
    dirs: Sequence[PathLike] | Mapping[str, PathLike],
    id: Outputs,
    ood: OodSets = None,
    *,
    out: PathLike | Sequence[PathLike] | None = None,
    metric: Names = None,
    fail_on_regression: bool = False,
    margin: float = 0.01,
    bootstrap: int | None = None,
    seed: int = 0,
    plots: PathLike | None = None,
    plot_format: Names = None,
    sample: Samples = None,
    options: Options,
) -> Comparison:
    """Each run beside the first, with paired tests, as `uq compare` reports it.

    `dirs` is a list of folders, or {name: folder}. `id` and `ood` name files that each folder
    holds. A regression raises nothing: see the result's `passed` and `gates`. The other keywords
    are those of `evaluate`.

        >>> comparison = uq_cli.compare(["runs/1", "runs/2"], id="cifar10", ood=["svhn"])
        >>> comparison.result("runs/2", "auroc", "svhn").difference
    """
    if not 0 <= margin < 1:
        raise UqError(f"--margin is {margin:g}. Give a fraction from 0 up to 1: a point is 0.01.")
    resampling = Bootstrap(bootstrap or 0, seed)
    monitor = options.monitor
    drawings = Drawings(plots, plot_format, sample, monitor)
    destinations = Destinations(out, choose_metrics(metric, tuple(METRICS)), drawings)
    for outputs in (id, *(outputs for _, outputs in ood_sets(ood))):
        _check_name(outputs)
    root = Path(options.read.dir or os.environ.get("UQ_DIR") or "").expanduser()
    labels = _shared_labels(options.read.labels, root)

    def within(folder: Path) -> Options:
        return replace(options, read=replace(options.read, dir=folder, labels=labels))

    with ExitStack() as resources:
        models = {
            name: ModelSets(id, ood, within(folder), resources)
            for name, folder in _folders(dirs, root).items()
        }
        base, *others = models.values()
        for model in others:
            for pair in zip(base.sources, model.sources, strict=True):
                _check_paired(*pair)
            model.names = base.names
        destinations.check(list(models.values()))
        chosen = _choose(list(models.values()), options)
        runs = {
            name: (model.score(columns | destinations.needs(model), resampling), measures)
            for (name, model), (columns, measures) in zip(models.items(), chosen, strict=True)
        }
        comparison = build_comparison(runs, float(margin), fail_on_regression, monitor)
        destinations.write(comparison, {name: (models[name], runs[name][0]) for name in runs})
    return comparison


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


def _folders(dirs: Sequence[PathLike] | Mapping[str, PathLike], root: Path) -> dict[str, Path]:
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
            raise UqError(f"{folder}: no such folder. Give folders that hold one file a set.")
    return folders


def _choose(models: list[ModelSets], options: Options) -> list[tuple[ScoreColumns, Measures]]:
    """Each run's default scores, or else the selected measures that all the runs have."""
    selected = options.measure.rule, options.measure.approx, options.measure.measure
    chosen: list[tuple[ScoreColumns, Measures]] = []
    for source in (model.id for model in models):
        header = source.header
        pair = default_score(header, ood=True), default_score(header, ood=False)
        selection = Selection(*(selected if any(selected) else (None, None, pair)), EVAL_DEFAULTS)
        chosen.append((selection.columns(source.name, header, source.own_scores), [pair]))
    if not any(selected):
        return chosen
    common = [name for name in chosen[0][0] if all(name in columns for columns, _ in chosen)]
    return [({n: columns[n] for n in common}, [(n, n) for n in common]) for columns, _ in chosen]


def _check_paired(base: Source, run: Source) -> None:
    both = f"{base.name} and {run.name}"
    for field in ("samples", "inner", "classes"):
        if getattr(base.header, field) != getattr(run.header, field):
            what = "axes" if field == "inner" else field
            raise UqError(f"{both} differ in {what} ({base.header}; {run.header}). {_ADVICE}")
    if (base.labels is None) != (run.labels is None):
        raise UqError(f"{both}: only one has labels. Give both the same with --labels FILE.")
    for key in ("labels", "ids", "mask"):
        ours, theirs = getattr(base, key), getattr(run, key)
        if ours is None or theirs is None:
            if key == "mask" and (one := theirs if ours is None else ours) is not None:
                ours, theirs = one, np.broadcast_to(True, len(one))
            else:
                continue
        for start in range(0, len(ours), _ROWS):
            a, b = (np.asarray(values[start : start + _ROWS]) for values in (ours, theirs))
            if key == "labels":  # -1 and -100 both mean none.
                a, b = np.maximum(a, -1), np.maximum(b, -1)
            elif a.dtype.kind != b.dtype.kind:
                a, b = a.astype(str), b.astype(str)
            if (rows := np.flatnonzero(a != b)).size:
                row = rows[0]
                where = f"row {start + row} ({a[row]} and {b[row]})"
                raise UqError(f"{both} differ in '{key}' in {where}. {_ADVICE}")
    for key, field in (("set", "set_name"), ("class_names", "class_names")):
        ours, theirs = getattr(base, field), getattr(run, field)
        if ours is not None and theirs is not None and not np.array_equal(ours, theirs):
            warn(f"{both} differ in '{key}', but are paired row by row as the same samples.")
