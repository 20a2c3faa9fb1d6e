"""Intervals and gates keep their promises where the truth is known. `pytest -s` shows the rates."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import ndtr, ndtri

from uq_cli.measures.registry import saved_score
from uq_cli.report.build_comparison import build_comparison
from uq_cli.report.estimator import Estimator
from uq_cli.report.regressions import judge_slices
from uq_cli.report.results import DataSet, Result
from uq_cli.report.scored_set import ScoredSet
from uq_cli.spec import Header, Monitor, Signature
from uq_cli.stats.inference import Estimate, difference, estimate
from uq_cli.stats.significance import mcnemar

pytestmark = pytest.mark.slow

RUNS, ROWS = 1000, 500
HEADER = Header("logits", ROWS, 2)


def model(inside, outside, wrong=None):
    """From scores, and which ID rows are mistakes. This skips the reading of files."""
    outcome = dict.fromkeys(("confidence", "nll", "brier"), np.ones((1, ROWS)))
    labels, prediction = None if wrong is None else wrong.astype(int), np.zeros((1, ROWS), int)
    id = ScoredSet(DataSet("id", HEADER), {"s": inside[None]}, prediction, labels, outcome)
    ood = ScoredSet(DataSet("ood", HEADER), {"s": outside[None]}, prediction, None, {})
    return Estimator(Signature(HEADER, "", 1), id, [ood], {"s": saved_score("s")})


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


@pytest.mark.parametrize("groups", [(1, 1), (3, 3), (1, 3)])
def test_equally_good_models_on_150_classes_seldom_lose_one(rng, groups):
    """Each model is right on each row by a chance that they share, 85% on average."""
    result = Result(None, run="b", task="prediction", set="id", measure="", metric="recall")
    alarms = 0
    for _ in range(RUNS):
        chance = rng.beta(1.7, 0.3, (150, 1, 60))
        base, run = (1.0 * (rng.random((150, number, 60)) < chance) for number in groups)
        tested = [
            (
                replace(result, difference=Estimate(ours.mean() - theirs.mean())),
                mcnemar(ours, theirs),
            )
            for ours, theirs in zip(run, base, strict=True)
        ]
        alarms += not all(verdict.passed for verdict in judge_slices(tested, 0.01))
    print(f"{groups} groups: {alarms} alarms in {RUNS}")
    assert alarms / RUNS <= 0.05


def trained(rng, rows, groups, seeds):
    """Scores whose shift varies by `seeds`, and whose noise is mostly the method's own."""
    noise = 0.9 * rows + 0.19**0.5 * rng.normal(size=(groups, 3, ROWS))
    luck = seeds * rng.normal(size=(groups, 1))
    outcome = dict.fromkeys(("confidence", "nll", "brier"), np.ones((groups, ROWS)))
    wrong = (noise[:, 2] > 1.3 + luck).astype(int)
    id = ScoredSet(DataSet("id", HEADER), {"s": noise[:, 0]}, wrong, np.zeros(ROWS, int), outcome)
    ood = ScoredSet(DataSet("ood", HEADER), {"s": noise[:, 1] + 1.5 + luck}, wrong, None, {})
    run = Estimator(Signature(HEADER, "", 1), id, [ood], {"s": saved_score("s")})
    return next(run.detection("s", run.ood)).metrics | run.quality().metrics


@pytest.mark.parametrize(("groups", "seeds"), [(2, 0.1), (3, 0), (3, 0.3), (5, 0.05)])
def test_intervals_with_groups_cover_the_mean_over_rows_and_seeds(rng, groups, seeds):
    spread = (1 + seeds**2) ** 0.5
    truths = {
        "auroc": ndtr(1.5 / (2 + seeds**2) ** 0.5),
        "fpr95": ndtr((ndtri(0.95) - 1.5) / spread),
        "accuracy": ndtr(1.3 / spread),
    }
    covered = Counter()
    for _ in range(RUNS):
        ours, theirs = (trained(rng, rng.normal(size=(3, ROWS)), groups, seeds) for _ in "ab")
        for metric, truth in truths.items():
            found = estimate(metric, ours[metric])
            covered[metric] += bool(found.low <= truth <= found.high)
        covered["no difference"] += difference(ours["auroc"], theirs["auroc"]).p_value() > 0.05
    print(f"{groups} groups that vary by {seeds}: of {RUNS}, {dict(covered)}")
    assert min(covered.values()) / RUNS >= 0.93
