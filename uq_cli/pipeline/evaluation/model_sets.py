"""One model's ID and OOD sets, from their names to their scores."""

import hashlib
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.measures.registry import Measure
from uq_cli.measures.selection import EVAL_DEFAULTS, Selection
from uq_cli.options import DEFAULT_MEMORY, Options
from uq_cli.pipeline.evaluation.ood_sets import OodSet
from uq_cli.pipeline.evaluation.scored_sets import score_set, slice_rows, with_tempering
from uq_cli.pipeline.inputs import Inputs, Outputs, names_in
from uq_cli.pipeline.posterior import with_reference
from uq_cli.pipeline.raw_logits import usable_on
from uq_cli.pipeline.scoring import ScoringPass, plan_for
from uq_cli.pipeline.slices import SampleSlices, slices_of
from uq_cli.pipeline.temperature_set import open_temperature_set
from uq_cli.report.estimator import Estimator
from uq_cli.report.results import MISTAKES, DataSet
from uq_cli.spec import UqError, warn
from uq_cli.stats.inference import Bootstrap
from uq_cli.stats.metrics import RANKING_METRICS, SELECTIVE_METRICS
from uq_cli.store.checks.sets import check_sets
from uq_cli.store.source.source import Source
from uq_cli.store.source.views import side
from uq_cli.text import Names, count, made_distinct

_RESULT_BYTES = 500  # Measured, with a report's other work on top.


class ModelSets:
    """A model's sets, opened and checked, the ID set first. `resources` closes their files.

    Named classes are put in the order that they have in `baseline`, and labels that equal its own
    are not doubted. A run that `is_gated` is checked more strictly.
    """

    def __init__(
        self,
        id: Outputs,
        ood: Sequence[OodSet],
        options: Options,
        resources: ExitStack,
        baseline: "ModelSets | None" = None,
        *,
        is_gated: bool = False,
    ) -> None:
        self._options, chosen = options, options.measure
        self.selection = Selection(chosen.rule, chosen.approx, chosen.measure, EVAL_DEFAULTS)
        inputs = Inputs([id, *(each.outputs for each in ood)], options, resources)
        how = replace(inputs.reading(), purpose="basis" if is_gated and not baseline else "report")
        if baseline:
            classes = tuple(baseline.id.classes.names or ())
            how = replace(how, classes=classes, sound_labels=baseline._whole_labels)
        whole = inputs.open(id, how, "id", votes=True)
        self._whole_labels: HostArray | None = whole.labels  # With the rows of --ood-where.
        self._is_ood = whole.is_ood  # For each sample of the ID set's file.
        self.sources = [whole if whole.is_ood is None else side(whole, is_ood=False)]
        matching = None if whole.is_ood is None else side(whole, is_ood=True)
        self._given = [OodSet(id), *ood]
        for place, each in enumerate(ood, 1):
            how = inputs.reading_for_ood(self.id, is_labelled=each.labelled)
            if baseline and (sound := baseline.sources[place].labels) is not None:
                how = replace(how, sound_labels=sound)
            source = inputs.open(each.outputs, how, each.name or "ood", votes=True)
            if is_gated and each.labelled and source.labels is None:
                raise UqError(
                    f"{source.name}: it has no labels, so the gate cannot test its accuracy. Save "
                    "them in that file, or give the set with --ood."
                )
            check_sets(self.id, source)
            self.sources.append(source)
        if matching:
            self.sources.append(matching)
            self._given.append(OodSet(id, matching.set_name))
        # Which sets have predictions and labels to judge them by.
        self.labelled = [
            source.labels is not None
            and not (source.header.is_answers and source.prediction is None)
            and bool(source is self.id or each.labelled or source.shift)
            and source is not matching
            for each, source in zip(self._given, self.sources, strict=True)
        ]
        if not self.labelled[0] and len(self.sources) == 1:
            raise UqError(self.id.labels_advice or _nothing_to_evaluate(self.id))
        self.names = _set_names([(each.name, each.outputs) for each in self._given], self.sources)
        self.slices: dict[str, SampleSlices] = {}  # By their column.
        self._tuning = open_temperature_set(self.id, options, resources)
        if self._tuning:
            self._tuning.check_apart(self.id)
        self.sources, self._reference = with_reference(
            self.sources, options, resources, self._tuning
        )
        self.paths = inputs.paths + (self._reference.paths if self._reference else [])
        self.paths += self._tuning.paths if self._tuning else []

    @property
    def id(self) -> Source:
        return self.sources[0]

    def file_indexes(self, place: int) -> HostArray:
        """Where each sample of one set is in its file, which --ood-where may part into two sets."""
        if self._is_ood is None or 0 < place < len(self.sources) - 1:
            return np.arange(self.sources[place].header.samples)
        return np.flatnonzero(self._is_ood if place else ~self._is_ood)

    @property
    def families(self) -> dict[str, tuple[str, ...]]:
        found: dict[str, tuple[str, ...]] = {}
        for name, each in zip(self.names, self._given, strict=True):
            for family in each.families:
                found[family] = (*found.get(family, ()), name)
        found = {family: sets for family, sets in found.items() if sets != (family,)}
        for family in found.keys() & {*self.names, MISTAKES}:
            raise UqError(f"--ood {family}=...: '{family}' is taken. Give the family another name.")
        return found

    def slice_by(self, by: str) -> SampleSlices:
        slices = slices_of(self.id, by)
        if self.slices.setdefault(slices.column, slices).values != slices.values:
            raise UqError(f"--by {by}: '{slices.column}' is already sliced in another way.")
        return slices

    def columns(self, selection: Selection) -> dict[str, Measure]:
        source = self.id
        found = selection.columns(source.name, source.header, source.saved_scores, self._reference)
        for name, measure in found.items():
            if measure.uses_label:
                raise UqError(
                    f"'{name}' uses the label, so it cannot be judged at finding mistakes or OOD "
                    f"data. To list likely label errors, use `uq score --measure {name} --top 20`."
                )
        return usable_on(self.sources, found, selection.named, self._options.monitor)

    def true_risks(self) -> dict[str, Measure]:
        """The extra columns that the measures are held against, if the labels are votes."""
        return {} if self.id.votes is None else self.selection.true_risks(self.id.header)

    def columns_named(self, measures: Names) -> dict[str, Measure]:
        return self.columns(self.selection.only(measures))

    def check_size(self, measures: int) -> None:
        """Refuse more results on slices than memory holds. `measures` counts those of all runs."""
        slices = sum(len(each.values) for each in self.slices.values())
        per_measure = len(RANKING_METRICS) * (len(self.sources[1:]) + len(self.families))
        results = slices * measures * (per_measure + len(SELECTIVE_METRICS))
        if results * _RESULT_BYTES > max(self.id.memory, DEFAULT_MEMORY):
            raise UqError(
                f"{self.id.name}: {count(slices, 'slice')} and {count(measures, 'measure')} make "
                f"{results:,} results, more than --memory holds. Select fewer measures, as with "
                f"--measure entropy, or give --memory {results * _RESULT_BYTES // 10**6 + 1}MB."
            )

    def score(self, columns: dict[str, Measure], bootstrap: Bootstrap) -> Estimator:
        if bootstrap.resamples and self.id.header.groups > 1:
            warn(f"{self.id.name}: --bootstrap is not used, since groups give every interval.")
            bootstrap = replace(bootstrap, resamples=0)
        families = self.families
        fitted = self._tuning.temperature if self._tuning else None
        of_ood = {name: measure for name, measure in columns.items() if not measure.uses_label}
        scorings = [
            ScoringPass(source, columns if source is self.id else of_ood, self._options, fitted)
            for source in self.sources
        ]
        plan, sets = plan_for(scorings, self._options), []
        for place, (name, scoring) in enumerate(zip(self.names, scorings, strict=True)):
            shift = (scoring.source.shift or self._given[place].shift) if place else None
            files = len(scoring.source.members_by_file) if scoring.header.groups == 1 else 1
            data = DataSet(name, scoring.header, shift, files=files)
            sets.append(score_set(data, scoring, plan, labelled=self.labelled[place]))
        if self._tuning:
            sets[0] = with_tempering(sets[0], self.id, self._tuning, self._options, plan)
        signature = scorings[0].signature
        if len(sets) > 1:
            digests = " ".join([signature.data, *sorted(s.signature.data for s in scorings[1:])])
            digest = hashlib.sha256(digests.encode()).hexdigest()[: len(signature.data)]
            signature = replace(signature, data=digest)
        slices = slice_rows(sets[0], self.slices.values())
        return Estimator(signature, sets[0], sets[1:], columns, bootstrap, families, slices)


def _nothing_to_evaluate(id: Source) -> str:
    missing, option = "labels", "--labels, with a file or a column"
    if id.header.is_answers and id.prediction is None:
        missing, option = "predictions", "--prediction COLUMN or --correct COLUMN"
    return (
        f"{id.name}: it has no {missing} and no OOD set is given, so there is nothing to "
        f"evaluate. Add --ood SET or {option}."
    )


def _set_names(given: list[tuple[str | None, Outputs]], sources: list[Source]) -> list[str]:
    """Each set's given name. The rest go by stored names, file names or paths, whichever differ."""
    choices = []
    for (name, outputs), source in zip(given, sources, strict=True):
        typed = (names_in(outputs) or [source.name])[0]
        path = Path(source.name if len(source.parts) == 1 else typed)
        stem = path.stem.strip("*?_-") or path.parent.name or typed  # For a glob: svhn_*, svhn/*.
        typed = f"{path.parent.name}/{path.name}" if Path(typed).is_absolute() else typed
        choices.append([name] * 3 if name else [source.set_name or stem, stem, typed])
    for names in zip(*choices, strict=True):
        if len(set(names)) == len(names):
            return list(names)
    return made_distinct([choice[0] for choice in choices])
