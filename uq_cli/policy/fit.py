"""Fits a policy's thresholds in turn, each on its own rows, so that every promise holds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_FLOOR, Decimal
from itertools import compress
from typing import TypeVar

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.policy.fields import BudgetCheck, OodCheck, PolicyFields, RecallFit, RiskCheck, Sets
from uq_cli.policy.goals import Goals
from uq_cli.policy.parts import BUDGET, OOD, RECALL, RISK, SETS, least_rows
from uq_cli.policy.wording import percent
from uq_cli.spec import SAVED, UqError, warn
from uq_cli.stats import thresholds
from uq_cli.text import count

AnyPolicy = TypeVar("AnyPolicy", bound=PolicyFields)


class NotCertified(UqError):
    """The input is valid, but does not support the promise that was asked for."""


@dataclass(frozen=True)
class ScoredRows:
    """The calibration rows. Every array has one entry per row."""

    measures: Mapping[str, str]  # For each check, the name of the score that is thresholded.
    scores: Mapping[str, HostArray]
    prediction: HostArray  # Negative where the model gave no answer.
    labels: HostArray
    label_scores: HostArray  # The true class's `SetScore`: NaN if that class is masked.

    @property
    def wrong(self) -> HostArray:
        return np.asarray(self.prediction != self.labels)

    def accepted_by(self, policy: PolicyFields, slices: HostArray | None = None) -> HostArray:
        failed = policy.failed(self.scores, len(self.prediction), slices)
        return np.asarray((failed == 0) & (self.prediction >= 0))

    def answered(self, rows: HostArray) -> HostArray:
        """Those of `rows` with an answer. The others get the full set, with no threshold."""
        return np.asarray(rows[self.prediction[rows] >= 0])


def fit_thresholds(
    policy: AnyPolicy, goals: Goals, parts: Mapping[str, HostArray], rows: ScoredRows
) -> AnyPolicy:
    """Add checks and sets to a policy that has its temperature. `split_rows` gives `parts`."""
    source = policy.calibration.source
    if OOD in parts:
        name, scores = rows.measures[OOD], rows.scores[rows.measures[OOD]][parts[OOD]]
        ood = fit_ood(source, goals, goals.each_delta, name, scores)
        warn_of_ties(source, name, ood.threshold, scores)
        policy = replace(policy, ood=ood)
    if RISK in parts:
        name, part = rows.measures[RISK], parts[RISK]
        passed = np.where(rows.accepted_by(policy), rows.scores[name], np.nan)
        risk = fit_risk(source, goals, goals.risk_delta, name, passed[part], rows.wrong[part])
        policy = replace(policy, risk=risk)
    if BUDGET in parts:
        name = rows.measures[BUDGET]
        scores = np.where(rows.accepted_by(policy), rows.scores[name], np.nan)[parts[BUDGET]]
        budget = fit_budget(source, goals, goals.each_delta, name, scores)
        warn_of_ties(source, name, budget.threshold, scores, "budget's")
        policy = replace(policy, budget=budget)
    accepted = rows.accepted_by(policy)
    if SETS in parts:
        part = rows.answered(parts[SETS])
        cells = {"accepted": rows.label_scores[part[accepted[part]]]}
        if goals.abstains:
            # A threshold shared with the accepted rows would cover too few of these.
            cells["abstained"] = rows.label_scores[part[~accepted[part]]]
        _warn_of_few_rows(source, goals, cells)
        sets, found = fit_sets(source, goals, goals.sets_delta, [*cells.values()], len(parts[SETS]))
        other = found[1] if goals.abstains else None
        policy = replace(policy, sets=replace(sets, threshold=found[0], threshold_abstained=other))
    return with_abstained(policy, accepted)


def with_abstained(policy: AnyPolicy, accepted: HostArray) -> AnyPolicy:
    calibration = replace(policy.calibration, abstained=int((~accepted).sum()))
    return replace(policy, calibration=calibration)


def fit_ood(
    source: str, goals: Goals, delta: float | None, measure: str, scores: HostArray
) -> OodCheck:
    level = goals.accept_id
    assert level is not None
    threshold = thresholds.conformal_threshold(scores, level, delta)
    if math.isnan(threshold):
        raise NotCertified(
            f"{source}: no threshold accepts {percent(level)} of rows, since {measure} is "
            f"undefined for {np.isnan(scores).mean():.1%} of them. Choose another score."
        )
    return OodCheck(measure, float(_allow_rounding(measure, threshold)), level, delta, len(scores))


def fit_budget(
    source: str, goals: Goals, delta: float | None, measure: str, scores: HostArray
) -> BudgetCheck:
    """A row that goes to review anyway has a NaN score, and so uses up some of the budget."""
    assert goals.budget is not None
    threshold = thresholds.conformal_threshold(scores, goals.accept_share, delta)
    if math.isnan(threshold):
        why = "fail the OOD check, have" if goals.accept_id else "have"
        raise NotCertified(
            f"{source}: {np.isnan(scores).mean():.1%} of rows {why} no answer or have no value of "
            f"{measure}, which leaves nothing of a budget of {percent(goals.budget)}. Raise it."
        )
    threshold = float(_allow_rounding(measure, threshold))
    return BudgetCheck(measure, threshold, goals.budget, delta, len(scores))


def fit_recall(source: str, goals: Goals, chances: HostArray) -> tuple[float, RecallFit]:
    """The threshold, from the probabilities of some rows of class 1. NaN stands for no answer."""
    level, delta = goals.min_recall, goals.risk_delta
    assert level is not None
    if len(chances) < (needed := thresholds.conformal_rows(level, delta)):
        share = " in its share of the rows" if least_rows(goals).keys() != {RECALL} else ""
        raise UqError(
            f"{source}: --min-recall {level} has {count(len(chances), 'row')} of class 1{share}, "
            f"and needs {needed:,} or more. Calibrate on more data, or ask for less."
        )
    lowest = -thresholds.conformal_threshold(-chances, level, delta)
    if not lowest > 1e-300:
        raise NotCertified(
            f"{source}: no threshold can be certified to find {percent(level)} of class 1, since "
            f"{np.mean(~(chances > 1e-300)):.1%} of it has a probability of 0 or no answer. Ask "
            "for less, or use a better model."
        )
    # Just below it, and cut to six digits, so that people can type the same threshold elsewhere.
    below = Decimal(lowest * (1 - 1e-9))
    last_digit = Decimal(1).scaleb(min(below, 1 - below).adjusted() - 5)
    threshold = float(below.quantize(last_digit, ROUND_FLOOR))
    return threshold, RecallFit(level, delta, len(chances), int(np.sum(chances > threshold)))


def warn_of_ties(
    source: str, measure: str, threshold: float, scores: HostArray, whose: str = "OOD"
) -> None:
    highest = np.nanmax(scores)
    if threshold >= highest and (highest == math.inf or np.sum(scores == highest) > 1):
        warn(
            f"{source}: the {whose} threshold is the highest value of {measure}, at which "
            "rows tie, so it may reject nothing. Choose a score with fewer ties."
        )


def fit_risk(
    source: str, goals: Goals, delta: float, measure: str, scores: HostArray, wrong: HostArray
) -> RiskCheck:
    """The rows are in random order. One that an earlier check rejects has a NaN score."""
    alpha, proposing = goals.max_risk, thresholds.grid_rows(len(scores))
    assert alpha is not None
    proposed = scores[:proposing][~np.isnan(scores[:proposing])]
    grid = np.unique(np.append(_allow_rounding(measure, proposed), math.inf))
    tests = thresholds.RiskTests(grid, scores[proposing:], wrong[proposing:])
    if (best := tests.certify(alpha, delta)) is None:
        raise NotCertified(
            f"{source}: no threshold on {measure} can be certified for a risk of "
            f"{percent(alpha)}. {_why_not(tests, alpha, delta)}"
        )
    counts = len(scores), int(tests.accepted[best]), int(tests.wrong[best])
    return RiskCheck(measure, float(grid[best]), alpha, delta, *counts)


def fit_sets(
    source: str, goals: Goals, delta: float | None, cells: Sequence[HostArray], rows: int
) -> tuple[Sets, list[float]]:
    """Sets that hold every class, and a lower threshold for each cell of label scores."""
    level = goals.coverage
    assert level is not None
    found = thresholds.widen(
        np.array([thresholds.conformal_threshold(cell, level, delta) for cell in cells])
    )
    unbounded = ~np.isfinite(found)
    found[unbounded] = math.inf
    needs_masked = any(np.isnan(cell).any() for cell in compress(cells, unbounded))
    if needs_masked:
        masked = sum(int(np.isnan(cell).sum()) for cell in cells)
        warn(
            f"{source}: the label has a probability of 0 in {count(masked, 'row')}, so to cover "
            f"{percent(level)} some sets must hold every class, masked or not. Check the labels, "
            "or ask for less coverage."
        )
    is_aps = goals.set_method == "aps"
    other = math.inf if goals.abstains else None
    method, shared = goals.set_method, goals.each_delta
    sets = Sets(method, math.inf, other, level, shared, rows, is_aps, drops_masked=not needs_masked)
    return sets, found.tolist()


def _warn_of_few_rows(source: str, goals: Goals, cells: Mapping[str, HostArray]) -> None:
    assert goals.coverage is not None
    needed = thresholds.conformal_rows(goals.coverage, goals.sets_delta)
    for which, rows in cells.items():
        # With no abstained rows, their threshold is not worth a warning.
        if len(rows) < needed and (len(rows) or which == "accepted"):
            warn(
                f"{source}: the sets of {which} rows hold every class, since --coverage "
                f"had {count(len(rows), 'such row')} and needs {needed:,}. Calibrate on "
                "more data."
            )


def _allow_rounding(measure: str, limits: HostArray | float) -> HostArray:
    """Computed scores can round differently on another device. Saved scores cannot."""
    return np.asarray(limits) if measure.startswith(SAVED) else thresholds.widen(limits)


def _why_not(tests: thresholds.RiskTests, alpha: float, delta: float) -> str:
    best, bound = tests.nearest(delta)
    accepted, wrong = int(tests.accepted[best]), int(tests.wrong[best])
    if not accepted:
        return (
            "The score is undefined for every row that was tested. Choose another with --measure."
        )
    seen = (
        f"At best, {wrong:,} of {count(accepted, 'accepted row')} "
        f"{'was' if wrong == 1 else 'were'} wrong ({wrong / accepted:.2%})"
    )
    if wrong / accepted < alpha:
        return (
            f"{seen}, which is too few rows to rule out {bound:.2%}. Calibrate on more data, "
            "or allow more risk."
        )
    return (
        f"{seen}, and the true rate may be {bound:.2%}. Thresholds that accept less than about a "
        "fifth of the rows are not tried. Allow more risk, or use a better model or score."
    )
