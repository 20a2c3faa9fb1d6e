import itertools

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats
from scipy.special import expit, logit
from sklearn.metrics import average_precision_score

import uq_cli
from uq_cli.stats.inference import Observed, difference, exact_interval
from uq_cli.stats.ranking import Ranking, Sorted, spearman
from uq_cli.stats.significance import Difference, Gains, holm, tarone

A = np.array([1, 2, 2, 4, 5, 5, 7.0]), np.array([2, 5, 7, 8, 9.0])
B = np.array([3, 1, 4, 4, 2, 6, 5.0]), np.array([4, 3, 6, 2, 7.0])


def outputs(**scores):
    rows = len(next(iter(scores.values())))
    return {"logits": np.tile([2.0, 0], (rows, 1))} | {f"scores/{k}": v for k, v in scores.items()}


def report_of(options=None, **sides):
    inside, outside = (outputs(**{name: pair[n] for name, pair in sides.items()}) for n in (0, 1))
    return uq_cli.evaluate(inside, outside, measure=list(sides), **options or {})


def wins(negatives, positives):
    return (1 + np.sign(positives[:, None] - negatives)) / 2


def variance(pairs):
    """DeLong's, from every pair."""
    return sum(pairs.mean(axis).var(ddof=1) / pairs.shape[1 - axis] for axis in (0, 1))


def estimate(negatives, positives):
    low, high = Sorted.of(negatives), Sorted.of(positives)
    ranking = Ranking.of(low, high)
    return Observed([ranking.auroc()], ranking.influence(low.rows, high.rows + len(negatives)))


def test_delong_vectors(rng):
    orders = rng.permutation(7), rng.permutation(5)
    a, b = ([side[order] for side, order in zip(x, orders, strict=True)] for x in (A, B))
    assert np.sum(estimate(*a).influence ** 2) == approx(0.0223809524, abs=1e-9)
    test = difference(estimate(*a), estimate(*b))
    assert (test.error**2, test.value / test.error) == approx((0.042414966, 0.8323838483), abs=1e-9)
    report = report_of(a=a, b=b)
    found = report.result("a", "auroc", "ood")
    assert (found.low, found.high) == approx((0.3912070713, 0.9543839813), abs=1e-9)
    assert report.result("b", "auroc", "ood").p_vs_best == approx(0.4051923159, abs=1e-9)


def test_holm_vector():
    assert holm([0.01, 0.04, 0.03, 0.005]) == approx([0.03, 0.06, 0.06, 0.02], abs=1e-9)


@pytest.mark.parametrize("task", ["ood", "id"])
@pytest.mark.parametrize("decimals", [0, 9])
def test_intervals_and_marks_agree_with_all_pairs(monkeypatch, rng, task, decimals):
    for name in ("stats.ranking._BLOCK", "report.best._IN_MEMORY"):
        monkeypatch.setattr(f"uq_cli.{name}", 7)
    positive, shared = rng.random(150) < 0.4, rng.normal(size=150)
    scores = {
        name: (shared + 0.4 * rng.normal(size=150) + shift * positive).round(decimals)
        for name, shift in zip("abcd", (0.2, 1.5, 1.45, 1), strict=True)
    }
    sides = {name: (column[~positive], column[positive]) for name, column in scores.items()}
    if task == "ood":
        report = report_of(**sides)
    else:  # With unlabelled rows among the others.
        more = {name: np.insert(column, [3, 70], 9) for name, column in scores.items()}
        labels = np.insert(positive.astype(int), [3, 70], -1)
        report = uq_cli.evaluate(outputs(**more), labels=labels, measure=list(scores))

    pairs = {name: wins(*pair) for name, pair in sides.items()}
    raw = {}
    for x, y in itertools.combinations(pairs, 2):
        gaps = pairs[x] - pairs[y]
        raw[x + y] = raw[y + x] = 2 * stats.norm.sf(abs(gaps.mean()) / variance(gaps) ** 0.5)
    best = max(pairs, key=lambda name: pairs[name].mean())
    rising = sorted(p for names, p in raw.items() if names[0] == best)
    marked = {row.split()[0] for row in report.render().splitlines() if row.count("*", 1)}
    for name, own in pairs.items():
        found, area = report.result(name, "auroc", task), own.mean()
        reach = stats.norm.ppf(0.975) * variance(own) ** 0.5 / (area * (1 - area))
        delong = expit(logit(area) + np.array([-reach, reach]))
        assert [found.low, found.high] == approx(delong, abs=1e-9 if task == "ood" else 0.008)
        assert found.low < delong[0] + 1e-9
        steps = [(3 - n) * p for n, p in enumerate(rising) if p <= raw.get(name + best, 1)]
        p = 1 if name == best else min(1, max(steps))
        assert found.p_vs_best == approx(p, rel=1e-9)
        assert (name in marked) == (p > 0.05)
    assert len(marked) == 2


def test_without_variance_there_is_no_interval():
    report = report_of(a=([1, 2], [3, 4]), same=([0, 1], [5, 9]), other=([3, 4], [1, 2]))
    found = [report.result(name, "auroc", "ood") for name in ("a", "same", "other")]
    assert [(r.low, r.high, r.p_vs_best) for r in found] == [(None, None, p) for p in (1, 1, None)]
    assert report_of(a=([1, 3, 5], [4])).result("a", "auroc", "ood").low is None


def test_groups_add_students_interval_to_that_of_the_rows(rng):
    logits, labels = rng.normal(size=(4, 60, 3)), rng.integers(0, 3, 60)
    found = uq_cli.evaluate(logits, labels=labels, axes="gnk", measure="msp").quality["accuracy"]
    right = logits.argmax(-1) == labels
    over_groups = stats.ttest_1samp(right.mean(1), 0).confidence_interval().high - right.mean()
    reach = np.hypot(over_groups, stats.norm.ppf(0.975) * stats.sem(right.mean(0)))
    assert (found.low, found.high) == approx((right.mean() - reach, right.mean() + reach))
    assert found.values == approx(right.mean(1))
    with pytest.warns(uq_cli.UqWarning, match="--bootstrap is not used"):
        uq_cli.evaluate(logits, labels=labels, axes="gnk", measure="msp", bootstrap=50)


@pytest.mark.parametrize(
    ("ours", "theirs", "oracle"),
    [(4, 4, stats.ttest_rel), (3, 5, lambda *x: stats.ttest_ind(*x, equal_var=False))],
)
def test_differences_over_groups(rng, ours, theirs, oracle):
    a, b = rng.normal(size=ours), rng.normal(size=theirs)
    test, expected = difference(Observed(a), Observed(b)), oracle(a, b)
    assert test.p_value() == approx(expected.pvalue)
    assert test.value + test.half_width == approx(expected.confidence_interval().high)


def test_one_training_against_several_borrows_their_spread(rng):
    several = rng.normal(size=4)
    test = difference(Observed([-2.0]), Observed(several))
    assert test.p_below(-0.5) == approx(stats.ttest_ind([-1.5], several, alternative="less").pvalue)


def test_the_bootstrap_equals_resampling_the_rows(rng):
    inside, outside = rng.integers(0, 9, 30) * 1.0, rng.integers(3, 12, 20) * 1.0
    report = report_of({"bootstrap": 40, "seed": 7}, a=(inside, outside))
    ours, theirs = np.random.default_rng([7, 0]), np.random.default_rng([7, 1])
    draws = [
        average_precision_score(
            np.arange(50) >= 30, [*ours.choice(inside, 30), *theirs.choice(outside, 20)]
        )
        for _ in range(40)
    ]
    found = report.result("a", "aupr_out", "ood")
    assert [found.low, found.high] == approx(np.quantile(draws, [0.025, 0.975]))
    assert (report.to_dict()["bootstrap"], report.to_dict()["seed"]) == (40, 7)


def test_resamples_without_a_mistake_are_skipped_and_counted():
    labels = np.arange(20) == 12
    report = uq_cli.evaluate(
        outputs(a=np.arange(20.0)), labels=labels.astype(int), measure="a", bootstrap=100
    )
    draws = np.random.default_rng([0, 0]).integers(20, size=(100, 20))
    missed = int(np.sum(~labels[draws].any(axis=1)))
    assert (report.result("a", "fpr95").skipped, report.result("a", "aurc").skipped) == (missed, 0)
    assert f"{missed} resamples had no such metric" in report.render(metric="fpr95")
    accuracy = report.quality["accuracy"]
    assert accuracy.low == approx(np.quantile(1 - labels[draws].mean(axis=1), 0.025))


@pytest.mark.parametrize("layout", ["tokens", "reduced", "ids"])
def test_six_rows_of_one_unit_count_once(rng, save, layout):
    labels, logits = rng.integers(0, 3, 40), rng.normal(size=(2, 40, 3))
    logits += 1.5 * np.eye(3)[labels]
    for run, values in zip("ab", logits, strict=True):
        save(f"{run}/once.npz", logits=values, labels=labels)
        rows = values[:, None] + np.arange(7)[:, None]  # They differ, but not in probabilities.
        copies = np.where(np.arange(7), labels[:, None], -100)
        arrays = {"logits": rows, "labels": copies, "axes": "ntk"}
        if layout == "ids":
            ids = np.arange(240) // 6
            arrays = {"logits": rows[:, 1:].reshape(-1, 3), "labels": labels[ids], "ids": ids}
        save(f"{run}/id.npz", **arrays)
    once = uq_cli.compare(["a", "b"], "once", bootstrap=40).result("b", "nll")
    reduce = "mean" if layout == "reduced" else None
    comparison = uq_cli.compare(["a", "b"], "id", reduce=reduce, bootstrap=40)
    change, nll = comparison.result("b", "accuracy").difference, comparison.result("b", "nll")
    assert (nll.low, nll.high) == approx((once.low, once.high))
    right = 1.0 * (logits.argmax(-1) == labels)
    expected = stats.ttest_rel(right[1], right[0]).confidence_interval()
    assert (change.low, change.high) == approx(tuple(expected))


def test_three_seeds_tell_a_reversed_score_from_a_good_one_among_many(rng):
    """The seeds' AUROCs are about 88, 90 and 92, and those of the reversed score 12, 10 and 8."""
    shifts = 2**0.5 * stats.norm.ppf([[0.88], [0.9], [0.92]])
    sides = []
    for score in rng.normal(size=(3, 2000)), rng.normal(size=(3, 2000)) + shifts:
        scores = {f"scores/s{n}": score + 0.1 * n * rng.normal(size=(3, 2000)) for n in range(20)}
        scores["scores/reversed"] = -score
        sides.append({"logits": rng.normal(size=(3, 2000, 2)), "axes": "gnk"} | scores)
    report = uq_cli.evaluate(*sides, measure=list(scores))
    found = report.result("scores/reversed", "auroc", "ood")
    assert (found.value, found.std) == approx((0.1, 0.02), abs=0.01)
    assert found.p_vs_best < 0.05


@pytest.mark.parametrize(("successes", "trials"), [(0, 7), (1, 28), (25, 28), (9, 9)])
def test_exact_intervals(successes, trials):
    expected = stats.binomtest(successes, trials).proportion_ci()
    assert exact_interval(successes, trials) == approx((expected.low, expected.high))


@pytest.mark.parametrize(("lost", "gained"), [(24, 0), (7, 3), (0, 4), (2, 9)])
def test_mcnemar_is_the_sign_test_and_a_bad_seed_shows_among_good_ones(lost, gained):
    gains = np.repeat([-1.0, 1, 0], [lost, gained, 30])
    sides = (stats.binomtest(n, lost + gained, alternative="greater") for n in (lost, gained))
    expected = [*(side.pvalue for side in sides), 0.5 ** (lost + gained)]
    for step in 1, 1 / 3, 5:  # One model, one seed of three, and ids with five rows each.
        assert Gains(step * gains, np.ones(len(gains))).p_values() == approx(expected)


def test_tarones_correction_counts_only_the_tests_that_could_be_as_significant():
    found = tarone([0.001, 0.2, 0.5, 1], least=[0.001, 0.0001, 0.25, 1])
    assert found == approx([0.002, 0.4, 1, 1])


@pytest.mark.parametrize("freedom", [1, 2, 9])
def test_a_difference_is_significant_just_where_its_interval_leaves_out_zero(freedom):
    reach = np.hypot(0.3 * stats.norm.ppf(0.975), 0.2 * stats.t.ppf(0.975, freedom))
    test = Difference(-reach, 0.3, 0.2, freedom)
    assert (test.half_width, test.p_value()) == approx((reach, 0.05))


def test_rank_correlation_with_ties_and_infinity(rng):
    a = rng.normal(size=200).round(1)
    b = np.where(a > 2, np.inf, (a + rng.normal(size=200)).round())
    assert spearman(a, b) == approx(stats.spearmanr(a, b).statistic)
    assert np.isnan(spearman(a, 0 * a))
