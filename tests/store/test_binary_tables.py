"""A binary model's table, with features beside its output, gives the right numbers or none."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import uq_cli
from tests.store.cases import advice
from tests.store.test_any_layout import pick, with_a_slow_rest
from uq_cli import UqError

pytestmark = pytest.mark.filterwarnings("ignore::uq_cli.UqWarning")

PROBABILITY = ["probability", "proba", "score", "y_prob", "y_pred_proba", "p", "pred", "y_score"]
PROBABILITY += ["p1", "prob_1", "risk", "confidence", "output"]
LOGIT = ["logit", "score", "margin", "decision_function", "raw_score", "output"]
NAMES = [(0, 1), (0, 1), (False, True), (-1, 1), ("no", "yes"), ("ok", "fraud"), ("ham", "spam")]


def numbers(table, **options):
    report = uq_cli.evaluate(table, **options)
    found = {result.metric: result.value for result in report.table if result.task == "prediction"}
    return found["accuracy"], found["roc_auc"]


def draw(rng):
    """A table, its decisions, its labels, and the output that ranks the rows."""
    rows = pick(rng, [300, 1000])
    z = rng.normal(size=rows) * pick(rng, [1, 2, 5]) + pick(rng, [0, -3, 2])
    p, names = expit(z), np.array(pick(rng, NAMES))
    labels, threshold = 1 * (rng.random(rows) < p), pick(rng, [0.5, 0.5, 0.1, 0.8])
    form, rounded = pick(rng, ["one", "one", "logit", "two"]), p.round(pick(rng, [2, 3, 12]))
    if form == "two":
        stem, classes = pick(rng, ["p_", "prob_", ""]), names if names.dtype.kind == "U" else (0, 1)
        columns = {f"{stem}{classes[0]}": 1 - rounded, f"{stem}{classes[1]}": rounded}
    else:
        columns = {pick(rng, LOGIT): z} if form == "logit" else {pick(rng, PROBABILITY): rounded}
    output = z if form == "logit" else rounded
    decisions = 1 * (output > (0 if form == "logit" else 0.5))
    if rng.random() < 0.6:
        decisions = 1 * (p > threshold)
        columns[pick(rng, ["prediction", "y_pred", "pred_label"])] = names[decisions]
    columns[pick(rng, ["label", "y", "target"])] = names[labels]
    features = {
        "id": np.arange(rows),
        "amount": rng.gamma(2, 50, rows).round(2),
        "age": rng.integers(18, 80, rows),
        "latency": rng.gamma(2, 0.05, rows),
        "weight": rng.random(rows),
        "f1": rng.normal(size=rows),
        "threshold": np.full(rows, threshold),
    }
    columns |= {name: values for name, values in features.items() if rng.random() < 0.15}
    return pd.DataFrame(columns), decisions, labels, output


@with_a_slow_rest(25, 1000)
def test_no_wrong_number(seeds):
    read = 0
    for seed in seeds:
        table, decisions, labels, output = draw(np.random.default_rng(seed))
        try:
            accuracy, roc_auc = numbers(table)
        except UqError:
            continue
        read, story = read + 1, f"seed {seed}: {list(table)}"
        assert accuracy == pytest.approx(np.mean(decisions == labels)), story
        if roc_auc is None:  # The output was taken as a confidence, which it is in class 1.
            assert decisions.all(), story
        else:
            assert roc_auc == pytest.approx(roc_auc_score(labels, output)), story
    assert read > len(seeds) / 2  # Refusing everything would not do.


@pytest.fixture
def rare(rng):
    """Probabilities that never reach a half, and their labels."""
    p = 0.4 * rng.beta(1, 5, 300)
    return p, 1 * (rng.random(300) < p)


def test_a_rare_class_whose_name_sorts_first(rare):
    p, labels = rare
    table = pd.DataFrame({"proba": p, "label": np.where(labels, "fraud", "ok")})
    with pytest.raises(UqError, match="with 'ok' as class 1") as refusal:
        numbers(table)
    found = numbers(table, **advice(str(refusal.value)))
    assert found == pytest.approx((1 - labels.mean(), roc_auc_score(labels, p)))


def test_a_class_that_is_never_predicted(rare):
    p, labels = rare
    right = pytest.approx((1 - labels.mean(), roc_auc_score(labels, p)))
    table = pd.DataFrame({"prediction": "ham", "label": np.where(labels, "spam", "ham")})
    assert numbers(table.assign(p_spam=p)) == right
    with pytest.raises(UqError, match="--key proba if it is the probability of one class"):
        numbers(table.assign(proba=p))
    assert numbers(table.assign(proba=p), key="proba") == right


def test_answers_that_never_say_minus_one(rare):
    p, labels = rare
    table = pd.DataFrame({"prediction": 1, "confidence": 1 - p, "label": 1 - 2 * labels})
    assert numbers(table)[0] == pytest.approx(1 - labels.mean())


@pytest.mark.parametrize(
    ("columns", "spelling"),
    [(["p_False"], bool), (["p_True", "p_False"], bool), (["TRUE", "FALSE"], int), (["p_-1"], int)],
)
def test_false_and_minus_one_name_class_0(rare, columns, spelling):
    p, labels = rare
    table = pd.DataFrame({name: p if "true" in name.lower() else 1 - p for name in columns})
    report = uq_cli.evaluate(table.assign(label=labels.astype(spelling)), threshold=0.1)
    assert report.quality["recall"].value == pytest.approx(np.mean(p[labels == 1] > 0.1))


@pytest.mark.parametrize("members", [2, 5])
@pytest.mark.parametrize("axes", ["nm", "mn"])
def test_a_logit_per_member_is_not_one_per_class(rng, members, axes):
    shared = 2 * rng.normal(size=(300, 1))
    logits, labels = rng.normal(shared, 0.5, (300, members)), rng.random(300) < expit(shared[:, 0])
    saved = {"logits": logits if axes == "nm" else logits.T, "labels": 1 * labels}
    with pytest.raises(UqError, match=f"give --axes {axes}"):
        numbers(saved)
    p = expit(logits).mean(1)
    right = np.mean((p > 0.5) == labels), roc_auc_score(labels, p)
    assert numbers(saved, axes=axes) == pytest.approx(right)


def test_two_members_beside_one_hot_labels_are_not_two_labels(rng):
    p = expit(rng.normal(2 * rng.normal(size=300), 0.5, (2, 300)))
    labels = 1 * (rng.random(300) < p[0])
    saved = {"probs": np.stack([1 - p, p], -1), "labels": np.eye(2)[labels]}
    right = np.mean((p.mean(0) > 0.5) == labels), roc_auc_score(labels, p.mean(0))
    assert numbers(saved) == pytest.approx(right)


def test_the_advice_names_the_output_beside_numbered_features(rng):
    f1, f2, margin = 2 * rng.normal(size=(3, 300))
    labels = 1 * (rng.random(300) < expit(margin))
    table = pd.DataFrame({"f1": f1, "f2": f2, "margin": margin, "label": labels})
    with pytest.raises(UqError, match="if the model is binary, --key 'margin'"):
        numbers(table)
    right = np.mean((margin > 0) == labels), roc_auc_score(labels, margin)
    assert numbers(table, key="margin") == pytest.approx(right)
