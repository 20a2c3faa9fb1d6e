"""JSON and JSON Lines."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from uq_cli import UqError


@pytest.fixture(autouse=True, params=[1, 1000])
def batch(request, monkeypatch):
    """No result depends on whether rows are parsed together."""
    monkeypatch.setattr("uq_cli.store.formats.tables.records._LARGEST_BATCH", request.param)


def lines(title, *values):
    return "".join(f'{{"n": 1, "{title}": {value}}}\n' for value in values)


def test_numbers_that_are_not_finite(opened):
    table = opened(text=lines("x", "null", '"inf"', 1, "-Infinity", "NaN", '"-inf"', 0.5))
    expected = [np.nan, np.inf, 1, -np.inf, np.nan, -np.inf, 0.5]
    assert_array_equal(table.columns(["x"])[:][:, 0], expected)
    table = opened(text=lines("x", '[1, "-inf"]', "[-Infinity, 2.5]"))
    assert table.array("x")[:].tolist() == [[1, -np.inf], [-np.inf, 2.5]]


def test_fields_may_be_missing_and_in_any_order(opened):
    table = opened(text='{"a": 1}\n\n{"b": {"c": "x"}, "a": 2}\r\n{"b": null, "d": []}\n{"d": [3]}')
    assert_array_equal(table.array("a")[:], [1, 2, np.nan, np.nan])
    assert table.array("b.c")[:].tolist() == ["", "x", "", ""]
    assert_array_equal(table.array("d")[2:], [[np.nan], [3]])
    assert table.gaps(["a"]).found == "line 4 has a null in column 'a'"


@pytest.mark.parametrize(
    "ids", [[1, "007", 3], ["a", 2, 3], [2**63 + 1, 1], ["2020-01-01", "2020-01-02"]]
)
def test_ids_keep_their_text(ids, opened):
    assert opened(text=lines("id", *map(json.dumps, ids))).array("id")[:].tolist() == [
        *map(str, ids)
    ]


@pytest.mark.parametrize(
    ("values", "phrase"),
    [
        ([0.5, 1, '"error"', 2], "line 3 has 'error' in column 'x', which holds numbers"),
        ([0, 1, '"error"', 2], "line 3 has 'error' in column 'x', which holds numbers"),
        ([0, 1, '"error"', 0.5], "line 3 has 'error' in column 'x', which holds numbers"),
        (["[1]", '["a"]'], r"line 2 has \['a'\] in column 'x', which holds lists of numbers"),
        (["[1]", "[2]", 3], "line 3 has 3 in column 'x', which holds lists"),
        (["[1]", "[[2]]"], r"line 2 has \[\[2\]\]"),
    ],
)
def test_a_value_of_another_kind_matters_only_if_used(values, phrase, opened):
    table = opened(text=lines("x", *values))
    assert table.array("n")[:].tolist() == [1] * len(values)
    with pytest.raises(UqError, match=phrase):
        table.columns(["x"])


def test_arrays_that_are_no_table(logits, reads_as, opened):
    opened(text=json.dumps({"logits": logits.tolist(), "class_names": list("abcde")}))
    reads_as(logits, "t")
    opened(text=json.dumps(logits.tolist()))
    reads_as(logits, "t")
    opened(text="\n".join(map(str, logits[0].tolist())))
    reads_as(logits[0], "t")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.jsonl", '{"logits": [1, 2, 3]}'),
        ("t", '{"id": "a", "logits": [1, 2, 3]}'),
        ("t", '[{"logits": [1, 2, 3]}]'),
    ],
)
def test_one_record_is_one_row(name, text, opened):
    assert opened(name, text).array("logits").shape == (1, 3)


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ('{"a": 1}\n{"a": 2}\n{"a": ', "line 3 is cut off"),
        ('{"a": 1}\n{"a": 2}\n3\n', "line 3 is not a JSON object"),
        ('{"a": 1\n{"a": 2}\n', "line 2 is cut off or is not valid"),
        ('[\n{"a": 1},\n{"a": 2}\n', "line 4 is cut off"),
        ('[\n{"a": 1}\n{"a": 2}]', "line 3 .* valid"),
        ("[[0.1 0.9]\n [0.2 0.8]]", "line 1 .* not valid JSON"),
        ("{'a': 1}\n{'a': 2}\n", "line 1 .* double quotes"),
        ('{"p0": {"x": 0.5}, "p1": {"x": 0.5}}', "rows or columns"),
        ('{"a.b": 1, "a": {"b": 2}}\n' * 2, r"two columns are named 'a\.b'"),
        (lines("x", *["[" * 70 + "]" * 70] * 2), "nested over 64"),
        (lines("x", *['{"a":' * 70 + "1" + "}" * 70] * 2), "nested over 64"),
        ("[" * 100_000, "nested over 64"),
        (lines("x", 1, "[" * 100_000), "nested over 64"),
    ],
    ids=lambda text: text[:24],
)
def test_faults(text, phrase, opened):
    with pytest.raises(UqError, match=phrase):
        opened(text=text)


@pytest.mark.parametrize("text", [lines("x", 1, f'"{"a" * 200}"'), f'[\n{{"x": "{"a" * 200}"}}]'])
def test_a_record_past_the_limit(text, opened, monkeypatch):
    for module in ("lines", "json_records"):
        monkeypatch.setattr(f"uq_cli.store.formats.{module}.LONGEST_LINE", 100)
    with pytest.raises(UqError, match="line 2 has over 100 characters"):
        opened(text=text)
