"""--costs, --threshold and a file's own predictions: what is read, and what is refused."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

import uq_cli
from uq_cli import UqError, UqWarning

PAIR = "miss=15,false_alarm=1"
TABLE = np.array([[0, 1, 2], [5, 0, 1], [20, 3, 0]])
PETS = ["cat", "dog", "eel"]


@pytest.fixture
def p(rng):
    return expit(2 * rng.normal(size=1000) - 3)


@pytest.fixture
def logits(rng):
    return rng.normal(size=(60, 3))


@pytest.fixture
def binary(rng, p):
    """Saves `p` with labels, and with any other columns."""
    labels = 1 * (rng.random(len(p)) < p)

    def save(name="a.csv", **columns):
        pd.DataFrame({"label": labels, "probability": p} | columns).to_csv(name, index=False)
        return name

    save.labels = labels
    return save


def predictions(source, **options):
    return uq_cli.score(source, **options)["prediction"]


@pytest.mark.parametrize(
    "text",
    [
        "0,1,2\n5,0,1\n20,3,0\n",
        "0 1 2\n5 0 1\n20 3 0\n",
        " 0 1 2 \n 5 0 1\n20 3 0\n",
        "cat,dog,eel\n0,1,2\n5,0,1\n20,3,0\n",
        "true,eel,Cat,dog\ndog,1,5,0\neel,0,20,3\ncat,2,0,1\n",
        "eel\tcat\tdog\ndog\t1\t5\t0\neel\t0\t20\t3\ncat\t2\t0\t1\n",
        "dog;0;5;1\ncat;1;0;2\neel;3;20;0\n",
        "Costs in euros;;;\n;;;\n;cat;dog;eel\ncat;0,0;1,0;2\ndog;5;0;1\neel;20,00;3;0\n;;;\n",
        "0,1,2,\n5,0,1,\n20,3,0,\n",
        ",2,0,1\n1,1,5,0\n2,0,20,3\n0,2,0,1\n",
        ",eel,cat,dog\n0,0,20,3\n1,2,0,1\n2,1,5,0\n",  # pandas' index.
        '"","eel","cat","dog"\n"1",0,20,3\n"2",2,0,1\n"3",1,5,0\n',  # R's row names.
        ",0,1,2\neel,0,20,3\ncat,2,0,1\ndog,1,5,0\n",
        "# eel,cat,dog\n0,20,3\n2,0,1\n1,5,0\n",
        "# eel cat dog\n0  20 3\n2  0  1\n1  5  0\n",
        "# Costs\n0,1,2\n5,0,1\n20,3,0\n",
        "sep=;\n;Costs;;\n;0;1;2\n;5;0;1\n;20;3;0\n",
        "0\t1,0\t2\n5\t0\t1\n20\t3\t0\n",
        '0,"1,0",2\n5,0,1\n20,3,0\n',
        "0.000;1.000;2.000\n5.000;0.000;1.000\n20.000;3.000;0.000\n",
    ],
)
def test_a_table_is_matched_by_name(logits, text):
    Path("costs.csv").write_text(text)
    scores = uq_cli.score(logits, class_names=PETS, costs="costs.csv")
    expected = softmax(logits, 1) @ TABLE
    assert_array_equal(scores["prediction"], expected.argmin(1))
    assert_allclose(scores["expected_cost"], expected.min(1))


@pytest.mark.parametrize("text", ["0;50\n1.000;0\n", "0;0,5\n1.000;0\n", '0,50\n"1,000",0\n'])
def test_a_cost_that_may_have_a_mark_for_thousands_is_refused(p, text):
    Path("costs.csv").write_text(text)
    with pytest.raises(UqError, match=r"Write it as 1000 or as 1[.,]0000"):
        uq_cli.score(np.c_[1 - p, p], kind="probs", costs="costs.csv")


def test_costs_in_python(logits, p):
    frame = pd.DataFrame(TABLE, PETS, PETS).iloc[::-1]
    frames = frame, frame.reset_index(), pd.DataFrame(TABLE[::-1, ::-1], PETS[::-1])
    for costs in (TABLE, TABLE.tolist(), pd.DataFrame(TABLE, columns=PETS), *frames):
        found = predictions(logits, class_names=PETS, costs=costs)
        assert_array_equal(found, (softmax(logits, 1) @ TABLE).argmin(1))
    pair = {"miss": 15, "false_alarm": 1}
    assert_array_equal(predictions(np.c_[1 - p, p], kind="probs", costs=pair), p > 1 / 16)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"costs": "miss=-1,false_alarm=1"}, "one cost is '-1'. Give finite numbers of 0 or more"),
        ({"costs": "miss=nan,false_alarm=1"}, "one cost is 'nan'"),
        ({"costs": "miss=inf,false_alarm=1"}, "one cost is 'inf'"),
        ({"costs": "miss=much,false_alarm=1"}, "one cost is 'much'"),
        ({"costs": "miss=0,false_alarm=0"}, "every cost is 0"),
        ({"costs": "miss=15"}, "Give both costs once"),
        ({"costs": "fn=15,fp=1"}, "names 'fn', 'fp'. Give both"),
        ({"costs": "absent.csv"}, "absent.csv: no such file. Give --costs miss=15"),
        ({"costs": 15}, "--costs is 15. Give"),
        ({"costs": [[0, 1, 2], [1, 0, 2]]}, "2 rows, and one has 3 values. Give a square"),
        ({"costs": PAIR}, "is for 2 classes, but array has 3. Give --costs FILE"),
        ({"costs": pd.DataFrame(TABLE, PETS, PETS)}, "names 'cat'.* name them with --class-names"),
        (
            {"costs": pd.DataFrame(TABLE, PETS, ["cat", "dog", "cow"]), "class_names": PETS},
            "names 'cow'.* Its classes are 'cat', 'dog', 'eel'",
        ),
        (
            {"costs": pd.DataFrame(TABLE, PETS, ["cat", "dog", "dog"]), "class_names": PETS},
            "names a class twice",
        ),
        ({"threshold": 0.1}, "--threshold is for two classes, but this has 3. Give --costs FILE"),
        *(({"threshold": t}, "Give a probability between 0 and 1") for t in (0, 1, -2, np.nan)),
    ],
)
def test_bad_input(logits, options, message):
    with pytest.raises(UqError, match=message):
        uq_cli.score(logits, **options)


@pytest.mark.parametrize("content", [b"", b"\xff\xfe\x00", b"a,b\n", b"0,1\n2\n", b"0,\n1,0\n"])
def test_a_file_that_holds_no_costs(logits, content):
    Path("costs.csv").write_bytes(content)
    with pytest.raises(UqError, match=r"costs\.csv: .*\. (Give|Save)"):
        uq_cli.score(logits, costs="costs.csv")


def test_no_output_replaces_the_costs(binary):
    Path("costs.csv").write_text("0,1\n15,0\n")
    with pytest.raises(UqError, match="input"):
        uq_cli.score(binary(), costs="costs.csv", out="costs.csv", overwrite=True)


def test_a_decision_that_is_never_the_cheapest(logits):
    # The last decision is beaten by no single other, but by one or the other for any forecast.
    with pytest.warns(UqWarning, match="deciding 'eel' is never the cheapest"):
        found = predictions(logits, class_names=PETS, costs=[[0, 4, 3], [4, 0, 3], [1, 1, 1]])
    assert set(found) == {0, 1}
    # A middle course is the cheapest for no single class, but is so where they are in doubt.
    assert 2 in predictions(logits, costs=[[0, 4, 1], [4, 0, 1], [1, 1, 1.1]])


def test_costs_and_a_threshold_must_agree(binary, p):
    with pytest.raises(UqError, match=r"--threshold is 0.1, but --costs decides .* 0.0625"):
        uq_cli.score(binary(), costs=PAIR, threshold=0.1)
    assert_array_equal(predictions("a.csv", costs=PAIR, threshold=0.0625), p > 1 / 16)


def test_answers_have_nothing_to_decide_from():
    answers = {"prediction": [0, 1, 2], "confidence": [0.9, 0.8, 0.7]}
    with pytest.raises(UqError, match="--costs decides from a model's outputs"):
        uq_cli.score(pd.DataFrame(answers), costs=TABLE)


def test_signatures_tell_decisions_apart(binary, p):
    binary()
    choices = [{}, {"threshold": 0.0625}, {"threshold": 0.06250001}, {"costs": PAIR}]
    choices += [{"costs": [[0, 1 / 3], [cost, 0]]} for cost in (1 / 7, 2 / 7)]
    found = {str(uq_cli.evaluate("a.csv", **options).signature) for options in choices}
    assert len(found) == len(choices)


@pytest.mark.parametrize("threshold", [0.1, 0.499, 0.93])
@pytest.mark.parametrize("spelling", [[0, 1], [False, True]])
def test_the_files_own_threshold_is_read(uq, rng, threshold, spelling):
    p = rng.random(6000)  # More rows than the checks look at.
    said, labels = p > threshold, 1 * (rng.random(6000) < p)
    columns = {"label": labels, "prediction": np.take(spelling, said), "probability": p}
    pd.DataFrame(columns).to_parquet("a.parquet")
    assert_array_equal(predictions("a.parquet"), said)
    assert_array_equal(predictions("a.parquet", temperature=3), said)
    assert_array_equal(predictions(uq_cli.convert("a.parquet", "a.h5")), said)
    result = uq("eval", "--id", "a.parquet")
    assert f"accuracy {np.mean(said == labels):.2%}" in result.stdout
    noted = re.search(r"'prediction' is class 1 above a probability of ([\d.]+),", result.stderr)
    assert float(noted[1]) == pytest.approx(threshold, abs=1e-3)


@pytest.mark.parametrize("threshold", [0.3, 0.5])
@pytest.mark.parametrize("is_exact", [False, True])
def test_rows_on_the_files_own_threshold_keep_their_predictions(rng, threshold, is_exact):
    """Probabilities were rounded after deciding, or a forest's votes were compared by >=."""
    p = rng.random(3000)
    said, labels = (p.round(2) if is_exact else p) >= threshold, 1 * (rng.random(3000) < p)
    table = pd.DataFrame({"label": labels, "prediction": 1 * said, "probability": p.round(2)})
    assert_array_equal(predictions(table), said)
    assert_array_equal(predictions(table, temperature=2), said)
    assert_array_equal(predictions(uq_cli.convert(table, "a.h5")), said)
    found = {result.metric: result.value for result in uq_cli.evaluate(table).table}
    assert found["accuracy"] == np.mean(said == labels)
    assert found["recall"] == pytest.approx(said[labels == 1].mean())
    # A policy will decide requests that come with no prediction, so it goes by the outputs alone.
    policy = uq_cli.calibrate(table, budget=0.1)
    outputs = table.drop(columns="prediction")
    assert_array_equal(*(uq_cli.apply(policy, each)["prediction"] for each in (table, outputs)))


@pytest.mark.parametrize("column", ["probability", "score"])
def test_odd_values_do_not_turn_a_probability_into_a_confidence(binary, p, column):
    def saved(values):
        return pd.DataFrame({"label": binary.labels, "prediction": 1 * (p > 0.3), column: values})

    just_outside = saved(np.where(p == p.max(), 1.02, p))
    clipped = just_outside[column].clip(upper=1)
    just_outside.to_csv("a.csv", index=False)
    assert_allclose(uq_cli.score("a.csv", measure="msp")["msp"], np.minimum(clipped, 1 - clipped))
    for odd, advice in [
        (np.where(p == p.min(), np.inf, p), "drop that row"),
        (np.where(p == p.min(), 22, p), f"--key {column}"),
        (100 * p, "divide .* by 100"),
        (np.log(p), "--kind log_probs"),
    ]:
        with pytest.raises(UqError, match=advice):
            uq_cli.score(saved(odd).drop(columns="label"))
    assert_array_equal(predictions(saved(np.log(p)), kind="log_probs"), p > 0.3)


def test_own_threshold_beside_named_classes(p):
    said = np.where(p > 0.1, "spam", "ham")
    table = pd.DataFrame({"p_ham": 1 - p, "p_spam": p, "answer": said})
    assert_array_equal(predictions(table, prediction="answer", names=True), said)


def test_a_common_class_that_sorts_last_is_not_taken_as_the_positive(binary, p):
    labels = np.where(binary.labels, "fraud", "ok")
    outputs = pd.DataFrame({"p_fraud": p, "p_ok": 1 - p, "label": labels})
    with pytest.raises(UqError, match="To find 'fraud', save the outputs with that as class 1"):
        uq_cli.score({"probs": np.c_[p, 1 - p], "labels": labels}, threshold=0.1)
    arrays = {"probs": np.c_[1 - p, p], "labels": labels, "class_names": ["ok", "fraud"]}
    assert_array_equal(predictions(arrays, threshold=0.1), p > 0.1)
    advice = "To find 'fraud', give --class-names 'ok,fraud'"
    with pytest.raises(UqError, match=advice):
        uq_cli.score(outputs, costs=PAIR)
    with pytest.raises(UqError, match=advice):
        uq_cli.calibrate(outputs, min_recall=0.8)
    found = predictions(outputs, costs=PAIR, class_names="ok,fraud", names=True)
    assert_array_equal(found == "fraud", p > 1 / 16)
    assert_array_equal(predictions(outputs, costs=PAIR, allow="positive-class"), 1 - p > 1 / 16)
    policy = uq_cli.calibrate(outputs, costs=PAIR, budget=0.1, class_names="ok,fraud")
    assert_array_equal(uq_cli.apply(policy, outputs, names=True)["prediction"], found)


def test_the_top_rows_are_the_costliest(binary, p):
    top = uq_cli.score(binary(), costs=PAIR, top=5)["index"]
    assert_array_equal(top, np.argsort(-np.minimum(15 * p, 1 - p))[:5])


def test_an_ood_set_is_decided_as_the_id_set(binary, p):
    binary("b.csv")
    report = uq_cli.evaluate(binary(prediction=1 * (p > 0.1)), ood="b.csv", measure="expected_cost")
    assert [r.value for r in report.table if r.task == "ood" and r.metric == "auroc"] == [0.5]


def test_an_option_overrides_only_the_top_class(binary, p):
    assert_array_equal(predictions(binary(prediction=1 * (p > 0.5)), costs=PAIR), p > 1 / 16)
    assert_array_equal(predictions(binary(prediction=1 * (p > 1 / 16)), costs=PAIR), p > 1 / 16)
    binary(prediction=1 * (p > 0.2))
    with pytest.raises(UqError, match=r"give only --threshold 0\.2\.") as refusal:
        uq_cli.score("a.csv", costs=PAIR)
    assert "--allow other-predictions" in str(refusal.value)
    assert_array_equal(predictions("a.csv", threshold=0.2), p > 0.2)
    assert_array_equal(predictions("a.csv", costs=PAIR, allow="other-predictions"), p > 1 / 16)


def test_predictions_that_give_no_threshold(p):
    columns = {"p_0": 1 - p, "p_1": p}
    with pytest.raises(UqError, match="'prediction' is not a threshold on the outputs"):
        uq_cli.score(pd.DataFrame(columns | {"prediction": 1 * ((p > 0.1) & (p < 0.6))}))
    never = pd.DataFrame(columns | {"prediction": 0})
    with pytest.raises(UqError, match=r"same class in every row.* with --threshold"):
        uq_cli.score(never)
    assert not predictions(never, threshold=0.999).any()


def test_predictions_of_many_classes_may_follow_the_costs(logits):
    cheapest = (softmax(logits, 1) @ TABLE).argmin(1)
    outputs = {"logits": logits, "prediction": cheapest}
    assert_array_equal(predictions(outputs, costs=TABLE), cheapest)
    with pytest.raises(UqError, match="neither the cheapest decision nor"):
        uq_cli.score(outputs, costs=TABLE.T)


def test_each_label_of_a_multi_label_model_has_the_threshold(logits):
    found = predictions(logits, multilabel=True, threshold=0.2)
    assert_array_equal(found, expit(logits) > 0.2)


def test_the_own_threshold_of_groups_is_not_passed_over(binary, p):
    files = [binary(name, prediction=1 * (p > 0.2)) for name in ("a.csv", "b.csv")]
    with pytest.raises(UqError, match=r"give --threshold 0\.2\."):
        uq_cli.score(files, join="groups")
    assert_array_equal(predictions(files, join="groups", threshold=0.2), np.tile(p > 0.2, 2))
