"""Fits a policy's parts in turn. Each has its own rows, so its promise holds given the rest."""

import math
from dataclasses import dataclass

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.policy.goals import Goals
from uq_cli.policy.record import OodCheck, RiskCheck, Sets
from uq_cli.policy.wording import percent
from uq_cli.spec import OWN, UqError, warn
from uq_cli.stats.thresholds import (
    RiskTests,
    conformal_rows,
    conformal_threshold,
    grid_rows,
    widen,
)
from uq_cli.text import count


class NotCertified(UqError):
    """The input is sound, but does not support the promise that was asked for."""


@dataclass(frozen=True)
class Fitter:
    source: str
    goals: Goals

    def ood(self, measure: str, scores: HostArray) -> OodCheck:
        level, delta = self.goals.accept_id, self.goals.each_delta
        assert level is not None
        threshold = conformal_threshold(scores, level, delta)
        if math.isnan(threshold):
            raise NotCertified(
                f"{self.source}: no threshold accepts {percent(level)} of rows, since {measure} is "
                f"undefined for {np.isnan(scores).mean():.1%} of them. Choose another score."
            )
        threshold = float(_allow_rounding(measure, threshold))
        highest = np.nanmax(scores)
        if threshold >= highest and (highest == math.inf or np.sum(scores == highest) > 1):
            warn(
                f"{self.source}: the OOD threshold is the highest value of {measure}, at which "
                "rows tie, so it may reject nothing. Choose a score with fewer ties."
            )
        return OodCheck(measure, threshold, level, delta, len(scores))

    def risk(self, measure: str, scores: HostArray, wrong: HostArray) -> RiskCheck:
        """The rows are in random order. One that an earlier check rejects has a NaN score."""
        alpha, delta, aside = self.goals.max_risk, self.goals.risk_delta, grid_rows(len(scores))
        assert alpha is not None
        proposed = scores[:aside][~np.isnan(scores[:aside])]
        grid = np.unique(np.append(_allow_rounding(measure, proposed), math.inf))
        tests = RiskTests(grid, scores[aside:], wrong[aside:])
        if (best := tests.certify(alpha, delta)) is None:
            raise NotCertified(
                f"{self.source}: no threshold on {measure} can be certified for a risk of "
                f"{percent(alpha)}. {_why_not(tests, alpha, delta)}"
            )
        counts = len(scores), int(tests.accepted[best]), int(tests.wrong[best])
        return RiskCheck(measure, float(grid[best]), alpha, delta, *counts)

    def sets(self, scores: HostArray, accepted: HostArray) -> Sets:
        """`scores` are the true classes'. Abstained rows are the hard ones, so they get their own
        threshold: a shared one would cover them far less often than it says."""
        goals = self.goals
        assert goals.coverage is not None
        level, delta = goals.coverage, goals.sets_delta
        needed = conformal_rows(level, delta)

        def threshold(rows: HostArray, fate: str) -> float:
            # Where nothing is abstained on, no set is too large.
            if len(rows) < needed and (len(rows) or fate == "accepted"):
                warn(
                    f"{self.source}: the sets of {fate} rows hold every class, since --coverage "
                    f"had {count(len(rows), 'such row')} and needs {needed:,}. Calibrate on "
                    "more data."
                )
            return float(widen(conformal_threshold(rows, level, delta)))

        usual = threshold(scores[accepted], "accepted")
        other = threshold(scores[~accepted], "abstained") if goals.abstains else None
        return Sets(goals.method, usual, other, level, goals.each_delta, len(scores))


def _allow_rounding(measure: str, thresholds: HostArray | float) -> HostArray:
    """The user's own scores are read, not computed, so they need no allowance."""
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
