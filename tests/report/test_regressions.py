"""What `--fail-on-regression` fails and passes, and what its finding says."""

import json
from pathlib import Path

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats

import uq_cli

GATE = ["compare", "old", "new", "--id", "val", "--fail-on-regression", "-q"]


@pytest.fixture
def model(rng, save):
    """Saves a model that is wrong in the given rows. Classes take turns."""

    def write(name, rows, classes, wrong=(), lead=6, **more):
        labels = np.arange(rows) % classes
        steps = np.isin(np.arange(rows), wrong) * rng.integers(1, classes, rows)
        prediction = (labels + steps) % classes
        logits = lead * np.eye(classes)[prediction] + rng.random((rows, classes)) / 2 - 1
        arrays = {"logits": logits, "labels": labels} | more
        save(f"{name}.h5", **{key: value for key, value in arrays.items() if value is not None})

    return write


def compared(**options):
    return uq_cli.compare(["old", "new"], "val", fail_on_regression=True, **options)


def failed(comparison):
    return [verdict.subject for verdict in comparison.gates if not verdict.passed]


def test_a_loss_past_the_margin_fails_even_if_it_is_not_significant(uq, model):
    model("old/val", 200, 10, range(10)), model("new/val", 200, 10, range(10, 30))
    gains = np.repeat([1, -1, 0], [10, 20, 170])
    needed = (stats.norm.ppf(0.05) * gains.std(ddof=1) / (0.05 - 0.01)) ** 2
    [failure] = uq(*GATE, "-o", "r.json", code=1).stderr.splitlines()
    assert "5.00 points below" in failure
    assert failure.endswith(f"not significantly. About {needed.round(-1):.0f} rows would decide it")
    assert json.loads(Path("r.json").read_text())["gates"][0]["inconclusive"]
    model("new/val", 200, 10, range(10, 22))  # A loss of just the margin.
    uq(*GATE, "--strict")


@pytest.mark.parametrize("by", [None, "class"])
def test_a_small_class_that_is_lost_fails_among_many(model, by):
    model("old/val", 1000, 100, range(20, 90))
    model("new/val", 1000, 100, [*range(130, 195), *range(7, 1000, 100)])
    found = compared(by=by)
    assert failed(found) == ["new/val/class=7/recall"]
    assert f"100.00 points below the baseline (p = {0.5**10:.2g})" in found.gates[1].message
    assert "worse than old in recall on class=7 (-100.00 points)" in found.summary().headline
    assert len({result.slice for result in found.slices}) == (100 if by else 1)


def test_classes_and_slices_are_tested_against_the_margin(model):
    """Each class loses 16 of 2,000 rows and gains none, which is significant against no loss."""
    domain = np.arange(6000) % 3
    model("old/val", 6000, 3, domain=domain), model("new/val", 6000, 3, range(48))
    assert compared(by="domain").passed
    model("new/val", 6000, 3, range(0, 180, 3))  # One loses 3 points, and the whole set 1.
    assert failed(compared(by="domain")) == ["new/val/domain=0/accuracy", "new/val/class=0/recall"]


def test_a_lost_label_of_a_multilabel_model_fails(rng, save):
    labels = (rng.random((400, 20)) < 0.1).astype(int)
    logits = 6 * labels - 3 + rng.normal(size=labels.shape)
    save("old/val.h5", logits=logits, labels=labels)
    save("new/val.h5", logits=logits - 9 * np.eye(20)[3], labels=labels)
    assert failed(compared()) == ["new/val/class=3/recall"]


def test_accuracy_under_shift_is_tested(model):
    model("old/val", 200, 4), model("new/val", 200, 4)
    model("old/fog", 200, 4, range(88), lead=2), model("new/fog", 200, 4, range(150), lead=2)
    [verdict] = (verdict for verdict in compared(shifted="fog").gates if not verdict.passed)
    assert (verdict.subject, verdict.value) == ("new/fog/accuracy", approx(0.25 - 0.56))


def test_a_shifted_set_whose_accuracy_cannot_be_tested_is_refused(model):
    model("old/val", 200, 4), model("new/val", 200, 4)
    model("old/fog", 200, 4, range(20), lead=2, shift="fog", strength=1)
    model("new/fog", 200, 4, range(80), lead=2)
    with pytest.raises(uq_cli.UqError, match="give the set with --shifted"):
        compared(ood="fog")
    assert failed(compared(shifted="fog"))[0] == "new/fog/accuracy"
    for run in "old", "new":
        model(f"{run}/fog", 200, 4, lead=2, labels=None)
    with pytest.raises(uq_cli.UqError, match="give the set with --ood"):
        compared(shifted="fog")
    assert compared(ood="fog").value("new", "auroc", "fog") == 1


def test_the_finding_names_what_was_tested(model):
    model("old/val", 200, 4, range(70)), model("new/val", 200, 4, range(70), lead=1.5)
    found = compared()
    assert found.result("new", "ece").difference.value < -0.15
    assert found.summary().findings == [
        "new cannot be told from old in what was tested: accuracy, 4 classes"
    ]


@pytest.mark.parametrize(("lost", "ending"), [(3, "class=2 (-100.00 points)"), (6, "and 3 others")])
def test_the_finding_counts_every_failure(model, lost, ending):
    model("old/val", 8000, 100, np.flatnonzero(np.arange(600) % 100 >= 10))
    model("new/val", 8000, 100, np.flatnonzero(np.arange(8000) % 100 < lost))
    found = compared()
    assert len(failed(found)) == lost
    [finding] = found.summary().findings
    assert finding.partition(", but")[0].endswith(ending)


def test_a_baseline_with_shuffled_labels_is_refused(uq, rng, model):
    model("old/val", 300, 4, range(30), labels=rng.permutation(300) % 4)
    model("new/val", 300, 4, range(90))
    assert "--allow unrelated-labels" in uq(*GATE, code=2).stderr
    model("old/val", 300, 4, range(30))
    assert compared().gates[0].value == approx(-0.2)


@pytest.mark.parametrize("ood_where", [None, "far=1"])
def test_a_candidate_that_has_learnt_nothing_fails_and_is_not_refused(rng, model, ood_where):
    far = np.arange(3000) // 2900
    for name, rows in ("val", 3000), ("fog", 2400):
        model(f"old/{name}", rows, 4, range(300), far=far[:rows])
        model(f"new/{name}", rows, 4, logits=rng.normal(size=(rows, 4)), far=far[:rows])
    found = compared(shifted="fog", ood_where=ood_where)
    assert failed(found)[:2] == ["new/val/accuracy", "new/fog/accuracy"]


def test_two_data_sets_under_one_name_are_refused(uq, model):
    for run, name in ("old", "svhn"), ("new", "noise"):
        model(f"{run}/val", 60, 3), model(f"{run}/far", 60, 3, lead=1, labels=None, set=name)
    assert "differ in 'set' (svhn and noise)" in uq(*GATE, "--ood", "far", code=2).stderr
    found = compared(ood="far", allow="different-sets")
    assert (found.value("new", "auroc", "svhn"), found.allowed) == (1, ("different-sets",))
