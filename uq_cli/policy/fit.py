"""Fits a policy's thresholds in turn, each on its own rows, so that every promise holds.

With slices, each has its own thresholds, and the promises hold in every certified slice at once.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.policy.certify import NotCertified, fit_check
from uq_cli.policy.fields import AnyCheck, RiskCheck, Sets, Slice, Slices
from uq_cli.policy.goals import Goals
from uq_cli.policy.parts import BUDGET, OOD, RISK, SETS, promises_of
from uq_cli.policy.record import Policy
from uq_cli.policy.wording import percent
from uq_cli.spec import warn
from uq_cli.stats import thresholds
from uq_cli.text import count

_FIELDS = {OOD: "ood", RISK: "risk", BUDGET: "budget"}  # Of each check, in a policy and a slice.


@dataclass(frozen=True)
class ScoredRows:
    """The calibration rows. Every array has one entry per row."""

    measures: Mapping[str, str]  # For each check, the name of the score that is thresholded.
    scores: Mapping[str, HostArray]
    prediction: HostArray  # Negative where the model gave no answer.
    labels: HostArray
    label_scores: HostArray  # The true class's `SetScore`: NaN if that class is masked.


@dataclass(frozen=True)
class Slicing:
    column: str
    values: Sequence[str]
    numbers: HostArray | None  # Each calibration row's slice, or -1. None to slice by class.


def fit_thresholds(
    policy: Policy,
    goals: Goals,
    parts: Mapping[str, HostArray],
    rows: ScoredRows,
    slicing: Slicing | None = None,
) -> Policy:
    """Add checks and sets to a policy that has its temperature. `split_rows` gives `parts`."""
    fitter = _Fitter(policy.calibration.source, goals, rows, slicing)
    for part in filter(_FIELDS.get, parts):
        check: dict[str, Any] = {_FIELDS[part]: fitter.check(part, parts[part])}
        policy = replace(policy, **check, slices=fitter.slices())
        # The parts that come next are fitted with this check in force.
        fitter.accepted &= policy.failed(rows.scores, len(rows.prediction), fitter.for_checks) == 0
    sets = fitter.sets(parts[SETS]) if SETS in parts else None
    calibration = replace(policy.calibration, abstained=int((~fitter.accepted).sum()))
    return replace(policy, sets=sets, slices=fitter.slices(), calibration=calibration)


class _Fitter:
    """`check` and `sets` give the record of a whole part, and keep its slices' thresholds."""

    def __init__(self, source: str, goals: Goals, rows: ScoredRows, slicing: Slicing | None):
        self._source, self._goals, self._rows, self._slicing = source, goals, rows, slicing
        # Each row's slice. By class, checks go by the predicted class and sets by the true one.
        self.for_checks, self._for_sets = np.maximum(rows.prediction, -1), rows.labels
        if slicing and slicing.numbers is not None:
            self.for_checks = self._for_sets = slicing.numbers
        self.accepted: HostArray = rows.prediction >= 0
        none: Sequence[float | None] = [None] * len(slicing.values if slicing else ())
        self._found = dict.fromkeys(("ood", "risk", "sets", "sets_abstained", "budget"), none)

    def slices(self) -> Slices | None:
        """The slices, with the thresholds that are fitted so far."""
        if not (slicing := self._slicing):
            return None
        size = 1 + len(slicing.values)
        numbers = 1 + (self.for_checks if self._goals.abstains else self._for_sets)
        counts = (np.bincount(n, minlength=size)[1:] for n in (numbers, numbers[~self.accepted]))
        each = map(Slice, slicing.values, *(c.tolist() for c in counts), *self._found.values())
        return Slices(slicing.column, slicing.numbers is None, tuple(each))

    def check(self, part: str, own_rows: HostArray) -> AnyCheck:
        rows, name, whole = self._rows, self._rows.measures[part], promises_of(self._goals)[part]
        scores = np.where(self.accepted, rows.scores[name], np.nan)
        wrong = rows.prediction != rows.labels
        if not (slicing := self._slicing):
            check = fit_check(
                self._source, self._goals, whole, name, scores[own_rows], wrong[own_rows]
            )
            self._warn_of_ties(part, check.threshold, scores[own_rows])
            return check

        cells = self._cells(own_rows, self.for_checks)
        promise, why, checks = whole.shared_among(cells), _too_few(cells), {}
        for number, cell in sorted(enumerate(cells), key=lambda pair: len(pair[1])):
            if len(cell) < promise.least_rows:
                continue
            at = f"In the largest, {slicing.column}={slicing.values[number]}"
            try:
                checks[number] = fit_check(
                    at, self._goals, promise, name, scores[cell], wrong[cell]
                )
            except NotCertified as refusal:
                why = str(refusal)
        if not checks:
            raise NotCertified(f"{self._source}: no slice can be certified. {why}")
        limits = {number: check.threshold for number, check in checks.items()}
        self._found[_FIELDS[part]] = list(map(limits.get, range(len(cells))))
        self._warn_of_ties(part, max(limits.values()), scores[own_rows])
        fields: dict[str, Any] = {"threshold": -math.inf, "delta": whole.delta}
        if risks := [check for check in checks.values() if isinstance(check, RiskCheck)]:
            fields["accepted"] = sum(check.accepted for check in risks)
            fields["wrong"] = sum(check.wrong for check in risks)
        return replace(next(iter(checks.values())), rows=len(own_rows), **fields)

    def sets(self, own_rows: HostArray) -> Sets:
        """A row with no answer gets the full set, and so needs no threshold."""
        goals, promise = self._goals, promises_of(self._goals)[SETS]
        answered = own_rows[self._rows.prediction[own_rows] >= 0]
        cells = self._cells(answered[self.accepted[answered]], self._for_sets)
        size = len(cells)
        if (
            goals.abstains
        ):  # A threshold shared with the accepted rows would cover too few of these.
            cells += self._cells(answered[~self.accepted[answered]], self._for_sets)
        if self._slicing:
            promise = promise._replace(delta=goals.each_delta).shared_among(cells)
        self._warn_of_few_rows(cells, promise.least_rows)

        _, level, delta = promise
        scores = [self._rows.label_scores[cell] for cell in cells]
        found = np.array([thresholds.conformal_threshold(each, level, delta) for each in scores])
        unbounded = ~np.isfinite(found)
        limits = np.where(unbounded, math.inf, thresholds.widen(found)).tolist()
        if needs_masked := any(np.isnan(each).any() for each in compress(scores, unbounded)):
            masked = sum(int(np.isnan(each).sum()) for each in scores)
            warn(
                f"{self._source}: the label has a probability of 0 in {count(masked, 'row')}, so "
                f"to cover {percent(level)} some sets must hold every class, masked or not. Check "
                "the labels, or ask for less coverage."
            )
        if self._slicing:
            self._found["sets"] = limits[:size]
            self._found["sets_abstained"] = limits[size:] or [None] * size
            limits = [math.inf, math.inf]  # Those of an unseen slice.
        return Sets(
            goals.set_method,
            threshold=limits[0],
            threshold_abstained=limits[1] if goals.abstains else None,
            coverage=level,
            delta=goals.each_delta,
            rows=len(own_rows),
            randomised=goals.set_method == "aps",
            drops_masked=not needs_masked,
        )

    def _cells(self, rows: HostArray, numbers: HostArray) -> list[HostArray]:
        """For each slice, its share of `rows`, which keep their random order."""
        if not self._slicing:
            return [rows]
        ordered = rows[np.argsort(numbers[rows], kind="stable")]
        starts = np.searchsorted(numbers[ordered], np.arange(len(self._slicing.values)))
        return np.split(ordered, starts)[1:]

    def _warn_of_ties(self, part: str, threshold: float, scores: HostArray) -> None:
        if part == RISK or threshold < (highest := np.nanmax(scores)):
            return
        if highest == math.inf or np.sum(scores == highest) > 1:
            whose = "OOD" if part == OOD else "budget's"
            warn(
                f"{self._source}: the {whose} threshold is the highest value of "
                f"{self._rows.measures[part]}, at which rows tie, so it may reject nothing. Choose "
                "a score with fewer ties."
            )

    def _warn_of_few_rows(self, cells: list[HostArray], needed: int) -> None:
        if self._slicing:  # The policy lists the slices that fall short.
            if max(map(len, cells)) < needed:
                warn(f"{self._source}: the sets hold every class. {_too_few(cells)}")
            return
        for which, rows in zip(("accepted", "abstained"), cells, strict=False):
            # With no abstained rows, their threshold is not worth a warning.
            if len(rows) < needed and (len(rows) or which == "accepted"):
                warn(
                    f"{self._source}: the sets of {which} rows hold every class, since --coverage "
                    f"had {count(len(rows), 'such row')} and needs {needed:,}. Calibrate on "
                    "more data."
                )


def _too_few(cells: list[HostArray]) -> str:
    return (
        f"The largest slice has only {count(max(map(len, cells)), 'row')} for this goal. "
        "Calibrate on more data, ask for less, or leave out --by."
    )
