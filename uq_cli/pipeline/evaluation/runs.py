"""The runs of a comparison: their files, their pairing, and the measures to compare."""

import glob
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from uq_cli.measures.registry import Measure, find_measure
from uq_cli.measures.selection import items
from uq_cli.options import POSTERIORS, Options, PathLike, PosteriorOptions
from uq_cli.pipeline.evaluation.model_sets import ModelSets
from uq_cli.pipeline.evaluation.ood_sets import OodSet, OodSets, as_listed, is_input, ood_sets
from uq_cli.pipeline.inputs import Outputs, names_in
from uq_cli.report.comparison import MeasurePair
from uq_cli.spec import UqError, refuse, warn
from uq_cli.store.files.locate import STDIN, exists, is_zarr, locate, root_folder
from uq_cli.store.source.agreement import check_agree, differences
from uq_cli.store.source.source import Source
from uq_cli.text import canonical, count, listed, made_distinct, natural_order, split

Folders: TypeAlias = Sequence[PathLike] | Mapping[str, PathLike]

_ADVICE = "Paired tests need the same samples in the same order; export every run from one split."


@dataclass(frozen=True)
class GivenRun:
    """One row of a comparison, from [NAME=]PATH[@[POSTERIOR:]SCORE]."""

    folder: Path
    file: str | None  # The ID set, if the path named that and not its folder.
    scores: list[str]  # Empty, one for both tasks, or one for OOD data and one for mistakes.
    posterior: str | None
    seeds: tuple[Path, ...] = ()  # The folders that a glob matched. `folder` is the first.


def parse_runs(dirs: Folders, id: Outputs, options: Options) -> dict[str, GivenRun]:
    root = root_folder(options.read.dir)
    if isinstance(dirs, Mapping):
        parts = [(str(name), *_split(path, root)[1:]) for name, path in dirs.items()]
    else:
        typed = [dirs] if isinstance(dirs, str | os.PathLike) else dirs
        parts = [_split(text, root) for text in typed]
    if len(parts) < 2:
        raise UqError(
            f"found {count(len(parts), 'folder')} to compare. Give the baseline and at least one "
            "more, or use `uq eval --dir DIR` for one."
        )
    runs = (_run(path, score, id, root) for _, path, score in parts)
    return dict(zip(_names(parts), runs, strict=True))


def open_runs(
    runs: Mapping[str, GivenRun],
    id: Outputs,
    ood: OodSets,
    shifted: OodSets,
    options: Options,
    resources: ExitStack,
    *,
    gated: bool,
) -> dict[str, ModelSets]:
    """Each run's sets by the run's name, checked to hold the same samples as the first's."""
    given = [outputs for sets in (ood, shifted) for _, outputs in as_listed(sets, options.read)]
    first = next(iter(runs.values()))
    for outputs in given if id is None else [id, *given]:
        _check_name(outputs)
    others = ood_sets(ood, shifted, first.file or id, replace(options.read, dir=first.folder))
    if others:
        for each in others:
            _check_name(each.outputs)
        _check_folders_differ(
            runs, "--ood", ", or keep its OOD rows in its file and use --ood-where"
        )
    if options.measure.temperature_from is not None:
        _check_name(options.measure.temperature_from)
        _check_folders_differ(runs, "--temperature-from")
    root = root_folder(options.read.dir)
    labels = _shared_labels(options.read.labels, root)
    needing = [name for name, run in runs.items() if _needs_reference(run, options)]
    if options.measure.reference is not None and not needing:
        raise UqError(
            "--reference is not used, since no run's score needs it. Name a detector, as in "
            "DIR@knn or --measure knn, or leave it out."
        )
    unfitted = replace(options.measure, reference=None, neighbours=None)
    # Beside a run that names a posterior, --draws and --prior-precision are for that run alone.
    is_per_run = any(run.posterior for run in runs.values()) and not options.posterior.posterior
    models: dict[str, ModelSets] = {}
    for name, run in runs.items():
        read = replace(options.read, dir=run.folder, labels=labels)
        measure = options.measure if name in needing else unfitted
        baseline = next(iter(models.values()), None)
        posterior = PosteriorOptions() if is_per_run else options.posterior
        if run.posterior:
            posterior = replace(options.posterior, posterior=run.posterior)
        run_options = replace(options, read=read, measure=measure, posterior=posterior)
        own_id, own_others = run.file or id, others
        if run.seeds:
            own_id, own_others, run_options = _over_seeds(run, id, others, run_options, root)
        models[name] = ModelSets(
            own_id, own_others, run_options, resources, baseline, is_gated=gated
        )
    _pair(list(models.values()), gated)
    return models


def choose_measures(
    runs: Sequence[GivenRun], models: Sequence[ModelSets], options: Options
) -> list[tuple[dict[str, Measure], list[MeasurePair]]]:
    """Per run: its @SCORE, or else the selected measures that all have, or else its default."""
    selected = any((options.measure.rule, options.measure.approx, options.measure.measure))
    if unscored := [m.id for m in models if m.id.header.is_answers and not m.id.saved_scores]:
        if len(unscored) < len(models):
            warn(f"{unscored[0].name} has no score, so only predictions are compared.")
        if not selected and not any(run.scores for run in runs):
            return [({}, []) for _ in models]
    rest = [model for run, model in zip(runs, models, strict=True) if not run.scores]
    found = {model: model.columns(model.selection) for model in rest if selected}
    common = [n for n in next(iter(found.values()), {}) if all(n in c for c in found.values())]
    if selected and len(rest) < len(models) and (not rest or len(common) != 1):
        raise UqError(
            "a run with @SCORE has one row, so --measure can only name one score for the other "
            "runs. For more rows, give a folder again with another score."
        )
    chosen = []
    for run, model in zip(runs, models, strict=True):
        if model in found:
            columns = {name: found[model][name] for name in common}
            pairs = [MeasurePair(name, name) for name in common]
        else:
            kind = model.id.header.traits
            scores = run.scores or [kind.ood_score, kind.mistake_score]
            columns, pairs = model.columns_named(scores), [MeasurePair(scores[0], scores[-1])]
            if len(scores) > 2 or set(columns) != set(scores):
                raise UqError(
                    f"@{','.join(scores)}: give one score, or one for OOD data and one for "
                    "mistakes, as in edl@vacuity,msp."
                )
        _warn_of_constants(model.id, columns)
        chosen.append((columns, pairs))
    return chosen


def _over_seeds(
    run: GivenRun, id: Outputs, others: Sequence[OodSet], options: Options, root: Path
) -> tuple[Outputs, list[OodSet], Options]:
    """Each set as a list of its file in every seed's folder, and the options that join those."""

    def in_each(outputs: Outputs) -> list[str]:
        name, *more = names_in(outputs)
        for folder in run.seeds:
            file = name if exists(name, folder) else name.rpartition(":")[0] or name
            if more or locate([file], folder)[file][1:]:
                raise UqError(
                    f"{folder}: '{name}' is several files, but each seed needs one file per set. "
                    "Join them with `uq convert`."
                )
        return [str(_under(folder, root) / name) for folder in run.seeds]

    reference, tuning = (
        in_each(each) if names_in(each) else each
        for each in (options.measure.reference, options.measure.temperature_from)
    )
    measure = replace(options.measure, reference=reference, temperature_from=tuning)
    options = replace(options, read=replace(options.read, dir=root, join="groups"), measure=measure)
    return in_each(id), [replace(each, outputs=in_each(each.outputs)) for each in others], options


def _under(folder: Path, root: Path) -> Path:
    return folder.relative_to(root) if folder.is_relative_to(root) else folder


def _seed_folders(pattern: str, root: Path) -> tuple[Path, ...]:
    """The folders that a glob matches. A log beside them is passed over."""
    found = (root / name for name in glob.glob(os.path.expanduser(pattern), root_dir=root))
    folders = (path for path in found if path.is_dir() and not is_zarr(path))
    return tuple(sorted(folders, key=natural_order))


def _needs_reference(run: GivenRun, options: Options) -> bool:
    if run.posterior or options.posterior.posterior:
        return True
    named = run.scores or items(options.measure.measure)
    names = [canonical(name) for name in named if isinstance(name, str)]
    return "all" in names or any(m and m.needs == "reference" for m in map(find_measure, names))


def _warn_of_constants(source: Source, columns: dict[str, Measure]) -> None:
    header, ensemble = source.header, replace(source.header, members=2)
    if zero := [n for n, m in columns.items() if m.is_constant(header) != m.is_constant(ensemble)]:
        warn(
            f"{source.name} holds one network, so {listed(zero, 3)} cannot be compared: "
            "an epistemic score needs two or more members. Select another, such as entropy, "
            "or draw members from its features with RUN@laplace and --reference."
        )


def _pair(models: list[ModelSets], gated: bool) -> None:
    """Check that the runs hold the same samples, and give their sets the same names."""
    base, *others = models
    for run in others:
        if base.labelled[0] != run.labelled[0]:
            both = f"{base.id.name} and {run.id.name}"
            raise UqError(f"{both}: only one has labels. Give both the same with --labels FILE.")
        if len(base.sources) != len(run.sources):
            raise UqError(
                f"--ood-where matches rows in only one of {base.id.name} and {run.id.name}."
            )
        for place, (ours, theirs) in enumerate(zip(base.sources, run.sources, strict=True)):
            _check_paired(ours, theirs)
            if gated and base.labelled[place] != run.labelled[place]:
                raise UqError(
                    f"{ours.name} and {theirs.name}: only one is a shifted set with labels, so "
                    "the gate cannot test accuracy there. Save the labels in both, and give the "
                    "set with --shifted."
                )
    names = base.names
    if any(run.names[0] != names[0] for run in others) and not base.id.set_name:
        names = ["id", *names[1:]] if "id" not in names else names  # The files' names differ.
    labelled = [all(each) for each in zip(*(run.labelled for run in models), strict=True)]
    for run in models:
        run.names, run.labelled = names, labelled


def _check_paired(base: Source, run: Source) -> None:
    fields = ["samples", "inner", "classes", "labels", "votes", "ids", "padding"]
    names = ["set", "class_names"]
    if base.header.is_answers or run.header.is_answers:
        fields.remove("classes")  # A file of answers knows only the classes that occur in it.
        names.remove("class_names")
        if not (base.header.classes and run.header.classes):
            fields.remove("labels")  # Without classes, labels only say right or wrong.
    if len({each.votes is None for each in (base, run) if each.labels is not None}) > 1:
        raise UqError(
            f"{base.name} and {run.name}: only one has votes as its labels. Give both the same "
            "with --labels FILE."
        )
    check_agree(base, run, fields, _ADVICE)
    for found in differences(base, run, names):
        refuse("different-sets", f"{found}, so they seem to be two data sets. {_ADVICE}")


def _check_folders_differ(runs: Mapping[str, GivenRun], option: str, advice: str = "") -> None:
    files: dict[Path, str | None] = {}
    for run in runs.values():
        if files.setdefault(run.folder.resolve(), run.file) != run.file:
            raise UqError(
                f"{run.folder}: two runs are in this folder, so {option} would be the same for "
                f"both. Give each run a folder{advice}."
            )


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


def _split(typed: PathLike, root: Path) -> tuple[str, str, str]:
    """Split [NAME=]PATH[@SCORE]. A path may hold = or @, so the longest that exists is taken."""
    text = os.fspath(typed)
    starts = [0, *(at + 1 for at, letter in enumerate(text) if letter == "=")]
    ends = [len(text), *(at for at, letter in enumerate(text) if letter == "@")]
    spans = [(start, end) for start in starts for end in ends if start < end] or [(0, 0)]
    spans.sort(key=lambda span: span[0] - span[1])
    found = (span for span in spans if _is_run(text[span[0] : span[1]], root))
    start, end = next(found, spans[-1])
    return text[: max(0, start - 1)], text[start:end], text[end + 1 :]


def _is_run(path: str, root: Path) -> bool:
    if os.path.exists(root / Path(path).expanduser()) or _seed_folders(path, root):
        return True
    return "@" not in path.rpartition(":")[2] and is_input(path, root)


def _names(parts: Sequence[tuple[str, str, str]]) -> list[str]:
    """Each run's given name, or else its path and score."""
    paths = {path: Path(path) for name, path, _ in parts if not name}
    shown = {text: str(path) for text, path in paths.items()}
    # A long path is shortened to its last part, if that tells the runs apart.
    is_long = max(map(len, shown.values()), default=0) > 16
    if is_long and len({path.name for path in paths.values()}) == len(paths):
        shown = {text: path.name or str(path) for text, path in paths.items()}
    # A report is shared, so an absolute path keeps only as much of its end as is needed.
    for text, path in paths.items():
        if path.is_absolute():
            others = [other.parts for other in paths.values() if other != path]
            ends = (path.parts[-size:] for size in range(1, len(path.parts)))
            own = (end for end in ends if all(other[-len(end) :] != end for other in others))
            shown[text] = "/".join(next(own, path.parts[1:]))
    names = [name or shown[path] + (f"@{score}" if score else "") for name, path, score in parts]
    return made_distinct(names)


def _run(text: str, score: str, id: Outputs, root: Path) -> GivenRun:
    first, _, rest = score.partition(":")
    posterior = canonical(first) if canonical(first) in POSTERIORS else None
    path, scores = root / Path(text).expanduser(), split((rest if posterior else score) or None)
    if os.path.isdir(path) and id is not None and not is_zarr(path):
        return GivenRun(path, None, scores, posterior)
    if (seeds := _seed_folders(text, root)) and id is not None:
        return GivenRun(seeds[0], None, scores, posterior, seeds if seeds[1:] else ())
    if not is_input(text, root):
        if seeds or os.path.isdir(path):
            raise UqError(f"{path} is a folder. Name the ID set in it with --id, or give a file.")
        what = "file" if id is None else "folder"
        raise UqError(f"{path}: no such {what}. Give files, or folders that hold one file per set.")
    folder = next(parent for parent in path.parents if parent.is_dir())  # A glob may span several.
    return GivenRun(folder, str(path.relative_to(folder)), scores, posterior)
