"""Folders of parts, and the names that find tables."""

import bz2
import lzma
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import uq_cli
from uq_cli import UqError


def files(*names, text="p\n0.5\n"):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def test_hive_folders_are_columns(read):
    table = pa.table({"p": [0.25, 0.5, 0.75, 1.0], "day": ["10", "2", "a/b", None]})
    pq.write_to_dataset(table, "t", partition_cols=["day"])
    parts = read(kind="probs", keep="day")
    assert parts["probs"][:, 1].tolist() == [0.5, 0.25, 1.0, 0.75]
    assert parts["day"].tolist() == ["2", "10", "", "a/b"]


def test_what_datasets_saves(read):
    files("t/state.json", "t/dataset_info.json", "t/README.md", text="{}")
    table = pa.table({"p": [0.25]})
    for number in range(2):
        with pa.ipc.new_stream(f"t/data-0000{number}-of-00002.arrow", table.schema) as writer:
            writer.write_table(table)
    assert read(kind="probs")["probs"][:, 1].tolist() == [0.25, 0.25]


def test_columns_are_matched_by_name(read):
    files("t/part-0.csv", text="a,b\n0.25,0.5\n")
    files("t/part-1.csv", text="")
    files("t/part-2.csv", text="b,a\n1.5,1.25\n")
    assert read(key="a,b")["logits"].tolist() == [[0.25, 0.5], [1.25, 1.5]]


@pytest.mark.parametrize(
    ("second", "phrase"),
    [
        ('{"a": 0.5}', "t: 0.jsonl has the column 'b', but 1.jsonl does not"),
        ('{"a": 0.5, "b": [1], "c": 1}', "t: 1.jsonl has the column 'c', but 0.jsonl does not"),
        ('{"a": 0.5, "b": 1}', "'b' changes its type in row 0 of 1.jsonl"),
        ('{"a": "x", "b": [1]}', "row 0 of 1.jsonl has 'x' in column 'a'"),
    ],
)
def test_parts_that_differ(second, phrase, read):
    files("t/0.jsonl", text='{"a": 0.5, "b": [1]}')
    files("t/1.jsonl", text=second)
    with pytest.raises(UqError, match=phrase):
        read(key="a" if "'x'" in phrase else "b")


@pytest.mark.parametrize(
    "names", [["train.csv", "test.csv"], ["test-0.csv", "val-0.csv"], ["log.csv"], ["0.h5"]]
)
def test_other_folders_are_not_tables(names):
    files(*(f"t/{name}" for name in names))
    with pytest.raises(UqError, match="this is a folder"):
        uq_cli.inspect("t")


@pytest.mark.parametrize(
    ("held", "found"),
    [
        (["x.parquet", "x.json"], "x.parquet"),
        (["x.jsonl.gz"], "x.jsonl.gz"),
        (["x.parquet/part-0.parquet"], "x.parquet"),
        (["x/part-0.csv", "x.json"], "x"),
        (["x.json", "x.parquet", "x.csv"], "x.csv"),
        (["x.parquet", "sample_data/x.h5"], "x.parquet"),
    ],
)
def test_bare_names_find_tables(held, found):
    files(*held)  # They all hold text, since the content decides how a file is read.
    assert [Path(file["path"]) for file in uq_cli.inspect("x")["files"]] == [Path(found)]


@pytest.mark.parametrize("scheme", ["http", "ftp"])
def test_a_url_is_to_be_piped(scheme, address):
    with pytest.raises(UqError, match="pipe it"):
        uq_cli.inspect(f"{scheme}://{address}/x.parquet")


@pytest.mark.parametrize(
    ("name", "pack"),
    [("log-1.csv.bz2", bz2.compress), ("log-1.csv.xz", lzma.compress), ("LOG-1.CSV", bytes)],
)
def test_a_part_may_be_compressed_or_in_another_case(read, name, pack):
    files("t/log-2.csv")
    Path("t", name).write_bytes(pack(b"p\n0.25\n"))
    assert read(kind="probs")["probs"][:, 1].tolist() == [0.25, 0.5]


@pytest.mark.parametrize("name", ["log-1.csv.zst", "log-1.txt", "old/log-1.csv", "log-2.csv.gz"])
def test_a_file_that_would_be_left_out_is_named(read, name):
    files("t/log-2.csv", f"t/{name}")
    with pytest.raises(UqError, match=name):
        read(kind="probs")
    Path("t", name).rename("t/log-1.csv")
    assert len(read(kind="probs")["probs"]) == 2


@pytest.mark.parametrize(
    ("mark", "kind"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")]
)
@pytest.mark.parametrize("name", ["t", "t/data", "t/data/*.csv"])
def test_a_table_that_keeps_deleted_rows_is_refused(read, mark, kind, name):
    files(f"t/{mark}", "t/data/part-0.csv", "t/data/part-1.csv")
    with pytest.raises(UqError, match=f"{kind} table.*Export its current rows"):
        read(name=name, kind="probs")
    assert len(read(name="t/data/part-1.csv", kind="probs")["probs"]) == 1
