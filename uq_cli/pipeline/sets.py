"""One model's ID and OOD sets, from their names to their scores."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TypeAlias

import numpy as np

from uq_cli.measures.registry import Measure
from uq_cli.options import Options
from uq_cli.pipeline.inputs import Inputs, Outputs, names_in
from uq_cli.pipeline.scored_sets import score_set
from uq_cli.pipeline.scoring import ScoringPass, plan_for
from uq_cli.report.evaluation import Estimator
from uq_cli.spec import KINDS, UqError, warn
from uq_cli.stats.inference import Bootstrap
from uq_cli.store.source import Source

OodSets: TypeAlias = Outputs | Sequence[Outputs] | Mapping[str, Outputs] | None
ScoreColumns: TypeAlias = dict[str, Measure | str]


class ModelSets:
    """Open and checked, the ID set first. The files stay open until `resources` closes."""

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

    def score(self, columns: ScoreColumns, bootstrap: Bootstrap) -> Estimator:
        if bootstrap.resamples and self.id.header.groups > 1:
            warn(f"{self.id.name}: --bootstrap is not used, since groups give every interval.")
        scorings = [ScoringPass(source, columns, self._options) for source in self.sources]
        plan = plan_for(scorings, self._options)
        sets = [score_set(*named, plan) for named in zip(self.names, scorings, strict=True)]
        signature = scorings[0].signature
        if len(sets) > 1:
            digests = " ".join([signature.data, *sorted(s.signature.data for s in scorings[1:])])
            data = hashlib.sha256(digests.encode()).hexdigest()[: len(signature.data)]
            signature = dataclasses.replace(signature, data=data)
        undefined = {name: scorings[0].why_undefined(name) for name in columns}
        return Estimator(signature, sets[0], sets[1:], undefined, bootstrap)


def ood_sets(ood: object) -> list[tuple[str | None, Outputs]]:
    if isinstance(ood, Mapping) and not any(kind in ood for kind in KINDS):
        return [(str(name), outputs) for name, outputs in ood.items()]
    sets = ood if isinstance(ood, list | tuple) else [] if ood is None else [ood]
    return [(None, outputs) for outputs in sets]


def _check_comparable(id: Source, ood: Source) -> None:
    for field in ("kind", "classes", "groups"):
        if getattr(id.header, field) != getattr(ood.header, field):
            raise UqError(
                f"{ood.name} ({ood.header}) and {id.name} ({id.header}) differ in {field}. "
                "Export the ID and OOD sets from the same model, in the same way."
            )
    if (id.header.members > 1) > (ood.header.members > 1):
        raise UqError(
            f"{ood.name} holds one model but {id.name} holds {id.header.members} members. "
            "Export both from the same ensemble; a quoted glob joins one file a member."
        )
    differences = [
        f for f in ("members", "prior") if getattr(id.header, f) != getattr(ood.header, f)
    ]
    names = [source.class_names for source in (id, ood) if source.class_names is not None]
    if len(names) == 2 and not np.array_equal(names[0], names[1]):
        differences.append("class_names")
    if differences:
        warn(
            f"{ood.name} and {id.name} differ in {' and '.join(differences)}. Unless both come "
            "from the same model, the report measures that difference too."
        )


def _set_names(given: list[tuple[str | None, Outputs]], sources: list[Source]) -> list[str]:
    """The name given, or else the first kind of name that tells every set apart."""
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
