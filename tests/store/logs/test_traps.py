"""Logs whose first token is not the answer, or whose ids, choices or metrics mislead."""

import gzip
import json
import math
from pathlib import Path

import numpy as np
import pytest

from tests.store.cases import Notes, evaluate, model, right_for
from uq_cli import UqError

TRAPS = Path(__file__).parent / "data/traps"
SHOP = {"class_names": "billing,delivery,returns"}
TOPICS = {"class_names": "banking,travel,cooking"}
YES_NO = {"class_names": "yes,no"}
ANSWER = {"no": 0.75, "yes": 0.25}


def trap(name):
    return str(TRAPS / f"{name}.jsonl.gz")


def report(name, **options):
    if (labels := TRAPS / f"{name}.csv.gz").exists():
        options["labels"] = str(labels)
    return evaluate(trap(name), **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "accuracy", "auroc"),
    [
        ("bpe_space", SHOP, 0.716667, 0.792449),
        ("some_preamble", {"class_names": "A,B,C,D"}, 0.656667, 0.741117),
        ("ollama_native", SHOP, 0.733333, 0.759943),
        ("llamacpp_native", SHOP, 0.77, 0.750549),
    ],
)
def test_the_right_values(name, options, accuracy, auroc):
    found = report(name, **options)
    assert (found["accuracy"], found["auroc"]) == pytest.approx((accuracy, auroc), abs=5e-7)


@pytest.mark.parametrize(
    ("name", "options", "rows"),
    [
        ("empty_think", {}, 30),
        ("vllm_spaceless", {"answer_after": "Final answer:"}, 30),
        ("ollama_ids", {}, 1000),
    ],
)
def test_every_reply_gives_its_label(read, name, options, rows):
    log = read(trap(name), labels="label", **TOPICS, **options)
    assert log["probs"][np.arange(rows), log["labels"]] == pytest.approx([0.9] * rows)
    assert len(set(log["ids"])) == rows


@pytest.mark.slow
def test_prose_is_refused_until_the_answer_is_pointed_out():
    with pytest.raises(UqError, match=r"line 1 seems to name a class.*300 of 300.*--answer-after"):
        report("preamble", **YES_NO)
    assert report("preamble", answer_after=",", **YES_NO)["accuracy"] == pytest.approx(0.82)


@pytest.mark.parametrize(
    "opening",
    [{"Well": 0.6, "yes": 0.4}, {"Well": 0.9, "yes": 1e-6}, {"N": 0.9, "yes": 0.1}],
    ids=["a likely class", "a trace", "a word that starts as a class does"],
)
def test_some_prose_among_bare_answers(read, chat, opening):
    rows = [chat(ANSWER), chat(opening, "ow", ",", " ", ANSWER)]
    with pytest.raises(UqError, match=r"line 2 seems to name a class.*--allow prose-replies"):
        read(rows, **YES_NO)
    assert read(rows, answer_after=",", **YES_NO)["probs"][:, 0] == pytest.approx([0.25] * 2)
    allowed = read(rows, allow="prose-replies", keep="failure", **YES_NO)
    assert allowed["failure"].tolist() == ["", "prose"]
    assert read(rows + rows[:1] * 98, **YES_NO)["failed"].sum() == 1


def test_a_marker_that_misses_some_replies_is_refused(read, chat, votes):
    for rows in (
        [chat("Well", ",", ANSWER), chat("It is ", ANSWER)],
        [votes("Well, no", "It is no")],
    ):
        with pytest.raises(UqError, match="seems to name a class"):
            read(rows, answer_after=",", **YES_NO)


def test_a_word_that_only_starts_as_a_class_does_is_refused(read, chat):
    rows = [chat({"cash": 0.8, "credit": 0.2}), chat({"credit": 0.6, "cash": 0.4}, " card")]
    with pytest.raises(UqError, match=r"line 2 seems to name a class.*spell --class-names"):
        read(rows, class_names="cash,credit_card")
    assert read(rows, class_names="cash,credit card")["probs"][:, 1] == pytest.approx([0.2, 0.6])
    other = read(rows, class_names="cash,creditor", allow="prose-replies")
    assert other["failed"].tolist() == [False, True]


def test_a_class_alone_needs_no_marker(read, chat):
    rows = [chat("Well", ",", ANSWER), chat("**", ANSWER, "**."), chat(ANSWER, ".")]
    assert read(rows, answer_after=",", **YES_NO)["probs"][:, 0] == pytest.approx([0.25] * 3)


def test_a_word_of_the_reasoning_is_not_taken_for_the_answer(read, chat):
    rows = [chat(ANSWER), chat("no", *[" wait"] * 20, text="no")]
    with pytest.raises(UqError, match="line 2 has no log-probabilities for its text"):
        read(rows, **YES_NO)


def test_a_token_whose_text_was_held_back_is_listed_once(read, chat):
    row = chat({"a": 0.9}, {"\n": 0.8}, {"b": 0.7})
    for token, sent in zip(row["choices"][0]["logprobs"]["content"][1:], ["", "\nb"], strict=True):
        token.update(token=sent, bytes=[*sent.encode()])
    assert read([row])["scores/sequence_nll"] == pytest.approx([-math.log(0.9 * 0.8 * 0.7)])


def test_a_trace_is_not_scaled_up(read, chat):
    rows = [chat({"Sorry": 0.99, "yes": 1e-4}), chat({"Maybe": 0.5, "yes": 0.3, "no": 0.1})]
    log = read(rows, **YES_NO)
    assert log["failed"].tolist() == [True, False]
    assert log["probs"][1] == pytest.approx([0.75, 0.25])


@pytest.mark.parametrize(
    ("tokens", "text", "options"),
    [
        (["no", " or", " yes", "</think>", ANSWER, "<|eot|>"], "no", {}),
        (["<think>", "no", "</think>", ANSWER, "\n", "note"], "no", {}),
        ([{"\u2581no": 0.75, "\u2581yes": 0.25}], " no", {}),
        (["<0x0A>", "\u010a\u010a", ANSWER], "\n\n\nno", {}),
        (["##", " [", ANSWER, "]"], None, {}),
        ([{"**no": 0.75, "yes.": 0.25}, "**"], None, {}),
        ([ANSWER], "no, since the rest was not kept", {}),
        (["**", "So", ":**", " ", ANSWER], None, {"answer_after": "So:"}),
        (["\ufffd", "\ufffd", " so", ":", ANSWER], "\u2192 so: no", {"answer_after": "so:"}),
        (["It", "is", ANSWER], "It is no", {"answer_after": "It is "}),
        (['{"a":"yes"}', "</think>", '{"a":"', ANSWER, '"}'], '{"a": "no"}', {"answer_field": "a"}),
    ],
)
def test_the_tokens_are_lined_up_with_the_text(read, chat, tokens, text, options):
    log = read([chat(*tokens, text=text)], **YES_NO, **options)
    assert log["probs"][0] == pytest.approx([0.25, 0.75])


def test_markup_in_a_name_is_a_part_of_it(read, chat):
    log = read([chat("**", {">": 0.75, "<": 0.25}, "5**")], class_names="<5,>5")
    assert log["probs"][0] == pytest.approx([0.25, 0.75])


def test_free_text_leaves_out_hidden_reasoning(read, chat):
    row = chat({"Hm": 0.1}, "</think>", {"\n": 0.9}, {"Rome": 0.5}, {"<eos>": 0.8}, text="Rome")
    assert read([row])["scores/mean_nll"] == pytest.approx([-math.log(0.4) / 2])
    with pytest.raises(UqError, match="line 2 has no log-probabilities for its text"):
        read([row, chat("Ro", text="Rome")])


def test_a_sampled_token_is_no_ceiling(read):
    assert read(trap("vllm_sampled_first"), **TOPICS)["probs"][0] == pytest.approx(
        np.array([0.001, 0.5, 0.2]) / 0.701
    )


def test_an_unlisted_class_does_not_tie_with_the_answer(read, chat):
    assert read([chat({"no": 0.4})], **YES_NO)["probs"].argmax() == 1


def test_a_list_of_prompts_is_refused_until_it_is_split(read):
    with pytest.raises(UqError, match=r"line 1 has choices that answer different.*of its own"):
        read(trap("prompt_list"), **TOPICS)
    with gzip.open(trap("prompt_list")) as file:
        choices = [choice for line in file for choice in json.loads(line)["choices"]]
    split = read([{"choices": [choice]} for choice in choices], **TOPICS)
    assert split["probs"].max(axis=1) == pytest.approx([0.98] * 6)
    assert len(read([{"choices": choices[:1] * 3}], **TOPICS)["probs"]) == 1


def test_prompts_are_told_apart_after_a_shared_opening(read, choice):
    def completion(*tops):
        return {
            "choices": [
                {"text": "\n" + next(iter(top)), **choice("\n", top), "message": None}
                for top in tops
            ]
        }

    with pytest.raises(UqError, match="different prompts"):
        read([completion(ANSWER, {"yes": 0.9, "no": 0.1})], **YES_NO)
    sampled = read([completion(ANSWER, {"yes": 0.25, "no": 0.75})], **YES_NO)
    assert sampled["probs"][:, 0] == pytest.approx([0.25])


@pytest.fixture
def sound(rng, chat):
    """Records without ids, and their right report. Their labels are in y.csv and in_order.csv."""
    logits, labels = model(rng, 60, 2, scale=1)
    names = np.array(["yes", "no"])
    rows = []
    for probs in np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True):
        rows.append(chat({names[k]: probs[k] for k in np.argsort(-probs)}))
    Path("y.csv").write_text(
        "id,label\n" + "".join(f"r{n},{names[k]}\n" for n, k in enumerate(labels))
    )
    Path("in_order.csv").write_text("\n".join(["label", *names[labels]]))
    return rows, right_for(logits, labels)["accuracy"], logits.argmax(axis=1) == labels


def named(rows, ids):
    return [row | {"custom_id": f"r{n}"} for row, n in zip(rows, ids, strict=True)]


@pytest.mark.parametrize("distinct", [40, 30])
def test_shared_ids_are_separate_rows_and_cannot_be_joined(sound, jsonl, distinct):
    rows, accuracy, _ = sound
    log = jsonl(named(rows, np.arange(60) % distinct))
    with pytest.raises(UqError, match=r"line 1 is that of 2 records.*file with no ids"):
        evaluate(log, labels="y.csv", **YES_NO)
    found = evaluate(log, labels="in_order.csv", strict=False, **YES_NO)
    assert (found["samples"], found["accuracy"]) == pytest.approx((60, accuracy))


def test_replies_to_one_request_are_averaged_if_their_id_is_named(read, chat, votes):
    rows = named([chat(ANSWER), chat({"yes": 0.55, "no": 0.45})] * 2, [0, 0, 1, 1])
    Path("y.csv").write_text("id,label\nr1,yes\nr0,no\n")
    with pytest.raises(UqError, match="as in --ids custom_id"):
        read(rows, labels="y.csv", **YES_NO)
    log = read(rows, labels="y.csv", ids="custom_id", **YES_NO)
    assert log["probs"][:, 0] == pytest.approx([0.4, 0.4])
    assert log["labels"].tolist() == [1, 0]
    with pytest.raises(UqError, match=r"others have fewer.*leave out --ids"):
        read(rows[:3], ids="custom_id", **YES_NO)
    assert read(rows[:3], **YES_NO)["ids"].tolist() == ["r0#1", "r0#2", "r1"]
    uneven = named([votes("yes"), votes("no"), votes("no")], [0, 0, 1])
    with pytest.raises(UqError, match="--allow uneven-replies"):
        read(uneven, **YES_NO)
    assert read(uneven, allow="uneven-replies", **YES_NO)["evidence"].tolist() == [[1, 1], [0, 1]]


def test_an_error_with_no_id_cannot_be_joined_to_its_label(sound, jsonl):
    rows, accuracy, is_right = sound
    pairs = zip(named(rows, range(60)), is_right, strict=True)
    log = jsonl([row if right else {"error": "busy"} for row, right in pairs])
    with pytest.raises(UqError, match=r"has no id.*file with no ids"):
        evaluate(log, labels="y.csv", **YES_NO)
    found = evaluate(log, labels="in_order.csv", strict=False, **YES_NO)
    assert found["accuracy"] == pytest.approx(accuracy)


def test_replies_that_lack_the_log_probabilities_of_others_are_refused(read, chat):
    rows = [chat(text="yes"), chat(ANSWER)]
    with pytest.raises(UqError, match=r"line 1 has no log-prob.*Send them again.*missing-logprobs"):
        read(rows, **YES_NO)
    log = read(rows, allow="missing-logprobs", keep="failure", **YES_NO)
    assert log["failure"].tolist() == ["no log-probabilities", ""]
    assert log["probs"][1] == pytest.approx([0.25, 0.75])


@pytest.mark.parametrize(
    ("name", "options"), [("lm_eval_norm_only", {}), ("lm_eval_newline", {"length_norm": True})]
)
def test_lm_eval_gives_its_own_acc_norm(read, name, options):
    log = read(trap(name), keep="acc_norm", monitor=(notes := Notes()), **options)
    assert (log["logits"].argmax(axis=1) == log["labels"]).tolist() == log["acc_norm"].tolist()
    assert ("as with --length-norm" in notes.text) == (not options)


def test_lm_eval_repeats_need_their_answer_pointed_out():
    options = {"measure": "answer_entropy"}
    with pytest.raises(UqError, match="--answer-after"):
        report("lm_eval_repeats", **options)
    assert report("lm_eval_repeats", answer_after="The answer is", **options)["auroc"] == 1


def test_lm_eval_with_no_likelihoods_is_refused():
    with pytest.raises(UqError, match=r"line 1 has a log-likelihood of 0 for every.*again"):
        report("lm_eval_all_zero")
