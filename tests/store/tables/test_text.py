"""Dialects of text tables."""

import csv
import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from uq_cli import UqError, UqWarning

VALUES = [[-1.25, 0.5], [2.0, -0.125], [0.75, 3.5]]
GERMAN = "a;b\n-1,25;0,5\n2;-0,125\n0,75;3,5\n"
PLAIN = "a,b\n-1.25,0.5\n2,-0.125\n0.75,3.5\n"
FORMS = {
    "excel": "\ufeff" + GERMAN.replace("\n", "\r\n") + ";\r\n;\r\n",
    "stated": "sep=;\n" + GERMAN,
    "title": "Ergebnisse, Lauf 2;\n;\n" + GERMAN,
    "bare title": "Model results\n\n" + PLAIN,
    "margin": ",\n\n" + PLAIN,
    "blank lines": PLAIN.replace("\n", "\n\n  \n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "doubled returns": PLAIN.replace("\n", "\r\r\n"),
    "write.csv2": '"";"a";"b"\n"1";-1,25;0,5\n"2";2;-0,125\n"3";0,75;3,5\n',
    "quoted commas": 'a,b\n"-1,25","0,5"\n2,"-0,125"\n"0,75","3,5"\n',
    "dates": "day;a;b\n1.2.2026;-1,25;0,5\n2.2.2026;2;-0,125\n3.2.2026;0,75;3,5\n",
    "aligned": "    a\t b\n-1.25   0.5 \n  2 -0.125\n\n0.75 3.5",
    "padded": '"a", "b"\n"-1.25", "0.5"\n 2 , -0.125\n0.75, 3.5\n',
    "inches": 'size,a,b\n5" disk,-1.25,0.5\n"two\nlines",2,-0.125\nx,0.75,3.5\n',
}


@pytest.fixture(autouse=True, params=[1, 1 << 20])
def block(request, monkeypatch):
    """No result depends on where the file is cut into blocks."""
    monkeypatch.setattr("uq_cli.store.formats.tables.cells._BLOCK", request.param)


@pytest.mark.parametrize("form", FORMS)
def test_forms(form, opened):
    table = opened(text=FORMS[form])
    assert table.columns(["a", "b"])[:].tolist() == VALUES
    assert bool(table.notes) == ("title" in form)


@pytest.mark.parametrize(
    "text", ["logit\n-1,25\n0,5\n2\n", "logit\n-1,25\n0,5\n2,0\n", "-1,25\n \n0,5\n2\n"]
)
def test_one_column_of_decimal_commas(text, opened):
    table = opened(text=text)
    assert table.columns(table.names())[:].tolist() == [[-1.25], [0.5], [2]]


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("-1,2345\n0,5012\n0,7\n", "two whole numbers"),
        ("-1,2345\n0,5012\n", "two whole numbers"),
        ("1,2,7\n0.5,-1.5,2.5\n", r"first row \(1, 2, 7\) is taken as a header"),
    ],
)
def test_doubts(text, phrase, opened):
    with pytest.warns(UqWarning, match=phrase):
        opened(text=text)


@pytest.mark.parametrize(
    ("text", "titles"),
    [
        ("1,2,7\n0.5,0.25,0.25\n", ["1", "2", "7"]),
        ("0,1\n1,0\n0,1\n", ["0", "1"]),
        ("0,12\n1,3\n2,40\n", ["0", "1"]),
        ("x\n1,5\n2,3\n", ["", "x"]),
    ],
)
def test_what_is_no_decimal_comma_and_leaves_no_doubt(text, titles, opened):
    assert opened(text=text).names() == titles


@pytest.mark.parametrize("width", [1, 3, 80])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_whatever_csv_writes_is_read_back(width, delimiter, rng, opened):
    values = rng.normal(size=(12, width)) * 10.0 ** rng.integers(-30, 30, (12, width))
    plain = ["x", "é", "007", "a b"]
    texts = [*rng.choice(plain, 6), *rng.choice([*plain, 'a "b"', "c\n\nd", "e,;\tf", '"'], 6)]
    titles = [f"p{i}" for i in range(width)]
    writer = csv.writer(stream := io.StringIO(), delimiter=delimiter)
    rows = [[*row, text] for row, text in zip(values.tolist(), texts, strict=True)]
    writer.writerows([[*titles, "id"], *rows])
    table = opened(text=stream.getvalue())
    assert_array_equal(table.columns(titles)[:], values)
    assert table.array("id")[:].tolist() == texts
    assert table.row_name(11) == f"line {13 + ''.join(texts[:11]).count(chr(10))}"


def test_codes_keep_their_text(opened):
    table = opened(text="zip,request,n,p\n00501,12345678901234567891,7,0.5\n10001,1,8,0.25\n")
    found = [table.array(title)[:].tolist() for title in ("zip", "request", "n")]
    assert found == [["00501", "10001"], ["12345678901234567891", "1"], [7, 8]]


def test_columns_that_start_empty(opened):
    table = opened(text="a,e,note,spare\n" + "0.5,,,\n" * 201 + "0.5,0.25,late,\n")
    assert table.numeric == ["a", "e"]
    assert table.array("e")[201:].tolist() == [0.25]
    assert table.array("note")[200:].tolist() == ["", "late"]
    assert table.gaps(["a", "e"]) == (0, "e", "empty", "line 2 has nothing in column 'e'")


def test_nan_is_reported_before_an_empty_cell(opened):
    table = opened(text="a,b\n0.5,\n\n0.5,nan\n")
    assert table.gaps(["a", "b"]).found == "line 4 has NaN in column 'b'"


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("a,b\n0.5,0.5\n0.5,0.5\n0.5,oops\n", "line 4 has 'oops' in column 'b'"),
        ("a;b\n0,5;0,5\n0,5;0,5\n0,5;1.234\n", r"line 4 has '1\.234' in column 'b'"),
        ('a,b\n0.5,"1,234"\n0.5,"2,345"\n', "'b' holds text, such as '1,234'"),
    ],
)
def test_a_word_matters_only_if_its_column_is_used(text, phrase, opened):
    table = opened(text=text)
    assert table.columns(["a"])[:2].tolist() == [[0.5], [0.5]]
    with pytest.raises(UqError, match=phrase):
        table.columns(["a", "b"])


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        (PLAIN + "0.5", "line 5 has 1 cell, but"),
        (PLAIN + "0.5,1,2\n", "line 5 has 3 cells"),
        (PLAIN + '0.5,"1\n0.5,1\n', "line 5 cannot be read"),
        (PLAIN + '0.5,"1', "line 5 cannot be read"),
        ("1.5 2.5 3.5\n1.5  2.5\n1.5 2.5 3.5\n", "line 2 has 2 cells"),
        ("logit,label\n-1,25,0\n0,5,1\n", "decimal comma"),
        ('# run 1\n{"a": 0.5, "b": 0.5}\n', "line 2 is JSON"),
        ("a,b\nlogit,logit\n0.5,0.5\n", "line 2 has no numbers"),
    ],
)
def test_faults(text, phrase, opened):
    with pytest.raises(UqError, match=phrase):
        opened(text=text)


def test_a_line_past_the_limit(opened, monkeypatch):
    monkeypatch.setattr("uq_cli.store.formats.lines.LONGEST_LINE", 100)
    with pytest.raises(UqError, match="line 5 has over 100 characters"):
        opened(text=PLAIN + "1" * 200)


def test_one_long_text_does_not_widen_the_others(opened):
    ids = ["a", "é" * 200_000, "", "b"]
    column = opened(text="id,p\n" + "".join(f"{text},0.5\n" for text in ids)).array("id")
    assert column[:].tolist() == ids
    assert column[2:].nbytes < 100
    assert np.concatenate(list(column.fixed_pieces())).tolist() == ids
