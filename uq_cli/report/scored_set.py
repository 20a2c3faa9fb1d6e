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
    class_names: HostArray | None = None
    ids: HostArray | None = None  # One per sample of the file.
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

    @property
    def score_rows(self) -> int:
        return self.prediction.shape[1] if self.starts is None else len(self.starts)

    @lazy
    def units(self) -> Units:
        """Those of the rows of `prediction`."""
        return self.shared or Units(self.prediction.shape[1])

    @lazy
    def score_units(self) -> Units:
        return self.units if self.starts is None else self.units.only(self.starts)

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
            places=rows if self.places is None else self.places[rows],
            starts=starts,
            most_voted=None if self.most_voted is None else self.most_voted[:, rows],
            tied=None if self.tied is None else self.tied[rows],
            shared=self.units.only(rows),
        )

    @lazy
    def class_labels(self) -> HostArray | None:
        """`labels`, for the metrics of one class. A row whose votes tie belongs to none."""
        if self.labels is None or self.tied is None:
            return self.labels
        return np.where(self.tied, -1, self.labels)

    def is_right(self, group: int | slice = slice(None)) -> HostArray:
        if self.most_voted is not None:
            return self.most_voted[group]
        return np.asarray(self.prediction[group] == self.labels)

    def labelled(self, group: int) -> tuple[HostArray, HostArray]:
        """Which rows of `prediction` and `outcome` have a label, and which of those are right."""
        assert self.labels is not None
        known = self.labels >= 0
        return known, self.is_right(group)[known]

    def top_is_right(self, group: int) -> HostArray:
        """For the labelled rows. Calibration judges the top class, whatever costs decide."""
        assert self.labels is not None
        if "top_class" not in self.outcome:
            return self.labelled(group)[1]
        top = self.outcome["top_class"][group]
        return np.asarray((top == self.labels)[self.labels >= 0])

    def scores_labelled(self, group: int) -> tuple[HostArray, HostArray]:
        """As `labelled`, for the rows of `scores`. A sequence is right if all its tokens are."""
        if self.starts is None:
            return self.labelled(group)
        assert self.labels is not None
        labelled = self.labels >= 0
        wrong = labelled & ~self.is_right(group)
        known = np.logical_or.reduceat(labelled, self.starts)
        return known, ~np.logical_or.reduceat(wrong, self.starts)[known]

    def place_of(self, row: int) -> tuple[int, int]:
        """For a row of `scores`: its sample in the file, and its flat index in that sample."""
        row = row if self.starts is None else self.starts[row]
        row = row if self.places is None else self.places[row]
        return divmod(int(row), self.data.header.rows_per_sample)

    def name_of(self, row: int) -> str:
        """For a row of `scores`: its sample's id or index, and then its token or pixel."""
        header, (sample, place) = self.data.header, self.place_of(row)
        name = str(sample if self.ids is None else self.ids[sample])
        if not header.inner or self.starts is not None:
            return name
        within = zip(dict(header.inner), np.unravel_index(place, header.inner_shape), strict=True)
        return f"{name} ({', '.join(f'{letter} {index}' for letter, index in within)})"
