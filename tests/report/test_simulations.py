"""Intervals and gates keep their promises where the truth is known. `pytest -s` shows the rates."""

from collections import Counter

import h5py
import numpy as np
import pytest
from scipy.special import ndtr, ndtri, softmax
from sklearn.metrics import roc_auc_score

import uq_cli
from uq_cli.measures.registry import saved_score
from uq_cli.pipeline.evaluation.scored_sets import class_rows
from uq_cli.report.build_comparison import build_comparison
from uq_cli.report.estimator import Estimator
from uq_cli.report.results import DataSet
from uq_cli.report.scored_set import ScoredSet
from uq_cli.spec import Header, Monitor, Signature
from uq_cli.stats.inference import difference, estimate
from uq_cli.stats.units import Units

pytestmark = pytest.mark.slow

RUNS, DRAWS, ROWS = 1000, 400, 500  # Slower simulations get fewer draws.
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


def in_units(rng, layout, units, scale):
    """Logits (units, 20, classes) and labels. A unit's rows share its sureness and its luck."""
    classes = 2 if layout == "labels" else 5
    logits = scale * np.exp(0.4 * rng.normal(size=(units, 1, 1))) * rng.normal(size=(units, 20, 5))
    noise = np.exp(0.5 * rng.normal(size=(units, 1, 1))) * rng.gumbel(size=logits.shape)
    return logits[..., :classes], (logits + noise)[..., :classes].argmax(-1)


def saved_as(rng, layout, logits, labels):
    if layout == "tokens":
        return {"logits": logits, "labels": labels, "axes": "ntk"}
    if layout == "labels":
        return {"logits": logits[..., 1] - logits[..., 0], "labels": labels}
    ids, visits = np.nonzero(np.arange(20) < rng.integers(1, 21, (len(labels), 1)))
    return {"logits": logits[ids, visits], "labels": labels[ids, visits], "ids": ids}


@pytest.mark.parametrize("layout", ["tokens", "labels", "ids"])
def test_intervals_cover_when_rows_are_not_independent(rng, layout):
    (logits, labels), (far, _) = (in_units(rng, layout, 30_000, scale) for scale in (4, 2))
    doubts = [-softmax(each, -1).max(-1).ravel() for each in (logits, far)]
    wrong = (logits.argmax(-1) != labels).ravel()
    truths = {
        "ood": roc_auc_score(np.arange(2 * labels.size) >= labels.size, np.concatenate(doubts)),
        "mistakes": roc_auc_score(wrong, doubts[0]),
        "accuracy": 1 - wrong.mean(),
    }
    covered, options = Counter(), {"by": "rows:9999", "multilabel": layout == "labels"}
    for _ in range(DRAWS):
        id, ood = (saved_as(rng, layout, *in_units(rng, layout, 50, scale)) for scale in (4, 2))
        report = uq_cli.evaluate(id, {"ood": ood}, measure="msp", **options)
        accuracy = next(result for result in report.slices if result.metric == "accuracy")
        found = report.result("msp", set="ood"), report.result("msp"), accuracy
        for (name, truth), result in zip(truths.items(), found, strict=True):
            covered[name] += bool(result.low <= truth <= result.high)
    print(f"{layout}: of {DRAWS}, {dict(covered)}")
    assert 0.93 <= min(covered.values()) / DRAWS <= 0.98


@pytest.mark.parametrize("rows", [300, 1000])
def test_intervals_cover_when_mistakes_are_few(rng, checkout, rows):
    with h5py.File("sample_data/cifar10.h5") as file:
        mean, labels = softmax(file["logits"][:].astype(float), -1).mean(0), file["labels"][:]
    doubt, wrong = -mean.max(1), mean.argmax(1) != labels
    truth, covered = roc_auc_score(wrong, doubt), 0
    for drawn in rng.integers(len(labels), size=(RUNS, rows)):
        arrays = np.zeros((1, rows), int), wrong[drawn].astype(int), {}
        id = ScoredSet(DataSet("id", HEADER), {"s": doubt[None, drawn]}, *arrays)
        run = Estimator(Signature(HEADER, "", 1), id, [], {"s": saved_score("s")})
        found = estimate("auroc", next(run.detection("s", [id])).metrics["auroc"])
        covered += found.low is not None and found.low <= truth <= found.high
    print(f"{rows} rows of CIFAR-10: covered in {covered} of {RUNS}")
    assert 0.93 <= covered / RUNS < 1


def rivals(rng, loss=0.0):
    """Two models that share most of their noise. `loss` is the second's true loss of AUROC."""
    noise = 0.9 * rng.normal(size=(3, ROWS)) + 0.19**0.5 * rng.normal(size=(2, 3, ROWS))
    shifts = 2**0.5 * ndtri([0.85, 0.85 - loss])
    return {
        name: (model(inside, outside + shift, hard > 1.3), [("s", "s")])
        for name, shift, (inside, outside, hard) in zip("ab", shifts, noise, strict=True)
    }


def test_a_loss_of_four_points_fails_and_equally_good_runs_seldom_do(rng):
    failed = [
        sum(
            not build_comparison(rivals(rng, loss), {}, 0.01, True, Monitor()).passed for _ in draws
        )
        for loss, draws in ((0, range(DRAWS)), (0.04, range(50)))
    ]
    print(f"equal runs fail in {failed[0]} of {DRAWS}, and the worse one in {failed[1]} of 50")
    assert failed[0] / DRAWS <= 0.35  # On so few rows, chance often moves a figure by a point.
    assert failed[1] == 50


def gates(old, new, classes, units=None):
    """From which rows each run has right, shaped (groups, rows). Classes are equally large."""
    header, runs = Header("logits", old.shape[1], classes), {}
    labels = np.arange(header.samples) % classes
    for name, right in ("old", old), ("new", new):
        prediction = np.where(right, labels, (labels + 1) % classes)
        id = ScoredSet(DataSet("id", header), {}, prediction, labels, {}, shared=units)
        runs[name] = Estimator(Signature(header, "", 1), id, [], {}), []
    return build_comparison(runs, class_rows(id, None), 0.01, True, Monitor()).gates


def differing(rng, rows, loss=0.0):
    """Two models that differ on a tenth of the rows, the second with this true loss."""
    luck = rng.random((1, rows))
    return luck > 0.05 - loss / 2, (luck < 0.05 - loss / 2) | (luck > 0.1)


@pytest.mark.parametrize(
    ("rows", "classes"), [(10_000, 10), (10_000, 150), (3000, 10), (1000, 10), (300, 10), (100, 10)]
)
def test_equal_models_that_differ_on_a_tenth_of_the_rows(rng, rows, classes):
    found = [gates(*differing(rng, rows), classes) for _ in range(DRAWS)]
    failed = np.mean([not all(verdict.passed for verdict in each) for each in found])
    print(f"{rows} rows in {classes} classes: {failed:.1%} fail")
    by_chance = ndtr(-(0.01 + 0.5 / rows) / (0.1 / rows) ** 0.5)  # The loss is past the margin.
    assert failed <= 0.05 if rows == 10_000 else failed == pytest.approx(by_chance, abs=0.06)


def test_a_loss_within_the_margin_seldom_fails_a_class_and_one_past_it_does(rng):
    """Ten classes of 2,000 rows. All lose 0.8 points, or else one loses 5."""
    false = sum(not gates(*differing(rng, 20_000, 0.008), 10)[1].passed for _ in range(200))
    found = 0
    for _ in range(50):
        old, new = differing(rng, 20_000)
        old[:, ::10], new[:, ::10] = differing(rng, 2000, 0.05)
        found += any(v.subject == "new/id/class=0/recall" for v in gates(old, new, 10))
    print(f"within the margin {false} of 200 fail a class; the loss is found in {found} of 50")
    assert (false <= 10, found) == (True, 50)


@pytest.mark.parametrize(("groups", "copies"), [((3, 3), 1), ((1, 3), 1), ((1, 1), 5)])
def test_equal_models_with_groups_or_repeated_ids_seldom_lose_a_class(rng, groups, copies):
    """Each model is right on each id by a chance that they share, 85% on average."""
    units, alarms = Units.of(np.tile(np.arange(1200), copies)), 0
    for _ in range(200):
        chance = rng.beta(1.7, 0.3, 1200)
        right = (np.tile(rng.random((number, 1200)) < chance, copies) for number in groups)
        alarms += not gates(*right, 20, units)[1].passed
    print(f"{groups} groups, {copies} rows per id: a class fails in {alarms} of 200")
    assert alarms <= 10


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
