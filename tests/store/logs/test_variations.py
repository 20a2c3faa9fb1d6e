"""One sound log, saved in the ways that users save it, must give the same right report."""

import json
import math
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

import uq_cli
from tests.store.cases import evaluate, model
from uq_cli import UqError

ROWS = 60
WORDS = ["spam", "ham", "eggs"]
FAILED = np.arange(ROWS) < 6


class Replies:
    """A model's replies as a user's own records, whose field `label` has `labels[class]`."""

    def __init__(self, rng, chat):
        logits, self.labels = model(rng, ROWS, 3, scale=2)
        self.probs, self._chat = softmax(logits, axis=1), chat
        self.is_right = self.probs.argmax(axis=1) == self.labels

    def records(self, said=WORDS, labels=WORDS):
        tops = [{said[k]: row[k] for k in np.argsort(-row)} for row in self.probs]
        return [
            {"id": n, "label": labels[k], "ok": bool(ok), "response": self._chat(top)}
            for n, (top, k, ok) in enumerate(zip(tops, self.labels, self.is_right, strict=True))
        ]

    def check(self, log, failed=False, **options):
        answered = ~np.broadcast_to(failed, ROWS)
        auroc = roc_auc_score(self.is_right[answered], self.probs.max(axis=1)[answered])
        found = evaluate(log, **options)
        expected = np.mean(self.is_right & answered), auroc
        assert (found["accuracy"], found["auroc"]) == pytest.approx(expected)


@pytest.fixture
def replies(rng, chat):
    return Replies(rng, chat)


BY_LABEL = {"labels": "label", "class_names": WORDS}
BY_JUDGE = {"correct": "ok", "measure": "sequence_nll"}


@pytest.mark.parametrize("numbers", [[-1, 0, 1], [1, 2, 3], [2, 0, 1]])
def test_numbers_in_a_field_are_the_names_of_classes(replies, jsonl, numbers):
    names = list(map(str, numbers))
    replies.check(jsonl(replies.records(names, numbers)), labels="label", class_names=names)


def test_numbers_in_a_field_may_count_the_classes_in_another_order(replies, jsonl):
    log = jsonl(replies.records(labels=[1, 2, 0]))
    with pytest.raises(UqError, match="--class-names"):
        evaluate(log, **BY_LABEL)
    replies.check(log, labels="label", class_names="eggs,spam,ham")


def test_accents_and_apostrophes_have_one_spelling(replies, jsonl):
    names = [unicodedata.normalize("NFD", name) for name in ("né", "can't", "Übel")]
    log = jsonl(replies.records(["Né", "can\u2019t", "übel"], names))
    replies.check(log, labels="label", class_names=names)


def test_a_class_that_the_replies_spell_otherwise_is_refused(replies, jsonl):
    said = ["junk", "ham", "eggs"]
    log = jsonl(replies.records(said, [0, 1, 2]))
    with pytest.raises(
        UqError, match="start with 'junk', which is no class, and none gives 'spam'"
    ):
        evaluate(log, **BY_LABEL)
    replies.check(log, labels="label", class_names=said)
    sound = jsonl(replies.records(), "sound.jsonl")
    assert uq_cli.evaluate(sound, ood=[log], **BY_LABEL).passed


@pytest.mark.parametrize("options", [BY_LABEL, BY_JUDGE], ids=["labels", "correct"])
def test_the_fields_of_a_request_are_those_of_its_retry(replies, jsonl, options):
    records = replies.records()
    errors = [{"id": n, "error": "busy", "ok": False} for n in range(6)]
    log = jsonl([*errors, *records[6:], *reversed(records[:6])])
    replies.check(log, **options)
    rows = uq_cli.score(log, class_names=WORDS, keep="label")
    assert rows["kept_label"].tolist() == [record["label"] for record in records]


@pytest.mark.parametrize(
    "failure", [{"error": "busy"}, {"response": None}, {"response": {"choices": []}}]
)
def test_a_failed_request_is_wrong_though_no_one_judged_it(replies, jsonl, failure):
    records = replies.records()
    log = jsonl([{"id": n, **failure} for n in range(6)] + records[6:])
    replies.check(log, FAILED, **BY_JUDGE)
    with pytest.raises(UqError, match=r"line 1 is a failed request with no 'label'.*every record"):
        evaluate(log, **BY_LABEL)
    log = jsonl([{"label": record["label"], **failure} for record in records[:6]] + records[6:])
    replies.check(log, FAILED, **BY_LABEL)


def test_the_users_fields_may_be_named_as_the_servers_are(replies, jsonl):
    own = {"choices": WORDS, "output": "spam"}
    replies.check(jsonl([own | record for record in replies.records()]), **BY_LABEL)


def test_an_empty_list_of_bytes_is_ignored(read, chat):
    row = chat({"no": 0.75, "yes": 0.25})
    row["choices"][0]["logprobs"]["content"][0]["top_logprobs"][1]["bytes"] = []
    assert read([row], class_names="yes,no")["scores/off_label"] == pytest.approx([0])


@pytest.fixture
def labels(replies):
    rows = (f"{n},{WORDS[k]}" for n, k in enumerate(replies.labels))
    Path("y.csv").write_text("\n".join(["id,label", *rows]))
    return {"labels": "y.csv", "class_names": WORDS}


def test_a_file_of_errors_is_a_shard_and_a_policy_abstains_on_it(replies, jsonl, labels):
    log = jsonl(replies.records()[6:])
    errors = jsonl([{"custom_id": n, "response": None} for n in range(6)], "errors.jsonl")
    replies.check([log, errors], FAILED, join="samples", **labels)
    uq_cli.calibrate(log, coverage=0.9, **BY_LABEL, out="p.json")
    with pytest.warns(uq_cli.UqWarning, match="abstains on 100.0%"):
        assert uq_cli.apply("p.json", errors)["decision"].tolist() == ["abstain"] * 6


def test_a_later_shard_may_hold_the_retries(replies, jsonl, labels):
    records = replies.records()
    errors = [{"id": n, "error": "busy"} for n in range(6)]
    shards = [jsonl(errors + records[6:]), jsonl(records[2:6], "again.jsonl")]
    replies.check(shards, np.arange(ROWS) < 2, join="samples", **labels)
    restarted = [record | {"id": n} for n, record in enumerate(records[30:])]
    shards = [
        jsonl([{**records[0], "response": None}, *records[1:30]]),
        jsonl(restarted, "b.jsonl"),
    ]
    replies.check(shards, np.arange(ROWS) < 1, join="samples", **BY_LABEL)


@pytest.mark.parametrize("reason", ["STOP", 1])
def test_vertex_leaves_the_response_of_a_failed_request_empty(replies, jsonl, labels, reason):
    def line(n):
        probs = replies.probs[n]
        top = [
            {"token": WORDS[k], "logProbability": math.log(probs[k])} for k in np.argsort(-probs)
        ]
        candidate = {
            "content": {"parts": [{"text": top[0]["token"]}]},
            "finishReason": reason,
            "logprobsResult": {"chosenCandidates": top[:1], "topCandidates": [{"candidates": top}]},
        }
        return {"key": n, "response": {} if FAILED[n] else {"candidates": [candidate]}}

    replies.check(jsonl(map(line, range(ROWS))), FAILED, **labels)


def test_long_numbers_keep_their_digits_beside_an_error(chat, jsonl):
    log = jsonl([{"error": "busy"}, chat("a", post=2**60 + 1), {"error": "busy"}])
    uq_cli.score(log, class_names="a,b", ids="post", keep="post", out="out.jsonl")
    rows = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    assert [row["post"] for row in rows] == ["", str(2**60 + 1), ""]
    assert rows[1]["id"] == str(2**60 + 1)
