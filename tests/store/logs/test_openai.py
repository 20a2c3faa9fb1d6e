import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import entropy

import uq_cli
from tests.store.cases import Notes
from uq_cli import UqError


def first_token(record):
    return record["choices"][0]["logprobs"]["content"][0]


@pytest.mark.parametrize("shape", ["chat", "completions", "responses"])
@pytest.mark.parametrize("wrapper", ["none", "own", "batch"])
def test_the_shapes_of_the_sdk(read, real, shape, wrapper):
    with open(real(f"sdk_{shape}.jsonl")) as file:
        bodies = list(map(json.loads, file))
    wrap = {
        "none": lambda body: body,
        "own": lambda body: {"text": "q", "response": body},
        "batch": lambda body: {
            "id": "batch_req",
            "custom_id": body["id"],
            "response": {"status_code": 200, "request_id": "", "body": body},
            "error": None,
        },
    }[wrapper]
    log = read(list(map(wrap, bodies)), class_names="no,yes", keep="failure")
    assert log["probs"][0] == pytest.approx([1 / 3, 2 / 3])
    assert log["scores/off_label"][0] == pytest.approx(0.1)
    assert log["ids"].tolist() == list("abcd")[: len(bodies)]
    assert log["failure"].tolist() == ["", "refusal", "no answer", "error"][: len(bodies)]
    labels = np.ones(len(bodies), int)
    if wrapper == "batch":  # Its order is arbitrary, so labels need ids.
        with pytest.raises(UqError, match=r"\bids?\b"):
            read("log.jsonl", class_names="no,yes", labels=labels)
    else:
        assert read("log.jsonl", class_names="no,yes", labels=labels)["labels"][0] == 1


@pytest.mark.parametrize(
    "error",
    [
        {"error": {"message": "Rate limit reached", "code": 429}},
        {"object": "error", "message": "Too long", "code": 400},
        {"custom_id": "x", "response": None, "error": {"code": "batch_expired"}},
        {"custom_id": "x", "response": {"status_code": 400, "body": None}, "error": "Too long"},
        {"custom_id": "x", "response": {"status_code": 500, "body": {"error": {}}}, "error": None},
    ],
)
def test_errors_are_counted_even_on_the_first_line(read, chat, error):
    rows = [error, chat("yes"), chat({"sorry": 0.9, "hm": 0.1})]
    log = read(rows, class_names="yes,no", monitor=(notes := Notes()))
    assert log["failed"].tolist() == [True, False, True]
    assert np.isnan(log["scores/off_label"]).tolist() == [True, False, True]
    assert "2 of 3 requests failed (error: 1, no answer: 1), the first on line 1" in notes.text


def test_the_completions_of_llama_cpp_have_the_tokens_of_a_chat(read, choice):
    logprobs = choice({"no": 0.8, "yes": 0.2})["logprobs"]
    log = read([{"choices": [{"text": "no", "logprobs": logprobs}]}], class_names="yes,no")
    assert log["probs"][0] == pytest.approx([0.2, 0.8])


def test_variants_add_up_and_an_unlisted_class_is_censored(read, chat):
    top = {" Ban": 0.4, '"banking': 0.2, "t": 0.1, "bankers": 0.1, "": 0.05, "x": 0.01}
    rows = [chat("", " \n", top), chat({"travel": 0.5, "b": 0.45}), chat("cook")]
    log = read(rows, class_names="banking,travel,cooking", monitor=(notes := Notes()))
    expected = np.array([[0.6, 0.1, 0.01], [0.45, 0.5, 0.05], [5e-13, 5e-13, 1]])
    np.testing.assert_allclose(log["probs"], expected / expected.sum(1, keepdims=True))
    assert log["scores/off_label"] == pytest.approx([0.3, 0.05, 0])
    assert "3 of 3 replies leave a class unlisted" in notes.text


@pytest.mark.parametrize("mark", [-9999.0, -3.4e38, None])
def test_a_mark_for_unknown_is_not_a_probability(read, chat, mark):
    row = chat({"yes": 0.7, "x": 0.1, "no": 1})
    first_token(row)["top_logprobs"][2]["logprob"] = mark
    assert read([row], class_names="yes,no")["probs"][0] == pytest.approx([7 / 8, 1 / 8])


def test_the_chosen_token_counts_once_and_equal_alternatives_each(read, chat):
    outside, twice = chat({"no": 0.1, "yes": 0.6}), chat({"no": 0.2, "yes": 0.6})
    del first_token(outside)["top_logprobs"][0]
    first_token(twice)["top_logprobs"].append({"token": "no", "logprob": math.log(0.1)})
    probs = read([outside, twice], class_names="yes,no")["probs"]
    assert probs[:, 1] == pytest.approx([1 / 7, 3 / 9])


ANSWER = {"no": 0.75, "yes": 0.25}


@pytest.mark.parametrize(
    ("tokens", "options"),
    [
        (
            ["yes", " Ans", "wer:", " yes?", " Answer", ":", " ", ANSWER],
            {"answer_after": "Answer:"},
        ),
        (["A", {": no": 0.6, ": yes": 0.2, "yes": 0.2}], {"answer_after": "A:"}),
        ([b"\xe2\x86", b"\x92", ANSWER], {"answer_after": "→"}),
        (
            ['{"why":"\\"a\\": yes', '","x":{"a":"yes"},"a', '":"', ANSWER, '"}'],
            {"answer_field": "a"},
        ),
        (['```json\n{"a', {'": "no': 0.3, '": "yes': 0.1}, '"}```'], {"answer_field": "a"}),
        (['{"a": "yes", "r": {"a":', ' "', ANSWER], {"answer_field": "r.a"}),
    ],
)
def test_the_answer_is_found_by_bytes(read, chat, tokens, options):
    log = read([chat(*tokens), chat("Sorry")], class_names="yes,no", **options)
    assert log["probs"][0] == pytest.approx([0.25, 0.75])
    assert log["failed"].tolist() == [False, True]


def test_however_a_reply_is_split_its_answer_is_the_same(read, chat, rng):
    before, rows = '{"why": "né, sí", "label": "'.encode(), []
    for _ in range(50):
        cuts = [0, *sorted(rng.integers(len(before) + 1, size=4))]
        pieces = [before[a:b] for a, b in itertools.pairwise(cuts)]
        lead = before[cuts[-1] :]
        rows.append(chat(*pieces, {lead + b"no": 0.75, lead + b"yes": 0.25}, '"}'))
    probs = read(rows, class_names="yes,no", answer_field="label")["probs"]
    assert probs[:, 0] == pytest.approx([0.25] * 50)


def test_a_part_of_a_character_starts_a_class(read, chat):
    yes, no = "是".encode(), "否".encode()
    top = {r"bytes:\xe6\x98": math.log(0.8), "否": math.log(0.2)}
    lists = {"tokens": [*top][:1], "token_logprobs": [math.log(0.8)], "top_logprobs": [top]}
    rows = [
        chat({yes[:2]: 0.8, no: 0.2}, yes[2:]),
        {"choices": [{"text": "是", "logprobs": lists}]},
    ]
    assert read(rows, class_names="是,否")["probs"][:, 0] == pytest.approx([0.8, 0.8])


def test_the_tokens_of_reasoning_are_skipped(read, chat):
    row = chat("no", " or", " yes", "</think>", "\n", ANSWER, "<|eot|>", text="\nno")
    row["choices"][0]["message"]["reasoning_content"] = "no or yes"
    assert read([row], class_names="yes,no")["probs"][0] == pytest.approx([0.25, 0.75])


def test_a_likely_token_that_starts_two_classes_is_refused(read, chat):
    rare, likely = chat({"neg": 0.9, "neu": 0.09, "ne": 0.01}), chat({"neg": 0.7, "ne": 0.3})
    assert read([rare], class_names="negative,neutral")["probs"][0, 0] == pytest.approx(10 / 11)
    with pytest.raises(UqError, match=r"line 2 .*'ne'.*'negative', 'neutral'.*In the prompt"):
        read([rare, likely], class_names="negative,neutral")


def test_replies_without_log_probabilities_are_votes(read, votes):
    rows = [votes("Card.", " card lost", '"card"', "cardigan"), votes("?", "", "?", "?")]
    rows.append(votes("lo", "loan", "CARD LOST!", "loan"))
    log = read(rows, class_names="card,card lost,loan")
    assert log["evidence"].tolist() == [[2, 1, 0], [0, 0, 0], [0, 1, 3]]
    np.testing.assert_equal(log["scores/off_label"], [0.25, np.nan, 0])
    assert log["failed"].tolist() == [False, True, False]


@pytest.mark.parametrize(("field", "options"), [("custom_id", {}), ("q", {"ids": "q"})])
def test_records_with_one_id_are_votes(read, votes, rng, field, options):
    asked, said = rng.permutation(np.repeat(np.arange(9), 5)), rng.integers(2, size=45)
    pairs = zip(asked.tolist(), said, strict=True)
    rows = [votes("ab"[k], topic=q, **{field: f"q{q}"}) for q, k in pairs]
    log, order = read(rows, class_names="a,b", keep="topic", **options), list(dict.fromkeys(asked))
    assert log["ids"].tolist() == [f"q{q}" for q in order]
    assert log["topic"].tolist() == order
    assert log["evidence"][:, 1].tolist() == [said[asked == q].sum() for q in order]


@pytest.mark.slow
def test_votes_among_many_classes_are_counted_across_a_long_log(read, votes, rng):
    asked, said = rng.permutation(np.repeat(np.arange(1500), 3)), rng.integers(1000, size=4500)
    names = [f"c{k:03}" for k in range(1000)]
    rows = [votes(names[k], custom_id=f"q{q}") for q, k in zip(asked, said, strict=True)]
    expected = np.zeros((1500, 1000))
    np.add.at(expected, (asked, said), 1)
    found = read(rows, class_names=names, memory="1MB")["evidence"]
    np.testing.assert_array_equal(found, expected[list(dict.fromkeys(asked))])


def test_a_retry_replaces_its_error(read, chat):
    rows = [{"id": 1, "error": "busy"}, chat(ANSWER, id=2), chat({"yes": 0.5, "no": 0.5}, id=1)]
    log = read(rows, class_names="yes,no")
    assert log["probs"][:, 0] == pytest.approx([0.5, 0.25])
    assert "failed" not in log


def test_single_replies_are_answers_if_the_user_has_a_score(read, chat):
    log = read([chat(text="No.", sure=0.7)], class_names="yes,no", confidence="sure")
    assert log["class_names"][log["prediction"]].tolist() == ["no"]


def test_the_scores_of_free_text(read, chat):
    unknown = chat({"z": 1, "a": 0.7, "b": 0.2})
    first_token(unknown).update(logprob=-9999.0)
    del first_token(unknown)["top_logprobs"][0]
    log = read([chat({"a": 0.5, "b": 0.3}, {"c": 0.1, "d": 0.9}), chat(text=""), unknown])
    expected = {
        "sequence_nll": [-math.log(0.05), np.nan, -math.log(0.1)],
        "mean_nll": [-math.log(0.05) / 2, np.nan, -math.log(0.1)],
        "max_nll": [-math.log(0.1), np.nan, -math.log(0.1)],
        "token_entropy": [
            (entropy([0.5, 0.3, 0.2]) + entropy([0.1, 0.9])) / 2,
            np.nan,
            entropy([0.7, 0.2, 0.1]),
        ],
    }
    assert uq_cli.inspect("log.jsonl")["scores"] == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(log[f"scores/{name}"], values)


def test_token_entropy_needs_alternatives(read, chat):
    row = chat({"a": 0.5})
    first_token(row)["top_logprobs"] = []
    log = read([row])
    assert log["scores/max_nll"] == pytest.approx([math.log(2)])
    assert "scores/token_entropy" not in log


def test_answer_entropy_is_of_equal_replies_or_of_clusters(read, votes):
    texts = ("Paris", " paris\n", "It is Paris", "Rome")
    marked = votes(*texts)
    for choice, cluster in zip(marked["choices"], "aaba", strict=True):
        choice["cluster"] = cluster
    rows = [votes(*texts), votes(*texts, cluster=[0, 0, 0, 1]), marked, votes("a", "A")]
    expected = [entropy([2, 1, 1]), entropy([3, 1]), entropy([3, 1]), 0]
    assert read(rows)["scores/answer_entropy"] == pytest.approx(expected)
    fields = votes('{"why": "x", "a": 4}', '{"a":4, "why": "y"}', '{"a": "5"}')
    assert read([fields], answer_field="a")["scores/answer_entropy"] == pytest.approx(
        [entropy([2, 1])]
    )


def test_each_refusal_names_the_line_and_what_to_change(read, chat, votes):
    def lists(*values):
        return {"choices": [{"text": "a", "logprobs": {"tokens": ["a"], "token_logprobs": values}}]}

    Path("y.csv").write_text("label\nyes\nno\n")
    error, classes = {"error": "busy"}, {"class_names": "yes,no"}
    for row, options, message in [
        (chat(text="yes"), classes, 'line 2 has one reply and no log.*"logprobs": true.*"n": 10'),
        (chat(text="Paris"), {}, "line 2 has one reply and no log-probabilities"),
        (chat("Sure", ":"), classes, "line 2 gives none of the classes.*--answer-after"),
        (chat("yes"), {"answer_field": "a"}, "line 2 gives no answer.*Check --answer-after"),
        (chat("yes"), {"labels": "y.csv"}, "holds a reply as text.*--class-names"),
        (chat("yes"), {"class_names": "yes,YES"}, "differ only in case"),
        (chat("yes"), {"ids": "nope"}, "no field is named 'nope'"),
        (chat({"yes": 20, "no": 3}), classes, "line 2 .*sum to 23.*not logits"),
        ({"choices": [{"delta": {}}]}, {}, 'line 2 .*"stream": false'),
        (lists(None), {}, 'line 2 repeats its prompt.*"echo"'),
        (lists(-1, -2), {}, "line 2 has `logprobs` lists of different lengths"),
        (votes("a", "b", cluster=1), {}, "line 2 has 2 replies, but `cluster` names 1"),
        ({"custom_id": "a", "response": None}, {}, "line 1 is an error or a refusal, like every"),
    ]:
        with pytest.raises(UqError, match=message):
            read([error, row], **options)
