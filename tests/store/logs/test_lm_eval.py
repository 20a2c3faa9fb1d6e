import math

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import entropy

from tests.store.cases import Notes
from uq_cli import UqError


def sample(doc_id, choices, target, layout="current", **fields):
    """`choices` is {text: log-likelihood}, or such pairs."""
    pairs = list(choices.items() if isinstance(choices, dict) else choices)
    requests = [["Q:", f" {text}"] for text, _ in pairs]
    results = [[value, False] for _, value in pairs]
    if layout == "current":
        requests = {f"gen_args_{n}": {"arg_0": q, "arg_1": a} for n, (q, a) in enumerate(requests)}
        results, target = [[str(item) for item in result] for result in results], str(target)
    return {
        "doc_id": doc_id,
        "doc": {"subject": f"s{doc_id}"},
        "target": target,
        "arguments": requests[0] if layout == "first" else requests,
        "resps": [[result] for result in results],
        "filtered_resps": results,
        **fields,
    }


def generation(doc_id, replies, filtered, target, **fields):
    keys = {"doc_id": doc_id, "target": target, "resps": [replies], "filtered_resps": [filtered]}
    return keys | fields


@pytest.mark.parametrize("layout", ["current", "pairs"])
@pytest.mark.parametrize("targets", [(1, 2), ("b", "e"), (" b", " e")])
def test_missing_choices_are_masked_and_targets_are_positions_or_text(read, layout, targets):
    rows = [
        sample(7, {"a": -1.0, "b": -2.0}, targets[0], layout, acc=0.0),
        sample(3, {"c": -3.0, "d": -math.inf, "e": -0.5}, targets[1], layout, acc=1.0),
    ]
    log = read(rows, keep="doc.subject")
    np.testing.assert_equal(softmax(log["logits"], 1) > 0, [[1, 1, 0], [1, 0, 1]])
    assert log["logits"][:, 0].tolist() == [-1, -3]
    assert log["labels"].tolist() == [1, 2]
    assert log["ids"].tolist() == [7, 3]
    assert log["doc.subject"].tolist() == ["s7", "s3"]
    assert "class_names" not in log


def test_a_later_batch_may_have_more_choices(read):
    """The long field puts each question in a batch of its own."""
    choices = {"a": -1.0, "b": -2.0}, {"a": -1.0, "b": -2.0, "c": -3.0}, {"a": -4.0, "b": -5.0}
    rows = [sample(n, each, 0, acc=1.0, text="x" * 300_000) for n, each in enumerate(choices)]
    assert read(rows)["logits"].tolist() == [[-1, -2, -np.inf], [-1, -2, -3], [-4, -5, -np.inf]]


@pytest.mark.parametrize(("acc", "label"), [(1.0, 0), (0.0, 1)])
def test_the_logs_accuracy_tells_a_position_from_a_number_as_text(read, acc, label):
    log = read([sample(0, {"1": -1.0, "2": -2.0}, "1", acc=acc)])
    assert log["labels"].tolist() == [label]
    assert "class_names" not in log


@pytest.mark.parametrize("names", ["yes,no", "Yes,No"])
def test_choices_that_every_question_shares_are_classes(read, names):
    rows = [sample(n, {"no": -1.0, "yes": -2.0}, n, acc=1.0 - n) for n in range(2)]
    assert read(rows)["class_names"].tolist() == ["no", "yes"]
    log = read(rows, class_names=names)
    assert log["logits"].tolist() == [[-2, -1]] * 2
    assert log["labels"].tolist() == [1, 0]


@pytest.mark.parametrize("layout", ["current", "pairs"])
def test_mutual_information_doubles_the_list(read, layout):
    pairs = [("a", -3.0), ("bbbb", -4.0), ("a", -0.1), ("bbbb", -9.0)]
    rows = [sample(0, pairs, "bbbb", layout, acc=0.0, acc_norm=1.0, acc_mutual_info=1.0)]
    assert read(rows)["logits"].tolist() == [[-3, -4]]
    assert read(rows, length_norm=True)["logits"].tolist() == [[-3, -1]]


@pytest.mark.parametrize(
    "row",
    [
        sample(0, {"38": -2.0, "27": -1.0}, "27", "first", acc=1.0),
        sample(0, [("is big.", -2.0), ("is big.", -1.0)], "is big.", acc=1.0),
        sample(0, {"a": -2.0, "b": -1.0}, [1, 0], acc=1.0),
    ],
    ids=["one choice's text", "choices in the prompt", "several targets"],
)
def test_without_the_right_choice_the_logs_accuracy_judges(read, row):
    log = read([row])
    assert log["correct"].tolist() == [True]
    assert log["confidence"] == pytest.approx([1 / (1 + math.exp(-1))])
    assert log["scores/entropy"] == pytest.approx([entropy(softmax([1, 2]))])
    assert not {"logits", "labels"} & set(log)
    assert read([row | {"doc": {"answer": 1}}], labels="doc.answer")["logits"].tolist() == [
        [-2, -1]
    ]


def test_a_log_that_disagrees_with_itself_is_refused(read):
    rows = [sample(n, {"a": -1.0, "bbb": -2.0}, 0, acc=1.0 - n, acc_norm=1.0) for n in range(2)]
    with pytest.raises(UqError, match=r"line 2 has an `acc` that.*again.*give --correct acc\."):
        read(rows)
    assert read(rows, correct="acc")["confidence"].shape == (2,)
    with pytest.raises(UqError, match="line 1 has an `acc_norm` that"):
        read(rows, length_norm=True)


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        (sample(0, {"a": math.nan, "b": -1.0}, 0), {}, "has a log-likelihood that is NaN"),
        (sample(0, {"a": -2.0, "b": -1.0}, "c"), {}, "has a target that names none"),
        (sample(0, {"a": -2.0, "b": -1.0}, 0, acc=0.3), {}, r"has an `acc`.*unedited\.$"),
        (sample(0, {"a": -2.0, "b": -1.0}, 0, "first"), {"length_norm": True}, "does not give"),
        (generation(0, ["x"], "x", "y", bleu=0.3), {}, "has none of the metrics"),
    ],
)
def test_other_refusals(read, row, options, message):
    with pytest.raises(UqError, match=f"line 1 {message}"):
        read([row], **options)


def test_one_continuation_is_scored_by_its_likelihood(read):
    log = read([sample(0, {"word": -2.5}, "word", acc=0, perplexity=-2.5)])
    assert log["scores/sequence_nll"].tolist() == [2.5]
    assert log["correct"].tolist() == [0]


def test_the_first_filter_gives_the_rows_and_the_others_are_fields(read):
    rows = [
        generation(n, ["x"], "x", "x", filter=name, exact_match=float(n < right))
        for name, right in (("strict", 1), ("flexible", 2))
        for n in range(3)
    ]
    log = read(rows, monitor=(notes := Notes()))
    assert log["ids"].tolist() == [0, 1, 2]
    assert log["correct"].tolist() == [1, 0, 0]
    assert "--correct flexible.exact_match" in notes.text
    assert read(rows, correct="flexible.exact_match")["correct"].tolist() == [1, 1, 0]


def test_unnamed_filters_are_told_from_joined_tasks_by_their_documents(read):
    rows = [
        generation(0, ["x"], "x", "x", doc=doc, exact_match=n % 2) for n, doc in enumerate("aa")
    ]
    assert read(rows, correct="filter2.exact_match")["correct"].tolist() == [1]
    rows[1]["doc"] = "b"
    assert read(rows, ids="doc")["ids"].tolist() == ["a", "b"]


def test_repeats_are_samples(read):
    replies = ["So: yes", "Thus: no", "Well: Yes."]
    rows = [generation(0, replies, "yes", " no", exact_match=0.0)]
    with pytest.raises(UqError, match=r"line 1 has replies that hold more.*--answer-after"):
        read(rows)
    whole = read(rows, allow="prose-replies")
    assert whole["scores/answer_entropy"] == pytest.approx([math.log(3)])
    bare = read([generation(0, ["yes", "no", "Yes"], "yes", "no", exact_match=0.0)])
    assert bare["scores/answer_entropy"] == pytest.approx([entropy([2, 1])])
    log = read(rows, class_names="yes,no", answer_after=":")
    assert log["evidence"].tolist() == [[2, 1]]
    assert log["labels"].tolist() == [1]
