import csv
import io
import json
from datetime import datetime
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from scipy.special import softmax

import uq_cli

TEXTS = ["short", "long " * 400, "=1+1"]


@pytest.fixture
def table():
    columns = {
        "logits": [[2.0, -1], [-1, 3], [1, -2]],
        "label": ["cat", "cat", "dog"],
        "text": TEXTS,
        "time": [datetime(2026, 3, day) for day in (1, 2, 3)],
        "index": [7, 8, 9],
    }
    metadata = {"class_names": '["cat", "dog"]'}
    pq.write_table(pa.table(columns, metadata=metadata), "a.parquet")
    return "a.parquet"


def read(path):
    if path.endswith("h5"):
        with h5py.File(path) as file:
            return {n: (c.asstr() if c.dtype == object else c)[:].tolist() for n, c in file.items()}
    if path.endswith("npz"):
        return {name: values.tolist() for name, values in np.load(path).items()}
    if path.endswith("parquet"):
        return pq.read_table(path).to_pydict()
    with open(path) as file:
        rows = list(csv.DictReader(file) if path.endswith("csv") else map(json.loads, file))
    return {name: [row[name] for row in rows] for name in rows[0]}


@pytest.mark.parametrize("suffix", ["h5", "npz", "csv", "jsonl", "parquet"])
def test_names_and_kept_columns_reach_every_format(uq, table, suffix):
    uq("score", table, "--keep", "text,time,index", "--names", "--raw-text", "-o", f"o.{suffix}")
    found = read(f"o.{suffix}")
    assert (found["prediction"], found["label"]) == (["cat", "dog", "cat"], ["cat", "cat", "dog"])
    assert found["text"] == TEXTS
    assert (
        list(map(datetime.fromisoformat, found["time"])) == pq.read_table(table)["time"].to_pylist()
    )
    assert [list(map(int, found[n])) for n in ("index", "kept_index")] == [[0, 1, 2], [7, 8, 9]]


def test_names_need_class_names_and_leave_padding_out(uq, save):
    save("a.npz", logits=[[[2, -1], [-1, 2], [0, 0]]], labels=[[0, 1, -100]], axes="ntk")
    assert "--class-names" in uq("score", "a", "--names", code=2).stderr
    rows = csv.DictReader(io.StringIO(uq("score", "a", "--names", "--class-names", "x,y").stdout))
    assert [(row["prediction"], row["label"]) for row in rows] == [("x", "x"), ("y", "y")]


def test_a_random_draw_is_seeded_uniform_and_keeps_each_rows_scores(rng):
    logits = rng.normal(size=(20, 3))
    draws = [uq_cli.score(logits, random=5, seed=seed, measure="msp") for seed in range(200)]
    for draw in draws[:5]:
        assert len(set(draw["index"])) == 5
        assert np.allclose(draw["msp"], 1 - softmax(logits[draw["index"]], 1).max(1))
    assert np.array_equal(uq_cli.score(logits, random=5, seed=3)["index"], draws[3]["index"])
    # Each row is drawn 50 times on average, with a deviation of 6.1.
    assert np.all(abs(np.bincount(np.concatenate([d["index"] for d in draws])) - 50) < 25)
    assert len(uq_cli.score(logits, random=99)["index"]) == 20


def test_strict_stops_at_a_warning_and_writes_nothing(uq, save, rng):
    save("a.npz", logits=np.tile(rng.normal(size=(50, 3)), (2, 1, 1)))
    assert "--strict" in uq("score", "a", "--strict", "-o", "o.csv", code=2).stderr
    assert not Path("o.csv").exists()
    assert "identical" in uq("score", "a", "-o", "o.csv").stderr


def test_dropping_a_gradient_is_warned_of():
    logits = torch.tensor([[1.0, -1]], requires_grad=True)
    with pytest.warns(uq_cli.UqWarning, match="uq_cli.nn.measure"):
        uq_cli.score(logits)
    with torch.no_grad():
        assert uq_cli.score(logits)["prediction"].tolist() == [0]
