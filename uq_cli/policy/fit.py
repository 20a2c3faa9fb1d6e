"""Fits a policy's thresholds in turn, each on its own rows, so that every promise holds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.policy.fields import OodCheck, RiskCheck, Sets
from uq_cli.policy.goals import Goals
from uq_cli.policy.record import Policy
from uq_cli.policy.wording import percent
from uq_cli.spec import OWN, UqError, warn
from uq_cli.stats import thresholds
from uq_cli.text import count

# The parts of a policy, named by their flags, in the order in which they are fitted. Each gets the
# fewest rows that it needs, and the other rows are shared in these proportions.
_WEIGHTS = {"--fit-temperature": 1, "--accept-id": 1, "--max-risk": 4, "--coverage": 2}
TEMPERATURE, OOD, RISK, SETS = _WEIGHTS
_TEMPERATURE_ROWS = 20


class NotCertified(UqError):
    """The input is valid, but does not support the promise that was asked for."""


@dataclass(frozen=True)
class ScoredRows:
    """The calibration rows. Every array has one entry per row."""

    measures: Mapping[str, str]  # For OOD and RISK, the name of the score that is thresholded.
    scores: Mapping[str, HostArray]
    wrong: HostArray
    label_scores: HostArray  # The true class's entry in `class_scores`.


def least_rows(goals: Goals) -> dict[str, int]:
    """The parts that these goals ask for, each with the fewest rows that can fit it."""
    least = {}
    if goals.fit_temperature:
        least[TEMPERATURE] = _TEMPERATURE_ROWS if goals.promises else 1
    if goals.accept_id is not None:
        least[OOD] = thresholds.conformal_rows(goals.accept_id, goals.each_delta)
    if goals.max_risk is not None:
        least[RISK] = thresholds.risk_rows(goals.max_risk, goals.risk_delta)
    if goals.coverage is not None:
        least[SETS] = thresholds.conformal_rows(goals.coverage, goals.sets_delta)
    return least


def check_rows(goals: Goals, source: str, rows: int, noun: str) -> None:
    least = least_rows(goals)
    if rows >= (needed := sum(least.values())):
        return
    each = ", ".join(f"{number:,} for {part}" for part, number in least.items())
    need = f"these options need {needed:,} ({each})"
    if len(least) == 1:
        need = f"this {next(iter(least))} needs {needed:,}"
    why = ""
    if RISK in least:
        aside = thresholds.grid_rows(least[RISK])
        why = (
            f": even a model that makes no mistake needs {least[RISK] - aside:,} to test a "
            f"threshold, and {aside:,} to propose candidates"
        )
    raise UqError(
        f"{source}: it has {count(rows, noun)}, but {need} or more{why}. "
        "Calibrate on more data, or ask for less."
    )


def split_rows(goals: Goals, rows: int, rng: np.random.Generator) -> dict[str, HostArray]:
    """Separate rows for each part. They are shuffled, since a file may be sorted."""
    least = least_rows(goals)
    weights = np.cumsum([_WEIGHTS[part] for part in least])
    spare = rows - sum(least.values())
    ends = np.cumsum(list(least.values())) + spare * weights // weights[-1]
    return dict(zip(least, np.split(rng.permutation(rows), ends[:-1]), strict=True))


def fit_thresholds(
    policy: Policy, goals: Goals, parts: Mapping[str, HostArray], rows: ScoredRows
) -> Policy:
    """Add checks and sets to a policy that has its temperature. `split_rows` gives `parts`."""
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
    threshold = thresholds.conformal_threshold(scores, level, delta)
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
    alpha, delta, proposing = goals.max_risk, goals.risk_delta, thresholds.grid_rows(len(scores))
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


def _fit_sets(source: str, goals: Goals, scores: HostArray, accepted: HostArray) -> Sets:
    """Abstained rows get their own threshold, since a shared one would cover too few of them."""
    assert goals.coverage is not None
    level, delta = goals.coverage, goals.sets_delta
    needed = thresholds.conformal_rows(level, delta)

    def threshold(rows: HostArray, which: str) -> float:
        # With no abstained rows, their threshold is not worth a warning.
        if len(rows) < needed and (len(rows) or which == "accepted"):
            warn(
                f"{source}: the sets of {which} rows hold every class, since --coverage "
                f"had {count(len(rows), 'such row')} and needs {needed:,}. Calibrate on "
                "more data."
            )
        return float(thresholds.widen(thresholds.conformal_threshold(rows, level, delta)))

    usual = threshold(scores[accepted], "accepted")
    other = threshold(scores[~accepted], "abstained") if goals.abstains else None
    return Sets(goals.set_method, usual, other, level, goals.each_delta, len(scores))


def _allow_rounding(measure: str, limits: HostArray | float) -> HostArray:
    """Computed scores can round differently on another device. Saved scores cannot."""
    return np.asarray(limits) if measure.startswith(OWN) else thresholds.widen(limits)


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
