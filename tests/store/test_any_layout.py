"""However one model's outputs are saved, uq never gives a wrong number, warned of or not.

Conventions decide how a file is read, and its values may only veto that. So a bad model's file
gives its own bad numbers or a refusal, even if another order of the classes would look accurate.
"""

import csv
import json
import re
import warnings
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import log_softmax, softmax
from scipy.stats import entropy

import uq_cli
from tests.store.cases import (
    advice,
    assert_gives,
    evaluate,
    evaluate_or_refuse,
    model,
    right_for,
    table,
    titled,
)
from uq_cli import UqError, UqWarning

CLASSES = [
    ["neg", "pos"],
    ["spam", "ham"],
    ["yes", "no"],
    ["fraud", "legit"],
    ["0", "1"],
    ["-1", "0", "1"],
    ["win", "draw", "loss"],
    ["x", "y", "z"],
    ["CD8", "CD4", "CD19"],
    ["10", "5", "20"],
    ["image", "text", "file", "other"],
    ["A", "B", "C", "D"],
    ["1", "2", "3", "4", "5"],
    [str(k) for k in range(12)],
]
# Column names for class k, which is called `name`. {kind} is a word for the kind of outputs.
USUAL_COLUMNS = ["{name}", "{k}", "{kind}_{name}", "{kind}_{k}", "{kind}{one}"]
COLUMNS = [
    *USUAL_COLUMNS,
    "{name}_{kind}",
    *("{kind}[{k}]", "{kind}({name})", "score_{name}", "class_{k}", "out{k}", "V{one}"),
    *(".pred_{name}", "pred_{k}", "y_{k}", "LABEL_{k}", "{name}_score"),
]
KINDS = {
    "logits": (lambda z: z, ["logit", "logits", "Logit"]),
    "probs": (lambda z: softmax(z, 1), ["p", "prob", "proba", "Probability", "softmax"]),
    "log_probs": (lambda z: log_softmax(z, 1), ["logprob", "log_prob", "logp"]),
}
USUAL_TRUTH = ["label", "labels", "Label", "y", "y_true", "target"]
TRUTH = [*USUAL_TRUTH, "class", "gold", "truth", "actual", "answer", "true_label"]
USUAL_OTHERS = {"id", "text", "prediction", "pred", "y_pred", "fold"}
GUESS = [
    *("prediction", "pred", "y_pred", "predicted", "pred_label", "label", "class", "output"),
    *("top1", "guess"),
]
CONTAINERS = [
    *("csv", "tsv", "excel", "jsonl", "json", "parquet", "arrow", "lists.jsonl"),
    *("lists.parquet", "npz", "h5", "dict"),
]


BAD_MODELS = ["at chance", "classes shifted", "right in the file's order"]


def pick(rng, options):
    return options[rng.integers(len(options))]


def spellings(names):
    """Ways to write the labels, each with a cell per class."""
    numbers = np.arange(len(names))
    ways = {"numbers": numbers, "floats": 1.0 * numbers, "from 1": numbers + 1, "names": names}
    ways |= {"capitals": np.char.upper(names), "digits": numbers.astype(str)}
    if len(names) == 2:
        ways |= {"booleans": numbers == 1, "signs": 2 * numbers - 1}
    return ways


def conventional_spellings(names, pattern, is_reordered):
    """Those that the conventions match with the right outputs. An array has no `pattern`."""
    by_position = ["numbers", "floats", "digits", *["booleans", "signs"] * (len(names) == 2)]
    by_name = ["names", "capitals"]
    are_words = all(name.isalpha() for name in names)
    if "{name}" in pattern:
        return by_name + by_position * (are_words and not is_reordered)
    if "{one}" in pattern:
        return ["from 1"]
    return by_position + by_name * (are_words and list(names) == sorted(names))


def labels_for(skill, rng, good, order):
    """`good` are labels that the outputs fit, and `order` is the classes' order in the file."""
    if skill == "at chance":
        return rng.permutation(good)
    if skill == "classes shifted":
        return (good + 1) % len(order)
    if skill == "right in the file's order":
        return np.argsort(order)[good]
    return good


def others(rng, logits, labels, spelt):
    """Columns that people save beside the outputs."""
    probs, rows = softmax(logits, 1), len(logits)
    options = [
        (["id", "uid", "sample", "file"], np.char.add("s", np.arange(rows).astype(str))),
        (["", "index", "id", "Unnamed: 0", "n"], np.arange(rows)),
        (["text", "note"], np.char.add("a, b ", rng.integers(0, 99, rows).astype(str))),
        (GUESS, spelt[logits.argmax(1)]),
        (GUESS, spelt[logits.argmax(1)]),
        (["confidence", "conf", "score", "probability", "max_prob", "p", "p_max"], probs.max(1)),
        (["entropy", "uncertainty", "H"], entropy(probs, axis=1)),
        (["loss", "nll"], -np.log(probs[np.arange(rows), labels])),
        (["correct", "is_correct", "hit"], logits.argmax(1) == labels),
        (["fold", "group", "seed"], rng.integers(0, 2, rows)),
        (["weight", "latency"], rng.gamma(2, 1, rows)),
        (["logit_max", "mls"], logits.max(1)),
    ]
    return {pick(rng, titles): values for titles, values in options if rng.random() < 0.2}


def write(container, columns):
    """A file's name, or what a Python caller passes."""
    name = f"a.{container}"
    lists = {title: values.tolist() for title, values in columns.items()}
    rows = list(zip(*lists.values(), strict=True))
    if container in ("csv", "tsv", "excel"):
        if container == "excel":
            rows = [[str(c).replace(".", ",") if type(c) is float else c for c in r] for r in rows]
        with open(name, "w", newline="") as file:
            delimiter = {"csv": ",", "tsv": "\t", "excel": ";"}[container]
            csv.writer(file, delimiter=delimiter).writerows([list(lists), *rows])
    elif "json" in container:
        records = [dict(zip(lists, row, strict=True)) for row in rows]
        lines = map(json.dumps, [records] if container == "json" else records)
        Path(name).write_text("\n".join(lines))
    elif "parquet" in container:
        pq.write_table(pa.table(lists), name)
    elif container == "npz":
        with open(name, "wb") as file:
            np.savez(file, **{"file_" if t == "file" else t: v for t, v in columns.items() if t})
    elif container == "h5":
        with h5py.File(name, "w") as file:
            file.update(
                {t: v.astype("S") if v.dtype.kind == "U" else v for t, v in columns.items() if t}
            )
    else:
        return pa.table(lists) if container == "arrow" else columns
    return name


class Saved(NamedTuple):
    source: object
    options: dict
    kind: str
    right: dict
    story: str


def saved(seed, skill, is_ordinary):
    """One way to save one model's outputs.

    An ordinary file has the usual names, and follows the conventions on which class is which. A
    bad model's file follows those too, since nothing in its values could show that it does not.
    """
    rng = np.random.default_rng(seed)
    is_conventional = is_ordinary or skill != "good"
    names = np.array(pick(rng, CLASSES))
    logits, good = model(rng, 60 * len(names), len(names), scale=4)
    container, kind = pick(rng, CONTAINERS), pick(rng, list(KINDS))
    form, words = KINDS[kind]
    values, word = form(logits), pick(rng, words)
    is_array = container in ("npz", "h5", "dict") or "lists" in container
    order = np.arange(len(names))
    if skill == "right in the file's order":
        is_array, container = False, pick(rng, ["csv", "excel", "jsonl", "parquet"])
        order = np.roll(order, rng.integers(1, len(names)))
    elif not is_array and rng.random() < 0.4:
        order = rng.permutation(order)
    labels = labels_for(skill, rng, good, order)
    # A binary model may save one column, which is class 1's unless its name says otherwise.
    is_single = len(names) == 2 and rng.random() < 0.4 and (is_array or not is_conventional)
    if is_single and kind == "logits":
        values = logits - logits[:, ::-1]
    if is_array:
        keys = [word, f"test_{word}", "scores", "preds", "output", "y_score", "arr_0"]
        key = kind if is_ordinary else pick(rng, keys)
        pattern, outputs = "", {key: values[:, 1] if is_single else values}
    else:
        pattern = pick(rng, USUAL_COLUMNS if is_ordinary else COLUMNS)
        outputs = {
            pattern.format(name=names[k], k=k, one=k + 1, kind=word): values[:, k]
            for k in (order[:1] if is_single else order)
        }
    ways = [*spellings(names), "numbers", "names"]
    if is_conventional:
        ways = conventional_spellings(names, pattern, list(order) != sorted(order))
    spelt = spellings(names)[pick(rng, ways)]
    free = [name for name in (USUAL_TRUTH if is_ordinary else TRUTH) if name not in outputs]
    truth, options = {pick(rng, free): spelt[labels]}, {}
    extra = {
        name: column
        for name, column in others(rng, logits, labels, spelt).items()
        if name not in outputs | truth and (name in USUAL_OTHERS or not is_ordinary)
    }
    if rng.random() < 0.15:  # The labels are in a file of their own, in another order.
        ids, rows = (
            np.char.add("s", np.arange(len(labels)).astype(str)),
            rng.permutation(len(labels)),
        )
        options["labels"] = table("y.csv", {t: v[rows] for t, v in ({"id": ids} | truth).items()})
        key = "ids" if is_ordinary and container in ("npz", "h5", "dict") else "id"
        truth, extra = {}, extra | {key: ids}
    parts = [outputs, truth, *({name: column} for name, column in extra.items())]
    columns = {t: v for i in rng.permutation(len(parts)) for t, v in parts[i].items()}
    first_row = {name: column[0].tolist() for name, column in columns.items()}
    story = f"seed {seed}, {container}, {kind}, classes {names}: {first_row}"
    return Saved(write(container, columns), options, kind, right_for(logits, labels), story)


def followed(message, kind, skill):
    """The advice that a user takes, who knows the kind and that every row has a label."""
    if re.search(rf"--kind {kind}\b", message):
        return {"kind": kind}
    found = re.search("[Gg]ive --(key '|labels '|first-label 1).*", message)
    return advice(found[0]) if found and skill == "good" else {}


def attempt(source, options):
    """The report's numbers under default options, or None, and the refusal or the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UqWarning)
        try:
            found = evaluate(source, strict=False, **options)
        except UqError as error:
            return None, [str(error)]
    return found, [str(each.message) for each in caught if each.category is UqWarning]


def assert_right(found, right, story):
    if found["nll"] is None:  # The prediction and its confidence were read, and are true too.
        right = {name: right[name] for name in ("accuracy", "auroc")}
    found = {name: found[name] for name in right}
    assert found == pytest.approx(right, abs=1e-6), f"{story}: {found} for {right}"


def with_a_slow_rest(quick, in_all):
    """Ranges of seeds: a few for every run of the tests, and the rest for the slow run."""
    rest = pytest.param(range(quick, in_all), id="many", marks=pytest.mark.slow)
    return pytest.mark.parametrize("seeds", [pytest.param(range(quick), id="few"), rest])


@with_a_slow_rest(40, 600)
def test_an_ordinary_file_is_read(seeds):
    for seed in seeds:
        source, options, _, right, story = saved(seed, "good", is_ordinary=True)
        found, messages = attempt(source, options)
        assert found, f"{story}: {messages}"
        assert_right(found, right, story)
        assert messages == [], story


@with_a_slow_rest(12, 150)
@pytest.mark.parametrize("skill", BAD_MODELS)
def test_an_ordinary_file_of_a_bad_model_is_never_flattered(seeds, skill):
    """No warning excuses a wrong number, and only the labels are a reason to refuse."""
    for seed in seeds:
        source, options, _, right, story = saved(seed, skill, is_ordinary=True)
        found = attempt(source, options)[0]
        if not found:
            found, messages = attempt(source, options | {"allow": "label-order"})
            assert found, f"{story}: {messages}"
        assert_right(found, right, story)


def outcome(seed, skill):
    """'read', 'advised' if it was read after following a message's advice, or 'refused'."""
    source, options, kind, right, story = saved(seed, skill, is_ordinary=False)
    for result in ("read", "advised", "advised"):
        found, messages = attempt(source, options)
        if found:
            assert_right(found, right, f"{story}, {options}")
            return result
        if not (more := followed(messages[0], kind, skill)):
            break
        options |= more
    return "refused"


@with_a_slow_rest(60, 2000)
def test_an_unusual_file_gives_no_wrong_number(seeds):
    outcomes = [outcome(seed, "good") for seed in seeds]
    assert outcomes.count("read") > 0.3 * len(outcomes)  # Refusing everything would not do.


@with_a_slow_rest(8, 700)
@pytest.mark.parametrize("skill", BAD_MODELS)
def test_an_unusual_file_of_a_bad_model_gives_no_wrong_number(seeds, skill):
    for seed in seeds:
        outcome(seed, skill)


@pytest.mark.parametrize("container", ["npz", "h5", "dict"])
def test_ids_under_the_key_id_are_never_passed_over(rng, container):
    """The file of labels has the same ids in another order, so pairing by row would be wrong."""
    logits, labels = model(rng)
    ids, rows = np.char.add("s", np.arange(300).astype(str)), rng.permutation(300)
    table("y.csv", {"id": ids[rows], "label": labels[rows]})
    if found := evaluate_or_refuse(write(container, {"logits": logits, "id": ids}), labels="y.csv"):
        assert_gives(right_for(logits, labels), found)


def test_class_names_that_end_in_numbers_after_a_stem(rng):
    logits, labels = model(rng)
    names = np.array(["CD8", "CD4", "CD19"])
    columns = titled([f"logp_{name}" for name in names], log_softmax(logits, 1))
    columns["label"] = names[labels]
    assert_gives(right_for(logits, labels), evaluate(table("a.csv", columns)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("classes", [2, 5])
def test_a_top_probability_beside_outputs_of_any_name(rng, kind, classes):
    logits, labels = model(rng, classes=classes)
    top = softmax(logits, 1).max(1)
    np.savez("a.npz", scores=KINDS[kind][0](logits), probability=top, labels=labels)
    assert_gives(right_for(logits, labels), evaluate("a.npz"), 1e-6)


@pytest.mark.parametrize("names", [[1, 0], [-1, 0, 1]])
def test_a_class_number_before_a_word_names_its_class(rng, names):
    logits, labels = model(rng, classes=len(names), scale=0.1)  # Too weak to show an order.
    columns = titled([f"{name}_score" for name in names], logits)
    file = table("a.csv", columns | {"label": np.array(names)[labels]})
    assert_gives(right_for(logits, labels), evaluate_or_refuse(file))


def test_one_column_of_log_probabilities(rng):
    logits, labels = model(rng, classes=2)
    columns = {"log_probs": log_softmax(logits, 1)[:, 1], "label": labels}
    assert_gives(right_for(logits, labels), evaluate(table("a.csv", columns)), 1e-6)


@pytest.mark.parametrize("codes", [["1.1", "1.10", "2"], ["0.5", "1.0", "1.5"]])
def test_classes_whose_codes_have_a_point(rng, codes):
    (logits, labels), codes = model(rng), np.array(codes)
    probs, right = softmax(logits, 1), right_for(logits, labels)
    columns = titled([f"p_{code}" for code in codes], probs) | {"label": codes[labels]}
    assert_gives(right, evaluate(table("a.csv", columns), labels="label"), 1e-6)
    answers = {"said": codes[probs.argmax(1)], "confidence": probs.max(1), "label": codes[labels]}
    found = evaluate(table("b.csv", answers), labels="label", prediction="said")
    assert found["accuracy"] == right["accuracy"]


@pytest.mark.parametrize("names", [[2, 0, 1], [30, 10, 20], [1, -1, 0]])
def test_numbered_columns_in_any_order_are_no_sample(rng, names):
    logits, _ = model(rng)
    file = table("a.csv", titled(list(map(str, names)), logits))
    with pytest.raises(UqError, match="--allow numbered-header"):
        uq_cli.score(file)
    assert len(uq_cli.score(file, allow="numbered-header")["prediction"]) == len(logits)


def test_a_feature_beside_log_probabilities_is_no_class(rng):
    logits, labels = model(rng)
    columns = titled(["a", "b", "c"], log_softmax(logits, 1)) | {"f1": rng.normal(size=300)}
    with pytest.raises(UqError, match="'f1' is read as a class") as refusal:
        evaluate(file := table("a.csv", columns | {"label": labels}))
    assert_gives(right_for(logits, labels), evaluate(file, **advice(str(refusal.value))), 1e-6)
