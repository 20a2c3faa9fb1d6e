"""Reports in which features meet, against NumPy and scikit-learn."""

import re
from pathlib import Path

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy.special import softmax
from scipy.stats import entropy
from sklearn import metrics

import uq_cli

COSTS = np.array([[0, 1], [4, 0]])


def draw(rng, shape):
    """Logits, and labels that follow them."""
    logits = rng.normal(0, 2, shape)
    return logits, (logits + rng.gumbel(size=shape)).argmax(-1)


def check_crossing(seed):
    """Tokens or labels, with padding, groups, members, costs, slices, a family and --reduce."""
    rng = np.random.default_rng(seed)
    samples, width, (groups, members) = 60, rng.integers(2, 5), rng.integers(1, 3, 2)
    is_multilabel, has_costs, has_ids = rng.random(3) < 0.5
    reduce = [None, "mean", "max", "sum"][seed % 4]
    truth, labels = draw(rng, (samples, width, 2))
    kept, site = rng.random(labels.shape) < 0.8, rng.choice(["north", ""], samples)
    probs, own = {}, {}
    for name, scale in {"id": 1, "near": 0.7, "far": 0.3}.items():
        logits = scale * truth + rng.normal(0, 0.5, (groups, members, *truth.shape))
        probs[name], own[name] = softmax(logits, -1).mean(1), rng.integers(1, 9, labels.shape) / 10
        saved = {"logits": logits, "axes": "gmntk", "labels": np.where(kept, labels, -100)}
        if is_multilabel:
            saved = {"logits": np.diff(logits)[..., 0], "axes": "gmnk", "labels": labels}
            saved["mask"] = kept
        saved |= {"ids": np.arange(samples) // 2} if has_ids else {}
        np.savez(name, **saved, **{"scores/own": own[name], "site": site})
    options = {"reduce": reduce, "multilabel": is_multilabel, "costs": COSTS if has_costs else None}
    report = uq_cli.evaluate("id", "ood=near,far", measure="entropy,own", by="site", **options)
    found = {(r.slice, r.set, r.measure, r.metric): r.value for r in report.table}

    def per_row(values, where, how=reduce):
        if not reduce:
            return values[where]
        rows = zip(values, where, strict=True)
        return np.array([getattr(np, how)(row[some]) for row, some in rows if some.any()])

    def scores(name, group, measure, where):
        values = own[name] if measure == "own" else entropy(probs[name][group], axis=-1)
        return per_row(values, where).round(10)

    def expected(group, where):
        p = probs["id"][group]
        decided = (p @ COSTS).argmin(-1) if has_costs else p.argmax(-1)
        each = {("id", "", "accuracy"): np.mean((decided == labels)[where])}
        each["id", "", "nll"] = metrics.log_loss(labels[where], p[where])
        each |= {("id", "", "cost"): COSTS[labels, decided][where].mean()} if has_costs else {}
        wrong = per_row(decided != labels, where, "any")
        for measure in ("entropy", "own"):
            inside = scores("id", group, measure, where)
            each["id", measure, "auroc"] = auroc(inside[~wrong], inside[wrong])
            areas = [auroc(inside, scores(name, group, measure, kept)) for name in ("near", "far")]
            each["ood", measure, "auroc"] = np.mean(areas)
        return each

    slices = {"": np.ones(samples, bool), "site=north": site != "", "site=(empty)": site == ""}
    for name, rows in slices.items():
        by_group = [expected(group, kept & rows[:, None]) for group in range(groups)]
        for key in by_group[0]:
            assert found[name, *key] == approx(np.mean([each[key] for each in by_group])), key


def auroc(negatives, positives):
    return np.mean(np.sign(positives[:, None] - negatives) + 1) / 2


@pytest.mark.parametrize("seed", range(4))
def test_features_that_cross(seed):
    check_crossing(seed)


@pytest.mark.slow
def test_more_features_that_cross():
    for seed in range(4, 40):
        check_crossing(seed)


def test_classes_of_one_name_are_told_apart(rng, save):
    (logits, labels), names = draw(rng, (400, 4)), ["crane", "cat", "crane", "dog"]
    save("old.npz", logits=logits, labels=labels, class_names=names)
    report = uq_cli.evaluate("old.npz", by="class", measure="msp")
    expected = metrics.precision_recall_fscore_support(labels, logits.argmax(1))
    for metric, values in zip(("precision", "recall", "f1"), expected, strict=False):
        found = {r.slice: r.value for r in report.slices if r.metric == metric}
        assert list(found) == ["class=crane", "class=cat", "class=crane (2)", "class=dog"]
        assert list(found.values()) == approx(values)
    save("new.npz", logits=logits - [2, 0, 0, 0], labels=labels, class_names=names)
    comparison = uq_cli.compare(["old.npz", "new.npz"], fail_on_regression=True)
    assert [r.slice for r in comparison.slices if r.regressed] == ["class=crane"]


@pytest.mark.parametrize("with_ids", ["old", "new"])
def test_ids_that_one_run_saved_are_the_units_of_both(rng, save, with_ids):
    logits, labels = draw(rng, (100, 3))
    runs = {"old": logits, "new": logits + rng.normal(size=logits.shape)}
    for name, values in runs.items():
        ids = {"ids": np.arange(100) // 5}
        save(f"both/{name}.npz", logits=values, labels=labels, **ids)
        save(f"one/{name}.npz", logits=values, labels=labels, **(ids if name == with_ids else {}))
    one, both = (uq_cli.compare(["old.npz", "new.npz"], dir=folder) for folder in ("one", "both"))
    assert one.table == both.table


def test_later_runs_must_agree_where_the_baseline_has_no_ids(rng, save):
    logits, labels = draw(rng, (50, 3))
    for name, ids in {"a": {}, "b": {"ids": np.arange(50)}, "c": {"ids": -np.arange(50)}}.items():
        save(f"{name}.npz", logits=logits, labels=labels, **ids)
    with pytest.raises(uq_cli.UqError, match=r"b.npz and c.npz differ in 'ids'"):
        uq_cli.compare(["a.npz", "b.npz", "c.npz"])


def test_a_run_that_knows_only_right_and_wrong(rng, save):
    logits, labels = draw(rng, (50, 3))
    correct, confidence = 1 * (logits.argmax(1) == labels), softmax(logits, 1).max(1)
    save("old.npz", logits=logits, labels=labels)
    save("new.npz", correct=correct, confidence=confidence)
    shown = {r.metric for r in uq_cli.compare(["old.npz", "new.npz"], by="class").slices}
    assert shown & {"recall", "precision", "f1"} == {"recall"}
    save("new.npz", correct=np.where(np.arange(50) == 7, -1, correct), confidence=confidence)
    with pytest.raises(uq_cli.UqError, match="only one says whether row 7 was right"):
        uq_cli.compare(["old.npz", "new.npz"])


def test_a_family_of_answers_of_which_some_show_two_classes(rng, save):
    accuracies = []
    for name, classes in {"id": 2, "a": 3, "b": 2}.items():
        logits, labels = draw(rng, (50, classes))
        confidence = softmax(logits, 1).max(1)
        save(f"{name}.npz", prediction=logits.argmax(1), labels=labels, confidence=confidence)
        accuracies.append(np.mean(logits.argmax(1) == labels))
    report = uq_cli.evaluate("id", shifted="both=a,b", require="both/accuracy>=0.5")
    assert report.gates[0].value == approx(np.mean(accuracies[1:]))
    assert "both" in report.render()


def test_a_family_of_copies_has_their_intervals(rng, save):
    logits, labels = draw(rng, (200, 2))
    for name in ("id", "a", "b"):
        save(f"{name}.npz", logits=logits, labels=labels)
    report = uq_cli.evaluate("id", shifted="both=a,b", costs=COSTS, measure="msp")
    ends = {(r.set, r.metric): (r.low, r.high) for r in report.shifted}
    for metric in ("cost", "roc_auc", "average_precision"):
        assert ends["both", metric] == approx(ends["a", metric])


@pytest.mark.slow
def test_the_page_numbers_mistakes_as_the_file_does(rng):
    logits, labels = draw(rng, (100, 3))
    logits[70], labels[70] = [30, 0, 0], 1
    id = {"logits": logits, "labels": labels, "far": np.arange(100) < 50}
    uq_cli.evaluate(id, ood_where="far=true", measure="msp", out="report.html")
    listed = Path("report.html").read_text("utf-8").partition("confident mistakes")[2]
    assert re.search(r">(\d+)<", listed)[1] == "70"
