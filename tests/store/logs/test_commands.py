"""Every command on raw logs. The expected values are listed in data/README.md."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

SAMPLE = Path(__file__).parents[3] / "sample_data/llm"
CLASSES = "banking,travel,cooking"
CHAT = ("--class-names", CLASSES, "--labels", "labels.csv")


@pytest.fixture(autouse=True)
def _sample():
    shutil.copytree(SAMPLE, ".", dirs_exist_ok=True)


def records(name):
    return list(map(json.loads, Path(name).read_text().splitlines()))


def table(name):
    with open(name) as file:
        return list(csv.DictReader(file))


@pytest.fixture
def evaluate(uq):
    """The JSON report's summary, with each measure's AUROC on mistakes."""

    def run(*arguments):
        report = json.loads(uq("eval", "--id", *arguments, "--strict", "--format", "json").stdout)
        results = [result for result in report["results"] if result["metric"] == "auroc"]
        return report["id"] | {result["measure"]: result["value"] for result in results}

    return run


def lm_eval_confidence(name):
    samples = records(name)
    return np.array([softmax([float(r[0]) for r in s["filtered_resps"]]).max() for s in samples])


@pytest.mark.parametrize(
    ("log", "flags", "accuracy", "auroc"),
    [
        ("samples_domain.jsonl", (), 0.573333, 0.757631),
        ("samples_domain.jsonl", ("--length-norm",), 0.54, 0.753802),
        ("samples_domain.jsonl", ("--labels", "doc.label"), 0.573333, 0.757631),
        ("samples_domain.jsonl", ("--correct", "acc"), 0.573333, 0.757631),
        (
            "pipeline_zeroshot_3class.jsonl",
            ("--labels", "pipeline_zeroshot_labels.csv"),
            5 / 6,
            0.898,
        ),
        ("chat.jsonl", CHAT, 0.67, 0.790140),
    ],
)
def test_real_logs_give_their_listed_values(evaluate, real, log, flags, accuracy, auroc):
    real("pipeline_zeroshot_labels.csv")
    found = evaluate(log if log == "chat.jsonl" else real(log), *flags, "--measure", "msp")
    assert (found["accuracy"], found["msp"]) == pytest.approx((accuracy, auroc), abs=5e-7)


def test_a_task_with_no_scores_still_has_its_accuracy(evaluate, real):
    assert evaluate(real("samples_generate.jsonl"))["accuracy"] == 0.6
    assert evaluate("samples_generate.jsonl", "--class-names", CLASSES)["accuracy"] == 0.6


@pytest.mark.parametrize("name", ["all2", "top1", "top1_per_call"])
def test_a_pipeline_gives_its_top_score(uq, real, name):
    uq("score", real(f"pipeline_sst2_{name}.jsonl"), "--measure", "msp", "-o", "out.csv")
    scores = [float(row["msp"]) for row in table("out.csv")]
    assert 1 - np.mean(scores) == pytest.approx(0.937819, abs=5e-7)


def test_top_lists_the_least_sure_with_their_fields(uq, real):
    log = real("samples_domain.jsonl")
    uq("score", log, "--measure", "msp", "--top", 3, "--keep", "doc.text", "-o", "top.csv")
    expected = [records(log)[n]["doc"]["text"] for n in np.argsort(lm_eval_confidence(log))[:3]]
    assert [row["doc.text"] for row in table("top.csv")] == expected


def test_a_field_makes_slices(uq, real):
    log = real("samples_domain.jsonl")
    report = json.loads(uq("eval", "--id", log, "--by", "doc.answer", "--format", "json").stdout)
    travel = np.mean([s["acc"] for s in records(log) if s["doc"]["answer"] == "travel"])
    found = {(row["slice"], row["metric"]): row["value"] for row in report["slices"]}
    assert found["doc.answer=travel", "accuracy"] == pytest.approx(travel)


def test_two_models_on_one_task_are_compared(uq, real, jsonl):
    samples = records(real("samples_domain.jsonl"))
    for sample in samples[::2]:  # A model that prefers the last choice.
        sample["filtered_resps"][-1][0] = "-0.01"
        sample["acc"] = float(int(sample["target"]) == len(sample["filtered_resps"]) - 1)
    jsonl(samples, "worse.jsonl")
    runs = ("compare", "samples_domain.jsonl", "worse.jsonl")
    shown = uq(*runs, "--fail-on-regression", code=1).stdout
    assert "57.33" in shown
    assert f"{100 * np.mean([sample['acc'] for sample in samples]):.2f}" in shown


@pytest.fixture
def batch(jsonl):
    """The sample log as a batch file in another order, whose first five requests failed."""
    lines = [
        {"custom_id": body["id"], "response": {"status_code": 200, "body": body}, "error": None}
        for body in reversed(records("chat.jsonl"))
    ]
    for line in lines[:5]:
        line.update(response=None, error={"code": "batch_expired"})
    return jsonl(lines, "batch.jsonl")


def test_failed_requests_count_as_wrong(uq, evaluate, batch):
    uq("score", "chat.jsonl", *CHAT, "--measure", "msp", "-o", "all.csv")
    rows = table("all.csv")[:95]
    wrong = np.array([row["prediction"] != row["label"] for row in rows])
    found = evaluate(batch, *CHAT, "--measure", "msp")
    assert found["accuracy"] == pytest.approx((~wrong).sum() / 100)
    assert found["msp"] == pytest.approx(roc_auc_score(wrong, [float(r["msp"]) for r in rows]))
    assert "5 of 100 requests failed" in uq("eval", "--id", batch, *CHAT).output


def test_a_policy_needs_no_flags_and_abstains_on_failures(uq, batch):
    uq("calibrate", "chat.jsonl", *CHAT, "--max-risk", 0.35, "--measure", "msp", "-o", "p.json")
    uq("apply", "p.json", batch, "-o", "decisions.csv")
    rows, labels = table("decisions.csv"), {row["id"]: row["label"] for row in table("labels.csv")}
    accepted = [row for row in rows if row["decision"] == "accept"]
    assert len(rows) == 100
    assert not any(row in accepted for row in rows[:5])
    wrong = [CLASSES.split(",")[int(row["prediction"])] != labels[row["id"]] for row in accepted]
    assert len(wrong) > 30
    assert np.mean(wrong) < 0.35


def test_a_policy_remembers_length_norm(uq, real, jsonl):
    log = real("samples_domain.jsonl")
    uq("calibrate", log, "--length-norm", "--max-risk", 0.5, "--measure", "msp", "-o", "p.json")
    short = [sample for sample in records(log) if len(sample["filtered_resps"]) < 5]
    uq("apply", "p.json", jsonl(short), "-o", "decisions.csv")
    pairs = zip(table("decisions.csv"), short, strict=True)
    assert all((row["prediction"] == s["target"]) == s["acc_norm"] for row, s in pairs)


def test_a_policy_remembers_where_the_answer_is(uq, chat, jsonl):
    tokens = ['{"why": "no", "a": "', {"yes": 0.9, "no": 0.1}, '"}']
    log = jsonl([chat(*tokens, truth="yes")] * 30)
    flags = ("--class-names", "no,yes", "--answer-field", "a", "--labels", "truth")
    uq("calibrate", log, *flags, "--coverage", 0.9, "-o", "p.json")
    uq("apply", "p.json", log, "-o", "decisions.csv")
    assert {row["prediction"] for row in table("decisions.csv")} == {"1"}


def test_prompts_are_members_joined_on_ids(uq, chat, jsonl):
    for name, pairs in (("a", [("x", 0.9), ("y", 0.2)]), ("b", [("y", 0.4), ("x", 0.7)])):
        jsonl([chat({"yes": p, "no": 1 - p}, custom_id=q) for q, p in pairs], f"{name}.jsonl")
    uq("score", "a.jsonl", "b.jsonl", "--class-names", "yes,no", "--measure", "msp", "-o", "o.csv")
    assert {r["id"]: float(r["msp"]) for r in table("o.csv")} == pytest.approx({"x": 0.2, "y": 0.3})


def test_votes_are_a_dirichlet(uq, votes, jsonl):
    log = jsonl([votes("yes", "Yes.", "no", "yes"), votes("no", "no", "?", "?")])
    uq("score", log, "--class-names", "yes,no", "--measure", "msp,vacuity", "-o", "o.csv")
    found = [(float(row["msp"]), float(row["vacuity"])) for row in table("o.csv")]
    np.testing.assert_allclose(found, [(2 / 6, 2 / 6), (1 / 4, 2 / 4)])


def test_free_text_is_judged_by_a_field(evaluate, jsonl):
    replies, nll = records("chat.jsonl"), []
    for reply, row in zip(replies, table("labels.csv"), strict=True):
        [choice] = reply["choices"]
        reply["grade"] = {"ok": choice["message"]["content"] == row["label"]}
        nll.append(-sum(token["logprob"] for token in choice["logprobs"]["content"]))
    wrong = [not reply["grade"]["ok"] for reply in replies]
    found = evaluate(jsonl(replies), "--correct", "grade.ok")
    assert found["accuracy"] == pytest.approx(1 - np.mean(wrong))
    assert found["sequence_nll"] == pytest.approx(roc_auc_score(wrong, nll))


@pytest.mark.parametrize(
    "command",
    [("eval", "--id"), ("calibrate", "--max-risk", 0.3, "-o", "p.json")],
    ids=lambda c: c[0],
)
@pytest.mark.parametrize(
    ("flags", "advice"), [(CHAT[:2], "Give each request a custom_id"), ((), "give --class-names")]
)
def test_replies_without_labels_say_what_to_add(uq, command, flags, advice):
    message = " ".join(uq(*command, "chat.jsonl", *flags, code=2).output.split())
    assert "chat.jsonl: line 1 has no label" in message
    assert advice in message
