"""What a set offers beside its outputs: joined labels, metadata, OOD rows and features."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import softmax

import uq_cli
from tests.store.cases import auroc, converted
from uq_cli import UqError

pytestmark = pytest.mark.filterwarnings("ignore:.*accuracy is")
ROWS = np.arange(40)


@pytest.mark.parametrize("form", [int, float, "q{}".format, lambda n: "x" * 90 + str(n)])
def test_labels_are_joined_on_ids(rng, save, save_table, logits, form):
    ids, truth, some = np.array([form(n) for n in ROWS * 3]), ROWS % 5, rng.permutation(40)[:25]
    save("a.npz", logits=logits, ids=ids)
    save_table("y.csv", {"id": ids[some], "label": truth[some], "by": [f"n{n}" for n in some]})
    found = converted("a.npz", labels="y.csv", keep="by")
    covered = np.isin(ROWS, some)
    assert_array_equal(found["labels"], np.where(covered, truth, -100))
    assert uq_cli.inspect("a.npz", labels="y.csv")["labels_joined"]
    assert found["by"].tolist() == [f"n{n}" if covered[n] else "" for n in ROWS]


@pytest.mark.parametrize(
    ("ids", "labels", "phrase"),
    [
        ([5, 99], [0, 1], "y.csv: 'id' has the id '99' in line 3, which no row of a.npz has"),
        ([5, 6, 5], [0, 1, 0], "y.csv: 'id' has the id '5' in line 4, and earlier too"),
        ([9, 2], [0, 7], "y.csv: label 7 in line 3 of 'label'"),
    ],
)
def test_bad_joins(save, save_table, logits, ids, labels, phrase):
    save("a.npz", logits=logits, ids=ROWS)
    with pytest.raises(UqError, match=phrase):
        uq_cli.score("a.npz", labels=save_table("y.csv", {"id": ids, "label": labels}))


@pytest.mark.parametrize("where", ["group=2", "labels=9", "label=9"])
def test_ood_rows_are_split_off(rng, save, logits, where):
    is_ood, features, own = rng.random(40) < 0.3, rng.normal(size=(40, 6)), rng.random(40)
    extra = {"ids": ROWS, "group": 2 * is_ood, "features": features, "scores/u": own}
    save("a.h5", logits=logits, labels=np.where(is_ood, 9, ROWS % 5), fold=ROWS % 2, **extra)
    known = rng.normal(size=(40, 6))
    save("train.h5", logits=logits[:, ::-1] + 1, features=known)
    options = {"measure": "msp,u,knn", "reference": "train.h5", "neighbours": 1, "by": "fold"}
    report = uq_cli.evaluate("a.h5", ood_where=where, **options).to_dict()

    probs = softmax(logits, -1).mean(0)
    nearest = cdist(features, known, "cosine").min(1)  # It ranks as the distance on a sphere does.
    found = {(r["task"], r["measure"], r["metric"]): r["value"] for r in report["results"]}
    for name, scores in {"msp": 1 - probs.max(1), "u": own, "knn": nearest}.items():
        assert found["ood", name, "auroc"] == pytest.approx(auroc(scores[~is_ood], scores[is_ood]))
    is_right = probs.argmax(1) == ROWS % 5
    assert report["id"]["accuracy"] == pytest.approx(is_right[~is_ood].mean())
    slices = {(row["slice"], row["metric"]): row["value"] for row in report["slices"]}
    assert slices["fold=1", "accuracy"] == pytest.approx(is_right[~is_ood & (ROWS % 2 == 1)].mean())
    assert_array_equal(uq_cli.score("a.h5", ood_where=where)["label"] < 0, is_ood)


def test_faults_in_a_split_set(save, logits):
    logits[1, 31, 0] = np.nan
    save("a.h5", logits=logits, group=ROWS % 2)
    with pytest.raises(UqError, match=r"NaN logits in row 31 \(member 1\)"):
        uq_cli.evaluate("a.h5", ood_where="group=1")
    with pytest.raises(UqError, match="no row has '7' in 'group'"):
        uq_cli.evaluate("a.h5", ood_where="group=7")
    with pytest.raises(UqError, match="no array is named 'grp'"):
        uq_cli.evaluate("a.h5", ood_where="grp=1")


def test_features_follow_the_members(rng, save, logits):
    features, weight, bias = (rng.normal(size=(3, *shape)) for shape in ((40, 6), (5, 6), (5,)))
    for name, some in (("m1.h5", slice(2)), ("m2.h5", 2)):
        head = {"head/weight": weight[some], "head/bias": bias[some]}
        save(name, logits=logits[some], features=features[some], **head)
    uq_cli.convert("m*", "all.h5")
    for name, members in (("m*", 3), ("m*", 1), ("all.h5", 3), ("all.h5", 2)):
        found, some = converted(name, members=members), slice(members) if members > 1 else 0
        assert_array_equal(found["logits"], logits[some])
        assert_array_equal(found["features"], features[some])
        assert_array_equal(found["head/weight"], weight[some])
        assert_array_equal(found["head/bias"], bias[some])
    with pytest.raises(UqError, match="--members is 4, but it has 3 members"):
        uq_cli.score("m*", members=4)


def test_a_file_per_seed(rng, save, logits):
    seeds = np.stack([logits, logits + rng.normal(size=logits.shape)])
    files = [save(f"s{n}.h5", logits=z, **{"scores/u": ROWS + n}) for n, z in enumerate(seeds)]
    scores = uq_cli.score(files, join="groups", members=2, measure=["msp", "u"])
    assert_allclose(
        scores["msp"], 1 - softmax(seeds[:, :2], -1).mean(1).max(-1).ravel(), atol=1e-12
    )
    assert_array_equal([scores["group"], scores["u"]], [np.repeat([0, 1], 40), [*ROWS, *ROWS + 1]])


def test_classes_are_aligned_with_what_goes_with_them(rng, save):
    evidence, order, names = rng.random((40, 3)), [2, 0, 1], np.array(["a", "b", "c"])
    labels = np.argsort(order)[ROWS % 3]
    save("a.npz", evidence=evidence[:, order], class_names=names[order], prior=[3, 1, 2], y=labels)
    save("first.npz", evidence=2 * evidence, class_names=names, prior=[1, 2, 3], y=ROWS % 3)
    found = converted(["first.npz", "a.npz"])
    assert_array_equal(found["evidence"], [2 * evidence, evidence])
    assert_array_equal(found["labels"], ROWS % 3)
    assert found["prior"].tolist() == [1, 2, 3]


def test_convert_carries_kept_columns(logits):
    times = np.datetime64("2026-03-01T00:00:00") + ROWS
    columns = {"logits": logits[0].tolist(), "time": times, "y": ROWS % 3, "text": ["é" * 99] * 40}
    pq.write_table(pa.table(columns), "a.parquet")
    uq_cli.convert("a.parquet", "a.h5", keep="time,y,text", labels="none")
    scores = uq_cli.score("a.h5", keep="time,y,text")
    assert "label" not in scores
    assert_array_equal(scores["time"].astype("M8[s]"), times)
    assert_array_equal(scores["y"], ROWS % 3)
    assert scores["text"].tolist() == columns["text"]


def test_arrays_with_equal_values_are_one(save, logits, reads_as):
    truth = logits[0].argmax(1)
    reads_as(logits, save("a.npz", logits=logits, probs=softmax(logits, -1), y=truth, target=truth))
    lists = {"logits": logits[0].tolist(), "probs": softmax(logits[0], -1).tolist()}
    reads_as(logits[0], pa.table(lists))
    with pytest.raises(UqError, match="--key 'logits' or --key 'probs'"):
        uq_cli.score(pa.table(lists | {"logits": logits[1].tolist()}))


@pytest.mark.parametrize(
    ("columns", "phrase"),
    [
        ({"logits": [[1.5, 2], None]}, "row 1 has a null in column 'logits'"),
        ({"logits": [[1.5, 2], []]}, "row 1 has nothing in 'logits'"),
        ({"evidence": [[1.5, 2, 3], [1, 2]]}, "row 1 has a shorter list in column 'evidence'"),
        ({"prob": [0.5, None]}, "row 1 has a null in column 'prob'"),
    ],
)
def test_gaps_where_none_can_be(columns, phrase):
    with pytest.raises(UqError, match=phrase):
        uq_cli.score(pa.table(columns))


def test_shorter_lists_of_tokens_are_padded():
    table = pa.table({"logits": [[[2.5, 0], [0, 1]], [[0, 3]]], "labels": [[0, 0], [1]]})
    scores = uq_cli.score(table, axes="ntk")
    assert [scores[key].tolist() for key in ("prediction", "label")] == [
        [[0, 1], [1, -1]],
        [[0, 0], [1, -1]],
    ]


def test_logs_are_joined_on_ids(rng, logits, reads_as):
    for name, member, rows in (("a", logits[0], ROWS), ("b", logits[1], rng.permutation(40))):
        records = (
            {
                "doc_id": int(row),
                "target": str(row % 5),
                "filtered_resps": [[str(z - 20), "False"] for z in member[row]],
            }
            for row in rows
        )
        Path(f"{name}.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert_array_equal(reads_as(logits[:2], ["a.jsonl", "b.jsonl"])["label"], ROWS % 5)


def test_shards_with_their_classes_in_another_order(save_table):
    for labels in (["dog", "cat"], [1, 0]):
        save_table("s1.csv", {"p_cat": [0.1, 0.8], "p_dog": [0.9, 0.2], "label": labels})
        save_table("s2.csv", {"p_dog": [0.9, 0.2], "p_cat": [0.1, 0.8], "label": labels})
        scores = uq_cli.score("s*", join="samples", class_names="cat,dog" if 0 in labels else None)
        assert scores["label"].tolist() == scores["prediction"].tolist() == [1, 0, 1, 0]
    with pytest.raises(UqError, match=r"different orders.*--class-names"):
        uq_cli.score("s*", join="samples")


def test_converted_labels_are_positions(save_table):
    save_table("a.csv", {"logit_-1": [1.5, 0], "logit_0": [0, 2], "logit_1": [0, 0], "y": [0, -1]})
    uq_cli.convert("a.csv", "a.h5")
    assert uq_cli.score("a.h5", strict=True)["label"].tolist() == [1, 0]
