import csv
import io
import json

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

import uq_cli

ROWS = 300
LABELS = np.arange(ROWS) % 3
SETS = ["--id", "val", "--ood", "far"]


@pytest.fixture
def run(save, rng):
    """Saves a model whose skill is `lead`, and gives its logits."""

    def make(folder, lead, rows=ROWS, **more):
        inside, outside = rng.normal(size=(2, rows, 3))
        inside += lead * np.eye(3)[LABELS[:rows]]
        arrays = {"logits": inside, "labels": LABELS[:rows]} | more
        save(f"{folder}/val.npz", **{k: v for k, v in arrays.items() if v is not None})
        save(f"{folder}/far.npz", logits=outside)
        return inside, outside

    return make


def entropies(logits):
    return stats.entropy(softmax(logits, axis=-1), axis=-1)


def test_differences_are_paired(run):
    old, new = run("old", 2.5), run("new", 2)
    comparison = uq_cli.compare(["old", "new"], "val", "far", fail_on_regression=True)

    gains = np.diff([1.0 * (inside.argmax(1) == LABELS) for inside, _ in (old, new)], axis=0)[0]
    wins = np.diff([1.0 * (entropies(o)[:, None] > entropies(i)) for i, o in (old, new)], axis=0)[0]
    errors = stats.sem(gains), np.hypot(stats.sem(wins.mean(0)), stats.sem(wins.mean(1)))
    found = comparison.result("new", "accuracy"), comparison.result("new", "auroc", "far")
    values = np.array([gains.mean(), wins.mean()])
    for result, value, error in zip(found, values, errors, strict=True):
        change = result.difference
        assert (change.low, change.high) == approx(stats.norm.interval(0.95, value, error))
    low, high = sorted(2 * stats.norm.sf(abs(values) / errors))
    assert sorted(r.p_vs_baseline for r in found) == approx([2 * low, max(2 * low, high)])

    scores = entropies(np.concatenate(new))
    assert found[1].value == approx(roc_auc_score(np.arange(2 * ROWS) >= ROWS, scores))
    shift = scores[ROWS:].mean() - scores[:ROWS].mean()
    assert comparison.value("new", "shift", "far") == approx(shift)

    # The gate turns at the larger loss, which is significant where a one-sided test is at 5% / 2.
    def gates(margin):
        found = uq_cli.compare(["old", "new"], "val", "far", fail_on_regression=True, margin=margin)
        return found.gates[:2]

    for step in -1e-6, 1e-6:
        assert all(verdict.passed for verdict in gates(max(-values) + step)) == (step > 0)
        turn = max(-values + stats.norm.ppf(0.025) * np.array(errors))
        assert all(v.passed or v.inconclusive for v in gates(turn + step)) == (step > 0)


def test_only_a_regression_fails_and_only_if_asked(uq, run):
    run("good", 3), run("poor", 1)
    assert "poor is worse than good in accuracy" in uq("compare", "good", "poor", *SETS).stdout
    gate = [*SETS, "--fail-on-regression", "-q"]
    assert "good is better than poor" in uq("compare", "poor", "good", *gate).stdout
    assert "good (1) cannot be told from good" in uq("compare", "good", "good", *gate).stdout
    failed = uq("compare", "good", "poor", *gate, code=1).stderr.splitlines()
    assert [line.split()[5] for line in failed[:2]] == [
        "poor/val/accuracy",
        "poor/far/entropy/auroc",
    ]


def test_what_cannot_be_tested_fails_the_gate(run, save):
    for folder in "ab":
        inside, outside = run(folder, 2, **{"scores/mine": np.arange(ROWS)})
    save("a/far.npz", logits=outside, **{"scores/mine": inside[:, 0]})
    comparison = uq_cli.compare(["a", "b"], "val", "far", measure="mine", fail_on_regression=True)
    assert not comparison.passed
    assert comparison.gates[1].message.endswith("cannot be tested: far does not have this score")


def test_an_ensemble_and_evidential_runs_share_a_table(checkout):
    comparison = uq_cli.compare(["sample_data", "sample_data/vi_edl"], "cifar10", "svhn")
    table = comparison.render()
    # As scikit-learn gave them when the networks were trained.
    assert all(figure in table for figure in ("96.17", "96.86", "87.86 ± 0.17", "88.92 ± 2.79"))
    assert [run.measures for run in comparison.runs] == [(("entropy",) * 2,), (("vacuity", "msp"),)]
    assert max(map(len, table.splitlines()[:-2])) <= 80


def test_json_and_csv_hold_the_same_results(run):
    run("a", 2), run("b", 2), run("c", 1)
    comparison = uq_cli.compare(list("abc"), "val", "far", measure="msp,energy", bootstrap=40)
    stored = json.loads(comparison.render("json"))
    assert stored == comparison.to_dict()
    results = stored["results"] + stored["slices"]
    rows = list(csv.DictReader(io.StringIO(comparison.render("csv"))))
    assert len(stored["results"]) == 3 * (6 + 2 * (6 + 8))
    for result, row in zip(results, rows, strict=True):
        assert all(
            row[name] == str("" if value is None else value) for name, value in result.items()
        )
        assert ("difference_low" in result) == (row["run"] != "a" and row["metric"] != "shift")


@pytest.mark.parametrize(
    ("other", "phrase"),
    [
        ({"rows": 299, "ids": None}, "differ in samples"),
        ({"labels": np.r_[2, LABELS[1:]]}, "differ in 'labels' in row 0 (0 and 2)"),
        ({"labels": None}, "only one has labels"),
        ({"ids": np.arange(ROWS).clip(0, 298)}, "differ in 'ids' in row 299"),
        ({"ids": [f"x{n}" for n in range(ROWS)]}, "differ in 'ids' in row 0 (0 and x0)"),
    ],
)
def test_other_samples_are_not_paired(uq, run, other, phrase):
    run("a", 2, ids=np.arange(ROWS)), run("b", 2, **other)
    message = uq("compare", "a", "b", *SETS, code=2).stderr
    assert all(part in message for part in ("a/val.npz", "b/val.npz", phrase))


def test_the_same_samples_saved_differently_are_paired(run, save):
    known = np.arange(ROWS) % 4 > 0
    run("a", 2, ids=np.arange(ROWS), labels=np.where(known, LABELS, -1))
    run("b", 2, ids=list(map(str, range(ROWS))), labels=np.where(known, LABELS, -100))
    assert uq_cli.compare(["a", "b"], "val").result("b", "accuracy").difference.low is not None
    right = run("c", 2, labels=None)[0].argmax(1) == LABELS
    shared = uq_cli.compare(["a", "c"], "val", labels=save("y.npz", labels=LABELS))
    assert shared.value("c", "accuracy") == right.mean()


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("a --id val", "found 1 folder"),
        ("a c --id val", "c: no such folder"),
        ("a b --id test", "test"),
        ("a b --id -", "the same for every run"),
        ("a b --id ../a/val", "the same for every run"),
        ("a b --id val --margin 2", "a point is 0.01"),
        ("a b --id val --margin nan", "--margin is nan"),
        ("a b --id val --bootstrap 5", "1000 is usual"),
        ("a b --id val --bootstrap 1000000000", "1000 is usual"),
        ("a b --id val --seed -1", "0 or more"),
        ("a b --id val --format html", "-o report.html"),
        ("a b --id val --measure vacuity", "needs evidence"),
    ],
)
def test_bad_usage(uq, run, line, phrase):
    run("a", 2), run("b", 2)
    message = uq("compare", *line.split(), code=2).stderr
    assert phrase in message
    assert message.count("\n") == 1


def test_a_loss_that_passes_its_gate_is_said_to_be_within_the_margin(run):
    run("good", 3), run("poor", 1)
    for margin, passed in (0.9, True), (0.01, False):
        found = uq_cli.compare(["good", "poor"], "val", fail_on_regression=True, margin=margin)
        assert "poor is worse than good" in found.render("md")
        assert found.passed == ("points, within the margin)" in found.render("md")) == passed


def test_a_result_is_found_by_any_alias(run):
    run("a", 2)
    scores = entropies(np.concatenate(run("b", 2)))
    expected = roc_auc_score(np.arange(2 * ROWS) >= ROWS, scores)
    for selected, asked in (None, "log_bayes_2"), ("msp,log_bayes_2", "entropy"):
        comparison = uq_cli.compare(["a", "b"], "val", "far", measure=selected)
        assert comparison.value("b", "auroc", "far", asked) == approx(expected)


@pytest.mark.parametrize("dirs", [["one", "many"], ["many", "one"]])
def test_nothing_wins_against_a_score_that_needs_two_members(rng, save, dirs):
    for name, scale in ("val", 0.1), ("far", 3):
        logits = rng.normal(0, scale, (4, 50, 3))
        save(f"many/{name}.npz", logits=logits), save(f"one/{name}.npz", logits=logits[0])
    with pytest.warns(uq_cli.UqWarning, match="needs two or more members"):
        found = uq_cli.compare(dirs, "val", "far", measure="bald", fail_on_regression=True)
    assert found.result(dirs[1], "auroc", "far").difference.value is None
    text = found.render("md")
    assert "bald needs two or more members, but one has one" in text
    assert not any(word in text for word in ("better", "worse"))
    assert found.passed == (dirs[1] == "many")  # To lose the score is still a regression.


def seeds(save, folder, *shares):
    """One group for each share of right answers."""
    predictions = [(LABELS + (np.arange(ROWS) >= share * ROWS)) % 3 for share in shares]
    save(f"{folder}/val.npz", logits=3 * np.eye(3)[predictions] - 1, labels=LABELS, axes="gnk")


def test_a_second_seed_does_not_hide_a_broken_one(save):
    seeds(save, "old", 0.9, 0.91), seeds(save, "new", 0.9, 0.55)
    found = uq_cli.compare(["old", "new"], "val", fail_on_regression=True)
    assert (found.gates[0].passed, found.gates[0].inconclusive) == (False, False)
    assert "too few groups to tell" in found.render("md")
    assert "cannot be told" not in found.render("md")


def test_values_that_a_table_shows_alike_are_all_bold(save):
    far = np.arange(200.0, 400)
    for run, first in (("a", 200), ("b", 198.5), ("c", -1)):  # b misranks one pair in 40,000.
        for name, score in (("val", np.arange(200.0)), ("far", np.append(first, far[1:]))):
            save(f"{run}/{name}.npz", logits=np.zeros((200, 2)), **{"scores/s": score})
    table = uq_cli.compare(["a", "b", "c"], "val", "far", measure="s").render("latex")
    assert table.count(r"\textbf{100.00}") == 2
