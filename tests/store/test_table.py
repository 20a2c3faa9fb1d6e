"""Tables as pandas, NumPy, R and spreadsheets write them."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import entropy

import uq_cli
from uq_cli import UqError

PROBS = [[0.7, 0.2, 0.1], [0.25, 0.25, 0.5], [0.0, 1.0, 0.0]]
LABELS = [0, 2, 1]


def table(header, line, end="\n"):
    """In `line`, a, b and c are the probabilities, y the label, n its name and i the row."""
    rows = [
        line.format(a=a, b=b, c=c, y=y, n=["dog", "cat", "eel"][y], i=i)
        for i, ((a, b, c), y) in enumerate(zip(PROBS, LABELS, strict=True))
    ]
    return end.join([header] * bool(header) + rows) + end


def read(text, **options):
    Path("t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return uq_cli.score("t.csv", measure="entropy", **options)


LABELLED = {
    "plain": table("p0,p1,p2,label", "{a},{b},{c},{y}"),
    "windows": "\ufeff" + table("Label,p0,p1,p2", "{y},{a},{b},{c}", "\r\n") + ",,,\r\n",
    "continental": table("p0;p1;p2;y", "{a};{b};{c};{y}").replace(".", ","),
    "tabs": table("y_true\ty_pred\tprob_0\tprob_1\tprob_2", "{y}\t{y}\t{a}\t{b}\t{c}"),
    "aligned": table("  p0   p1  p2  target", "  {a:.3f}  {b:.3f}  {c:.3f}   {y} "),
    "savetxt": table("# p0,p1,p2,label", "{a:e},{b:e},{c:e},{y:e}"),
    "pandas": table(",0,1,2,label", "{i},{a},{b},{c},{y}"),
    "R": table('"dog" "cat" "eel" "truth"', '"{i}" {a} {b} {c} "{n}"'),
    "names": table("prob_dog, prob_cat, prob_eel, label, loss", "{a}, {b}, {c}, {n}, 1.5"),
    "capitals": table("DOG,CAT,EEL,LABEL", "{a},{b},{c},{n}"),
    "out of order": table("p2,age,p0,label,p1", "{c},3{i}.5,{a},{y},{b}"),
    "classes like keys": table("y,id,mask,label", "{a},{b},{c},{y}"),
    "a title": table("Results,,,\np0,p1,p2,label", "{a},{b},{c},{y}"),
    "a trailing comma": table("p0,p1,p2,label,", "{a},{b},{c},{y},"),
}


@pytest.mark.parametrize("form", LABELLED)
def test_forms(form):
    scores = read(LABELLED[form])
    assert_allclose(scores["entropy"], entropy(PROBS, axis=1))
    assert scores["label"].tolist() == scores["prediction"].tolist() == LABELS


@pytest.mark.parametrize("header", ["", "0,1,2", "# model outputs"])
def test_a_header_is_told_from_a_sample(header):
    assert_allclose(read(table(header, "{a},{b},{c}"))["entropy"], entropy(PROBS, axis=1))


def test_a_first_row_that_could_be_either():
    assert len(read("1,0\n0.5,0.5\n0,1\n")["index"]) == 3
    with pytest.raises(UqError, match="could be a sample"):  # Or the classes in another order.
        read("1,0\n0.25,0.75\n")
    assert len(read("0,1\n0.5,0.5\n")["index"]) == 1  # As pandas names its columns.
    with pytest.raises(UqError, match="taken as a header"):
        read("0,1\n0.5,0.5\n1,1e-20\n")


def test_columns_are_chosen():
    text = table("a_0,a_1,a_2,b_0,b_1,b_2,gold", "{c},{b},{a},{a},{b},{c},{y}")
    with pytest.raises(UqError, match=r"--key 'a_0\.\.a_2'"):
        read(text)
    for key in ("b_*", "b_0..b_2", "b_0,b_1,b_2"):
        scores = read(text, key=key, labels="gold")
        assert scores["label"].tolist() == scores["prediction"].tolist() == LABELS
    assert uq_cli.inspect(["t.csv:a_*", "t.csv:b_*"])["members"] == 2
    assert read(table("", "{y},{a},{b},{c}"), labels="0")["label"].tolist() == LABELS


def test_classes_named_by_numbers():
    assert read("3,5,8,label\n0.1,0.1,0.8,8\n0.6,0.2,0.2,3\n")["label"].tolist() == [2, 0]
    assert read("p1,p2,label\n0.1,0.9,2\n0.6,0.4,1\n")["label"].tolist() == [1, 0]


def test_ids_own_scores_and_blank_labels():
    scores = read('id,prob,label,scores/far\n007,0.9,1,4.5\n"a,b",0.2,,3\n', rule="log")
    found = [scores[key].tolist() for key in ("id", "prediction", "label", "far")]
    assert found == [["007", "a,b"], [1, 0], [1, -100], [4.5, 3]]


def test_many_batches(rng, reads_as):
    """The file has some 3 MB, and its ids grow longer as it goes on."""
    logits, ids = rng.normal(size=(5000, 3)), [f"{'x' * (i // 5)}q{i}" for i in range(5000)]
    rows = [f"{id},{a!r},{b!r},{c!r}" for id, (a, b, c) in zip(ids, logits.tolist(), strict=True)]
    Path("t.csv").write_text("\n".join(["id,logit0,logit1,logit2", *rows]))
    assert reads_as(logits, "t.csv", memory="1MB")["id"].tolist() == ids


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("p0,p1\n0.5,0.5\n\n0.5\n", "line 4 has 1 cell"),
        ("p0,p1\n0.5,0.5\n0.5,NA\n0.1,0.9\n", "line 3 has 'NA' in column 'p1'"),
        ("logit_0,logit_1,logit_2\n1.5,-2,?\n", "column 'logit_2' holds text"),
        ("-1.5,0.5,1\n2.5,0.1,0\n", "not clear which"),
        ("p0,p1\n50%,50%\n", "no column holds outputs"),
        ("p,p\n0.5,0.5\n", "two columns are named 'p'"),
        ("p0,p1\n", "no rows"),
        ("[-1.5 0.5 -2.5 3.5]\n[0.5 1.5 2.5 3.5]\n", "JSON"),
        ("p0,p1\n0.5,0.5\n,\n0.1,0.9\n", "line 3 has nothing"),
        ('p0,p1\n"0.5,0.5\n', "quotes"),
        ("p0,p1\n0.5,0.5\n".encode("utf-16"), "UTF-16"),
        ("é,b\n0.5,0.5\n".encode("latin-1"), "not UTF-8"),
    ],
)
def test_faults(text, phrase):
    with pytest.raises(UqError, match=phrase):
        read(text)


@pytest.mark.parametrize("name", ["out.csv", "out.h5"])
def test_scores_are_not_taken_for_outputs(logits, name):
    uq_cli.score(logits, measure="entropy", out=name)
    with pytest.raises(UqError, match="outputs"):
        uq_cli.score(name)


@pytest.mark.parametrize("late", ["", "oops", "nan", "0.5"])
def test_long_decimals_with_an_odd_cell_in_a_later_block(rng, monkeypatch, late):
    """Such columns are parsed as numbers at once, which must hide nothing."""
    monkeypatch.setattr("uq_cli.store.files.text_table._SMALLEST_BLOCK", 1 << 10)
    monkeypatch.setattr("uq_cli.store.files.text_table._PER_COLUMN", 1)
    logits = rng.normal(size=(200, 3))
    logits[150, 2] = {"": -np.inf, "0.5": 0.5}.get(late, 0)
    rows = [[*map(repr, row)] for row in logits.tolist()]
    rows[150][2] = late
    Path("t.csv").write_text("\n".join(map(",".join, [["logit_0", "logit_1", "logit_2"], *rows])))
    if late in ("oops", "nan"):
        with pytest.raises(UqError, match=r"line 152 has .* in column 'logit_2'"):
            uq_cli.score("t.csv")
        return
    found = uq_cli.score("t.csv", measure="msp")["msp"]
    assert_allclose(found, 1 - softmax(logits, 1).max(1), rtol=1e-12)


@pytest.mark.parametrize("last", ["1700000199.100000000", "unknown"])
def test_ids_with_long_decimals_keep_every_digit(monkeypatch, last):
    monkeypatch.setattr("uq_cli.store.files.text_table._SMALLEST_BLOCK", 1 << 10)
    monkeypatch.setattr("uq_cli.store.files.text_table._PER_COLUMN", 1)
    stamps = [*(f"1700000000.123456{row:03}" for row in range(199)), last]
    rows = [f"{stamp},{row % 7 - 3.5},-1.5" for row, stamp in enumerate(stamps)]
    Path("t.csv").write_text("\n".join(["stamp,logit_0,logit_1", *rows]))
    assert uq_cli.score("t.csv", ids="stamp", measure="msp")["id"].tolist() == stamps
