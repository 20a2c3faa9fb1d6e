import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import uq_cli


@pytest.fixture(autouse=True)
def _sets(save):
    """Entropy falls as the lead grows. Its AUROC is 1 on mistakes, 1 on far and 0.5 on near."""

    def leads(*values):
        return np.array([[value, 0.0] for value in values])

    saved = {"scores/knn": [4.0, 3, 2, 1]}
    save("val.npz", logits=leads(1, 2, 3, 4), labels=[1, 0, 0, 0], **saved)
    save("far.npz", logits=leads(0.2, 0.5), **{"scores/knn": [0.0, 0]})
    save("near.npz", logits=leads(2.5, 2.6))


def verdicts(gate, **options):
    report = uq_cli.evaluate("val", ["far", "near"], require=gate, **options)
    assert report.passed == all(verdict.passed for verdict in report.gates)
    return {v.subject: v.passed for v in report.gates}


@pytest.mark.parametrize(
    ("gate", "expected"),
    [
        ("entropy/auroc>=0.9", {"far": True, "near": False, "val": True}),
        ("near/auroc>=0.5", {"near": True}),
        ("near/auroc>=50.001%", {"near": False}),
        (" near/AUROC <= 5e-1 ", {"near": True}),
        ("mistakes/auroc>=100%", {"val": True}),
    ],
)
def test_a_gate_holds_for_each_of_its_sets(gate, expected):
    assert verdicts(gate) == {f"{name}/entropy/auroc": ok for name, ok in expected.items()}


@pytest.mark.parametrize(
    ("gate", "expected"),
    [
        ("accuracy>=75%", {"val/accuracy": True}),
        ("val/nll<=0.1", {"val/nll": False}),
        ("aurc<=0.0625", {"val/entropy/aurc": True}),
        ("far/margin/fpr95<=0", {"far/margin/fpr95": True}),
        (
            "scores/knn/auroc<=0.9",
            {
                "far/scores/knn/auroc": True,
                "near/scores/knn/auroc": False,
                "val/scores/knn/auroc": False,
            },
        ),
    ],
)
def test_other_metrics_and_measures_even_if_not_selected(gate, expected):
    assert verdicts(gate, measure="msp") == expected


def test_a_dirichlet_has_a_default_score_for_each_task(rng):
    id = {"evidence": rng.random((20, 3)), "labels": np.arange(20) % 3}
    report = uq_cli.evaluate(id, {"a/b": {"evidence": rng.random((9, 3))}}, require="auroc>=0.1")
    assert [v.subject for v in report.gates] == ["a/b/vacuity/auroc", "id/msp/auroc"]


def test_failures_are_named_and_every_report_is_still_written(uq):
    gates = ["--require", "entropy/auroc>=0.9", "--require", "near/scores/knn/fpr95<=0.5"]
    files = ["-o", "r.json", "-o", "r.xml", "-o", "r.md"]
    run = uq("eval", "--id", "val", "--ood", "far", "--ood", "near", *gates, *files, "-q", code=1)
    assert run.stderr.splitlines() == [
        "failed: entropy/auroc>=0.9: near/entropy/auroc is 0.5 (50%), and the bound is 0.9 (90%)",
        "failed: near/scores/knn/fpr95<=0.5: near/scores/knn/fpr95 is null: "
        "near does not have this score",
    ]
    assert "Gates: 2 passed, 2 failed" in run.stdout
    assert Path("r.md").read_text("utf-8").count("**failed**") == 2
    stored = json.loads(Path("r.json").read_text())
    assert [stored["passed"], *(gate["value"] for gate in stored["gates"])] == [0, 1, 0.5, 1, None]
    suite = ElementTree.parse("r.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("4", "2")
    assert [case.find("failure") is None for case in suite.iter("testcase")] == [1, 0, 1, 0]


def test_a_near_miss_does_not_read_as_the_bound():
    id = {"logits": [[2, 0]] * 3, "labels": [0, 0, 1]}
    [verdict] = uq_cli.evaluate(id, require="accuracy>=66.67%").gates
    assert not verdict.passed
    assert verdict.message == "id/accuracy is 66.667% (0.66667), and the bound is 66.67% (0.6667)"


def test_a_mean_that_is_the_bound_meets_it():
    leads = np.where(np.arange(20) < [[17], [19]], 2, -2)  # In floats, 0.85 + 0.95 < 1.8.
    id = {"logits": np.stack([leads, 0 * leads], axis=-1), "labels": [0] * 20, "axes": "gnk"}
    assert uq_cli.evaluate(id, require=["accuracy>=0.9", "accuracy<=0.9"], measure="msp").passed


def test_a_metric_that_tables_do_not_show_in_percent_has_one_unit():
    [verdict] = uq_cli.evaluate([[0, 0]], labels=[0], require="nll<=1").gates
    assert verdict.message == "id/nll is 0.6931, and the bound is 1"


@pytest.mark.parametrize("gate", ["ece<=1", "fpr95<=100%", "augrc<=0.5", "brier<=2", "auroc>=0"])
def test_a_gate_that_cannot_fail_is_refused(gate):
    with pytest.raises(uq_cli.UqError, match="holds for every value") as caught:
        verdicts(gate)
    if gate == "ece<=1":
        assert "write 1%" in str(caught.value)
        assert verdicts("ece<=1%") == {"val/ece": False}


def test_a_name_of_both_a_set_and_a_measure_is_refused():
    with pytest.raises(uq_cli.UqError, match="as in 'knn/entropy/auroc'"):
        uq_cli.evaluate("val", {"knn": "far"}, require="knn/auroc>=0.9")
    gates = ["knn/entropy/auroc>=0.9", "knn/scores/knn/auroc>=0.9"]
    assert [v.value for v in uq_cli.evaluate("val", {"knn": "far"}, require=gates).gates] == [1, 0]


def test_an_ood_set_named_mistakes_is_kept_apart():
    def run(gate, id="val"):
        return uq_cli.evaluate(id, {"mistakes": "near"}, require=gate, measure="entropy")

    with pytest.raises(uq_cli.UqError, match=r"'val/' for the first, or 'mistakes \(OOD\)/'"):
        run("mistakes/auroc>=0.9")
    report = run("val/auroc>=0.9")
    assert [verdict.value for verdict in report.gates] == [1]
    assert "| mistakes (OOD) AUROC ↑ | mistakes (OOD) FPR95 ↓ | mistakes AUROC" in report.render(
        "md"
    )
    [verdict] = run("mistakes (OOD)/auroc>=0.9").gates
    assert verdict.message.startswith("mistakes (OOD)/entropy/auroc is 0.5 ")
    # Without labels, the name can only mean the set.
    assert [verdict.value for verdict in run("mistakes/auroc>=0.9", "far").gates] == [0]


@pytest.mark.parametrize(
    ("gate", "phrase"),
    [
        ("auroc", "in quotes"),
        ("auroc>0.9", "is not a gate"),
        ("auroc>=0,9", "is not a gate"),
        ("auroc>=nan", "is not a gate"),
        ("nll<=1e999", "too large"),
        ("aurocc>=0.9", "Did you mean 'auroc'"),
        ("fpr95<=20", "write 20%"),
        ("auroc>=101%", "between 0 and 1"),
        ("ece<=-0.1", "between 0 and 1"),
        ("svhn/auroc>=0.9", "The sets are val, far"),
        ("svhn/msp/auroc>=0.9", "unknown set 'svhn'"),
        ("far/entrpy/auroc>=0.9", "Did you mean 'entropy'"),
        ("far/vacuity/auroc>=0.9", "needs evidence"),
        ("all/auroc>=0.9", "one measure"),
        ("far/accuracy>=0.9", "the model's own"),
        ("far/aurc<=0.1", "only val has it"),
    ],
)
def test_a_bad_gate_is_refused_before_any_work(uq, gate, phrase):
    run = uq("eval", "--id", "val", "--ood", "far", "--require", gate, "-o", "r.json", code=2)
    assert phrase in run.stderr
    assert (run.stderr.count("\n"), run.stdout, Path("r.json").exists()) == (1, "", False)


@pytest.mark.parametrize("gate", ["aurc<=0.1", "accuracy>=0.9", "mistakes/auroc>=0.9"])
def test_a_gate_that_needs_labels_asks_for_them(gate):
    with pytest.raises(uq_cli.UqError, match=r"near has no labels.*--labels"):
        uq_cli.evaluate("near", "far", require=gate)
