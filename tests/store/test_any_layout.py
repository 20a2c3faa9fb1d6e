"""However one model's outputs are saved, uq gives their report, a warning or a refusal."""

import csv
import json
import re
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import log_softmax, softmax
from scipy.stats import entropy

from tests.store.cases import advice, evaluate, model, right_for, table
from uq_cli import UqError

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
# Titles for class k, which is called `name`. {kind} is a word for the kind of outputs.
TITLES = [
    *("{name}", "{k}", "{kind}_{name}", "{kind}_{k}", "{kind}{one}", "{name}_{kind}"),
    *("{kind}[{k}]", "{kind}({name})", "score_{name}", "class_{k}", "out{k}", "V{one}"),
    *(".pred_{name}", "pred_{k}", "y_{k}", "LABEL_{k}", "{name}_score"),
]
KINDS = {
    "logits": (lambda z: z, ["logit", "logits", "Logit"]),
    "probs": (lambda z: softmax(z, 1), ["p", "prob", "proba", "Probability", "softmax"]),
    "log_probs": (lambda z: log_softmax(z, 1), ["logprob", "log_prob", "logp"]),
}
TRUTH = [
    *("label", "labels", "Label", "y", "y_true", "target", "class", "gold", "truth", "actual"),
    *("answer", "true_label"),
]
GUESS = [
    *("prediction", "pred", "y_pred", "predicted", "pred_label", "label", "class", "output"),
    *("top1", "guess"),
]
CONTAINERS = [
    *("csv", "tsv", "excel", "jsonl", "json", "parquet", "arrow", "lists.jsonl"),
    *("lists.parquet", "npz", "h5", "dict"),
]


def pick(rng, options):
    return options[rng.integers(len(options))]


def spelling(rng, names):
    """A name for it, and each class as a cell."""
    numbers = np.arange(len(names))
    ways = {"numbers": numbers, "floats": 1.0 * numbers, "from 1": numbers + 1, "names": names}
    ways |= {"capitals": np.char.upper(names), "digits": numbers.astype(str)}
    if len(names) == 2:
        ways |= {"booleans": numbers == 1, "signs": 2 * numbers - 1}
    return ways[pick(rng, [*ways, "numbers", "names"])]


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


def saved(seed):
    """One way to save one model's outputs."""
    rng = np.random.default_rng(seed)
    names = np.array(pick(rng, CLASSES))
    logits, labels = model(rng, 60 * len(names), len(names), scale=4)
    container, kind = pick(rng, CONTAINERS), pick(rng, list(KINDS))
    form, words = KINDS[kind]
    values, word, spelt = form(logits), pick(rng, words), spelling(rng, names)
    is_array = container in ("npz", "h5", "dict") or "lists" in container
    # A binary model may save one column, which is class 1's unless its title says otherwise.
    is_single = len(names) == 2 and rng.random() < 0.4
    if is_single and kind == "logits":
        values = logits - logits[:, ::-1]
    if is_array:
        key = pick(rng, [word, f"test_{word}", "scores", "preds", "output", "y_score", "arr_0"])
        outputs = {key: values[:, 1] if is_single else values}
    else:
        pattern = pick(rng, TITLES)
        order = rng.permutation(len(names)) if rng.random() < 0.4 else range(len(names))
        outputs = {
            pattern.format(name=names[k], k=k, one=k + 1, kind=word): values[:, k]
            for k in (order[:1] if is_single else order)
        }
    truth, options = {pick(rng, [t for t in TRUTH if t not in outputs]): spelt[labels]}, {}
    extra = {
        t: v for t, v in others(rng, logits, labels, spelt).items() if t not in outputs | truth
    }
    if rng.random() < 0.15:  # The labels are in a file of their own, in another order.
        ids, order = (
            np.char.add("s", np.arange(len(labels)).astype(str)),
            rng.permutation(len(labels)),
        )
        options["labels"] = table("y.csv", {t: v[order] for t, v in ({"id": ids} | truth).items()})
        truth, extra = {}, extra | {"id": ids}
    parts = [outputs, truth, *({title: column} for title, column in extra.items())]
    columns = {t: v for i in rng.permutation(len(parts)) for t, v in parts[i].items()}
    first_row = {title: column[0].tolist() for title, column in columns.items()}
    story = f"seed {seed}, {container}, {kind}, classes {names}: {first_row}"
    return Saved(write(container, columns), options, kind, right_for(logits, labels), story)


def followed(message, kind):
    """The advice that a user takes, who knows the kind and that every row has a label."""
    if re.search(rf"--kind {kind}\b", message):
        return {"kind": kind}
    found = re.search("[Gg]ive --(key '|labels '|first-label 1).*", message)
    return advice(found[0]) if found else {}


def outcome(seed):
    """'read', 'advised' if it was read after following a message's advice, or 'refused'."""
    source, options, kind, right, story = saved(seed)
    for result in ("read", "advised", "advised"):
        try:
            found = evaluate(source, **options)
        except UqError as error:
            if not (more := followed(str(error), kind)):
                break
            options |= more
            continue
        if found["nll"] is None:  # The prediction and its confidence were read, and are true too.
            right = {name: right[name] for name in ("accuracy", "auroc")}
        found = {name: found[name] for name in right}
        assert found == pytest.approx(right, abs=1e-6), f"{story}, {options}: {found} for {right}"
        return result
    return "refused"


def assert_never_wrong(seeds):
    outcomes = [outcome(seed) for seed in seeds]
    assert outcomes.count("read") > 0.3 * len(outcomes)  # Refusing everything would not do.


def test_no_silent_wrong_number():
    assert_never_wrong(range(120))


@pytest.mark.slow
def test_no_silent_wrong_number_at_length():
    assert_never_wrong(range(120, 2500))
