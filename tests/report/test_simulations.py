"""Intervals and gates keep their promises where the truth is known. `pytest -s` shows the rates."""

import numpy as np
import pytest
from scipy.special import ndtri

from uq_cli.report.build import build_comparison
from uq_cli.report.estimator import Estimator, ScoredSet
from uq_cli.report.results import DataSet
from uq_cli.spec import Header, Monitor, Signature
from uq_cli.stats.inference import estimate

pytestmark = pytest.mark.slow

RUNS, ROWS = 1000, 500
HEADER = Header("logits", ROWS, 2)


def model(inside, outside, wrong=None):
    """From scores, and which ID rows are mistakes. This skips the reading of files."""
    outcome = dict.fromkeys(("confidence", "nll", "brier"), np.ones((1, ROWS)))
    labels, prediction = None if wrong is None else wrong.astype(int), np.zeros((1, ROWS), int)
    id = ScoredSet(DataSet("id", HEADER), {"s": inside[None]}, prediction, labels, outcome)
    ood = ScoredSet(DataSet("ood", HEADER), {"s": outside[None]}, prediction, None, {})
    return Estimator(Signature(HEADER, "", 1), id, [ood], {})


@pytest.mark.parametrize("truth", [0.6, 0.85, 0.97])
def test_intervals_cover_the_true_auroc(rng, truth):
    covered = 0
    for _ in range(RUNS):
        inside, outside = rng.normal(size=(2, ROWS))
        run = model(inside, outside + 2**0.5 * ndtri(truth))
        [estimates] = run.detection("s", run.ood)
        found = estimate("auroc", estimates.metrics["auroc"])
        covered += found.low <= truth <= found.high
    print(f"AUROC {truth}: covered in {covered} of {RUNS}")
    assert 0.93 <= covered / RUNS <= 0.97


def rivals(rng, loss=0.0):
    """Two models that share most of their noise. `loss` is the second's true loss of AUROC."""
    noise = 0.9 * rng.normal(size=(3, ROWS)) + 0.19**0.5 * rng.normal(size=(2, 3, ROWS))
    shifts = 2**0.5 * ndtri([0.85, 0.85 - loss])
    return {
        name: (model(inside, outside + shift, hard > 1.3), [("s", "s")])
        for name, shift, (inside, outside, hard) in zip("ab", shifts, noise, strict=True)
    }


def fires(runs, margin):
    return not build_comparison(runs, margin, True, Monitor()).passed


def test_equally_good_runs_seldom_raise_an_alarm(rng):
    strict = [runs for _ in range(RUNS) if fires(runs := rivals(rng), 0)]
    usual = [runs for runs in strict if fires(runs, 0.01)]  # A margin only takes alarms away.
    print(f"of {RUNS}, {len(usual)} alarms at the default margin and {len(strict)} at none")
    assert len(usual) / RUNS <= 0.05
    # With no margin the true rate is close to 5%, so allow two standard errors of the simulation.
    assert 0.02 <= len(strict) / RUNS <= 0.05 + 2 * (0.05 * 0.95 / RUNS) ** 0.5


def test_a_loss_of_four_points_raises_it(rng):
    print(f"of 50, {(alarms := sum(fires(rivals(rng, 0.04), 0.01) for _ in range(50)))} alarms")
    assert alarms >= 45
