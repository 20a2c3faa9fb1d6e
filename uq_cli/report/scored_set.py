"""One set's whole columns of scores, predictions and labels."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from uq_cli.backend import HostArray, lazy
from uq_cli.report.results import DataSet
from uq_cli.spec import NO_ANSWER
from uq_cli.stats.ranking import Sorted
from uq_cli.stats.units import Units


@dataclass(frozen=True)
class ScoredSet:
    """Arrays are shaped (groups, rows), except those that the groups share. Padding is left out.

    A column of `scores` may be read from disk each time, so hold few at once.
    """

    data: DataSet
    scores: Mapping[str, HostArray]
    prediction: HostArray
    labels: HostArray | None
    outcome: Mapping[str, HostArray]
    places: HostArray | None = None  # Each row's index in the file, if that has padding.
    starts: HostArray | None = None  # Each sample's first row, if `scores` is per sample.
    shared: Units | None = None  # `units`, if rows of `prediction` may share one.
    ranked: Mapping[str, list[Sorted]] = field(default_factory=dict)  # `sorted`, done beforehand.
    # Where the labels are votes: whether no class has more than the prediction, and, for all
    # groups, whether several have the most.
    most_voted: HostArray | None = None
    tied: HostArray | None = None

    def sorted(self, measure: str) -> list[Sorted]:
        """Each group's scores, without the rows in which the model gave no answer."""
        if measure in self.ranked:
            return self.ranked[measure]
        groups = list(map(Sorted.of, self.scores[measure]))
        if not self.data.failed:
            return groups
        return list(map(Sorted.where, groups, self.prediction != NO_ANSWER))

    def only(self, rows: HostArray) -> "ScoredSet":
        """Those rows of `prediction`, in ascending order. They must make up whole samples."""
        score_rows, starts = rows, None
        if self.starts is not None:
            samples = np.searchsorted(self.starts, rows, side="right") - 1
            score_rows, starts = np.unique(samples, return_index=True)
        return replace(
            self,
            scores={name: values[:, score_rows] for name, values in self.scores.items()},
            prediction=self.prediction[:, rows],
            labels=None if self.labels is None else self.labels[rows],
            outcome={name: values[:, rows] for name, values in self.outcome.items()},
            places=self.in_file(rows),
            starts=starts,
            most_voted=None if self.most_voted is None else self.most_voted[:, rows],
            tied=None if self.tied is None else self.tied[rows],
            shared=self.units.only(rows),
        )

    def in_file(self, rows: HostArray | None = None) -> HostArray:
        """The index in the file of those rows of `prediction`, or of all."""
        rows = np.arange(self.units.rows) if rows is None else rows
        return rows if self.places is None else self.places[rows]

    @lazy
    def units(self) -> Units:
        """Those of the rows of `prediction`."""
        return self.shared or Units(self.prediction.shape[1])

    @lazy
    def score_units(self) -> Units:
        return self.units if self.starts is None else self.units.only(self.starts)

    @lazy
    def known(self) -> HostArray:
        """Whether each row of `prediction` has a label."""
        assert self.labels is not None
        return self.labels >= 0

    @lazy
    def is_right(self) -> HostArray:
        if self.most_voted is not None:
            return self.most_voted
        return np.asarray(self.prediction == self.labels)

    def top_is_right(self, group: int) -> HostArray:
        """Calibration judges the top class, whatever costs decide."""
        if "top_class" not in self.outcome:
            return np.asarray(self.is_right[group])
        return np.asarray(self.outcome["top_class"][group] == self.labels)

    def as_classes(self, column: HostArray | None) -> HostArray:
        """Labels or predictions, for the metrics of each class. A negative one is in no class.

        Nor is a row whose votes tie. Each label of a multi-label set is a class, where it is on.
        """
        assert column is not None
        if self.data.header.is_multilabel:
            return np.where(column == 1, self.in_file() % self.data.header.rows_per_sample, -1)
        return column if self.tied is None else np.where(self.tied, -1, column)

    @lazy
    def scores_known(self) -> HostArray:
        """As `known`, for the rows of `scores`."""
        return self._per_score(self.known)

    @lazy
    def _scores_wrong(self) -> HostArray:
        """Among those that are known. A sequence is wrong if any of its tokens is."""
        return self._per_score(self.known & ~self.is_right)[:, self.scores_known]

    def _per_score(self, flags: HostArray) -> HostArray:
        return flags if self.starts is None else np.logical_or.reduceat(flags, self.starts, axis=-1)

    def right_and_wrong(self, scores: Sorted, group: int) -> tuple[Sorted, Sorted]:
        """The scores of the correct rows and of the mistakes, numbered among the labelled rows."""
        known, wrong = self.scores_known, self._scores_wrong[group]
        if len(wrong) < len(known):
            scores = scores.where(known)
            scores = Sorted(scores.scores, (np.cumsum(known) - 1)[scores.rows])
        return scores.where(~wrong), scores.where(wrong)
