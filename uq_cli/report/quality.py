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
from uq_cli.stats.inference import Bootstrap, ByMetric, Observed, in_one_group, over_groups
from uq_cli.stats.metrics import MACRO_METRICS, QUALITY_METRICS


def estimate_quality(
    scored: ScoredSet, bootstrap: Bootstrap, all_influences: bool, is_slice: bool
) -> ByMetric:
    """Only accuracy gets an influence, unless `all_influences`. A slice has no macro metrics."""
    names = decision_metrics(scored.data.header) + QUALITY_METRICS
    names += () if is_slice else MACRO_METRICS
    if scored.labels is None or not scored.known.any():
        return dict.fromkeys(names, NO_LABELS if scored.labels is None else "no labelled rows")

    def of_group(group: int) -> ByMetric:
        rows = _Labelled(scored, group, is_slice)
        draws = map(rows.metrics, bootstrap.picks(rows.units))
        found = in_one_group(rows.metrics(), draws, rows.influences(all_influences))
        found |= estimate_decisions(scored, group)
        if is_slice and isinstance(rate := found["accuracy"], Observed):
            found["accuracy"] = replace(rate, trials=rows.units.trials(rows.right))
        return {name: found.get(name) or _why_missing(name, scored) for name in names}

    return over_groups(map(of_group, range(len(scored.prediction))))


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

    def __init__(self, scored: ScoredSet, group: int, is_slice: bool) -> None:
        self._header, known, prediction = scored.data.header, scored.known, scored.prediction[group]
        self.units, self.right = scored.units.only(known), scored.is_right[group][known]
        self._top_is_right = scored.top_is_right(group)[known]
        self._outcome = {name: values[group][known] for name, values in scored.outcome.items()}
        self._answered = prediction[known] != NO_ANSWER if scored.data.failed else None
        self._classes: list[HostArray] = []  # Of the labels and the predictions, for macro metrics.
        if self._header.classes and not is_slice:
            self._classes = [scored.as_classes(each)[known] for each in (scored.labels, prediction)]

    def metrics(self, pick: HostArray | slice = slice(None)) -> dict[str, float]:
        found = {"accuracy": float(np.mean(self.right[pick]))}
        if self._classes:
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
            effects |= self._counts(slice(None)).influences() if self._classes else {}
            answered = slice(None) if self._answered is None else self._answered
            for metric, terms in quality_terms(*self._with_answers(slice(None))).items():
                if len(terms) and np.isfinite(terms).all():
                    effects[metric] = np.zeros(rows)
                    effects[metric][answered] = (terms - terms.mean()) / len(terms)
        bessel = 1 if self.units.is_shared else math.sqrt(rows / (rows - 1))  # Units have theirs.
        return {metric: self.units.influence(each) * bessel for metric, each in effects.items()}

    def _counts(self, pick: HostArray | slice) -> ClassCounts:
        header, (labels, prediction) = self._header, self._classes
        classes = header.rows_per_sample if header.is_multilabel else header.classes
        return ClassCounts(labels[pick], prediction[pick], classes)

    def _with_answers(self, pick: HostArray | slice) -> tuple[HostArray, dict[str, HostArray]]:
        if self._answered is not None:
            pick = np.arange(len(self.right))[pick][self._answered[pick]]
        outcome = {name: values[pick] for name, values in self._outcome.items()}
        return self._top_is_right[pick], outcome
