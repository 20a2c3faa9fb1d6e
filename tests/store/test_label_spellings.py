"""Labels and predictions as people spell them give the accuracy of a clean file, or a refusal."""

import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import softmax

import uq_cli
from tests.store.cases import advice, doubt, ece, evaluate, model, table, titled

NAMES = np.array(["café", "hot dog", "tea"], object)
MISSING = ["NA", "N/A", "nan", "None", "NULL", "<NA>", "#N/A", "\\N", "?", "-"]
SPELLINGS = {
    "capitals": str.upper,
    "underscores": lambda name: name.replace(" ", "_"),
    "accents": lambda name: unicodedata.normalize("NFD", name),
}


class Case:
    def __init__(self, rng):
        self.logits, self.labels = model(rng)
        self.said, self.some = self.logits.argmax(1), rng.random(300) < 0.2
        self.right = self.said == self.labels

    def answers(self, prediction, labels):
        sure = softmax(self.logits, 1).max(1)
        return table("a.csv", {"prediction": prediction, "label": labels, "confidence": sure})

    def outputs(self, labels, classes=range(3)):
        columns = titled([f"logit_{k}" for k in classes], self.logits)
        return table("a.csv", columns | {"label": labels})

    def marked(self, values, mark):
        return np.where(self.some, mark, values.astype(str))

    def respelt(self, values, spell):
        return np.where(self.some, [*map(spell, values)], values)


@pytest.fixture
def case(rng):
    return Case(rng)


def accuracy(file, **options):
    return pytest.approx(evaluate(file, **options)["accuracy"], abs=1e-12)


@pytest.mark.parametrize("mark", MISSING)
def test_a_missing_word_is_no_label_where_it_cannot_be_a_class(case, mark):
    right = case.right[~case.some].mean()
    numbers, names = case.marked(case.labels, mark), case.marked(NAMES[case.labels], mark)
    assert accuracy(case.answers(case.said, numbers)) == right
    assert accuracy(case.outputs(numbers)) == right
    assert accuracy(case.outputs(names)) == right
    assert accuracy(case.outputs(names, NAMES)) == right
    judged = {"correct": case.marked(case.right, mark), "confidence": case.right / 4 + 0.6}
    assert accuracy(table("a.csv", judged)) == right


@pytest.mark.parametrize("mark", ["NA", "None", "-", "255", "-999"])
def test_among_answers_a_mark_that_could_be_a_class_needs_an_option(case, mark):
    classes = np.arange(3) if mark[-1].isdigit() else NAMES
    file = case.answers(classes[case.said], case.marked(classes[case.labels], mark))
    options = advice(doubt(f"'{mark}' .* is read as a class", file))
    assert accuracy(file, **options) == case.right[~case.some].mean()
    assert accuracy(file, allow="label-spelling") == (case.right & ~case.some).mean()


def test_a_missing_word_may_stand_for_a_class_that_has_another_name(case):
    file = case.outputs(np.array(["a", "b", "None"])[case.labels], ["a", "b", "other"])
    doubt("'None', which is not among the classes", file)


@pytest.mark.parametrize("name", ["None", "NA", "999"])
def test_such_a_word_is_a_class_if_the_model_has_it(case, name):
    classes = np.array(["1", "2", name] if name.isdigit() else ["Mild", name, "Severe"])
    said, labels = classes[case.said], classes[case.labels]
    assert accuracy(case.answers(said, labels)) == case.right.mean()
    assert accuracy(case.outputs(labels, classes)) == case.right.mean()


def test_a_binary_output_beside_labels_with_gaps(rng):
    chance = rng.random(400)
    labels, some = rng.random(400) < chance, rng.random(400) < 0.2
    file = table(
        "a.csv", {"score": chance, "label": np.where(some, "NA", (1 * labels).astype(str))}
    )
    assert accuracy(file) == ((chance > 0.5) == labels)[~some].mean()


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_one_class_may_be_spelt_in_several_ways(case, spelling):
    said, labels, right = NAMES[case.said], NAMES[case.labels], case.right.mean()
    odd_said, odd_labels = (case.respelt(each, SPELLINGS[spelling]) for each in (said, labels))
    assert accuracy(case.answers(odd_said, labels)) == right
    assert accuracy(case.answers(said, odd_labels)) == right
    assert accuracy(case.outputs(odd_labels)) == right
    assert accuracy(case.outputs(odd_labels, NAMES)) == right
    file = case.answers(odd_said, np.roll(case.respelt(np.roll(labels, 1), str.upper), -1))
    doubt("read as two classes", file)
    assert accuracy(file, class_names=list(NAMES)) == right


def test_letters_in_both_cases_are_classes(case):
    letters = np.array(["A", "a", "b"])
    assert accuracy(case.answers(letters[case.said], letters[case.labels])) == case.right.mean()


def test_ood_rows_in_any_letter_case(case):
    labels = np.where(case.some, np.tile(["oos", "OOS"], 150), NAMES[case.labels])
    file = case.answers(NAMES[case.said], labels)
    assert accuracy(file, ood_where="label=oos") == case.right[~case.some].mean()


def test_a_class_with_another_name_in_the_predictions_is_refused(case):
    said = np.array(["café", "sausage", "tea"])[case.said]
    doubt("'hot dog' are mostly predicted as 'sausage'", case.answers(said, NAMES[case.labels]))


def test_answers_whose_labels_count_from_1_do_not_blame_the_confidence(case):
    file = case.answers(case.said, case.labels + 1)
    assert accuracy(file, **advice(doubt("count from 1", file))) == case.right.mean()


def test_minus_one_for_failed_answers_and_for_missing_labels(case):
    failed = np.roll(case.some, 1)
    file = case.answers(np.where(failed, -1, case.said), np.where(case.some, -1, case.labels))
    options = advice(doubt("'-1' .* is read as a class", file))
    assert accuracy(file, **options) == (case.right & ~failed)[~case.some].mean()


def test_minus_one_is_a_class_although_most_of_its_rows_are_missed(rng):
    labels = rng.integers(-1, 2, 900)
    said = np.where((labels == -1) & (rng.random(900) < 0.6), rng.integers(0, 2, 900), labels)
    file = table("a.csv", {"prediction": said, "label": labels, "conf": rng.random(900)})
    assert accuracy(file) == np.mean(said == labels)


def test_hard_answers_that_share_an_id_are_no_repeats(rng):
    labels = np.repeat(rng.integers(0, 30, 100), 10)
    said = np.where(np.arange(1000) % 20 == 5, (labels + 1) % 30, labels)
    columns = {"id": np.arange(1000) // 10, "prediction": said, "label": labels}
    assert accuracy(table("a.csv", columns), measure=None) == 0.95
    assert accuracy(table("a.csv", columns | {"confidence": np.full(1000, 0.9)})) == 0.95


@pytest.mark.parametrize("typed", [False, True])
def test_versions_are_not_fractions(case, typed):
    columns = titled(["logit_0", "logit_1", "logit_2"], case.logits) | {"label": case.labels}
    columns["version"] = np.tile(["1.9", "1.10", "1.1"], 100)
    file = pa.table(columns) if typed else table("a.csv", columns)
    assert list(uq_cli.score(file, keep="version")["version"][:3]) == ["1.9", "1.10", "1.1"]
    assert accuracy(file, ood_where="version=1.10") == case.right[np.arange(300) % 3 != 1].mean()


def test_none_in_a_column_of_objects_is_empty(case):
    rows = {"logits": case.logits, "site": ["a", None, np.nan] * 100}
    assert list(uq_cli.score(rows, keep="site")["site"][:3]) == ["a", "", ""]


def test_a_shifted_set_may_have_the_ood_label_too(case, rng):
    labels = np.where(case.some, "oos", NAMES[case.labels])
    noisy = case.logits + rng.normal(size=(300, 3))
    shifted = table("b.csv", titled([f"logit_{k}" for k in NAMES], noisy) | {"label": labels})
    report = uq_cli.evaluate(case.outputs(labels, NAMES), shifted=shifted, ood_where="label=oos")
    right = (noisy.argmax(1) == case.labels)[~case.some].mean()
    assert report.to_dict()["ood"][0]["accuracy"] == pytest.approx(right)


def test_a_confidence_that_rounding_lifts_above_1_is_still_a_probability(case):
    sure = np.append(softmax(case.logits, 1).max(1)[:-1], 1.0000001)
    found = evaluate(table("a.csv", {"correct": case.right, "confidence": sure}))
    assert found["ece"] == pytest.approx(ece(sure.clip(0, 1), case.right), abs=1e-12)


def test_several_ways_to_write_a_missing_label(case):
    marks, right = np.resize(["NA", "", "-"], 300), case.right[~case.some].mean()
    assert accuracy(case.answers(case.said, case.marked(case.labels, marks))) == right
    assert accuracy(case.outputs(case.marked(NAMES[case.labels], marks), NAMES)) == right
    judged = case.marked(np.where(case.right, "yes", "no"), marks)
    assert accuracy(table("a.csv", {"correct": judged, "conf": np.full(300, 0.8)})) == right


def test_a_word_among_numbers_may_be_a_class(case):
    classes, right = np.array(["1", "2", "none"]), case.right.mean()
    said, labels = classes[case.said], classes[case.labels]
    for save in (lambda: case.answers(said, labels), lambda: case.outputs(labels)):
        doubt("'none' .* is read as a class", file := save())
        assert accuracy(file, allow="label-spelling") == right
    judged = {"prediction": said, "correct": case.right, "confidence": case.right / 4 + 0.6}
    assert accuracy(table("a.csv", judged)) == right


@pytest.mark.parametrize(
    ("mark", "options"),
    [("fox", {"ood_where": "label=fox"}), ("Skip", {"ignore_label": "skip"}), ("-1", {})],
)
def test_rows_that_are_set_aside_do_not_take_the_place_of_a_class(case, mark, options):
    labels = case.marked(np.array(["cat", "dog", "none"])[case.labels], mark)
    assert accuracy(case.outputs(labels), **options) == case.right[~case.some].mean()


@pytest.mark.parametrize("option", ["ood_where", "ignore_label"])
@pytest.mark.parametrize("classes", [NAMES, np.arange(3)])
def test_a_class_that_an_option_sets_aside_is_still_a_class(case, option, classes):
    value = f"label={classes[2]}" if option == "ood_where" else str(classes[2])
    file = case.outputs(classes[case.labels], NAMES)
    assert accuracy(file, **{option: value}) == case.right[case.labels < 2].mean()


def test_a_pipeline_may_answer_none(case):
    classes = np.array(["Mild", "None", "Severe"])
    file = table("a.csv", {"label": classes[case.said], "score": softmax(case.logits, 1).max(1)})
    assert accuracy(file, labels=classes[case.labels]) == case.right.mean()


def test_letters_in_both_cases_in_one_column_could_be_either(case):
    letters = np.array(["C", "O", "S"])
    file = case.answers(case.respelt(letters[case.said], str.lower), letters[case.labels])
    doubt("read as two classes", file)
    assert accuracy(file, allow="label-spelling") == (case.right & ~case.some).mean()
    assert accuracy(file, class_names=list(letters)) == case.right.mean()


def test_open_ended_answers(case):
    labels = ["Apple", "apple", "x-1", "120000", *map(str, range(296))]
    said = np.where(case.right, labels, "7")
    said[:4] = "Apple", "apple", "x_1", "12"
    assert accuracy(case.answers(said, labels)) == np.mean(said == labels)
    said[4], labels[4] = "Apple", "apple"
    doubt("read as two classes", case.answers(said, labels))


def test_ood_answers_in_other_spellings(case):
    said = np.array(["Tea", "ice-cream", "ice cream"])[case.said]
    ood = table("b.csv", {"prediction": said, "confidence": np.full(300, 0.1)})
    assert evaluate(case.answers(NAMES[case.said], NAMES[case.labels]), ood)["ood"] == 1


def test_retries_count_once_although_the_confidence_is_rounded(case):
    rows = np.r_[:300, np.flatnonzero(~case.right)]
    columns = {"prediction": case.said, "label": case.labels, "id": np.arange(300)}
    columns["confidence"] = softmax(case.logits, 1).max(1).round(2)
    assert accuracy(table("a.csv", {k: v[rows] for k, v in columns.items()})) == case.right.mean()


def test_allowing_a_spelling_hides_no_reversed_confidence(case):
    said = np.array(["café", "sausage", "tea"])[case.said]
    doubts = np.where(said == NAMES[case.labels], 0.1, 0.9)
    file = table("a.csv", {"prediction": said, "label": NAMES[case.labels], "confidence": doubts})
    doubt("surer of its mistakes", file, allow="label-spelling")
