"""Opens the runs of a comparison, pairs their sets, and chooses the measures to compare."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np

from uq_cli.measures.registry import Measure, find_measure
from uq_cli.measures.selection import items
from uq_cli.options import Options, PosteriorOptions
from uq_cli.pipeline.evaluation.given_runs import GivenRun
from uq_cli.pipeline.evaluation.model_sets import ModelSets
from uq_cli.pipeline.evaluation.ood_sets import OodSet, OodSets, ood_sets
from uq_cli.pipeline.inputs import Outputs, names_in
from uq_cli.report.comparison import MeasurePair
from uq_cli.spec import UqError, refuse, warn
from uq_cli.store.files.locate import STDIN, exists, locate, root_folder
from uq_cli.store.source.agreement import check_agree, differences
from uq_cli.store.source.source import Source
from uq_cli.text import canonical, listed

_ADVICE = "Paired tests need the same samples in the same order; export every run from one split."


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
    first, root = next(iter(runs.values())), root_folder(options.read.dir)
    if id is not None:
        _check_name(id)
    others = ood_sets(ood, shifted, first.file or id, replace(options.read, dir=first.folder))
    for each in others:
        _check_name(each.outputs)
    if others:
        advice = ", or keep its OOD rows in its file and use --ood-where"
        _check_folders_differ(runs, "--ood", advice)
    if options.measure.temperature_from is not None:
        _check_name(options.measure.temperature_from)
        _check_folders_differ(runs, "--temperature-from")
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
        return [str(folder / name) for folder in folders]

    folders = [each.relative_to(root) if each.is_relative_to(root) else each for each in run.seeds]
    reference, tuning = (
        in_each(each) if names_in(each) else each
        for each in (options.measure.reference, options.measure.temperature_from)
    )
    measure = replace(options.measure, reference=reference, temperature_from=tuning)
    options = replace(options, read=replace(options.read, dir=root, join="groups"), measure=measure)
    return in_each(id), [replace(each, outputs=in_each(each.outputs)) for each in others], options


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
    for place, sources in enumerate(zip(*(run.sources for run in models), strict=True)):
        for ours, theirs in combinations(sources, 2):  # The baseline may lack ids or labels.
            _check_paired(ours, theirs)
        if gated and len({run.labelled[place] for run in models}) > 1:
            raise UqError(
                f"{listed([source.name for source in sources], quote='')}: only some are shifted "
                "sets with labels, so the gate cannot test accuracy there. Save the labels in all, "
                "and give the set with --shifted."
            )
        # The rows are the same, so ids that one run saved say which are a unit in all.
        ids = next((source.ids for source in sources if source.ids is not None), None)
        for run, source in zip(models, sources, strict=True):
            run.sources[place] = replace(source, ids=ids)
    names = base.names
    if any(run.names[0] != names[0] for run in others) and not base.id.set_name:
        names = ["id", *names[1:]] if "id" not in names else names  # The files' names differ.
    labelled = [all(each) for each in zip(*(run.labelled for run in models), strict=True)]
    for run in models:
        run.names, run.labelled = names, labelled


def _check_paired(base: Source, run: Source) -> None:
    fields = ["samples", "inner", "classes", "labels", "votes", "ids", "padding"]
    names, advice = ["set", "class_names"], _ADVICE
    if base.header.is_answers or run.header.is_answers:
        fields.remove("classes")  # A file of answers knows only the classes that occur in it.
        names.remove("class_names")
        advice += " If that is so, name every class with --class-names."
        if not (base.header.classes and run.header.classes):
            fields.remove("labels")  # Without classes, labels only say right or wrong.
    if len({each.votes is None for each in (base, run) if each.labels is not None}) > 1:
        raise UqError(
            f"{base.name} and {run.name}: only one has votes as its labels. Give both the same "
            "with --labels FILE."
        )
    check_agree(base, run, fields, advice)
    unjudged = [each.labels < 0 for each in (base, run) if each.labels is not None]
    if len(unjudged) == 2 and (rows := np.flatnonzero(unjudged[0] != unjudged[1])).size:
        raise UqError(
            f"{base.name} and {run.name}: only one says whether row {rows[0]} was right. "
            "Paired tests need the same rows, so leave such rows unjudged in both."
        )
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
