"""Two classes, and costs, in reports, gates, comparisons and the monitor."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import expit, ndtr
from scipy.stats import beta, binomtest
from sklearn import metrics

import uq_cli
from uq_cli.report.decisions import estimate_decisions
from uq_cli.report.results import DataSet
from uq_cli.report.scored_set import ScoredSet
from uq_cli.spec import Costs, Header
from uq_cli.stats.inference import estimate
from uq_cli.stats.units import Units

approx = pytest.approx

CREDIT = Path(__file__).parents[2] / "sample_data/credit"
COSTS, TABLE = "miss=15,false_alarm=1", np.array([[0, 1], [15, 0]])
COMPARE = ["compare", CREDIT, CREDIT / "candidate", "--id", "test", "--fail-on-regression"]


def expected(labels, chance, threshold=1 / 16):
    decided = (chance > threshold).astype(int)
    return {
        "roc_auc": metrics.roc_auc_score(labels, chance),
        "average_precision": metrics.average_precision_score(labels, chance),
        "precision": metrics.precision_score(labels, decided),
        "recall": metrics.recall_score(labels, decided),
        "f1": metrics.f1_score(labels, decided),
        "cost": TABLE[labels, decided].mean(),
        "constant_cost": TABLE[labels].mean(axis=0).min(),
    }


def values(report, names):
    return {name: report.quality[name].value for name in names}


def calibrated(rng, rows=2000):
    chance = expit(rng.normal(-3, 1.5, rows))
    return (rng.random(rows) < chance).astype(int), chance


def outputs(labels, chance, **more):
    return {"probs": np.stack([1 - chance, chance], axis=-1), "labels": labels, **more}


@pytest.mark.parametrize(
    ("name", "figures"),
    [
        ("test", [0.793367, 0.254450, 0.659574, 0.169399, 0.7984, 0.4704, 0.846]),
        ("candidate/test", [0.626995, 0.102811, 0.528369, 0.087854, 0.6640, 0.7084, 0.846]),
    ],
)
def test_the_figures_of_the_credit_data(uq, name, figures):
    run = uq("eval", "--dir", CREDIT, "--id", name, "--costs", COSTS, "--format", "json")
    found = json.loads(run.stdout)["id"]
    names = ["roc_auc", "average_precision", "recall", "precision", "accuracy", "cost"]
    assert [found[n] for n in (*names, "constant_cost")] == approx(figures, abs=1e-6)
    table = pq.read_table(CREDIT / f"{name}.parquet")
    wanted = expected(table["label"].to_numpy(), table["probability"].to_numpy())
    assert {n: found[n] for n in wanted} == approx(wanted)
    assert all(found[f"{n}_low"] < found[n] < found[f"{n}_high"] for n in list(wanted)[:-1])
    exact = binomtest(round(282 * found["recall"]), 282).proportion_ci()
    assert (found["recall_low"], found["recall_high"]) == approx(exact)


def test_they_lead_the_summary_and_a_threshold_has_no_cost():
    report = uq_cli.evaluate(CREDIT / "test", costs=COSTS)
    text = " ".join(report.render().split())
    assert text.startswith("test: ROC AUC 79.34%, average precision 25.45%")
    assert "Cost per row: 0.4704, against 0.8460 for the best constant decision" in text
    assert "above a probability of 0.0625: recall 65.96%, precision 16.94%" in text
    assert all("25.45" in report.render(format) for format in ("md", "latex"))
    report = uq_cli.evaluate(CREDIT / "test", threshold=0.0625)
    assert report.quality["recall"].value == approx(0.659574, abs=1e-6)
    assert "cost" not in report.quality


@pytest.mark.slow
def test_tied_votes_agree_with_scikit_learn_on_every_back_end(rng, plan, follow):
    labels, chance = calibrated(rng, 400)
    votes = (rng.random((7, 400)) < chance).astype(float)
    follow(plan)
    report = uq_cli.evaluate(outputs(labels, votes), costs=COSTS, measure="msp", axes="mnk")
    wanted = expected(labels, votes.sum(axis=0) / 7)
    assert values(report, wanted) == approx(wanted)


def test_rows_are_ranked_where_their_probabilities_round_to_1(rng):
    labels, chance = calibrated(rng, 200)
    odds = 1000 * np.log(chance / (1 - chance)) + 1000
    report = uq_cli.evaluate({"logits": np.c_[0 * odds, odds], "labels": labels})
    assert report.quality["roc_auc"].value == approx(metrics.roc_auc_score(labels, odds))


def test_groups_give_their_mean_and_shifted_sets_their_own(rng):
    labels, chance = calibrated(rng)
    groups = [chance, chance * rng.uniform(0.2, 1, len(chance))]
    both = outputs(labels, np.array(groups))
    noisy = outputs(labels, np.array(groups) / 2)
    report = uq_cli.evaluate(both, shifted={"noisy": noisy}, axes="gnk", costs=COSTS, measure="msp")
    shifted = {result.metric: result for result in report.shifted}
    for found, scale in ((report.quality, 1), (shifted, 0.5)):
        for name in expected(labels, chance):
            each = [expected(labels, scale * group)[name] for group in groups]
            assert found[name].value == approx(np.mean(each))
        assert found["cost"].low < found["cost"].value < found["cost"].high


def test_copies_of_an_id_do_not_narrow_the_intervals(rng):
    labels, chance = calibrated(rng)
    once = uq_cli.evaluate(outputs(labels, chance), costs=COSTS, measure="msp").quality
    nearly = np.outer([1, 0.99, 0.98, 0.97], chance).ravel()
    copied = outputs(np.tile(labels, 4), nearly, ids=np.tile(np.arange(2000), 4))
    again = uq_cli.evaluate(copied, costs=COSTS, measure="msp").quality
    for name in list(expected(labels, chance))[:-1]:
        width = once[name].high - once[name].low
        assert again[name].high - again[name].low == approx(width, rel=0.15)


def test_slices_have_them_and_the_dearest_is_the_worst(rng):
    labels, chance = calibrated(rng)
    chance[1000:] /= 20
    gates = ["rows=0-999/cost<=0.7", "rows=*/recall>=0.5", "rows=*/roc_auc>=0.6"]
    options = {"by": ["rows:1000", "class"], "costs": COSTS, "require": gates}
    report = uq_cli.evaluate(outputs(labels, chance), **options)
    found = {(r.slice, r.metric): r.value for r in report.slices}
    wanted = expected(labels[:1000], chance[:1000])
    assert {name: found["rows=0-999", name] for name in wanted} == approx(wanted)
    assert found["class=0", "recall"] == approx(np.mean(chance[labels == 0] <= 1 / 16))
    assert ("class=0", "roc_auc") not in found
    assert [verdict.passed for verdict in report.gates] == [True, True, False, True, True]
    assert "Worst slice: rows=1000-1999, cost" in report.render()


def test_a_table_of_costs_for_more_classes(rng):
    probs, table = rng.dirichlet([1, 1, 1], 300), np.array([[0, 1, 2], [5, 0, 1], [9, 3, 0]])
    labels = (rng.random((300, 1)) > probs.cumsum(axis=1)).sum(axis=1)
    report = uq_cli.evaluate({"probs": probs, "labels": labels}, costs=table, require="cost<=9")
    cost = table[labels, (probs @ table).argmin(axis=1)].mean()
    assert report.gates[0].value == approx(cost)
    assert report.quality["constant_cost"].value == approx(table[labels].mean(axis=0).min())
    assert "roc_auc" not in report.quality
    for gate, phrase in (("roc_auc>=0.5", "two classes"), ("recall>=0.5", "per class")):
        with pytest.raises(uq_cli.UqError, match=phrase):
            uq_cli.evaluate({"probs": probs, "labels": labels}, require=gate)


def test_answers_have_the_rates_of_their_named_class_but_no_areas():
    rows = ["spam,spam,.9", "spam,ham,.6", "ham,ham,.8", "ham,ham,.7", "spam,spam,.95"]
    Path("mail.csv").write_text("\n".join(["label,prediction,confidence", *rows]))
    report = uq_cli.evaluate("mail.csv")
    found = report.to_dict()["id"]
    assert (found["positive"], found["recall"], found["precision"]) == ("spam", 2 / 3, 1)
    assert (found["roc_auc"], "reason" in found) == (None, True)
    assert "Deciding class 1 (spam): recall 66.67%" in report.render()


def test_answers_are_compared_with_outputs_by_what_both_have(rng):
    labels, chance = calibrated(rng, 500)
    given = {"label": labels, "prediction": (chance > 0.1).astype(int)}
    pq.write_table(pa.table(given | {"probability": chance}), "outputs.parquet")
    pq.write_table(pa.table(given | {"confidence": rng.uniform(0.5, 1, 500)}), "answers.parquet")
    found = uq_cli.compare(["outputs.parquet", "answers.parquet"], fail_on_regression=True)
    recall = expected(labels, chance, 0.1)["recall"]
    assert [found.value(run.name, "recall") for run in found.runs] == approx([recall] * 2)
    assert found.passed


def test_a_row_whose_votes_tie_is_of_neither_class(rng):
    labels, chance = calibrated(rng, 300)
    votes = np.array([[3, 1], [1, 3]])[labels]
    votes[:50] = 2
    report = uq_cli.evaluate(outputs(votes, chance), measure="msp")
    wanted = {k: v for k, v in expected(labels[50:], chance[50:], 0.5).items() if "cost" not in k}
    assert values(report, wanted) == approx(wanted)


def test_either_class_of_a_tie_is_right_for_calibration():
    report = uq_cli.evaluate(outputs(np.array([[2, 2], [1, 3]]), np.array([0.9, 0.9])))
    assert report.quality["ece"].value == approx(0.1)


def test_one_class_alone_leaves_the_areas_null_and_fails_no_comparison(save, rng):
    for name in ("old.npz", "new.npz"):
        save(name, **outputs(np.zeros(50, int), rng.uniform(0, 0.4, 50)))
    report = uq_cli.evaluate("old.npz", require="roc_auc>=0.5")
    assert report.gates[0].message == "old/roc_auc is null: no row of class 1"
    assert uq_cli.compare(["old.npz", "new.npz"], fail_on_regression=True).passed


@pytest.mark.parametrize(
    ("gate", "phrase"),
    [
        ("auroc>=0.85", "'roc_auc' for .* 'mistakes/auroc' for"),
        ("test/auroc>=0.85", "'roc_auc' for .* 'mistakes/auroc' for"),
        ("class=*/auroc>=0.85", "'roc_auc' for"),
        ("cost<=0.5", "needs --costs"),
        ("class=1/roc_auc>=0.5", "both classes"),
        ("entropy/roc_auc>=0.5", "the model's own"),
    ],
)
def test_a_gate_that_two_classes_leave_unclear_is_refused(gate, phrase):
    with pytest.raises(uq_cli.UqError, match=phrase):
        uq_cli.evaluate(CREDIT / "test", require=gate)


def test_the_advice_on_auroc_gives_both_numbers():
    table = pq.read_table(CREDIT / "test.parquet")
    labels, chance = table["label"].to_numpy(), table["probability"].to_numpy()
    report = uq_cli.evaluate(CREDIT / "test", require=["roc_auc>=0.85", "mistakes/auroc>=0.85"])
    mistakes = metrics.roc_auc_score(labels != (chance > 0.5), -abs(chance - 0.5))
    assert [verdict.value for verdict in report.gates] == approx([0.793367, mistakes], abs=1e-6)


def test_the_candidate_fails_with_no_other_option_and_by_its_cost(uq):
    assert "test/roc_auc is 16.64 points below" in uq(*COMPARE, code=1).stderr
    run = uq(*COMPARE, "--costs", COSTS, "--by", "rows:2500", code=1)
    assert "candidate/test/cost is 0.2380 per row above" in run.stderr
    assert "candidate/test/rows=0-2499/cost is" in run.stderr


def compared(save, labels, old, new, **options):
    files = [save(f"{n}.npz", **outputs(labels, p)) for n, p in (("old", old), ("new", new))]
    return uq_cli.compare(files, fail_on_regression=True, **options)


def test_a_cheaper_run_is_better_although_its_accuracy_is_lower(save, rng):
    labels, chance = calibrated(rng)
    found = compared(save, labels, chance / 8, chance, costs=COSTS, by=["class", "rows:1000"])
    assert found.result("new.npz", "accuracy").difference.high < -0.1
    assert found.passed
    assert found.summary().findings[0].startswith("new.npz is better than old.npz in cost (-")
    assert not compared(save, labels, chance, chance / 8, costs=COSTS).passed


def test_a_loss_on_few_positives_fails_only_if_significant_and_past_the_margin(save, rng):
    labels, chance = calibrated(rng, 250)
    worse = chance.copy()
    worse[np.argmax(labels * chance)] = 0.0001
    found = compared(save, labels, chance, worse, costs=COSTS)
    assert found.result("new.npz", "roc_auc").difference.value < -0.02
    assert found.result("new.npz", "cost").difference.value == approx(15 / 250)
    assert found.passed
    labels, chance = calibrated(rng)
    worse = np.where(labels & (chance < 0.4), 0.97 * chance, chance)
    assert compared(save, labels, chance, worse).passed
    assert not compared(save, labels, chance, worse, margin=0.001).passed


def test_the_monitor_calls_the_failed_feed_worse_although_accuracy_rose(uq):
    options = ["--reference", "val", "--by", "time:day", "--dir", CREDIT, "--format", "json"]
    run = uq("monitor", "traffic", *options, "--costs", COSTS, "--fail-on-shift", code=1)
    windows = json.loads(run.stdout)["windows"]
    assert [window["verdict"] for window in windows] == ["steady"] * 3 + ["worse"]
    assert "worse than the reference: cost is 0.8587 and recall is 21.43%" in run.stderr
    table = pq.read_table(CREDIT / "traffic.parquet")
    days = (np.split(table[name].to_numpy(), 4) for name in ("label", "probability"))
    for window, labels, chance in zip(windows, *days, strict=True):
        wanted = expected(labels, chance)
        assert (window["recall"], window["cost"]) == approx((wanted["recall"], wanted["cost"]))
        assert window["positive_rate"] == approx(np.mean(chance > 1 / 16))
    assert [round(window["accuracy"], 2) for window in windows[2:]] == [0.78, 0.86]


def test_the_monitor_finds_a_fall_in_recall_at_a_threshold_and_gates_on_it(rng):
    reference, (labels, chance) = outputs(*calibrated(rng)), calibrated(rng)
    report = uq_cli.monitor(outputs(labels, chance / 4), reference, threshold=0.1)
    assert report.value("accuracy") > report.to_dict()["reference"]["accuracy"]
    assert (report.windows[0].verdict, report.windows[0].worse) == ("worse", ("recall",))
    gates = ["recall>=0.5", "positive_rate<=0.1"]
    report = uq_cli.monitor(outputs(labels, chance), reference, threshold=0.1, require=gates)
    assert [verdict.passed for verdict in report.gates] == [True, False]
    with pytest.raises(uq_cli.UqError, match="cost needs --costs"):
        uq_cli.monitor(outputs(labels, chance), reference, require="cost<=1")


def test_the_monitor_decides_as_the_policy_does(rng):
    def overconfident():
        labels, chance = calibrated(rng)
        return {"logits": 3 * np.log(np.c_[1 - chance, chance]), "labels": labels}

    reference, log = overconfident(), overconfident()
    policy = uq_cli.calibrate(reference, costs=COSTS, budget=0.1, fit_temperature=True)
    chance = expit(np.diff(log["logits"])[:, 0] / policy.temperature)
    report = uq_cli.monitor(log, reference, policy=policy)
    assert report.value("cost") == approx(expected(log["labels"], chance)["cost"])
    assert report.windows[0].verdict == "steady"


@pytest.mark.slow
def test_the_figures(uq):
    uq(*COMPARE, "--costs", COSTS, "--by", "rows:2500", "--plots", "both", code=1)
    names = {"precision-recall", "cost", "difference", "difference-cost", "slices-candidate-rows"}
    assert names <= {path.stem for path in Path("both").iterdir()}
    uq_cli.monitor("traffic", "val", dir=CREDIT, by="time:day", costs=COSTS, plots="days")
    assert {path.stem for path in Path("days").iterdir()} >= {"cost", "recall", "class-1"}
    uq_cli.evaluate(outputs(np.zeros(3, int), np.array([0, 0.1, 0.2])), costs=COSTS, plots="one")
    assert not Path("one/cost.png").exists()
    sure = outputs(np.array([0, 1, 0, 1, 1, 0]), np.array([0, 1, 0.1, 0, 0.5, 0.01]))
    uq_cli.evaluate(sure, costs=COSTS, by="rows:3", out="page.html")
    page = Path("page.html").read_text("utf-8")
    assert "Cost against threshold" in page
    assert "<td>0</td><td>1</td><td>10.000%</td>" in page  # The confidence is the decision's.


def test_one_lucky_positive_does_not_lift_the_interval_of_average_precision():
    """Of four positives in 400 rows, one ranks first, and the others no better than by chance."""
    labels, chance = np.isin(np.arange(400), [0, 150, 250, 350]), np.linspace(0.9, 0.1, 400)
    found = uq_cli.evaluate(outputs(labels.astype(int), chance)).quality["average_precision"]
    value = metrics.average_precision_score(labels, chance)
    assert found.low == approx(beta.ppf(0.025, 4 * value, 4 * (1 - value) + 1))
    assert found.low < labels.mean()  # Guessing is not ruled out.


def binormal(rng, units, copies, gap):
    """One row in twenty is of class 1. The rows of a unit share their class and most noise."""
    labels = np.repeat(rng.random(units) < 0.05, copies).astype(int)
    noise = 0.9 * np.repeat(rng.normal(size=units), copies) + rng.normal(0, 0.19**0.5, len(labels))
    return labels, gap * (gap * labels + noise) - gap**2 / 2 + np.log(0.05 / 0.95)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("units", "copies", "gap"), [(100, 1, 0.5), (200, 1, 1.2), (1000, 1, 1.2), (300, 5, 3)]
)
def test_the_intervals_cover(rng, units, copies, gap):
    labels, odds = binormal(rng, 300_000, 1, gap)
    truth = expected(labels, expit(odds)) | {"roc_auc": ndtr(gap / 2**0.5)}
    header = Header("logits", units * copies, 2, costs=Costs(((0, 1), (15, 0))))
    shared, held, tried = Units.of(np.arange(units * copies) // copies), Counter(), Counter()
    for _ in range(500):
        labels, odds = binormal(rng, units, copies, gap)
        decided, outcome = (expit(odds[None]) > 1 / 16).astype(int), {"log_odds": odds[None]}
        scored = ScoredSet(DataSet("", header), {}, decided, labels, outcome, shared=shared)
        for name, each in estimate_decisions(scored, 0).items():
            if (found := estimate(name, each)).low is not None:
                tried[name] += 1
                held[name] += found.low <= truth[name] <= found.high
    shares = {name: float(held[name] / tried[name]) for name in tried}
    print(units, copies, gap, shares)
    assert len(shares) == 6
    assert min(shares.values()) >= 0.93


@pytest.mark.slow
def test_equal_models_seldom_fail_the_gate_and_sound_days_are_not_worse(rng, save):
    failed = 0
    for _ in range(100):
        labels, odds = binormal(rng, 1000, 1, 1.2)
        old, new = expit(odds + rng.normal(0, 0.5, (2, 1000)))
        failed += not compared(save, labels, old, new, costs=COSTS).passed
    log, reference = (outputs(*calibrated(rng, rows)) for rows in (100_000, 5000))
    windows = uq_cli.monitor(log, reference, by="rows:1000", costs=COSTS).windows
    worse = sum(window.verdict == "worse" for window in windows)
    print(failed, "of 100 failed;", worse, "of 100 are worse")
    assert failed <= 8
    assert worse <= 1
