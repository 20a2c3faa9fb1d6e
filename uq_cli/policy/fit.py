"""Fits a policy's thresholds in turn, each on its own rows, so that every promise holds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.policy.fields import OodCheck, RiskCheck, Sets
from uq_cli.policy.goals import OOD, RISK, SETS, Goals
from uq_cli.policy.record import Policy
from uq_cli.policy.wording import percent
from uq_cli.spec import OWN, UqError, warn
from uq_cli.stats.thresholds import RiskTests, conformal_rows, conformal_threshold, grid_rows, widen
from uq_cli.text import count


class NotCertified(UqError):
    """The input is valid, but does not support the promise that was asked for."""


@dataclass(frozen=True)
class ScoredRows:
    """The calibration rows. Every array has one entry per row."""

    measures: Mapping[str, str]  # For OOD and RISK, the name of the score that is thresholded.
    scores: Mapping[str, HostArray]
    wrong: HostArray
    label_scores: HostArray  # The true class's entry in `class_scores`.


def fit_thresholds(
    policy: Policy, goals: Goals, parts: Mapping[str, HostArray], rows: ScoredRows
) -> Policy:
    """Add the checks and sets to a policy that has its temperature. `parts` is `goals.split`."""
    source, size = policy.calibration.source, len(rows.wrong)
    if OOD in parts:
        name, own = rows.measures[OOD], parts[OOD]
        policy = replace(policy, ood=_fit_ood(source, goals, name, rows.scores[name][own]))
    if RISK in parts:
        name, own = rows.measures[RISK], parts[RISK]
        passed = np.where(policy.failed(rows.scores, size), np.nan, rows.scores[name])
        policy = replace(policy, risk=_fit_risk(source, goals, name, passed[own], rows.wrong[own]))
    accepted = policy.failed(rows.scores, size) == 0
    if SETS in parts:
        scores = rows.label_scores[parts[SETS]]
        policy = replace(policy, sets=_fit_sets(source, goals, scores, accepted[parts[SETS]]))
    calibration = replace(policy.calibration, abstained=int((~accepted).sum()))
    return replace(policy, calibration=calibration)


def _fit_ood(source: str, goals: Goals, measure: str, scores: HostArray) -> OodCheck:
    level, delta = goals.accept_id, goals.each_delta
    assert level is not None
    threshold = conformal_threshold(scores, level, delta)
    if math.isnan(threshold):
        raise NotCertified(
            f"{source}: no threshold accepts {percent(level)} of rows, since {measure} is "
            f"undefined for {np.isnan(scores).mean():.1%} of them. Choose another score."
        )
    threshold = float(_allow_rounding(measure, threshold))
    highest = np.nanmax(scores)
    if threshold >= highest and (highest == math.inf or np.sum(scores == highest) > 1):
        warn(
            f"{source}: the OOD threshold is the highest value of {measure}, at which "
            "rows tie, so it may reject nothing. Choose a score with fewer ties."
        )
    return OodCheck(measure, threshold, level, delta, len(scores))


def _fit_risk(
    source: str, goals: Goals, measure: str, scores: HostArray, wrong: HostArray
) -> RiskCheck:
    """The rows are in random order. One that an earlier check rejects has a NaN score."""
    alpha, delta, proposing = goals.max_risk, goals.risk_delta, grid_rows(len(scores))
    assert alpha is not None
    proposed = scores[:proposing][~np.isnan(scores[:proposing])]
    grid = np.unique(np.append(_allow_rounding(measure, proposed), math.inf))
    tests = RiskTests(grid, scores[proposing:], wrong[proposing:])
    if (best := tests.certify(alpha, delta)) is None:
        raise NotCertified(
            f"{source}: no threshold on {measure} can be certified for a risk of "
            f"{percent(alpha)}. {_why_not(tests, alpha, delta)}"
        )
    counts = len(scores), int(tests.accepted[best]), int(tests.wrong[best])
    return RiskCheck(measure, float(grid[best]), alpha, delta, *counts)


def _fit_sets(source: str, goals: Goals, scores: HostArray, accepted: HostArray) -> Sets:
    """Abstained rows get their own threshold, since a shared one would cover too few of them."""
    assert goals.coverage is not None
    level, delta = goals.coverage, goals.sets_delta
    needed = conformal_rows(level, delta)

    def threshold(rows: HostArray, which: str) -> float:
        # With no abstained rows, their threshold is not worth a warning.
        if len(rows) < needed and (len(rows) or which == "accepted"):
            warn(
                f"{source}: the sets of {which} rows hold every class, since --coverage "
                f"had {count(len(rows), 'such row')} and needs {needed:,}. Calibrate on "
                "more data."
            )
        return float(widen(conformal_threshold(rows, level, delta)))

    usual = threshold(scores[accepted], "accepted")
    other = threshold(scores[~accepted], "abstained") if goals.abstains else None
    return Sets(goals.method, usual, other, level, goals.each_delta, len(scores))


def _allow_rounding(measure: str, thresholds: HostArray | float) -> HostArray:
    """Computed scores can round differently on another device. Saved scores cannot."""
    return np.asarray(thresholds) if measure.startswith(OWN) else widen(thresholds)


def _why_not(tests: RiskTests, alpha: float, delta: float) -> str:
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
