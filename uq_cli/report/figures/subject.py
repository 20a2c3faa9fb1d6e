"""A model as the figures take it. With groups, they show the first."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from uq_cli.backend import HostArray, widened
from uq_cli.measures.registry import ALIASES, MEASURES
from uq_cli.report.comparison import Comparison
from uq_cli.report.evaluation import Estimator
from uq_cli.report.record import Record, Report, Result
from uq_cli.report.scored import ScoredSet
from uq_cli.stats.ranking import Sorted
from uq_cli.store.source import Source
from uq_cli.text import canonical


@dataclass(frozen=True)
class Mistake:
    row: int  # Of the file.
    sample: str
    label: str
    prediction: str
    confidence: float
    chance: float  # The probability that the label was given.


@dataclass(frozen=True)
class Subject:
    name: str  # Empty if it is the only one.
    evaluation: Estimator
    sources: Sequence[Source]
    aurocs: Mapping[str, Mapping[str, float | None]]  # By set, then by measure.

    @property
    def sets(self) -> list[ScoredSet]:
        return [self.evaluation.id, *self.evaluation.ood]

    def titled(self, title: str) -> str:
        return f"{self.name}: {title}" if self.name else title

    def sides(self, measure: str, place: int) -> tuple[Sorted, Sorted]:
        """The negatives and positives in detecting that one of `sets`, or for 0, mistakes."""
        inside = Sorted.of(self.evaluation.id.scores[measure][0])
        if place == 0:
            return self.evaluation.sides(inside, 0)
        return inside, Sorted.of(self.sets[place].scores[measure][0])

    def risks(self, place: int) -> dict[str, float | None]:
        """The AUROC of each risk under its own name, or None if it is constant."""
        found = {}
        for column, value in self.aurocs[self.sets[place].data.name].items():
            measure = MEASURES.get(ALIASES.get(canonical(column), canonical(column)))
            if measure and measure.rule:
                scores = self.evaluation.id.scores[column][0]
                found[measure.name] = (
                    None if value == 0.5 and np.all(scores == scores[0]) else value
                )
        return found

    def mistakes(self, most: int) -> list[Mistake]:
        """The most confident first. They are tokens or pixels even if scores are reduced."""
        id = dataclasses.replace(self.evaluation.id, starts=None)
        if id.labels is None:
            return []
        known, right = id.labelled(0)
        rows = np.flatnonzero(known)[~right]
        confidence, nll = id.outcome["confidence"][0], id.outcome["nll"][0]
        # Confidences round to 1 long before the losses stop differing.
        rows = rows[np.lexsort((-nll[rows], -confidence[rows]))[:most]]

        def named(index: int) -> str:
            return str(index if id.class_names is None else id.class_names[index])

        return [
            Mistake(
                int(row if id.places is None else id.places[row]),
                id.name_of(row),
                named(id.labels[row]),
                named(id.prediction[0][row]),
                float(confidence[row]),
                float(np.exp(-nll[row])),
            )
            for row in rows
        ]

    def values(self, place: int, sample: int) -> HostArray:
        """What that one of `sets` holds for a sample, as (tokens or pixels, members, classes)."""
        block = self.sources[place].block(0, sample, sample + 1)
        return np.asarray(widened(block.values), dtype=np.float64)


def aurocs_in(record: Record, run: str) -> dict[str, dict[str, float | None]]:
    """For `Subject.aurocs`."""
    results: Sequence[Result]
    if isinstance(record, Comparison):
        results = [result for result in record.results if result.run == run]
    else:
        assert isinstance(record, Report)
        results = record.results
    found: dict[str, dict[str, float | None]] = {}
    for result in results:
        if result.metric == "auroc":
            found.setdefault(result.set, {})[result.measure] = result.value
    return found
