"""The scores and results of one run that figures are drawn from."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from uq_cli.backend import HostArray, widened
from uq_cli.report.estimator import Estimator
from uq_cli.report.render.page import Mistake
from uq_cli.report.results import Result, find
from uq_cli.report.scored_set import ScoredSet
from uq_cli.spec import NO_ANSWER
from uq_cli.stats.ranking import Sorted
from uq_cli.store.source.source import Source


@dataclass(frozen=True)
class PlotData:
    """Methods take a set as its `index` in `sets`. As a task, index 0 means mistakes."""

    name: str  # The run's name, or empty if it is the only one.
    estimator: Estimator
    sources: Sequence[Source]
    results: Sequence[Result]  # On whole sets.

    @property
    def sets(self) -> list[ScoredSet]:
        return [self.estimator.id, *self.estimator.ood]

    def titled(self, title: str) -> str:
        return f"{self.name}: {title}" if self.name else title

    def sides(self, measure: str, index: int) -> list[tuple[Sorted, Sorted]]:
        """For each group, the scores of a task's negatives and of its positives."""
        inside = self.estimator.id.sorted(measure)
        if index == 0:
            return [self.estimator.right_and_wrong(each, g) for g, each in enumerate(inside)]
        return list(zip(inside, self.sets[index].sorted(measure), strict=True))

    def caption(self, metric: str, measure: str | None = None, index: int = 0) -> str:
        """A metric as the table gives it: with groups, their mean."""
        found = find(self.results, self.sets[index].data.name, measure, metric, self.name)
        assert found
        assert found.value is not None
        return f"{found.about.title} {found.about.text(found.value)}"

    def aurocs(self, index: int) -> dict[str, float | None]:
        """The AUROC of each measure on one task."""
        name = self.sets[index].data.name
        return {r.measure: r.value for r in self.results if (r.set, r.metric) == (name, "auroc")}

    def risks(self, index: int) -> dict[str, float | None]:
        """The AUROC of each risk by its name in the registry, or None if it is constant."""
        found = {}
        for measure, value in self.aurocs(index).items():
            if (risk := self.estimator.measures[measure]).rule:
                scores = self.estimator.id.scores[measure][0]
                found[risk.name] = None if value == 0.5 and np.all(scores == scores[0]) else value
        return found

    def mistakes(self, most: int) -> list[Mistake]:
        """The most confident first. They are tokens or pixels even if scores are reduced."""
        id = dataclasses.replace(self.estimator.id, starts=None)
        if id.labels is None or "confidence" not in id.outcome:
            return []
        known, right = id.labelled(0)
        rows = np.flatnonzero(known)[~right]
        rows = rows[id.prediction[0][rows] != NO_ANSWER]
        confidence = id.outcome["confidence"][0]
        if "top_class" in id.outcome:  # It is the top class's, but costs may decide another.
            other = 1 - confidence if id.data.header.classes == 2 else np.nan
            confidence = np.where(id.outcome["top_class"][0] == id.prediction[0], confidence, other)
        losses = id.outcome.get("nll_of_most_voted", id.outcome.get("nll"))
        nll = np.full_like(confidence, np.nan) if losses is None else losses[0]
        # Confidences round to 1 long before the losses stop differing.
        rows = rows[np.lexsort((-nll[rows], -confidence[rows]))[:most]]

        def named(index: int) -> str:
            if not id.data.header.classes:  # Only right and wrong are known.
                return ""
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

    def values(self, index: int, sample: int) -> HostArray:
        """One sample's saved outputs, shaped (tokens or pixels, members, classes)."""
        block = self.sources[index].block(0, sample, sample + 1)
        return np.asarray(widened(block.values), dtype=np.float64)


@dataclass(frozen=True)
class Plot:
    name: tuple[str, ...]  # The parts of its file's name.
    title: str
    draw: Callable[[str], Figure]  # Takes the title. No scores are read before this call.
    runs: Sequence[PlotData] = ()  # The runs whose rows it shows, from their first group.
