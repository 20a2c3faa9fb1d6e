"""Every format of table gives the same columns."""

import gzip
import io
import json
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import uq_cli
from tests.store.cases import converted
from uq_cli import UqError


def in_parts(frame, name):
    Path(name).mkdir()
    Path(name, "_SUCCESS").touch()
    Path(name, ".part-0.parquet.crc").touch()
    for number, start in enumerate(range(0, len(frame) + 4, 4)):  # The last is empty.
        frame[start : start + 4].to_parquet(f"{name}/part-{number}.parquet", index=False)


def from_polars(frame):
    return pl.from_pandas(frame).with_columns(pl.col("label").cast(pl.Categorical))


def gzipped(frame, name):
    Path(name).write_bytes(gzip.compress(frame.to_parquet()))


def records(frame):
    return frame.to_dict("records")


def as_json(form, **options):
    return lambda frame, name: Path(name).write_text(json.dumps(form(frame), **options))


def json_lines(frame, name):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in records(frame)))


TYPED = {
    "parquet": lambda frame, name: frame.to_parquet(name, row_group_size=7),
    "gzipped parquet": gzipped,
    "polars parquet": lambda frame, name: from_polars(frame).write_parquet(name),
    "feather": lambda frame, name: frame.to_feather(name, chunksize=7),
    "polars file": lambda frame, name: from_polars(frame).write_ipc(name),
    "polars stream": lambda frame, name: from_polars(frame).write_ipc_stream(name),
    "parts": in_parts,
    "json lines": json_lines,
    "json records": as_json(records, indent=1),
    "json wrapped": as_json(lambda frame: {"model": "a", "predictions": records(frame)}),
    "json arrays": as_json(lambda frame: frame.to_dict("list")),
    "json columns": as_json(lambda frame: frame.to_dict()),
    "json index": as_json(lambda frame: frame.to_dict("index")),
    "json split": as_json(lambda frame: frame.to_dict("split")),
}
ALL = TYPED | {
    "csv": lambda frame, name: frame.to_csv(name, index=False),
    "tsv": lambda frame, name: frame.to_csv(name, index=False, sep="\t", compression="gzip"),
}


@pytest.fixture
def values(rng):
    return rng.normal(size=(45, 3))


@pytest.fixture
def frame(values):
    frame = pd.DataFrame(values, columns=["logit_a", "logit_b", "logit_c"])
    labels = np.array(list("abc"))[values.argmax(axis=1)]
    return frame.assign(id=[f"{i:03}" for i in range(45)], label=labels, fold=np.arange(45) % 4)


@pytest.mark.parametrize("form", ALL)
def test_formats_agree(form, frame, values, read):
    ALL[form](frame, "t")
    found = read(kind=None, keep="fold")
    assert_array_equal(found["logits"], values)
    assert found["ids"].tolist() == frame["id"].tolist()
    assert_array_equal(found["labels"], values.argmax(axis=1))
    assert_array_equal(found["fold"], np.arange(45, dtype=np.int64) % 4, strict=True)
    assert_array_equal(read(key="logit_c,logit_a", labels="none")["logits"], values[:, [2, 0]])


@pytest.mark.parametrize("write", ["to_parquet", "to_feather"])
def test_a_table_of_many_batches(write, rng, read):
    """The last row has the only list of three."""
    values, ids = rng.normal(size=(70_000, 2)), np.arange(70_000)
    frame = pd.DataFrame(values, columns=["logit_0", "logit_1"]).assign(id=ids)
    getattr(frame.assign(options=[[-1.5, 2]] * 69_999 + [[1, 2, 3]]), write)("t")
    found = read(key="logit_*", memory="1MB")
    assert_array_equal(found["logits"], values)
    assert_array_equal(found["ids"], ids)
    assert read(key="options")["logits"][-2:].tolist() == [[-1.5, 2, -np.inf], [1, 2, 3]]


@pytest.mark.parametrize("form", ["parquet", "polars stream", "json lines"])
def test_standard_input(form, frame, values, reads_as, monkeypatch):
    ALL[form](frame, "t")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("t").read_bytes())))
    reads_as(values, "-")


@pytest.mark.parametrize("form", TYPED)
def test_lists_and_nested_fields(form, frame, rng, read):
    members = rng.normal(size=(45, 1, 3)) + rng.normal(0, 0.1, (45, 2, 3))
    lengths = rng.integers(1, 5, 45)
    lengths[:41] = 3
    lengths[41] = 4
    ragged = np.where(np.arange(4) < lengths[:, None], rng.integers(9, size=(45, 4)), -np.inf)
    lists = [row[:length].astype(int).tolist() for row, length in zip(ragged, lengths, strict=True)]
    response = [{"scores": row, "cost": {"usd": 0.5}} for row in members.tolist()]
    TYPED[form](frame.assign(response=response, options=lists), "t")
    found = read(key="response.scores", axes="nmk", labels="none", keep="response.cost.usd")
    assert_array_equal(found["logits"], members.swapaxes(0, 1))
    assert found["response.cost.usd"].tolist() == [0.5] * 45
    assert_array_equal(read(key="options", labels="none")["logits"], ragged)
    with pytest.raises(UqError, match="'options' holds lists"):
        read(key="logit_a,options", labels="none")


@pytest.mark.parametrize("form", TYPED)
@pytest.mark.parametrize("hole", [None, [1.0, None]])
def test_a_null_is_reported_before_a_shorter_list(form, hole, frame, read):
    lists = [[1.0, 2.0]] * 45
    lists[3], lists[30] = [1.0], hole
    TYPED[form](frame.assign(logits=lists), "t")
    where = {"json lines": "line 31", "parts": "row 2 of part-7.parquet"}.get(form, "row 30")
    with pytest.raises(UqError, match=f"{where} has a null in column 'logits'"):
        read(key="logits", labels="none")


def test_types(read):
    day = np.array(["2026-01-02T03:00", "NaT"], "M8[us]")
    tensor = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    columns = {
        "half": np.array([0.5, 1.5], np.float16),
        "decimal": [Decimal("0.1"), Decimal("0.7")],
        "time": pa.array(day).cast(pa.timestamp("us", "Europe/Paris")),
        "flag": [True, False],
        "label": [1, None],
        "big": [2**62 + 1, 3],
        "text": pa.array([None, "é"]).dictionary_encode(),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(tensor),
        "bytes": [b"\0", b"\1"],
    }
    pq.write_table(pa.table(columns), "t")
    found = read(key="tensor", axes="nmk", keep="half,decimal,time,flag,big,text")
    assert_array_equal(found["logits"], tensor.swapaxes(0, 1), strict=True)
    assert_array_equal(found["time"].astype("M8[us]"), day)
    expected = {"half": [0.5, 1.5], "decimal": [0.1, 0.7], "flag": [True, False]}
    expected |= {"labels": [1, -100], "big": [2**62 + 1, 3], "text": ["", "é"]}
    assert {name: found[name].tolist() for name in expected} == expected
    assert uq_cli.inspect("t", key="half", kind="logits")["files"][0]["dtype"] == "float16"
    with pytest.raises(UqError, match="'bytes' has the type binary"):
        read(key="half", keep="bytes")


def test_a_fraction_far_down_counts(read):
    """A column of whole numbers would not be taken for outputs."""
    pq.write_table(pa.table({"out": [1.0] * 70_000 + [0.5], "fold": [1.0] * 70_001}), "t")
    assert read(kind="probs")["probs"][-2:].tolist() == [[0, 1], [0.5, 0.5]]


def test_class_names_come_from_the_schema(read):
    table = pa.table({"p0": [0.5], "p1": [0.5], "label": [1], "topic": [0]})
    features = {"topic": {"names": ["x", "y"]}, "label": {"names": ["no", "yes"]}, "p0": {}}
    for metadata in (
        {"class_names": '["no", "yes"]'},
        {"huggingface": json.dumps({"info": {"features": features}})},
    ):
        pq.write_table(table.replace_schema_metadata(metadata), "t")
        assert read(key="p0,p1", kind="probs")["class_names"].tolist() == ["no", "yes"]
    del features["label"]
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.drop_columns("label").replace_schema_metadata(metadata), "t")
    assert read(key="p0,p1", kind="probs", labels="topic")["class_names"].tolist() == ["x", "y"]


@pytest.mark.parametrize("convert", [pd.DataFrame, from_polars, pa.table, pa.record_batch])
def test_objects_in_python(convert, frame, values):
    table = convert(frame.assign(logits=values.tolist()))
    for key in ("logit_a,logit_b,logit_c", "logits"):
        found = converted(table, key=key, class_names="a,b,c")
        assert_array_equal(found["logits"], values)
        assert_array_equal(found["labels"], values.argmax(axis=1))


def test_what_only_pandas_holds(values):
    members = list(np.stack([values, 2 * values], axis=1))
    frame = pd.DataFrame({0: values[:, 0], "logits": members, "model": object()})
    found = converted(frame.set_axis([f"q{i}" for i in range(45)]), axes="nmk", keep="0")
    assert found["ids"][:2].tolist() == ["q0", "q1"]
    assert_array_equal(found["0"], values[:, 0])
    assert_array_equal(found["logits"], [values, 2 * values])


@pytest.mark.parametrize("convert", [pd.Series, pl.Series, lambda z: pa.chunked_array([z])])
def test_one_column_in_python_is_an_array(convert, values):
    assert_array_equal(converted(convert(values[:, 0]), axes="n")["logits"][:, 1], values[:, 0])


@pytest.mark.parametrize("form", ["parquet", "feather", "polars stream", "json records"])
def test_a_file_that_is_cut_off(form, frame):
    TYPED[form](frame, "t")
    Path("t").write_bytes(Path("t").read_bytes()[:-300])
    with pytest.raises(UqError, match=r"^t: .*(truncated|cut off)"):
        uq_cli.score("t")


@pytest.mark.parametrize("form", ["parquet", "feather", "json records", "csv", "parts"])
def test_a_table_with_no_rows(form, frame):
    ALL[form](frame[:0], "t")
    with pytest.raises(UqError, match=r"no (table with )?rows"):
        uq_cli.score("t")
