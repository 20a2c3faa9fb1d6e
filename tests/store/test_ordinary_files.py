"""Files as common tools and people write them."""

import json
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse
from scipy.special import entr, expit, softmax

import uq_cli
from tests.store.cases import (
    ANIMALS,
    advice,
    assert_gives,
    doubt,
    evaluate,
    model,
    right_for,
    table,
    titled,
)

PROBS = [f"prob_{name}" for name in ANIMALS]


def saved(name, columns):
    columns = {
        key: getattr(values, "tolist", lambda v=values: v)() for key, values in columns.items()
    }
    if name.endswith(".parquet"):
        pq.write_table(pa.table(columns), name)
    elif name.endswith(".jsonl"):
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        Path(name).write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    elif name.endswith(".json"):
        Path(name).write_text(json.dumps(columns))
    elif name.endswith(".npz"):
        np.savez(name, **columns)
    else:
        table(name, columns)
    return name


@pytest.mark.parametrize("is_compressed", [pytest.param(False, marks=pytest.mark.slow), True])
def test_matlab(rng, is_compressed):
    logits, labels = model(rng)
    test = {"logits": logits, "labels": ANIMALS[labels].astype(object)}
    variables = {"test": test, "class_names": ANIMALS}
    scipy.io.savemat("t.mat", variables, do_compression=is_compressed)
    assert_gives(right_for(logits, labels), evaluate("t"))


@pytest.mark.slow
def test_matlab_counts_from_one(rng):
    logits, labels = model(rng)
    scipy.io.savemat("t.mat", {"scores": softmax(logits, 1), "y": labels + 1.0})
    scipy.io.savemat("y.mat", {"YTest": labels + 1.0})
    options = advice(doubt("first-label", "t.mat"))
    assert_gives(right_for(logits, labels), evaluate("t.mat", **options))
    assert_gives(right_for(logits, labels), evaluate("t.mat", labels="y.mat", **options))


@pytest.mark.slow
def test_matlab_with_classes_in_rows(rng):
    logits, labels = model(rng)
    scipy.io.savemat("t.mat", {"probs": softmax(logits, 1).T, "labels": labels})
    assert_gives(right_for(logits, labels), evaluate("t.mat"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("values", "place", "byte"),
    [(np.eye(3), 184, 0), (np.eye(3), 188, 8), (scipy.sparse.eye(3).tocsc(), 195, 127)],
    ids=["a type that crashes SciPy", "too few values", "a sparse row out of range"],
)
def test_damaged_matlab(values, place, byte):
    scipy.io.savemat("t.mat", {"logits": values})
    data = bytearray(Path("t.mat").read_bytes())
    data[place] = byte
    Path("t.mat").write_bytes(data)
    doubt("t.mat: cannot be read, and may be truncated or damaged", "t.mat")


@pytest.mark.parametrize("start", ["", "% A comment.\n" * 100 + "\n"])
def test_arff_is_named(start):
    header = "@RELATION run\n@attribute p0 numeric\n@attribute p1 numeric\n@data\n"
    Path("t").write_text(f"{start}{header}0.25,0.75\n0.5,0.5\n")
    doubt("ARFF.*Save it as CSV", "t")
    Path("t").write_text("p0,p1\n0.25,0.75\n0.5,0.5\n")
    assert uq_cli.score("t", measure="msp")["msp"] == pytest.approx([0.25, 0.5])


@pytest.mark.parametrize("name", ["t.parquet", "t.jsonl"])
def test_spark_vectors(rng, name):
    def dense(row):
        return {"type": 1, "size": None, "indices": None, "values": row}

    logits, labels = model(rng)
    logits[0] = [-0.5, 2, -np.inf]
    labels[0], probs = 1, softmax(logits, 1)
    vectors = list(map(dense, probs.tolist()))
    vectors[0] = {"type": 0, "size": 3, "indices": [0, 1], "values": probs[0, :2].tolist()}
    columns = {
        "features": [{"type": 0, "size": 1 << 18, "indices": [5], "values": [0.5]}] * 300,
        "label": labels.astype(float),
        "rawPrediction": list(map(dense, (20 * probs).tolist())),
        "probability": vectors,
        "prediction": probs.argmax(1).astype(float),
    }
    assert_gives(right_for(logits, labels), evaluate(saved(name, columns)))


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_column_names_in_another_case(rng, name):
    logits, labels = model(rng)
    columns = titled(["Prob_Cat", "PROB_DOG", "prob_bird"], softmax(logits, 1))
    saved(name, columns | {"TrueLabel": ANIMALS[labels], "Rater": ANIMALS[labels], "Day": labels})
    for options in ({}, {"labels": "rater", "key": "prob_cat..PROB_BIRD", "by": "day"}):
        report = uq_cli.evaluate(name, **options).to_dict()
        assert report["id"]["nll"] == pytest.approx(right_for(logits, labels)["nll"])


def test_labels_that_differ_only_in_case_are_not_guessed(rng):
    logits, labels = model(rng)
    saved("t.csv", titled(PROBS, softmax(logits, 1)) | {"Label": labels, "LABEL": labels[::-1]})
    doubt("could be the labels", "t.csv")
    assert_gives(right_for(logits, labels), evaluate("t.csv", labels="Label"))


@pytest.mark.parametrize("name", ["t.jsonl", "t.json"])
@pytest.mark.parametrize("is_list", [False, True])
def test_numbers_in_quotes(rng, name, is_list):
    logits, labels = model(rng)
    texts = softmax(logits, 1).astype(str)
    columns = {"probs": texts} if is_list else titled(["p0", "p1", "p2"], texts)
    saved(name, columns | {"label": labels.astype(str)})
    assert_gives(right_for(logits, labels), evaluate(name))


@pytest.mark.parametrize("name", ["t.jsonl", "t.json"])
@pytest.mark.parametrize("scale", [1, 100])
def test_a_confidence_in_quotes(name, scale):
    sure = [f"{scale * value:g}" for value in (0.9, 0.6, 0.8, 0.7)]
    columns = {"label": [*"abab"], "prediction": [*"aacb"], "confidence": sure}
    assert_gives({"accuracy": 0.5, "auroc": 0.75}, evaluate(saved(name, columns), measure=None))


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.jsonl", "t.npz"])
def test_labels_with_spaces_around_them(rng, name):
    logits, labels = model(rng)
    padded = [" " * (n % 2) + label + " " * (n % 3) for n, label in enumerate(ANIMALS[labels])]
    outputs = titled(PROBS, softmax(logits, 1)) if name == "t.csv" else {"logits": logits}
    saved(name, outputs | {"labels": padded})
    assert_gives(right_for(logits, labels), evaluate(name, class_names=ANIMALS.tolist()))


def test_features_beside_one_probability(rng):
    logits, labels = model(rng, classes=2)
    features = titled(["income", "age", "rain_probability"], rng.random((300, 3)))
    saved("t.csv", features | {"y_pred_proba": softmax(logits, 1)[:, 1], "target": labels})
    assert_gives(right_for(logits, labels), evaluate("t.csv"))


def test_a_top_probability_beside_logits_is_no_binary_model(rng):
    logits, labels = model(rng)
    top = softmax(logits, 1).max(1)
    saved("t.csv", titled(ANIMALS, logits) | {"pred_proba": top, "label": labels})
    doubt("--key", "t.csv")
    assert_gives(right_for(logits, labels), evaluate("t.csv", key="cat..bird"))


def test_a_decision_beside_its_logit_is_no_class(rng):
    logits, labels = model(rng, classes=2)
    logit = logits[:, 1] - logits[:, 0]
    saved("t.csv", {"logit": logit, "logit_binary": (logit > 0) + 0, "label": labels})
    assert_gives(right_for(logits, labels), evaluate("t.csv"))


def test_a_list_beside_its_columns(rng):
    logits, labels = model(rng)
    probs = softmax(logits, 1)
    columns = titled([f"pet_probabilities_{name}" for name in ANIMALS], probs)
    saved("t.parquet", {"pet_probabilities": probs, **columns, "label": ANIMALS[labels]})
    assert_gives(right_for(logits, labels), evaluate("t.parquet"))
    saved("t.parquet", {"pet_probabilities": probs[::-1], **columns, "label": ANIMALS[labels]})
    doubt("not clear which are the outputs", "t.parquet")


def test_the_top_probabilities_beside_the_classes(rng):
    logits, labels = model(rng)
    probs = softmax(logits, 1)
    ranked = titled(["prob_t1", "prob_t2"], -np.sort(-probs)[:, :2])
    saved("t.csv", titled(ANIMALS, probs) | ranked | {"label": ANIMALS[labels]})
    assert_gives(right_for(logits, labels), evaluate("t.csv"))


@pytest.mark.parametrize("key", [None, "NR-*"])
def test_an_uncertainty_is_never_a_class(rng, key):
    probs, tasks = expit(3 * rng.normal(size=(50, 3))), ["NR-a", "NR-b", "NR-c"]
    spreads = titled([f"{task}_dirichlet_uncertainty" for task in tasks], 2 * rng.random((50, 3)))
    saved("t.csv", titled(tasks, probs) | spreads)
    options = advice(doubt("do not sum to 1", "t.csv", key=key))
    found = uq_cli.score("t.csv", measure="entropy", key=key, **options)["entropy"]
    assert found == pytest.approx(entr(probs) + entr(1 - probs))


LONG = [10**18 + 1, 10**18 + 2, 10**18 + 3]
UUIDS = [uuid.UUID(int=(1 << 127) + n) for n in range(3)]


@pytest.mark.parametrize(
    ("column", "right"),
    [
        (pa.array(map(Decimal, LONG), pa.decimal128(38, 0)), LONG),
        (pa.array([*LONG[:2], None]), [*LONG[:2], ""]),
        (pa.array([-n for n in LONG]).cast(pa.string()), [-n for n in LONG]),
        (pa.array([each.bytes for each in UUIDS], pa.binary(16)), UUIDS),
        (pa.array([each.bytes for each in UUIDS], pa.uuid()), UUIDS),
    ],
    ids=["decimal", "null", "text", "bytes", "uuid"],
)
def test_long_ids_keep_every_digit(column, right):
    pq.write_table(pa.table({"id": column, "user": column, "probs": [[0.25, 0.75]] * 3}), "t")
    scores = uq_cli.score("t", keep="user")
    for name in ("id", "user"):
        assert list(map(str, scores[name].tolist())) == list(map(str, right))


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.json"])
@pytest.mark.parametrize("ids", [[*LONG[:2], None], [10**20 + n for n in range(3)]])
def test_long_ids_in_text_keep_every_digit(name, ids):
    saved(name, {"id": ids, "p0": [0.25] * 3, "p1": [0.75] * 3})
    assert [str(id) for id in uq_cli.score(name)["id"].tolist()] == [str(id or "") for id in ids]
