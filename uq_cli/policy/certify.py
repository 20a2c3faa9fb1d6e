"""One threshold from one set of rows, or the reason why its promise cannot be made."""

import math
from decimal import ROUND_FLOOR, Decimal

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.policy.fields import AnyCheck, BudgetCheck, OodCheck, RecallFit, RiskCheck
from uq_cli.policy.goals import Goals
from uq_cli.policy.parts import OOD, RECALL, RISK, Promise, least_rows, promises_of
from uq_cli.policy.wording import percent
from uq_cli.spec import SAVED, UqError
from uq_cli.stats import thresholds
from uq_cli.text import count


class NotCertified(UqError):
    """The input is valid, but does not support the promise that was asked for."""


def fit_check(
    source: str, goals: Goals, promise: Promise, measure: str, scores: HostArray, wrong: HostArray
) -> AnyCheck:
    """The rows are in random order. One that goes to review anyway has a NaN score."""
    part, rate, delta = promise
    if part == RISK:
        return _fit_risk(source, promise, measure, scores, wrong)
    threshold = float(_allow_rounding(measure, thresholds.conformal_threshold(scores, rate, delta)))
    if part == OOD:
        if math.isnan(threshold):
            raise NotCertified(
                f"{source}: no threshold accepts {percent(rate)} of rows, since {measure} is "
                f"undefined for {np.isnan(scores).mean():.1%} of them. Choose another score."
            )
        return OodCheck(measure, threshold, rate, delta, len(scores))
    assert goals.budget is not None
    if math.isnan(threshold):
        why = "fail the OOD check, have" if goals.accept_id else "have"
        raise NotCertified(
            f"{source}: {np.isnan(scores).mean():.1%} of rows {why} no answer or have no value of "
            f"{measure}, which leaves nothing of a budget of {percent(goals.budget)}. Raise it."
        )
    return BudgetCheck(measure, threshold, goals.budget, delta, len(scores))


def _fit_risk(
    source: str, promise: Promise, measure: str, scores: HostArray, wrong: HostArray
) -> RiskCheck:
    (_, alpha, delta), proposing = promise, thresholds.grid_rows(len(scores))
    assert delta is not None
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


def fit_recall(source: str, goals: Goals, chances: HostArray) -> tuple[float, RecallFit]:
    """The threshold, from the probabilities of some rows of class 1. NaN stands for no answer."""
    _, level, delta = promises_of(goals)[RECALL]
    assert delta is not None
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
