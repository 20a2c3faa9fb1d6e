import json
from pathlib import Path

import numpy as np
import pytest

from tests.store.cases import Notes
from uq_cli import UqError


def result(**scores):
    return [{"label": label, "score": score} for label, score in scores.items()]


ROWS = [result(b=0.7, a=0.2, c=0.1), result(c=0.5, b=0.3, a=0.2)]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(map(json.dumps, ROWS)),
        "\n".join(json.dumps([row]) for row in ROWS),
        "\n".join(json.dumps(row, indent=2) for row in ROWS),
        json.dumps(ROWS),
        json.dumps(ROWS, indent=2),
    ],
    ids=["lines", "one call per line", "pretty lists", "list", "pretty list"],
)
def test_classes_are_matched_by_name(read, text):
    Path("log").write_text(text)
    np.testing.assert_allclose(read("log")["probs"], [[0.2, 0.7, 0.1], [0.2, 0.3, 0.5]])
    assert read("log", class_names="c,a,b")["probs"][0] == pytest.approx([0.1, 0.2, 0.7])


def test_a_single_list_is_one_input_only_if_it_is_a_distribution(read):
    assert read([result(b=0.7, a=0.3)])["probs"].shape == (1, 2)
    log = read([result(b=0.7, a=0.9)])
    assert log["class_names"][log["prediction"]].tolist() == ["b", "a"]
    assert log["confidence"].tolist() == [0.7, 0.9]


def test_a_top_k_is_completed(read):
    rows = [result(LABEL_10=0.6, LABEL_2=0.31), result(LABEL_0=0.5, LABEL_2=0.01)]
    log = read(rows, monitor=(notes := Notes()))
    assert log["class_names"].tolist() == [f"LABEL_{n}" for n in range(11)]
    expected = np.full((2, 11), 0.01)
    expected[0, [10, 2]], expected[1, 0] = (0.6, 0.31), 0.5
    np.testing.assert_allclose(log["probs"], expected / expected.sum(1, keepdims=True))
    assert "2 of 2 replies leave a class unlisted" in notes.text


def test_sigmoids_and_logits_are_kept_when_the_user_says_so(read):
    sigmoids, logits = [result(a=0.9, b=0.8)] * 2, [result(a=2.0, b=-1.0)] * 2
    with pytest.raises(UqError, match=r"line 1 has scores that sum to 1\.7.*--multilabel"):
        read(sigmoids)
    assert read(sigmoids, multilabel=True)["probs"][0].tolist() == [0.9, 0.8]
    with pytest.raises(UqError, match=r"line 1 has scores that are not.*--kind logits"):
        read(logits)
    assert read(logits, kind="logits")["logits"][0].tolist() == [2, -1]
    with pytest.raises(UqError, match=r"line 1 lists 2 of the 3 classes.*top_k=None"):
        read(logits, kind="logits", class_names="a,b,c")


def test_scores_that_leave_mass_to_no_known_class_are_refused(read):
    rows = [result(a=0.6, b=0.4), result(a=0.3, b=0.2)]
    with pytest.raises(UqError, match=r"line 2 .*sum to 0\.5.*--multilabel.*--class-names"):
        read(rows)
    assert read(rows, multilabel=True)["probs"][1].tolist() == [0.3, 0.2]
    assert read(rows, class_names="a,b,c")["probs"][1] == pytest.approx([3 / 7, 2 / 7, 2 / 7])
    assert read(rows, allow="top-classes")["probs"][1] == pytest.approx([0.6, 0.4])


def test_two_classes_may_have_one_name(read):
    log = read([result(crane=0.7, lynx=0.3), result(crane=0.8) + result(crane=0.15)])
    assert log["class_names"].tolist() == ["crane", "crane (2)", "lynx"]
    np.testing.assert_allclose(log["probs"], [[0.7, 0, 0.3], [0.8, 0.15, 0.05]], atol=1e-9)


def test_a_strange_class_or_a_broken_result_names_its_line(read):
    with pytest.raises(UqError, match="line 3 has the class 'd'"):
        read([*ROWS, result(d=1.0)], class_names="a,b,c")
    for broken in ([], {"labels": ["a", "b"], "scores": [1]}, ROWS):
        with pytest.raises(UqError, match="line 3 does not hold one score for each"):
            read([*ROWS, broken])
