import csv
import json
import sys
from pathlib import Path

import h5py
import numpy as np
import pyarrow.parquet
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import uq_cli
from tests import oracle
from uq_cli.cli.app import program

SUFFIXES = ["h5", "npz", "csv", "jsonl", "parquet"]
STORED = Path(__file__).parents[1] / "stored"


def read(path):
    """The columns and the settings, each by the format's usual library."""
    if path.endswith("h5"):
        with h5py.File(path) as file:
            columns = {k: (v.asstr() if k == "id" else v)[()] for k, v in file.items()}
            return columns, dict(file.attrs)
    if path.endswith("npz"):
        with np.load(path) as file:
            columns = dict(file)
        return columns, {k: columns.pop(k).item() for k in ("uq_format", "axes", "signature")}
    if path.endswith("parquet"):
        stored = pyarrow.parquet.read_metadata(path).metadata
        settings = {key.decode(): value.decode() for key, value in stored.items()}
        return pyarrow.parquet.read_table(path).to_pydict(), settings
    with open(path, encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file) if path.endswith("csv") else map(json.loads, file))
    return {name: [row[name] for row in rows] for name in rows[0]}, None


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_scores_read_back_exactly(uq, save, rng, suffix):
    ids = np.array(['a,"b"\n', "naïve", *map(str, range(28))])
    logits = rng.normal(0, 30, (2, 3, 30, 4))
    save("in.npz", logits=logits, axes="gmnk", labels=np.arange(30) % 4, ids=ids)
    assert uq("score", "in.npz", "-o", f"out.{suffix}").stdout == ""
    columns, settings = read(f"out.{suffix}")
    assert list(columns)[:5] == ["group", "index", "prediction", "label", "id"]
    assert list(columns["id"]) == [*ids, *ids]
    for name, values in uq_cli.score("in.npz").items():
        assert_array_equal(np.array(columns[name], dtype=values.dtype), values, err_msg=name)
    if settings:
        assert int(settings["uq_format"]) == 1
        assert "|groups:2|members:3|temp:1|" in settings["signature"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_scores_are_written_a_block_at_a_time(uq, save, rng, suffix):
    """Each group has several blocks, and the longest id is in the last."""
    logits, ids = rng.standard_normal((2, 300, 1000), "f4"), [*map(str, range(299)), "the last"]
    save("in.npz", logits=logits, axes="gnk", ids=ids)
    uq("score", "in.npz", "--measure", "max_logit", "--memory", "1MB", "-o", f"out.{suffix}")
    columns = read(f"out.{suffix}")[0]
    assert list(columns["id"]) == 2 * ids
    assert_array_equal(np.array(columns["group"], int), np.repeat([0, 1], 300))
    assert_array_equal(np.array(columns["prediction"], int), logits.argmax(-1).ravel())
    assert_allclose(np.array(columns["max_logit"], float), -logits.max(-1).ravel())


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_stored_scores_open_whole_and_are_still_written_alike(suffix):
    logits = np.array([[[2.0, 0, -1], [0, 1, 30]], [[1, 4, 0], [-2, 0, 25]]])
    uq_cli.score({"logits": logits, "labels": [0, 2], "ids": ["a", "naïve"]}, out=f"new.{suffix}")
    old, old_settings = read(str(STORED / f"scores-1.{suffix}"))
    new, new_settings = read(f"new.{suffix}")
    assert [name for name in new if name in old] == list(old)
    assert set(old_settings or ()) <= set(new_settings or ())
    for columns in (old, new):
        assert list(columns["id"]) == ["a", "naïve"]
        whole = [list(map(int, columns[name])) for name in ("index", "prediction", "label")]
        assert whole == [[0, 1], [1, 2], [0, 2]]
        for name in ("log_bayes_1", "log_excess_12", "log_total_12"):
            expected = [oracle.ensemble(logits[:, row])[name] for row in range(2)]
            assert_allclose(np.array(columns[name], dtype=float), expected, rtol=1e-9)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_token_axes(rng, suffix):
    scores = uq_cli.score(rng.normal(size=(2, 3, 4)), axes="ntk", measure="msp", out=f"o.{suffix}")
    columns, settings = read(f"o.{suffix}")
    if suffix in ("h5", "npz"):
        assert settings["axes"] == "nt"
        assert_array_equal(columns["msp"], scores["msp"])
    else:
        places = np.array([columns["index"], columns["t"]], dtype=int)
        assert_array_equal(np.array(columns["msp"], dtype=float), scores["msp"][tuple(places)])
        assert places.tolist() == [[0, 0, 0, 1, 1, 1], [0, 1, 2, 0, 1, 2]]


@pytest.mark.filterwarnings("ignore:.*scores in")
def test_text_formats_spell_what_is_not_finite_and_defuse_formulas():
    file = {"logits": [[[0, -np.inf]], [[-np.inf, 0]]], "ids": ["=1+1"], "axes": "mnk"}
    for name in ("o.csv", "o.jsonl"):
        uq_cli.score(file, measure="epkl,log_bayes_3", out=name)
    assert Path("o.csv").read_text().splitlines()[1] == "0,0,'=1+1,inf,nan"
    row = json.loads(Path("o.jsonl").read_text())
    assert (row["id"], row["epkl"], row["log_bayes_3"]) == ("=1+1", "inf", None)


@pytest.mark.parametrize(
    ("terminal", "raw_text", "expected"),
    [(False, False, "'-a\x1b[2J"), (False, True, "-a\x1b[2J"), (True, True, r"-a\x1b[2J")],
)
def test_text_in_csv(save, capsys, monkeypatch, terminal, raw_text, expected):
    save("a.npz", logits=[[0, -2], [-1, 3]], ids=["-a\x1b[2J", 'b,"c"'])
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    program()(
        ["score", "a.npz", "--format", "csv", *["--raw-text"] * raw_text], standalone_mode=False
    )
    rows = csv.DictReader(capsys.readouterr().out.splitlines())
    assert [row["id"] for row in rows] == [expected, 'b,"c"']


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_any_float_reads_back_from_text(rng, form):
    values = rng.integers(2**64, size=5000, dtype=np.uint64).view(np.float64)
    values[:7] = [np.inf, -np.inf, np.nan, 5e-324, 1e22, 0.1, 1]
    columns = {"50%": values, "null": values[::-1]}
    source = {"logits": rng.normal(size=(5000, 2))} | columns
    uq_cli.score(source, measure="msp", keep=list(columns), out=f"o.{form}")
    found = read(f"o.{form}")[0]
    for name, column in columns.items():
        assert_array_equal(np.array(found[name], dtype=float), column)
