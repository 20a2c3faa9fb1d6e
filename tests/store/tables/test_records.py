"""JSON and JSON Lines."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from uq_cli import UqError


def lines(title, *values):
    return "".join(f'{{"logits": [-1, 2], "{title}": {value}}}\n' for value in values)


def test_numbers_that_are_not_finite(read):
    found = read(lines("x", "null", '"inf"', 1, "-Infinity", "NaN", '"-inf"', 0.5), keep="x")
    assert_array_equal(found["x"], [np.nan, np.inf, 1, -np.inf, np.nan, -np.inf, 0.5])
    found = read(lines("x", '[1, "-inf"]', "[-Infinity, 2.5]"), "x")
    assert found["logits"].tolist() == [[1, -np.inf], [-np.inf, 2.5]]


def test_fields_may_be_missing_and_in_any_order(read):
    text = (
        '{"z": -1, "a": 1}\n\n{"b": {"c": "x"}, "a": 2, "z": 2}\r\n'
        '{"b": null, "z": 3, "d": []}\n{"d": [3], "z": 5}'
    )
    found = read(text, "z", keep="a,b.c")
    assert found["logits"][:, 1].tolist() == [-1, 2, 3, 5]
    assert_array_equal(found["a"], [1, 2, np.nan, np.nan])
    assert found["b.c"].tolist() == ["", "x", "", ""]
    with pytest.raises(UqError, match="line 4 has a null in column 'a'"):
        read(key="a")


@pytest.mark.parametrize("is_list", [False, True])
def test_types_and_fields_may_change_far_down(read, is_list):
    """The last record comes after some 3 MB, so it is not parsed together with the first."""
    rows = [{"logits": [-1, n], "id": n, "x": n, "y": 1, "text": "a" * 6000} for n in range(500)]
    rows.append({"logits": [0.5, 1, 2], "id": "007", "x": 0.5, "y": "error", "late": "z"})
    text = json.dumps(rows, indent=0) if is_list else "\n".join(map(json.dumps, rows))
    found = read(text, "logits", labels="none", keep="x,late", memory="1MB")
    assert found["logits"].tolist() == [*([-1, n, -np.inf] for n in range(500)), [0.5, 1, 2]]
    assert found["ids"].tolist() == [*map(str, range(500)), "007"]
    assert found["x"].tolist() == [*range(500), 0.5]
    assert found["late"].tolist() == [""] * 500 + ["z"]
    with pytest.raises(UqError, match="has 'error' in column 'y', which holds numbers"):
        read(key="y", labels="none")


@pytest.mark.parametrize(
    "ids", [[1, "007", 3], ["a", 2, 3], [2**63 + 1, 1], ["2020-01-01", "2020-01-02"]]
)
def test_ids_keep_their_text(ids, read):
    assert read(lines("id", *map(json.dumps, ids)))["ids"].tolist() == [*map(str, ids)]


@pytest.mark.parametrize(
    ("values", "phrase"),
    [
        ([0.5, 1, '"error"', 2], "line 3 has 'error' in column 'x', which holds numbers"),
        ([0, 1, '"error"', 2], "line 3 has 'error' in column 'x', which holds numbers"),
        ([0, 1, '"error"', 0.5], "line 3 has 'error' in column 'x', which holds numbers"),
        (["[1]", '["a"]'], r"line 2 has \['a'\] in column 'x', which holds numbers"),
        (["[1]", "[2]", 3], "line 3 has .*3 in place of a list.* in column 'x'"),
        (["[1]", "[[2]]"], r"line 2 has .*\[2\].* in column 'x'"),
    ],
)
def test_a_value_of_another_kind_matters_only_if_used(values, phrase, read):
    assert read(lines("x", *values), "logits")["logits"].tolist() == [[-1, 2]] * len(values)
    with pytest.raises(UqError, match=phrase):
        read(key="x")


def test_arrays_that_are_no_table(logits, reads_as):
    Path("t").write_text(json.dumps({"logits": logits.tolist(), "class_names": list("abcde")}))
    reads_as(logits, "t")
    Path("t").write_text(json.dumps(logits.tolist()))
    reads_as(logits, "t")
    Path("t").write_text("\n".join(map(str, logits[0].tolist())))
    reads_as(logits[0], "t")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.jsonl", '{"logits": [1, 2, 3]}'),
        ("t", '{"id": "a", "logits": [1, 2, 3]}'),
        ("t", '[{"logits": [1, 2, 3]}]'),
    ],
)
def test_one_record_is_one_row(name, text, read):
    assert read(text, name=name)["logits"].tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ('{"a": 1}\n{"a": 2}\n{"a": ', "line 3 is cut off"),
        ('{"a": 1}\n{"a": 2}\n3\n', "line 3 is not a JSON object"),
        ('{"a": 1\n{"a": 2}\n', "line 1 is cut off or is not valid"),
        ('[\n{"a": 1},\n{"a": 2}\n', "line 4 is cut off"),
        ('[\n{"a": 1}\n{"a": 2}]', "line 3 .* valid"),
        ("[[0.1 0.9]\n [0.2 0.8]]", "line 1 .* not valid JSON"),
        ("{'a': 1}\n{'a': 2}\n", "line 1 .* keys must be strings"),
        ('{"p0": {"x": 0.5}, "p1": {"x": 0.5}}', "rows or columns"),
        ('{"a.b": 1, "a": {"b": 2}}\n' * 2, r"two columns are named 'a\.b'"),
        (lines("x", *["[" * 70 + "]" * 70] * 2), "nested over 64"),
        (lines("x", *['{"a":' * 70 + "1" + "}" * 70] * 2), "nested over 64"),
        ("[" * 100_000, "nested over 64"),
        (lines("x", 1, "[" * 100_000), "nested over 64"),
    ],
    ids=lambda text: text[:24],
)
def test_faults(text, phrase, read):
    with pytest.raises(UqError, match=phrase):
        read(text)


@pytest.mark.slow
@pytest.mark.parametrize("form", [lines("x", 1, '"LONG"'), '[\n{"x": "LONG"}]'])
def test_a_record_past_the_limit(form, read):
    with pytest.raises(UqError, match="line 2 has over 64,000,000 bytes"):
        read(form.replace("LONG", "a" * 70_000_000))
