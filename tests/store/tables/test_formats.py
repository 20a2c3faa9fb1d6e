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
from uq_cli import UqError
from uq_cli.store.formats.container import EmptyError
from uq_cli.store.formats.opening import as_table
from uq_cli.store.scratch import Scratch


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


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("uq_cli.store.formats.tables.typed.BATCH_VALUES", 20)
    monkeypatch.setattr("uq_cli.store.formats.tables.records._LARGEST_BATCH", 300)
    monkeypatch.setattr("uq_cli.store.formats.json_records._PIECE", 7)


@pytest.fixture
def values(rng):
    return rng.normal(size=(45, 3))


@pytest.fixture
def frame(values):
    frame = pd.DataFrame(values, columns=["logit_a", "logit_b", "logit_c"])
    labels = np.array(list("abc"))[values.argmax(axis=1)]
    return frame.assign(id=[f"{i:03}" for i in range(45)], label=labels, fold=np.arange(45) % 4)


@pytest.mark.parametrize("form", ALL)
def test_formats_agree(form, frame, values, reads_as, opened):
    ALL[form](frame, "t")
    scores = reads_as(values, "t")
    assert scores["id"].tolist() == frame["id"].tolist()
    assert_array_equal(scores["label"], values.argmax(axis=1))
    table = opened()
    assert table.fractional == {"logit_a", "logit_b", "logit_c"}
    assert table.array("fold")[3:6].tolist() == [3, 0, 1]
    assert table.array("fold").dtype == np.int64
    assert_array_equal(table.columns(["logit_c", "logit_a"])[5:31], values[5:31, [2, 0]])
    assert_array_equal(table.head(["logit_b"])[:4, 0], values[:4, 1])
    assert table.first("id")[1] == "001"
    assert table.gaps(["logit_a", "fold"]) is None


@pytest.mark.parametrize("form", ["parquet", "polars stream", "json lines"])
def test_standard_input(form, frame, values, reads_as, monkeypatch):
    ALL[form](frame, "t")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("t").read_bytes())))
    reads_as(values, "-")


@pytest.mark.parametrize("form", TYPED)
def test_lists_and_nested_fields(form, frame, rng, opened):
    members = rng.normal(size=(45, 2, 3))
    lengths = rng.integers(1, 5, 45)
    lengths[:41] = 3
    lengths[41] = 4
    ragged = np.where(np.arange(4) < lengths[:, None], rng.integers(9, size=(45, 4)), np.nan)
    lists = [row[:length].astype(int).tolist() for row, length in zip(ragged, lengths, strict=True)]
    response = [{"scores": row, "cost": {"usd": 0.5}} for row in members.tolist()]
    TYPED[form](frame.assign(response=response, options=lists), "t")
    table = opened()
    assert table.lists == ["response.scores", "options"]
    assert "response.cost.usd" in table.numeric
    assert_array_equal(table.columns(["response.scores"])[3:40, 1:], members[3:40, 1:])
    assert table.gaps(["response.scores"]) is None
    assert_array_equal(table.array("options")[2:], ragged[2:])
    assert table.gaps(["options"])[:3] == (0, "options", "short")
    with pytest.raises(UqError, match="'options' holds lists"):
        table.columns(["logit_a", "options"])


@pytest.mark.parametrize("form", TYPED)
@pytest.mark.parametrize("hole", [None, [1.0, None]])
def test_a_null_is_reported_before_a_shorter_list(form, hole, frame, opened):
    lists = [[1.0, 2.0]] * 45
    lists[3], lists[30] = [1.0], hole
    TYPED[form](frame.assign(logits=lists), "t")
    table = opened()
    gap = table.gaps(["logits"])
    assert gap[:3] == (30, "logits", "null")
    where = {"json lines": "line 31", "parts": "row 2 of part-7.parquet"}.get(form, "row 30")
    assert gap.found == f"{where} has a null in column 'logits'"
    assert np.isnan(table.array("logits")[30:31][0, 1])


def test_types(opened):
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
        "image": [b"\0", b"\1"],
    }
    pq.write_table(pa.table(columns), "t")
    table = opened()
    expected = [[0.5, 1.5], [0.1, 0.7], day, [True, False], [1, np.nan], [2**62 + 1, 3], ["", "é"]]
    for title, values in zip(columns, [*expected, tensor], strict=False):
        assert_array_equal(table.array(title)[:], values)
    assert table.columns(["half"]).dtype == np.float16
    assert table.fractional == {"half", "decimal"}
    with pytest.raises(UqError, match="'image' has the type binary"):
        table.array("image")


def test_a_fraction_far_down_counts(opened):
    pq.write_table(pa.table({"p": [1.0] * 40 + [0.5], "label": [1.0] * 41}), "t")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("uq_cli.store.formats.table.HEAD_VALUES", 4)
        assert opened().fractional == {"p"}


def test_class_names_come_from_the_schema(opened):
    table = pa.table({"p0": [0.5], "p1": [0.5], "label": [1], "topic": [0]})
    features = {"topic": {"names": ["x"]}, "label": {"names": ["no", "yes"]}, "p0": {}}
    for metadata in (
        {"class_names": '["no", "yes"]'},
        {"huggingface": json.dumps({"info": {"features": features}})},
    ):
        pq.write_table(table.replace_schema_metadata(metadata), "t")
        assert opened().value("class_names").tolist() == ["no", "yes"]
    assert opened().attribute("class_names", "topic") == ["x"]


@pytest.mark.parametrize("convert", [pd.DataFrame, from_polars, pa.table, pa.record_batch])
def test_objects_in_python(convert, frame, values):
    table = as_table(convert(frame.assign(logits=values.tolist())), "x", Scratch(np.inf))
    assert_array_equal(table.columns(["logit_a", "logit_b", "logit_c"])[:], values)
    assert_array_equal(table.array("logits")[:], values)
    assert table.array("label")[:].tolist() == frame["label"].tolist()


def test_what_only_pandas_holds(values):
    members = list(np.stack([values, -values], axis=1))
    frame = pd.DataFrame({0: values[:, 0], "logits": members, "model": object()})
    table = as_table(frame.set_axis([f"q{i}" for i in range(45)]), "x", Scratch(np.inf))
    assert table.names() == ["", "0", "logits", "model"]
    assert table.array("")[:2].tolist() == ["q0", "q1"]
    assert_array_equal(table.array("logits")[:][:, 1], -values)


def test_other_objects_are_not_tables(values):
    others = values, {"a": 1}, pd.Series([1]), pl.Series([1]), pa.chunked_array([[1]])
    assert [as_table(other, "x", Scratch(0)) for other in others] == [None] * 5


@pytest.mark.parametrize("form", ["parquet", "feather", "polars stream", "json records"])
def test_a_file_that_is_cut_off(form, frame):
    TYPED[form](frame, "t")
    Path("t").write_bytes(Path("t").read_bytes()[:-300])
    with pytest.raises(UqError, match=r"^t: .*(truncated|cut off)"):
        uq_cli.score("t")


@pytest.mark.parametrize("form", ["parquet", "feather", "json records", "csv", "parts"])
def test_a_table_with_no_rows(form, frame, opened):
    ALL[form](frame[:0], "t")
    with pytest.raises(EmptyError):
        opened()
