import json

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy.special import softmax
from scipy.stats import entropy
from sklearn.metrics import roc_auc_score

import uq_cli

# Computed in float64 with scikit-learn when the networks were trained.
SETS = ("svhn", "cifar100", "tinyimagenet", "cifar10_noise", "cifar10")
AUROCS = """
log_bayes_1 96.78 91.25 90.68 73.70 94.02
log_bayes_2 96.86 91.21 90.55 73.74 94.25
log_bayes_3 96.49 90.76 90.17 73.21 94.32
log_excess_11 94.77 90.23 89.32 73.62 93.60
log_excess_12 95.12 90.44 89.57 73.68 93.74
log_excess_23 92.68 88.64 87.64 72.99 91.13
log_excess_31 94.96 90.41 89.54 73.67 93.90
log_total_11 96.18 90.75 89.98 73.64 94.01
energy_of_mean 97.30 90.91 90.48 73.27 93.56
mean_energy 97.17 90.88 90.53 73.26 93.08
brier_excess_12 94.38 90.01 89.11 73.45 93.76
spherical_excess_12 94.72 90.24 89.36 73.64 93.98
zero_one_bayes_2 95.99 90.72 89.99 73.56 94.29
neg_log_bayes_2 97.50 91.43 91.00 73.84 93.15
"""


def test_the_sample_ensemble(checkout):
    report = uq_cli.evaluate(id="cifar10", ood=SETS[:4], rule="all")
    for name, *expected in map(str.split, AUROCS.strip().splitlines()):
        assert [f"{100 * report.value(name, 'auroc', data):.2f}" for data in SETS] == expected
    model = report.to_dict()["id"]
    assert [round(model[m], 6) for m in ("accuracy", "nll", "brier")] == [0.9617, 0.126963, 0.05947]


@pytest.mark.slow
def test_the_sample_evidential_runs(checkout):
    report = uq_cli.evaluate("cifar10", ["svhn", "cifar100"], dir="sample_data/vi_edl")
    found = [
        r for r in report.results if (r.task, r.measure, r.metric) == ("ood", "vacuity", "auroc")
    ]
    figures = [
        f"{100 * f.value:.2f} {100 * f.std:.2f}" for f in (report.quality["accuracy"], *found)
    ]
    assert figures == ["87.86 0.17", "88.92 2.79", "74.40 1.78"]


def test_groups_give_a_mean_and_a_sample_deviation(rng):
    id, ood = rng.normal(0, 3, (3, 2, 40, 4)), rng.normal(0, 1, (3, 2, 25, 4))
    scores = entropy(softmax(np.concatenate([id, ood], axis=2), axis=-1).mean(1), axis=-1)
    aurocs = [roc_auc_score(np.arange(65) >= 40, group) for group in scores]
    first = uq_cli.evaluate(id, ood, axes="gmnk", measure="entropy").to_dict()["results"][0]
    assert (first["value"], first["std"]) == approx((np.mean(aurocs), np.std(aurocs, ddof=1)))


def nulls(report):
    results = json.loads(report.render("json"))["results"]
    return {(r["task"], r["metric"]): r["reason"] for r in results if r["value"] is None}


def test_unlabelled_rows_are_counted_and_stay_in_the_id_set():
    logits = [[2, 0], [0, 0.1], [3, 0]]
    report = uq_cli.evaluate(logits, np.array([[2, 1]]), labels=[0, -100, 1], measure="msp")
    assert (report.quality["accuracy"].value, report.ignored) == (0.5, 1)
    assert (report.value("msp"), report.value("msp", "auroc", "ood")) == (0, 2 / 3)


@pytest.mark.parametrize(
    ("labels", "reason", "aurc"),
    [
        ([0, 1], "no mistakes", 0),
        ([1, 0], "no correct predictions", 1),
        ([-1, -1], "no labelled rows", None),
    ],
)
def test_undefined_metrics_are_null_with_a_reason(labels, reason, aurc):
    report = uq_cli.evaluate([[2, 0], [0, 3]], labels=labels, measure="msp")
    assert nulls(report)["misclassification", "auroc"] == reason
    assert report.value("msp", "aurc") == aurc
    assert f"null: {reason}" in report.render()


def test_nan_scores_give_null_and_infinite_ones_rank_last(rng):
    id, ood = rng.normal(size=(2, 5, 2)), np.log([[[4, 2]] * 2, [[2, 4]] * 2])
    ood[0, :, 0] = ood[1, :, 1] = -np.inf
    report = uq_cli.evaluate(id, ood, measure="epkl,log_bayes_3")
    assert report.value("epkl", "auroc", "ood") == 1
    assert nulls(report)["ood", "auroc"] == "there is no central prediction for 2 rows of ood"


def test_saved_scores_are_not_squashed_and_may_be_missing():
    def file(**scores):
        return {"logits": np.zeros((2, 2))} | {f"scores/{k}": v for k, v in scores.items()}

    report = uq_cli.evaluate(file(far=[40, 41]), {"a": file(far=[42, 43]), "b": file()})
    assert report.value("far", "auroc", "a") == 1
    assert nulls(report)["ood", "auroc"] == "b does not have this score"


def test_ood_labels_are_never_read(save, rng):
    save("id.npz", logits=rng.normal(size=(9, 3)))
    save("ood.npz", logits=rng.normal(size=(7, 3)), labels=np.array([{}, 99], dtype=object))
    report = uq_cli.evaluate("id", "ood", labels=np.arange(9) % 3)
    assert {(r.task, r.set) for r in report.results} == {
        ("ood", "ood"),
        ("misclassification", "id"),
    }


def test_sets_get_distinct_names(save, rng):
    for name in ("a/x.h5", "b/x.h5", "y.h5"):
        save(name, logits=rng.normal(size=(5, 3)), set="test")
    assert [s.name for s in uq_cli.evaluate("a/x", "y").ood] == ["y"]
    assert [s.name for s in uq_cli.evaluate("a/x", ["b/x", "y"]).ood] == ["b/x", "y"]
    assert [s.name for s in uq_cli.evaluate("y", "y").ood] == ["test (1)"]


def test_the_signature_follows_the_values_not_the_layout(save, rng):
    logits, labels = rng.normal(size=(2, 9, 3)), np.arange(9) % 3

    def signature(source, **options):
        return str(uq_cli.evaluate(source, **{"labels": labels} | options).signature)

    usual = signature(logits)
    assert usual.split("|")[2:] == [
        "members:2",
        "temp:1",
        "dtype:float64",
        f"uq:{uq_cli.__version__}",
    ]
    assert signature(save("a.npz", logits=logits.transpose(1, 2, 0), axes="nkm")) == usual
    others = [signature(logits + 1e-9), signature(logits, labels=labels[::-1])]
    others += [signature(logits, temperature=2), signature(logits, ood=logits)]
    assert len({usual, *others}) == 5


def test_a_single_network_is_shown_by_common_names(rng):
    id, ood = rng.normal(size=(2, 40, 4))
    report = uq_cli.evaluate(id, ood, labels=np.arange(40) % 4)
    for format in ("table", "md", "latex"):
        text = report.render(format)
        assert all(name in text for name in ("entropy", "msp", "energy"))
        assert not any(word in text for word in ("bayes", "excess", "total", "mean", " = "))
    assert {"log_bayes_1", "log_excess_12", "mean_energy"} <= {r.measure for r in report.results}
    table = uq_cli.evaluate(id, ood, measure="msp,mutual_information").render()
    assert "needs two or more members, or --posterior laplace" in table


def test_a_result_is_found_by_any_alias_unless_an_own_score_has_the_name(rng):
    id, ood = rng.normal(size=(2, 3, 20, 4))
    scores = entropy(softmax(np.concatenate([id, ood], axis=1), axis=-1).mean(0), axis=-1)
    expected = roc_auc_score(np.arange(40) >= 20, scores)
    for selected, asked in (None, "entropy"), (None, "Entropy"), ("entropy", "log_bayes_2"):
        report = uq_cli.evaluate(id, ood, measure=selected)
        assert report.value(asked, set="ood") == approx(expected)
    with pytest.raises(uq_cli.UqError, match="no auroc of 'msp'"):
        report.value("msp", set="ood")

    def file(logits, saved):
        return {"logits": logits, "scores/mi": np.full(20, saved)}

    report = uq_cli.evaluate(file(id, 0), {"ood": file(ood, 1)})
    assert report.value("scores/mi", set="ood") == 1
    assert report.result("mi", set="ood").measure == "log_excess_12"


def test_measures_far_apart_are_not_level_because_groups_are_few(rng):
    def outputs(sharp, blunt):
        scores = rng.normal(size=(2, 2, 400)) + np.array([sharp, blunt])[..., None]
        evidence = {"evidence": rng.random((2, 400, 3)) * 9, "axes": "gnk"}
        return evidence | {"scores/sharp": scores[0], "scores/blunt": scores[1]}

    sets = outputs([0, 0], [0, 0]), outputs([2.6, 2.7], [0.8, 1.4])
    text = " ".join(uq_cli.evaluate(*sets, measure="sharp,blunt").render().split())
    assert "too few groups to tell it from 1 other" in text
    assert "level" not in text


def test_sets_in_a_mapping_are_never_taken_for_one_sets_arrays(rng):
    id, a, b = rng.normal(size=(3, 20, 3))
    with pytest.raises(uq_cli.UqError, match="'far' looks like another set"):
        uq_cli.evaluate(id, {"logits": a, "far": b})
    one = {"logits": a, "labels": np.arange(20), "domain": ["x"] * 20, "features": b}
    assert len(uq_cli.evaluate(id, one).ood) == 1
