import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats
from scipy.special import softmax
from sklearn import metrics

import uq_cli

ROWS = 240
LABELS = np.arange(ROWS) % 4
DOMAINS = np.repeat(["home", "a/b", "tiny"], [150, 86, 4])


@pytest.fixture
def logits(rng, save):
    found = (
        rng.normal(size=(ROWS, 4)) + np.eye(4)[LABELS] * np.where(DOMAINS == "home", 1, 3)[:, None]
    )
    save("val.npz", logits=found, labels=LABELS, domain=DOMAINS)
    return found


def entropies(logits):
    return stats.entropy(softmax(logits, axis=-1), axis=-1)


def by_key(slices):
    return {(r["slice"], r["task"], r["metric"]): r for r in slices}


def test_each_slice_agrees_with_scikit_learn(rng, logits):
    far = rng.normal(size=(70, 4))
    report = uq_cli.evaluate("val", far, by="domain", measure="entropy")
    found = by_key(json.loads(report.render("json"))["slices"])
    for domain in ("home", "a/b"):
        inside, labels = logits[domain == DOMAINS], LABELS[domain == DOMAINS]
        right, name = inside.argmax(1) == labels, f"domain={domain}"
        accuracy = found[name, "prediction", "accuracy"]
        exact = stats.binomtest(right.sum(), len(right)).proportion_ci()
        expected = [right.mean(), exact.low, exact.high, len(right)]
        assert [accuracy[key] for key in ("value", "low", "high", "rows")] == approx(expected)
        is_far, scores = np.arange(len(right) + 70) >= len(right), entropies(np.r_[inside, far])
        for key, value in {
            ("prediction", "nll"): metrics.log_loss(labels, softmax(inside, axis=1)),
            ("ood", "auroc"): metrics.roc_auc_score(is_far, scores),
            ("misclassification", "auroc"): metrics.roc_auc_score(~right, entropies(inside)),
        }.items():
            assert found[name, *key]["value"] == approx(value)
    for key in ("ood", "auroc"), ("prediction", "ece"):
        assert found["domain=tiny", *key]["value"] is None
        assert "too few to judge" in found["domain=tiny", *key]["reason"]
    assert not any(result.slice for result in (*report.results, *report.quality.values()))
    assert report.render().partition("By domain")[2].splitlines()[4].startswith("home")


def test_classes_agree_with_scikit_learn(rng):
    logits = rng.normal(size=(300, 6)) - 9 * np.eye(6)[4]  # Class 4 is never predicted.
    labels = rng.integers(-1, 5, 300)  # Class 5 is never a label.
    report = uq_cli.evaluate(logits, labels=labels, by="class", measure="msp")
    truth, prediction = labels[labels >= 0], logits.argmax(1)[labels >= 0]
    expected = metrics.precision_recall_fscore_support(truth, prediction, zero_division=np.nan)
    for metric, values in zip(("precision", "recall", "f1"), expected, strict=False):
        found = [r.value for r in report.slices if r.metric == metric]
        assert np.array(found, float) == approx(values, nan_ok=True)
    model = report.to_dict()["id"]
    assert model["macro_f1"] == approx(metrics.f1_score(truth, prediction, average="macro"))
    assert model["balanced_accuracy"] == approx(np.nanmean(expected[1]))


def test_a_slice_of_sequences_is_a_report_on_those_sequences(rng):
    logits, labels = rng.normal(size=(40, 5, 3)), rng.integers(0, 3, (40, 5))
    labels[:, 1:] = np.where(rng.random((40, 4)) < 0.3, -100, labels[:, 1:])
    labels[:, :1] = logits[:, :1].argmax(-1)
    labels[::3, 1:] = -100
    options = {"axes": "ntk", "reduce": "mean", "measure": "entropy"}
    sliced = uq_cli.evaluate(logits, labels=labels, by="rows:25", **options)
    part = uq_cli.evaluate(logits[25:], labels=labels[25:], **options)
    found = {r.metric: r.value for r in sliced.slices if r.slice == "rows=25-39"}
    expected = {r.metric: r.value for r in part.table if r.metric in found}
    assert found == approx(expected)
    assert found["accuracy"] == approx((logits.argmax(-1) == labels)[25:][labels[25:] >= 0].mean())


def test_csv_keeps_its_columns_and_adds_the_slice(logits):
    plain, sliced = (uq_cli.evaluate("val", by=by).render("csv") for by in (None, "domain"))
    assert sliced.splitlines()[0] == f"{plain.splitlines()[0]},slice,rows"
    sizes = {row["slice"]: row["rows"] for row in csv.DictReader(io.StringIO(sliced))}
    assert sizes == {"": "", "domain=a/b": "86", "domain=home": "150", "domain=tiny": "4"}


@pytest.mark.parametrize(
    ("gate", "expected"),
    [
        ("domain=home/accuracy>=0.8", {"val/domain=home/accuracy": False}),
        ("domain=a/b/accuracy>=0.8", {"val/domain=a/b/accuracy": True}),
        ("domain=a/b/mistakes/msp/auroc>=0.6", {"val/domain=a/b/msp/auroc": True}),
        ("val/domain=a/b/msp/auroc>=0.6", {"val/domain=a/b/msp/auroc": True}),
        ("val/domain=home/accuracy>=0.1", {"val/domain=home/accuracy": True}),
        ("domain=tiny/ece<=0.9", {"val/domain=tiny/ece": False}),
        ("domain=work/accuracy>=0.1", {"domain=work/accuracy": False}),
        ("class=*/recall>=0.1", {f"val/class={n}/recall": True for n in range(4)}),
        ("class=2/f1>=0.99", {"val/class=2/f1": False}),
        ("macro_f1>=0.5", {"val/macro_f1": True}),
    ],
)
def test_a_gate_implies_its_slices(logits, gate, expected):
    assert {v.subject: v.passed for v in uq_cli.evaluate("val", require=gate).gates} == expected


@pytest.mark.parametrize(
    ("gate", "phrase"),
    [
        ("recall>=0.5", "class=*/recall"),
        ("domain=*/f1>=0.5", "per class"),
        ("class=*/macro_f1>=0.5", "whole set"),
        ("region=*/accuracy>=0.5", "domain"),
    ],
)
def test_a_bad_gate_on_slices_is_refused(uq, logits, gate, phrase):
    assert phrase in uq("eval", "--id", "val", "--require", gate, code=2).stderr


def test_a_set_or_a_score_with_an_equals_sign_is_no_slice(rng, logits):
    id = {"logits": logits, "labels": LABELS, "domain": DOMAINS, "scores/k=5": rng.random(ROWS)}
    gates = ["domain=home/auroc>=0.1", "id/k=5/auroc>=0.1"]
    report = uq_cli.evaluate(id, {"domain=home": rng.normal(size=(9, 4))}, require=gates)
    assert [v.subject for v in report.gates] == ["domain=home/entropy/auroc", "id/k=5/auroc"]
    assert not report.slices


@pytest.mark.parametrize("decimals", [0, 2, 9])
def test_a_slice_against_a_large_set_is_a_report_on_its_rows(rng, decimals):
    def outputs(score):
        return {"logits": np.tile([2.0, 0], (len(score), 1)), "scores/s": score}

    inside, *far = ((rng.normal(size=n) + n / 400).round(decimals) for n in (40, 500, 300))
    far[0][:3] = np.inf
    sets = {"a": outputs(far[0]), "b": outputs(far[1])}
    sliced = uq_cli.evaluate(outputs(inside), sets, measure="s", by="rows:25").slices
    found = {(r.set, r.metric): r for r in sliced if r.slice == "rows=25-39" and r.measure}
    whole = uq_cli.evaluate(outputs(inside[25:]), sets, measure="s").results
    assert len(whole) == len(found) == 10
    for expected in whole:
        result = found[expected.set, expected.metric]
        assert [result.value, result.low, result.high] == approx(
            [expected.value, expected.low, expected.high]
        )
    precision = metrics.average_precision_score(np.arange(315) >= 15, np.r_[inside[25:], far[1]])
    assert found["b", "aupr_out"].value == approx(precision)


def test_more_results_than_memory_holds_are_refused(rng):
    logits = rng.normal(size=(3, 10_000, 3)) + rng.normal(0, 3, (10_000, 3))
    sets = {"logits": logits, "axes": "mnk"}, {"logits": logits[:, :50] / 2, "axes": "mnk"}
    with pytest.raises(uq_cli.UqError, match=r"10,000 slices.*--measure entropy.*--memory \d+MB"):
        uq_cli.evaluate(*sets, by="rows:1")


@pytest.mark.slow
def test_ten_thousand_slices_of_one_measure_fit_in_a_page_and_in_json(rng):
    logits = rng.normal(0, 2, (20_000, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    options = {"by": "rows:2", "measure": "entropy", "require": "rows:2=*/accuracy>=0.6"}
    uq_cli.evaluate(logits, labels=labels, out=["r.json", "r.html"], **options)
    slices = json.loads(Path("r.json").read_text())["slices"]
    expected = np.mean((logits.argmax(1) == labels).reshape(-1, 2), axis=1)
    assert [r["value"] for r in slices if r["metric"] == "accuracy"] == expected.tolist()
    assert Path("r.html").stat().st_size < 1e6


@pytest.mark.slow
def test_the_intent_candidate_has_lost_report_fraud(uq, checkout, tmp_path):
    runs = ["sample_data/intents", "sample_data/intents/candidate", "--id", "test"]
    page = tmp_path / "report.html"
    run = uq("compare", *runs, "--fail-on-regression", "-q", "-o", page, code=1)
    [failure] = run.stderr.splitlines()
    assert f"class=report_fraud/recall is {100 * 24 / 28:.2f} points below" in failure
    assert 'alt="Slices: ' in Path(page).read_text("utf-8")


@pytest.mark.slow
def test_the_intent_report_agrees_with_its_readme(checkout):
    report = uq_cli.evaluate("test", "oos", dir="sample_data/intents", by="domain", strict=True)
    assert report.quality["macro_f1"].value == approx(0.939755, abs=1e-6)
    assert report.value("entropy", set="oos") == approx(0.9728, abs=5e-5)
    worst = sorted((round(r.value, 4), r.slice) for r in report.slices if r.metric == "accuracy")
    assert worst[:2] == [(0.8382, "domain=home"), (0.877, "domain=meta")]
