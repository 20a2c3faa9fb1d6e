"""Dialects of text tables."""

import csv
import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.store.cases import Notes
from uq_cli import UqError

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
    "no-break space": PLAIN + "\u00a0\n",
    "old mac": PLAIN.replace("\n", "\r"),
    "doubled returns": PLAIN.replace("\n", "\r\r\n"),
    "write.csv2": '"";"a";"b"\n"1";-1,25;0,5\n"2";2;-0,125\n"3";0,75;3,5\n',
    "quoted commas": 'a,b\n"-1,25","0,5"\n2,"-0,125"\n"0,75","3,5"\n',
    "dates": "day;a;b\n1.2.2026;-1,25;0,5\n2.2.2026;2;-0,125\n3.2.2026;0,75;3,5\n",
    "aligned": "    a\t b\n-1.25   0.5 \n  2 -0.125\n\n0.75 3.5",
    "padded": '"a", "b"\n"-1.25", "0.5"\n 2 , -0.125\n0.75, 3.5\n',
    "inches": 'size,a,b\n5" disk,-1.25,0.5\n"two\nlines",2,-0.125\nx,0.75,3.5\n',
}


@pytest.mark.parametrize("form", FORMS)
def test_forms(form, read):
    assert read(FORMS[form], "a,b", monitor=(notes := Notes()))["logits"].tolist() == VALUES
    assert ("title" in notes.text) == ("title" in form)


@pytest.mark.parametrize(
    "text", ["logit\n-1,25\n0,5\n2\n", "logit\n-1,25\n0,5\n2,0\n", "-1,25\n \n0,5\n2\n"]
)
def test_one_column_of_decimal_commas(text, read):
    assert read(text)["logits"].tolist() == [[0, -1.25], [0, 0.5], [0, 2]]


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("-1,2345\n0,5012\n0,7\n", "one number or two"),
        ("-1,2345\n0,5012\n", "one number or two"),
        ("1,2,7\n0.5,-1.5,2.5\n", r"first row \(1, 2, 7\) is taken as a header"),
    ],
)
def test_two_readings_are_refused(text, phrase, read):
    with pytest.raises(UqError, match=phrase):
        read(text)


@pytest.mark.parametrize(
    ("text", "options", "values"),
    [
        ("1,2,7\n0.5,0.25,0.25\n", {"kind": "probs"}, [[0.5, 0.25, 0.25]]),
        ("0,1\n1,0\n0,1\n", {"kind": "probs"}, [[0, 1], [1, 0], [0, 1]]),
        ("0,12\n1,3\n2,40\n", {"kind": "evidence"}, [[0, 12], [1, 3], [2, 40]]),
        ("x\n1,5\n2,3\n", {"kind": "logits", "key": "x"}, [[0, 5], [0, 3]]),
    ],
)
def test_what_is_no_decimal_comma_and_leaves_no_doubt(text, options, values, read):
    assert read(text, strict=True, **options)[options["kind"]].tolist() == values


@pytest.mark.parametrize("width", [1, 3, 80])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_whatever_csv_writes_is_read_back(width, delimiter, rng, read):
    values = rng.normal(size=(12, width)) * 10.0 ** rng.integers(-30, 30, (12, width))
    plain = ["x", "é", "007", "a b"]
    texts = [*rng.choice(plain, 6), *rng.choice([*plain, 'a "b"', "c\n\nd", "e,;\tf", '"'], 6)]
    titles = [f"logit_{i}" for i in range(width)]
    writer = csv.writer(stream := io.StringIO(), delimiter=delimiter)
    rows = [[*row, text] for row, text in zip(values.tolist(), texts, strict=True)]
    writer.writerows([[*titles, "note"], *rows])
    found = read(stream.getvalue(), keep="note")
    assert_array_equal(found["logits"][:, -width:], values)
    assert found["note"].tolist() == texts
    writer.writerow(["nan"] * width + ["last"])
    line = 14 + "".join(texts).count("\n")
    with pytest.raises(UqError, match=f"line {line} has NaN"):
        read(stream.getvalue(), ",".join(titles))


def test_quoted_line_breaks_in_a_large_file(rng, read):
    """Most of its 3 MB lie inside quotes, so wherever it is cut into blocks, a cell is cut."""
    values = rng.normal(size=(300, 2))
    texts = [f"{row}" + 'é, "a"\r\n\n1,2,' * 700 for row in range(300)]
    rows = [[*row, text] for row, text in zip(values.tolist(), texts, strict=True)]
    csv.writer(stream := io.StringIO()).writerows([["a", "b", "id"], *rows])
    found = read(stream.getvalue(), "a,b", memory="1MB")
    assert_array_equal(found["logits"], values)
    assert found["ids"].tolist() == texts


def test_codes_keep_their_text(read):
    text = "zip,request,n,p\n00501,12345678901234567891,7,-0.5\n10001,1,8,0.25\n"
    table = read(text, "p", keep="zip,request,n")
    found = [table[name].tolist() for name in ("zip", "request", "n")]
    assert found == [["00501", "10001"], ["12345678901234567891", "1"], [7, 8]]


@pytest.mark.parametrize("padding", [0, 10_000], ids=["small", "several blocks"])
def test_columns_that_start_empty(read, padding):
    text = "a,e,note,spare,text\n" + f"-0.5,,,,{'x' * padding}\n" * 201 + "0.5,0.25,late,,x\n"
    found = read(text, "a,e", keep="note")
    assert found["logits"][200:].tolist() == [[-0.5, -np.inf], [0.5, 0.25]]
    assert found["note"][200:].tolist() == ["", "late"]
    with pytest.raises(UqError, match="line 2 has nothing in column 'e'"):
        read(key="e")


def test_nan_is_reported_before_an_empty_cell(read):
    with pytest.raises(UqError, match="line 4 has NaN in column 'b'"):
        read("a,b\n0.5,\n\n0.5,nan\n", "a,b")


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("a,b\n0.5,0.5\n0.5,0.5\n0.5,oops\n", "line 4 has 'oops' in column 'b'"),
        ("a;b\n0,5;0,5\n0,5;0,5\n0,5;1.234\n", r"line 4 has '1\.234' in column 'b'"),
        ('a,b\n0.5,"1,234"\n0.5,"2,345"\n', "'b' holds text, such as '1,234'"),
    ],
)
def test_a_word_matters_only_if_its_column_is_used(text, phrase, read):
    assert read(text, "a", kind="probs")["probs"][:2, 1].tolist() == [0.5, 0.5]
    with pytest.raises(UqError, match=phrase):
        read(key="a,b")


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
def test_faults(text, phrase, read):
    with pytest.raises(UqError, match=phrase):
        read(text)


@pytest.mark.slow
def test_a_line_past_the_limit(read):
    with pytest.raises(UqError, match="line 5 has over 64,000,000 characters"):
        read(PLAIN + "1" * 70_000_000)


def test_a_very_long_cell_is_kept_whole(read):
    ids = ["a", "é" * 200_000, "", "b"]
    assert read("id,z\n" + "".join(f"{text},-0.5\n" for text in ids))["ids"].tolist() == ids
