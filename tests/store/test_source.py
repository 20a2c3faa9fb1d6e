"""What a set offers beside its outputs: joined labels, metadata, OOD rows and features."""

import json
import pickle
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import uq_cli
from uq_cli import UqError

pytestmark = pytest.mark.filterwarnings("ignore:.*accuracy is")
ROWS = np.arange(40)


def values(source):
    return np.concatenate([block.values for block in source.blocks(7)]).swapaxes(0, 1)


@pytest.mark.parametrize("form", [int, float, "q{}".format, lambda n: "x" * 90 + str(n)])
def test_labels_are_joined_on_ids(rng, save, save_table, logits, inputs, form):
    ids, truth, some = np.array([form(n) for n in ROWS * 3]), ROWS % 5, rng.permutation(40)[:25]
    save("a.npz", logits=logits, ids=ids)
    save_table("y.csv", {"id": ids[some], "label": truth[some], "by": [f"n{n}" for n in some]})
    source = inputs("a.npz", labels="y.csv").open("a.npz")
    covered = np.isin(ROWS, some)
    assert_array_equal(source.labels[:], np.where(covered, truth, -100))
    assert_array_equal(source.label_order[:][some], range(25))
    assert source.metadata("by")[:].tolist() == [f"n{n}" if covered[n] else "" for n in ROWS]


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
def test_ood_rows_are_split_off(rng, save, logits, inputs, where):
    is_ood, features = rng.random(40) < 0.3, rng.normal(size=(40, 6))
    extra = {"ids": ROWS, "group": 2 * is_ood, "features": features, "scores/u": ROWS / 2}
    save("a.h5", logits=logits, labels=np.where(is_ood, 9, ROWS % 5), **extra)
    opened = inputs("a.h5", ood_where=where, keep="group")
    assert_array_equal(opened.open("a.h5").labels[:] < 0, is_ood)
    sides = opened.split("a.h5")
    for side, rows in zip(sides, (ROWS[~is_ood], ROWS[is_ood]), strict=True):
        assert_array_equal(values(side), logits[:, rows])
        assert_array_equal(side.ids[:], rows)
        assert_array_equal(side.saved_scores["u"][0, :], rows / 2)
        assert_array_equal(side.kept["group"][:], 2 * is_ood[rows])
        assert_array_equal(side.features.read(0, 2, 99)[:, 0], features[rows[2:]])
        with ExitStack() as resources:
            again = pickle.loads(pickle.dumps(side.reopen))(resources)
            assert_array_equal(values(again), logits[:, rows])
    assert_array_equal(sides[0].labels[:], ROWS[~is_ood] % 5)
    assert sides[1].labels is None


def test_faults_in_a_split_set(save, logits, inputs):
    logits[1, 31, 0] = np.nan
    save("a.h5", logits=logits, group=ROWS % 2)
    with pytest.raises(UqError, match=r"NaN logits in row 31 \(member 1\)"):
        list(inputs("a.h5", ood_where="group=1").split("a.h5")[1].checked_blocks())
    with pytest.raises(UqError, match="no row has '7' in 'group'"):
        inputs("a.h5", ood_where="group=7").split("a.h5")
    with pytest.raises(UqError, match="no array is named 'grp'"):
        inputs("a.h5", ood_where="grp=1").open("a.h5")


def test_features_follow_the_members(rng, save, logits, inputs):
    features, weight, bias = (rng.normal(size=(3, *shape)) for shape in ((40, 6), (5, 6), (5,)))
    for name, some in (("m1.h5", slice(2)), ("m2.h5", 2)):
        head = {"head/weight": weight[some], "head/bias": bias[some]}
        save(name, logits=logits[some], features=features[some], **head)
    uq_cli.convert("m*", "all.h5")
    for name, members in (("m*", 3), ("m*", 1), ("all.h5", 3), ("all.h5", 2)):
        source = inputs(name, members=members).open(name)
        assert_array_equal(values(source), logits[:members])
        assert_array_equal(source.features.read(0, 5, 9).swapaxes(0, 1), features[:members, 5:9])
        assert_array_equal(source.head(0)[0], weight[:members])
        assert_array_equal(source.head(0)[1], bias[:members])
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


def test_classes_are_aligned_with_what_goes_with_them(rng, save, inputs):
    evidence, order, names = rng.random((40, 3)), [2, 0, 1], np.array(["a", "b", "c"])
    labels = np.argsort(order)[ROWS % 3]
    save("a.npz", evidence=evidence[:, order], class_names=names[order], prior=[3, 1, 2], y=labels)
    source = inputs("a.npz").open("a.npz", classes=["a", "b", "c"])
    assert_array_equal(values(source)[0], evidence)
    assert_array_equal(source.labels[:], ROWS % 3)
    assert source.header.prior == (1, 2, 3)


def test_convert_carries_kept_columns(logits, inputs):
    times = np.datetime64("2026-03-01T00:00:00") + ROWS
    columns = {"logits": logits[0].tolist(), "time": times, "y": ROWS % 3, "text": ["é" * 99] * 40}
    pq.write_table(pa.table(columns), "a.parquet")
    uq_cli.convert("a.parquet", "a.h5", keep="time,y,text", labels="none")
    source = inputs("a.h5", keep="time,y,text").open("a.h5")
    assert source.labels is None
    assert_array_equal(source.kept["time"][:].astype("M8[s]"), times)
    assert [source.kept[name][:].tolist() for name in ("y", "text")] == [
        [*ROWS % 3],
        columns["text"],
    ]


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
