"""Votes as labels: the true risks, and what each command makes of them."""

import json
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import entropy, spearmanr
from sklearn.metrics import f1_score, precision_score, recall_score, roc_auc_score

import uq_cli
from tests import oracle
from uq_cli import UqError

ROWS, CLASSES = 240, 4
NAMES = ["ant", "bee", "cat", "dog"]


@pytest.fixture
def data(rng):
    """Three members, and six votes per row, so that many rows tie."""
    truth = 2 * rng.normal(size=(ROWS, CLASSES))
    votes = rng.multinomial(6, softmax(truth, axis=1))
    return {"logits": truth + rng.normal(size=(3, ROWS, CLASSES)), "labels": votes}


def by_hand(logits, labels):
    """Per row, from the definitions."""
    p, eta = softmax(logits, axis=-1).mean(axis=0), labels / labels.sum(axis=1, keepdims=True)
    squares = ((p[:, None] - np.eye(p.shape[1])) ** 2).sum(axis=-1)
    return {
        "accuracy": labels[np.arange(len(p)), p.argmax(axis=1)] == labels.max(axis=1),
        "nll": -(eta * np.log(p)).sum(axis=1),
        "brier": (eta * squares).sum(axis=1),
        "bayes": entropy(np.sort(eta), axis=1),
        "excess": entropy(eta, p, axis=1),
        "entropy": entropy(p, axis=1),
        "p": p,
    }


def assert_quality(results, logits, labels):
    expected = by_hand(logits, labels)
    for metric in ("accuracy", "nll", "brier"):
        assert results[metric].value == pytest.approx(expected[metric].mean()), metric


@pytest.mark.parametrize("rule", oracle.RULES)
def test_true_risks_follow_their_definitions(rule, data):
    logits, votes = data["logits"][:, :8], data["labels"][:8] + (rule == "neg_log")
    scores = uq_cli.score({"logits": logits, "labels": votes}, rule=rule)
    for row in range(8):
        q = oracle.class_means([oracle.softmax(map(mp.mpf, z)) for z in logits[:, row]])
        eta = oracle.normalise([mp.mpf(int(v)) for v in votes[row]])
        bayes, total = (float(oracle.expected(eta, oracle.loss(rule, p))) for p in (eta, q))
        found = [scores[f"{rule}_true_{part}"][row] for part in ("bayes", "excess", "total")]
        assert_allclose(found, [bayes, total - bayes, total], atol=1e-12)


def test_a_dirichlet_is_judged_by_its_mean(data):
    alpha = np.exp(data["logits"][0])
    scores = uq_cli.score({"alpha": alpha, "labels": data["labels"]})
    assert_allclose(
        scores["log_true_excess"], by_hand(np.log(alpha)[None], data["labels"])["excess"]
    )


def test_score_gives_a_label_that_a_tied_prediction_equals(data):
    scores, expected = uq_cli.score(data, measure="label_doubt"), by_hand(**data)
    assert list(scores) == ["index", "prediction", "label", "label_doubt"]
    assert_array_equal(scores["label"] == scores["prediction"], expected["accuracy"])
    assert (scores["label"] != data["labels"].argmax(axis=1)).any()
    assert_allclose(scores["label_doubt"], 1 - (data["labels"] / 6 * expected["p"]).sum(axis=1))


def test_eval_holds_each_measure_against_the_truth(data, plan, follow):
    follow(plan)
    report, expected = uq_cli.evaluate(data, [data["logits"] / 3]), by_hand(**data)
    assert_quality(report.quality, **data)
    auroc = roc_auc_score(~expected["accuracy"], expected["entropy"])
    assert report.value("entropy") == pytest.approx(auroc)
    for part in ("bayes", "excess"):
        correlation = spearmanr(expected["entropy"], expected[part]).statistic
        assert report.value("entropy", f"spearman_{part}") == pytest.approx(correlation)
        assert report.true_risks[f"log_true_{part}"].value == pytest.approx(expected[part].mean())


def test_a_gate_bounds_a_correlation_with_the_truth(data):
    gates = ["spearman_bayes>=-0.5", "id/entropy/spearman_excess>=0.99"]
    report = uq_cli.evaluate(data, {"far": data["logits"] / 3}, measure="msp", require=gates)
    expected = by_hand(**data)
    values = [spearmanr(expected["entropy"], expected[p]).statistic for p in ("bayes", "excess")]
    assert [verdict.value for verdict in report.gates] == pytest.approx(values)
    assert [verdict.passed for verdict in report.gates] == [True, False]


@pytest.mark.parametrize(
    ("gate", "has_votes", "phrase"),
    [
        ("spearman_bayes>=0.1", False, "whose labels are votes"),
        ("far/spearman_bayes>=0.1", True, "only id has it"),
        ("class=0/spearman_bayes>=0.1", True, "Name no slice"),
        ("spearman_bayes>=-1", True, "cannot fail"),
        ("spearman_bayes>=-2", True, "between -1 and 1"),
    ],
)
def test_a_gate_on_the_truth_is_refused(data, gate, has_votes, phrase):
    data["labels"] = data["labels"] if has_votes else data["labels"].argmax(axis=1)
    with pytest.raises(UqError, match=phrase):
        uq_cli.evaluate(data, {"far": data["logits"] / 3}, require=gate)


@pytest.mark.slow
def test_a_risk_is_held_against_its_own_rule(data):
    report, p = uq_cli.evaluate(data, rule="log,brier", bootstrap=40), by_hand(**data)["p"]
    distance = ((data["labels"] / 6 - p) ** 2).sum(axis=1)
    found = report.result("brier_bayes_2", "spearman_excess")
    assert found.value == pytest.approx(spearmanr(1 - (p**2).sum(axis=1), distance).statistic)
    assert found.low < found.value < found.high


def test_a_row_that_ties_counts_for_no_class(data):
    report, votes = uq_cli.evaluate(data, by="class", measure="msp"), data["labels"]
    clear = np.sort(votes)[:, -1] > np.sort(votes)[:, -2]
    pair = votes.argmax(axis=1)[clear], by_hand(**data)["p"].argmax(axis=1)[clear]
    assert report.quality["macro_f1"].value == pytest.approx(f1_score(*pair, average="macro"))
    for metric, function in (("recall", recall_score), ("precision", precision_score)):
        found = {r.slice: r.value for r in report.slices if r.metric == metric}
        assert_allclose(
            [found[f"class={k}"] for k in range(CLASSES)], function(*pair, average=None)
        )


def test_two_classes_leave_ties_out_of_their_metrics_and_refuse_costs(rng):
    p = rng.random(ROWS)
    ones = rng.binomial(4, p)
    outputs, clear = {"probs": p, "labels": np.c_[4 - ones, ones]}, ones != 2
    quality = uq_cli.evaluate(outputs).quality
    assert quality["roc_auc"].value == pytest.approx(roc_auc_score(ones[clear] > 2, p[clear]))
    assert quality["recall"].value == pytest.approx(recall_score(ones[clear] > 2, p[clear] > 0.5))
    gaps = (~clear | ((ones > 2) == (p > 0.5))) - (confidence := np.maximum(p, 1 - p))
    ece = np.abs(np.bincount((15 * confidence).astype(int), gaps)).sum() / ROWS
    assert quality["ece"].value == pytest.approx(ece)
    with pytest.raises(UqError, match="needs one class per row"):
        uq_cli.evaluate(outputs, threshold=0.3)


def test_each_group_has_its_own_right_answers(data):
    report = uq_cli.evaluate(data, axes="gnk", measure="msp")
    expected = [by_hand(z[None], data["labels"])["accuracy"].mean() for z in data["logits"]]
    assert_allclose(report.quality["accuracy"].values, expected)


def shares(data, save):
    return {"id": data | {"labels": (data["labels"] / 6).astype(np.float32)}}


def members_second(data, save):
    return {"id": data | {"logits": data["logits"].swapaxes(0, 1)}}


def shards(data, save):
    for n, rows in enumerate(np.split(np.arange(ROWS), [100])):
        save(f"part{n}.npz", logits=data["logits"][:, rows], labels=data["labels"][rows])
    return {"id": "part*.npz", "join": "samples"}


def members_in_other_orders(data, save):
    rows, votes = np.arange(ROWS), data["labels"]
    for n, z in enumerate(data["logits"]):
        r, k = np.roll(rows, n), np.roll(np.arange(CLASSES), n)
        names = np.array(NAMES)[k]
        save(f"m{n}.npz", logits=z[r][:, k], labels=votes[r][:, k], ids=r, class_names=names)
    return {"id": "m*.npz"}


def table_joined_on_ids(data, save):
    lines = [",".join(map(str, [row, *data["labels"][row, ::-1]])) for row in range(ROWS)]
    Path("votes.csv").write_text("\n".join([",".join(["id", *NAMES[::-1]]), *lines[::-1]]))
    save("out.npz", logits=data["logits"], ids=np.arange(ROWS), class_names=np.array(NAMES))
    return {"id": "out.npz", "labels": "votes.csv"}


def repeated_rows(data, save):
    rows = np.r_[:ROWS, :5]
    return {"id": {"logits": data["logits"][:, rows], "labels": data["labels"][rows], "ids": rows}}


def beside_ood_rows(data, save):
    logits, votes = np.tile(data["logits"], (1, 2, 1)), np.tile(data["labels"], (2, 1))
    logits[:, :ROWS] /= 3
    save("both.npz", logits=logits, labels=votes, far=np.arange(2 * ROWS) < ROWS)
    return {"id": "both.npz", "ood_where": "far=True"}


def tokens(data, save):
    logits, votes = (
        data["logits"].reshape(3, -1, 5, CLASSES),
        data["labels"].reshape(-1, 5, CLASSES),
    )
    return {"id": {"logits": logits, "labels": votes}, "axes": "mntk"}


def converted(data, save):
    return {"id": uq_cli.convert(data, "standard.h5")}


@pytest.mark.parametrize(
    "form",
    [
        *(shares, members_second, shards, members_in_other_orders, table_joined_on_ids),
        *(repeated_rows, beside_ood_rows, tokens, converted),
    ],
)
def test_votes_stay_with_their_rows_and_classes(form, data, save):
    report = uq_cli.evaluate(**form(data, save), measure="msp")
    assert_quality(report.quality, **data)


def test_a_shard_whose_shares_are_all_whole_is_votes_too(data, save):
    data["labels"] = data["labels"] / 6
    data["labels"][:100] = np.eye(CLASSES)[data["labels"][:100].argmax(axis=1)]
    assert_quality(uq_cli.evaluate(**shards(data, save), measure="msp").quality, **data)


def test_rows_that_the_file_of_votes_lacks_are_unlabelled(data, save):
    some = np.arange(ROWS)[::-2]
    save("votes.npz", labels=data["labels"][some], ids=some)
    uq_cli.convert({"logits": data["logits"], "ids": np.arange(ROWS)}, "all.h5", labels="votes.npz")
    report, expected = (
        uq_cli.evaluate("all.h5"),
        by_hand(data["logits"][:, some], data["labels"][some]),
    )
    assert_quality(report.quality, data["logits"][:, some], data["labels"][some])
    correlation = spearmanr(expected["entropy"], expected["excess"]).statistic
    assert report.value("entropy", "spearman_excess") == pytest.approx(correlation)
    assert np.isnan(uq_cli.score("all.h5")["log_true_bayes"][::2]).all()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([3, -1, 0, 0], "row 7 has a negative one"),
        ([0, 0, 0, 0], "row 7 has no votes"),
        ([3, np.nan, 0, 0], "row 7 has one that is missing"),
        ([3, np.inf, 0, 0], "row 7 has one that is missing or infinite"),
    ],
)
def test_bad_votes_are_refused_and_nan_marks_a_row_without_any(row, message, data):
    votes = data["labels"].astype(float)
    votes[7] = row
    with pytest.raises(UqError, match=message):
        uq_cli.score(data | {"labels": votes})
    votes[7], rest = np.nan, np.arange(ROWS) != 7
    report = uq_cli.evaluate(data | {"labels": votes}, measure="msp")
    assert_quality(report.quality, data["logits"][:, rest], votes[rest])


def test_fractions_that_are_not_shares_are_refused(data):
    with pytest.raises(UqError, match="row 0 does not sum to 1"):
        uq_cli.score(data | {"labels": data["labels"] / 10})


def test_a_true_risk_needs_votes_and_judges_nothing(data):
    with pytest.raises(UqError, match="it has no votes"):
        uq_cli.score(data | {"labels": data["labels"].argmax(axis=1)}, measure="log_true_bayes")
    with pytest.raises(UqError, match="uses the label"):
        uq_cli.evaluate(data, measure="log_true_bayes")


@pytest.mark.slow
def test_policies_and_monitoring_refuse_votes(data, save, uq):
    save("votes.npz", **data)
    save("plain.npz", **data | {"labels": data["labels"].argmax(axis=1)})
    uq("calibrate", "plain.npz", "--max-risk", "0.4", "-o", "policy.json")
    for command in (
        "calibrate votes.npz --max-risk 0.4 -o other.json",
        "apply policy.json votes.npz",
        "monitor votes.npz --reference plain.npz",
    ):
        assert "its labels are votes" in uq(*command.split(), code=2).stderr
    assert len(uq_cli.apply("policy.json", "votes.npz", labels="none")["index"]) == ROWS


def test_compare_pairs_runs_only_on_the_same_votes(data, save):
    one = data["logits"][:1]
    save("a.npz", **data)
    save("b.npz", logits=one, labels=data["labels"])
    table = uq_cli.compare(["a.npz", "b.npz"], measure="msp").table
    results = {r.metric: r for r in table if r.run == "b.npz" and not (r.measure or r.slice)}
    assert_quality(results, one, data["labels"])
    for labels, message in (
        (data["labels"].argmax(axis=1), "only one has votes"),
        (data["labels"] + (np.arange(ROWS) == 9)[:, None], "differ in 'votes' in row 9 "),
    ):
        save("b.npz", logits=one, labels=labels)
        with pytest.raises(UqError, match=message):
            uq_cli.compare(["a.npz", "b.npz"])


def test_the_report_shows_the_truth_and_its_limit(data, save, uq):
    text = uq("eval", "--id", save("votes.npz", **data), "-o", "report.json").stdout
    assert "true Bayes↑  true Excess↑" in text
    assert f"Bayes {by_hand(**data)['bayes'].mean():.4f}," in text
    assert "Few votes make Bayes too low" in text
    found = json.loads(Path("report.json").read_text())
    assert {"spearman_bayes", "spearman_excess"} <= {r["metric"] for r in found["results"]}
    assert found["true_risks"][2]["value"] == pytest.approx(found["id"]["nll"])
    assert "as votes" in uq("inspect", "votes.npz").stdout


@pytest.mark.slow
def test_the_page_plots_each_measure_against_the_truth(data):
    uq_cli.evaluate(data, out="report.html", plots="figures", plot_format="svg")
    assert "Against the truth" in Path("report.html").read_text()
    assert "mutual_information" in Path("figures/truth.svg").read_text()


def test_a_true_excess_risk_is_never_negative(rng):
    votes = rng.multinomial(4, rng.dirichlet([1] * 3, 200))
    excess = uq_cli.score({"probs": votes / 4, "labels": votes})["log_true_excess"]
    assert 0 <= excess.min() <= excess.max() < 1e-15
