"""One model's ID and OOD sets, from their names to their scores."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TypeAlias

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.engine.plan import Plan
from uq_cli.measures.registry import Measure
from uq_cli.measures.selection import EVAL_DEFAULTS, Selection
from uq_cli.options import Options
from uq_cli.pipeline.inputs import Inputs, Outputs, names_in
from uq_cli.pipeline.scoring import ScoringPass, plan_for
from uq_cli.report.estimator import Estimator, ScoredSet
from uq_cli.report.gates import Gate
from uq_cli.report.results import DataSet
from uq_cli.spec import KINDS, UqError, warn
from uq_cli.stats.inference import Bootstrap
from uq_cli.store import budget
from uq_cli.store.column import Spool
from uq_cli.store.scratch import Scratch
from uq_cli.store.source import Source
from uq_cli.store.verify.agreement import check_agree, differences
from uq_cli.text import Names

OodSets: TypeAlias = Outputs | Sequence[Outputs] | Mapping[str, Outputs] | None
ScoreColumns: TypeAlias = dict[str, Measure | str]


class ModelSets:
    """A model's sets, opened and checked, the ID set first. `resources` closes their files."""

    def __init__(self, id: Outputs, ood: OodSets, options: Options, resources: ExitStack) -> None:
        self._options = options
        given = [(None, id), *ood_sets(ood)]
        inputs = Inputs([outputs for _, outputs in given], options, resources)
        self.paths = inputs.paths
        self.id = inputs.open(id, "id")
        self.sources = [self.id]
        for name, outputs in given[1:]:
            self.sources.append(inputs.open(outputs, name or "ood", ood_of=self.id.header))
            _check_comparable(self.id, self.sources[-1])
        if self.id.labels is None and len(self.sources) == 1:
            raise UqError(
                f"{self.id.name}: it has no labels and no OOD set is given, so there is nothing "
                "to evaluate. Add --ood SET or --labels FILE."
            )
        self.names = _set_names(given, self.sources)

    def columns(self, selection: Selection) -> ScoreColumns:
        return selection.columns(self.id.name, self.id.header, self.id.own_scores)

    def columns_named(self, measures: Names) -> ScoreColumns:
        return self.columns(Selection(None, None, measures, EVAL_DEFAULTS))

    def resolve(self, gate: Gate, columns: ScoreColumns) -> tuple[Gate, dict[str, str]]:
        """The gate with its targets, and their measures' columns, which are added if missing."""
        (id, *ood), kind = self.names, self.id.header.traits
        defaults = dict.fromkeys(ood, kind.ood_score)
        if self.id.labels is not None:
            defaults[id] = kind.mistake_score
        gate, named = gate.with_targets(id, defaults), {}
        for measure in (measure for _, measure in gate.targets if measure):
            try:
                found = self.columns_named(measure)
            except UqError as error:
                sets = f" The sets are {', '.join(self.names)}." if gate.scope == measure else ""
                raise gate.refusal(f"{error}{sets}") from None
            if list(found) != [measure]:
                raise gate.refusal("it needs one measure. Give --require once for each.")
            named[measure] = next((n for n, c in columns.items() if c == found[measure]), measure)
            columns[named[measure]] = found[measure]
        return gate, named

    def score(self, columns: ScoreColumns, bootstrap: Bootstrap) -> Estimator:
        if bootstrap.resamples and self.id.header.groups > 1:
            warn(f"{self.id.name}: --bootstrap is not used, since groups give every interval.")
        scorings = [ScoringPass(source, columns, self._options) for source in self.sources]
        plan = plan_for(scorings, self._options)
        sets = [_score_set(*named, plan) for named in zip(self.names, scorings, strict=True)]
        signature = scorings[0].signature
        if len(sets) > 1:
            digests = " ".join([signature.data, *sorted(s.signature.data for s in scorings[1:])])
            data = hashlib.sha256(digests.encode()).hexdigest()[: len(signature.data)]
            signature = dataclasses.replace(signature, data=data)
        undefined = {name: scorings[0].why_undefined(name) for name in columns}
        measures = {name: c for name, c in columns.items() if isinstance(c, Measure)}
        return Estimator(signature, sets[0], sets[1:], undefined, bootstrap, measures)


def ood_sets(ood: object) -> list[tuple[str | None, Outputs]]:
    if isinstance(ood, Mapping) and not any(kind in ood for kind in KINDS):
        return [(str(name), outputs) for name, outputs in ood.items()]
    sets = ood if isinstance(ood, list | tuple) else [] if ood is None else [ood]
    return [(None, outputs) for outputs in sets]


def _check_comparable(id: Source, ood: Source) -> None:
    advice = "Export the ID and OOD sets from the same model, in the same way."
    check_agree(ood, id, ["kind", "classes", "groups"], advice)
    if id.header.members > 1 and ood.header.members == 1:
        raise UqError(
            f"{ood.name} holds one model but {id.name} holds {id.header.members} members. "
            "Export both from the same ensemble; a quoted glob joins one file per member."
        )
    for found in differences(ood, id, ["members", "prior", "class_names"]):
        warn(f"{found}. Unless both come from one model, the report measures that difference too.")


def _set_names(given: list[tuple[str | None, Outputs]], sources: list[Source]) -> list[str]:
    """Each set's given name, or else its stored name, file name or path: the first to differ."""
    choices = []
    for (name, outputs), source in zip(given, sources, strict=True):
        typed = (names_in(outputs) or [source.name])[0]
        path = Path(source.name if len(source.parts) == 1 else typed)
        stem = path.stem.strip("*?_-") or path.parent.name or typed  # For a glob: svhn_*, svhn/*.
        choices.append([name] * 3 if name else [source.set_name or stem, stem, typed])
    for names in zip(*choices, strict=True):
        if len(set(names)) == len(names):
            return list(names)
    first = [choice[0] for choice in choices]
    return [f"{n} ({i})" if n in first[:i] else n for i, n in enumerate(first)]


def _score_set(name: str, scoring: ScoringPass, plan: Plan) -> ScoredSet:
    source, header = scoring.source, scoring.header
    scratch = Scratch(budget.for_scores(source.memory))
    scores, outcome, predictions = (Spool(scratch, header.groups) for _ in range(3))
    shared = Spool(scratch)  # The columns that are the same in every group.

    for block, scored in scoring.run(plan, signed=True, outcome=True):
        kept = wanted = scoring.kept(block)
        if scoring.reduce and kept is not None:
            wanted = np.asarray(kept.reshape(-1, header.rows_per_sample).any(axis=1))
        scores.add(_only(wanted, scored.scores))
        outcome.add(_only(kept, scored.outcome))
        predictions.add(_only(kept, {"prediction": scored.prediction}))
        if block.group == 0:
            columns = {} if source.labels is None else {"labels": source.labels[block.rows]}
            if kept is not None:
                columns["places"] = np.arange(block.rows.start, block.rows.stop)
            shared.add(_only(kept, columns))
            if source.ids is not None:
                shared.add({"ids": source.ids[block.samples]})

    prediction = predictions["prediction"]
    if not prediction.size:
        raise UqError(
            f"{source.name}: every row is padding, so there is nothing to evaluate. "
            "Check its mask and its labels."
        )
    flat = {name: column[0] for name, column in shared.items()}
    places, starts = flat.get("places"), None
    if scoring.reduce:
        starts = np.arange(0, header.rows, header.rows_per_sample)
        starts = starts if places is None else np.unique(np.searchsorted(places, starts))
        starts = starts[starts < prediction.shape[1]]
    return ScoredSet(
        data=DataSet(name, header),
        scores=scores,
        prediction=prediction,
        labels=flat.get("labels"),
        outcome=outcome,
        class_names=source.class_names,
        ids=flat.get("ids"),
        places=places,
        starts=starts,
    )


def _only(kept: HostArray | None, columns: dict[str, HostArray]) -> dict[str, HostArray]:
    return columns if kept is None else {name: values[kept] for name, values in columns.items()}
