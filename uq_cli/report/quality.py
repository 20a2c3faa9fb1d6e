"""How good a model's predictions are on one set: accuracy, losses, calibration and macro F1."""

import math
from dataclasses import replace

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.report.decisions import decision_metrics, estimate_decisions
from uq_cli.report.results import NO_LABELS
from uq_cli.report.scored_set import ScoredSet
from uq_cli.spec import NO_ANSWER
from uq_cli.stats.calibration import quality, quality_terms
from uq_cli.stats.classes import ClassCounts
from uq_cli.stats.inference import Bootstrap, GroupEstimate, GroupMetrics, group_metrics
from uq_cli.stats.metrics import MACRO_METRICS, QUALITY_METRICS


def estimate_quality(
    scored: ScoredSet, group: int, bootstrap: Bootstrap, all_influences: bool, is_slice: bool
) -> GroupMetrics:
    """Only accuracy gets an influence, unless `all_influences`. A slice has no macro metrics."""
    names = decision_metrics(scored.data.header) + QUALITY_METRICS
    names += () if is_slice else MACRO_METRICS
    if scored.labels is None:
        return dict.fromkeys(names, NO_LABELS)
    rows = _Labelled(scored, group, has_classes=not is_slice and bool(scored.data.header.classes))
    if not len(rows.right):
        return dict.fromkeys(names, "no labelled rows")
    draws = map(rows.metrics, bootstrap.picks(rows.units))
    found = group_metrics(rows.metrics(), draws, rows.influences(all_influences))
    found |= estimate_decisions(scored, group)
    if is_slice and isinstance(rate := found["accuracy"], GroupEstimate):
        found["accuracy"] = replace(rate, trials=rows.units.trials(rows.right))
    return {name: found.get(name) or _why_missing(name, scored) for name in names}


def mean_losses(scored: ScoredSet) -> dict[str, float]:
    """NLL and ECE, as means over the groups. Empty without labelled rows."""
    groups = range(scored.data.header.groups)
    found = [estimate_quality(scored, g, Bootstrap(), False, is_slice=True) for g in groups]
    values = {
        name: [each.value for group in found if isinstance(each := group[name], GroupEstimate)]
        for name in ("nll", "ece")
    }
    return {name: sum(each) / len(each) for name, each in values.items() if each}


def _why_missing(metric: str, scored: ScoredSet) -> str:
    if metric in MACRO_METRICS:
        if not scored.data.header.is_multilabel:
            return "there are no classes" if scored.tied is None else "every row's votes tie"
        return "no label is ever on" if metric == "macro_f1" else "a sample has no single class"
    if metric == "ece" and "confidence" not in scored.outcome:
        return "there is no confidence between 0 and 1"
    if metric != "ece" and metric not in scored.outcome:
        return "answers do not give each class's probability"
    return "no labelled row has an answer"


class _Labelled:
    """One group's labelled rows. One with no answer is wrong, and has no loss or confidence."""

    def __init__(self, scored: ScoredSet, group: int, *, has_classes: bool) -> None:
        assert scored.labels is not None
        self._header, self._has_classes = scored.data.header, has_classes
        known, self.right = scored.labelled(group)
        self._top_is_right = scored.top_is_right(group)
        self._outcome = {name: values[group][known] for name, values in scored.outcome.items()}
        self._labels, self._prediction = scored.labels[known], scored.prediction[group][known]
        self._answered = self._prediction != NO_ANSWER if scored.data.failed else None
        if scored.tied is not None:  # Such a row counts for no class.
            self._labels, self._prediction = (
                np.where(scored.tied[known], -1, each) for each in (self._labels, self._prediction)
            )
        if self._header.is_multilabel:  # Each label is a class here, which a row is in or not.
            places = np.flatnonzero(known) if scored.places is None else scored.places[known]
            self._labels, self._prediction = (
                np.where(each == 1, places % self._header.rows_per_sample, -1)
                for each in (self._labels, self._prediction)
            )
        self.units = scored.units.only(known)

    def metrics(self, pick: HostArray | slice = slice(None)) -> dict[str, float]:
        found = {"accuracy": float(np.mean(self.right[pick]))}
        if self._has_classes:
            found |= self._counts(pick).means()
            if self._header.is_multilabel:
                found.pop("balanced_accuracy", None)
        right, outcome = self._with_answers(pick)
        return found | quality(right, outcome) if len(right) else found

    def influences(self, every: bool) -> dict[str, HostArray]:
        if self.units.count < 2:
            return {}
        rows = len(self.right)
        effects = {"accuracy": (self.right - self.right.mean()) / rows}
        if every:
            effects |= self._counts(slice(None)).influences() if self._has_classes else {}
            answered = slice(None) if self._answered is None else self._answered
            for metric, terms in quality_terms(*self._with_answers(slice(None))).items():
                if len(terms) and np.isfinite(terms).all():
                    effects[metric] = np.zeros(rows)
                    effects[metric][answered] = (terms - terms.mean()) / len(terms)
        bessel = 1 if self.units.is_shared else math.sqrt(rows / (rows - 1))  # Units have theirs.
        return {metric: self.units.influence(each) * bessel for metric, each in effects.items()}

    def _counts(self, pick: HostArray | slice) -> ClassCounts:
        header = self._header
        classes = header.rows_per_sample if header.is_multilabel else header.classes
        return ClassCounts(self._labels[pick], self._prediction[pick], classes)

    def _with_answers(self, pick: HostArray | slice) -> tuple[HostArray, dict[str, HostArray]]:
        if self._answered is not None:
            pick = np.arange(len(self.right))[pick][self._answered[pick]]
        outcome = {name: values[pick] for name, values in self._outcome.items()}
        return self._top_is_right[pick], outcome
