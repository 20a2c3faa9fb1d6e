"""`--posterior laplace`: one network as an ensemble."""

import re

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, logsumexp, softmax
from sklearn.metrics import roc_auc_score

import uq_cli
from tests.measures.detectors.definitions import CLASSES, WIDTH, network
from uq_cli import UqError

(WEIGHT, BIAS), TRAIN, TEST = network(0, (300, 60))
_FAR = np.random.default_rng(1).normal(0, 30, (400, WIDTH))
FAR = {"logits": _FAR @ WEIGHT.T + BIAS, "features": _FAR}
LAPLACE = {"posterior": "laplace", "reference": TRAIN}


def drawn(rows=TEST, **options):
    """The members' logits, as `convert` saves them."""
    with h5py.File(uq_cli.convert(rows, "drawn.h5", **LAPLACE | options)) as file:
        return file["logits"][:]


def epkl(logits):
    probs, logs = softmax(logits, axis=-1), log_softmax(logits, axis=-1)
    return (probs[:, None] * (logs[:, None] - logs)).sum(-1).mean((0, 1))


def without(rows, key):
    return {name: values for name, values in rows.items() if name != key}


def twice(rows):
    other = rows["features"] @ (WEIGHT.T + 0.1 * np.eye(WIDTH, CLASSES)) + BIAS
    return rows | {"logits": np.stack([rows["logits"], other])}


@pytest.mark.parametrize("precision", [None, 0.05])
def test_the_logits_covariance_is_that_of_the_dense_inverse(precision):
    x = np.c_[TRAIN["features"], np.ones(300)]
    curvature = sum(np.diag(p) - np.outer(p, p) for p in softmax(TRAIN["logits"], axis=1))
    centring = np.eye(CLASSES) - 1 / CLASSES
    tau = precision or 1 / np.mean((centring @ np.c_[WEIGHT, BIAS]) ** 2)
    hessian = np.kron(x.T @ x / 300, curvature) + tau * np.eye((WIDTH + 1) * CLASSES)
    rows = {key: np.r_[TEST[key][:2], FAR[key][:1]] for key in FAR}
    jacobian = np.kron(np.c_[rows["features"], np.ones(3)], centring)
    expected = jacobian @ np.linalg.inv(hessian) @ jacobian.T  # Between the rows, too.

    moves = (drawn(rows, draws=20_000, prior_precision=precision) - rows["logits"]).reshape(-1, 12)
    scale = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    # The standard error is at most sqrt(2 / 10,000 pairs).
    assert_allclose(moves.T @ moves / len(moves) / scale, expected / scale, atol=0.05)


def test_draws_come_in_pairs_and_follow_the_seed():
    first = drawn()
    assert first.shape == (32, 60, CLASSES)
    assert_allclose(first[::2] + first[1::2], [2 * TEST["logits"]] * 16, atol=1e-12)
    assert_allclose(drawn(draws=4), first[:4], atol=1e-12)
    assert not np.allclose(drawn(seed=1), first)
    saved = TRAIN | {"head/weight": WEIGHT, "head/bias": BIAS}
    assert_allclose(drawn(reference=without(saved, "labels")), first, atol=1e-7)


def test_scores_are_those_of_the_drawn_ensemble_on_every_back_end(follow, plan):
    members = drawn(seed=3)
    follow(plan)
    scores = uq_cli.score(TEST, measure="epkl,energy", seed=3, temperature=1, **LAPLACE)
    assert_allclose(scores["epkl"], epkl(members), rtol=1e-6)
    assert_allclose(scores["energy"], -logsumexp(TEST["logits"], axis=1))


def test_wide_features_are_read_in_parts():
    rows = np.random.default_rng(2).normal(size=(4000, WIDTH))
    many = {"logits": rows @ WEIGHT.T + BIAS, "features": rows}
    small = uq_cli.score(many, measure="epkl", draws=2, memory="1MB", **LAPLACE)
    assert_allclose(small["epkl"], epkl(drawn(many, draws=2)), rtol=1e-6)


def test_detectors_are_only_added_by_name_and_see_the_network():
    assert "knn" not in uq_cli.score(TEST, **LAPLACE)
    names = ["vim", "fdbd", "kl_matching", "mahalanobis"]
    alone = uq_cli.score(TEST, measure=names, reference=TRAIN)
    beside = uq_cli.score(TEST, measure=names, **LAPLACE)
    for name in names:
        assert_allclose(beside[name], alone[name], rtol=1e-7, err_msg=name)


def test_groups_are_fitted_apart():
    _, train, test = network(5, (300, 60))

    def both(a, b):
        return {key: np.stack([a[key], b[key]]) for key in FAR} | {"axes": "gnk"}

    found = drawn(both(TEST, test), reference=both(TRAIN, train))
    assert_allclose(found, [drawn(), drawn(test, reference=train)], atol=1e-9)


def test_eval_compare_and_the_converted_files_agree(uq, save):
    for name, rows in {"train": TRAIN, "test": TEST, "far": FAR}.items():
        save(f"one/{name}.h5", **rows)
    scores = np.r_[epkl(drawn(draws=8, seed=2)), epkl(drawn(FAR, draws=8, seed=2))]
    auroc = pytest.approx(roc_auc_score(np.arange(460) >= 60, scores))
    options = {"reference": "train", "draws": 8, "seed": 2}

    report = uq_cli.evaluate(
        "test", "far", dir="one", posterior="laplace", measure="epkl", **options
    )
    assert report.value("epkl", "auroc", "far") == auroc
    assert "|members:8|temp:1|posterior:laplace,seed=2,reference=" in str(report.signature)

    table = uq_cli.compare(["one", "Laplace=one@laplace:epkl"], "test", "far", **options)
    assert table.value("Laplace", "auroc", "far") == auroc
    assert [run.signature.header.members for run in table.runs] == [1, 8]

    flags = ["--dir=one", "--posterior=laplace", "--reference=train", "--draws=8", "--seed=2"]
    for name in ("test", "far"):
        uq("convert", name, *flags, "-o", f"{name}.h5")
    assert uq_cli.evaluate("test", "far", measure="epkl").value("epkl", "auroc", "far") == auroc
    assert (
        "this is an input"
        in uq("convert", "test", *flags, "-o", "one/train.h5", "--overwrite", code=2).stderr
    )


def test_converted_draws_that_disagree_are_not_taken_for_shuffled_members(rng):
    weight = rng.normal(size=(10, 256)) / 4

    def rows(size):
        labels = rng.integers(10, size=size)
        features = 2 * weight[labels] + rng.normal(0, 0.3, (size, 256))
        return {"logits": features @ weight.T, "features": features, "labels": labels}

    members = drawn(rows(1000), reference=rows(600), draws=4, prior_precision=0.01)
    assert_allclose(uq_cli.score("drawn.h5", measure="epkl", strict=True)["epkl"], epkl(members))


_, OTHER_TRAIN = network(7, (300,))
_BENT = {"features": np.cos(TRAIN["features"])}


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (TEST, {"reference": None}, "Add --reference TRAIN"),
        (without(TEST, "features"), {}, "last layer, but this has none. Save them as 'features'"),
        (TEST, {"reference": without(TRAIN, "features")}, "'features', which reference lacks"),
        (TEST | {"features": TEST["features"][:, 1:]}, {}, "8 features per sample, but the ref"),
        (TEST, {"reference": TRAIN | _BENT}, "these features are not its inputs"),
        (TEST, {"reference": TRAIN | {"head/weight": -WEIGHT, "head/bias": BIAS}}, "saved head"),
        (TEST, {"reference": OTHER_TRAIN}, "--allow other-reference"),
        (TRAIN, {}, "--allow reference-overlap"),
        (twice(TEST), {}, "2 members, and so Excess risks already"),
        ({"evidence": np.exp(TEST["logits"] / 9)}, {}, "holds evidence.*Excess risks already"),
        ({"logits": TEST["logits"].reshape(6, 10, 4)}, {"axes": "ntk"}, "one row of logits per"),
        ({"probs": softmax(TEST["logits"] / 9, axis=1)}, {}, "these are probabilities"),
        (TEST | {"logits": log_softmax(TEST["logits"], axis=1)}, {}, "are log-probabilities"),
        (TEST, {"draws": 3}, "--draws is 3"),
        (TEST, {"draws": 0}, "--draws is 0"),
        (TEST, {"prior_precision": 0}, "--prior-precision is 0"),
        (TEST, {"seed": -1}, "--seed is -1"),
        (TEST, {"posterior": "laplas"}, "Did you mean 'laplace'"),
        (TEST, {"posterior": None, "draws": 4}, "--draws is for --posterior"),
        (TEST, {"scheduler": "unused"}, "uq convert --posterior"),
    ],
)
def test_bad_input_gets_one_message(rows, options, message):
    with pytest.raises(UqError, match=message):
        uq_cli.score(rows, **LAPLACE | options)


def test_each_ood_set_is_checked():
    with pytest.raises(UqError, match="far: a Laplace posterior needs the inputs"):
        uq_cli.evaluate(TEST, {"far": without(FAR, "features")}, **LAPLACE)
    with pytest.raises(UqError, match=r"far: about \d+% of its rows are also in the reference"):
        uq_cli.evaluate(TEST, {"far": TRAIN}, **LAPLACE)


def test_the_advice_leads_to_the_right_ensemble():
    expected = drawn()
    assert_allclose(drawn(twice(TEST), reference=twice(TRAIN), members=1), expected, atol=1e-9)
    joined = {key: np.r_[TEST[key], TRAIN[key]] for key in TEST}
    assert_allclose(drawn(joined, allow="reference-overlap")[:, :60], expected, atol=1e-9)
    few = {key: values[:2] for key, values in TEST.items()}
    with pytest.raises(UqError, match="more than --memory allows") as refusal:
        drawn(few, draws=4000, memory="1MB")
    memory = re.search(r"Give --memory (\d+MB), or fewer --draws", str(refusal.value))[1]
    assert_allclose(drawn(few, draws=4000, memory=memory)[:32], expected[:, :2], atol=1e-9)


def test_convert_takes_a_reference_only_for_a_posterior():
    with pytest.raises(UqError, match="--reference is only for --posterior"):
        drawn(posterior=None)


def test_the_summary_of_one_network_is_its_entropy_and_msp(uq, save):
    save("test.h5", **TEST), save("train.h5", **TRAIN)
    probs = softmax(TEST["logits"], axis=1)
    expected = {"entropy": -(probs * np.log(probs)).sum(1), "msp": 1 - probs.max(1)}
    shown = uq("score", "test", "--format", "table")
    means = {row[0]: float(row[2]) for row in map(str.split, shown.stdout.splitlines()[2:4])}
    assert means == pytest.approx({name: c.mean() for name, c in expected.items()}, rel=1e-3)
    assert "excess" not in shown.stdout
    assert "log_excess_12" in uq("score", "test").stdout.splitlines()[0]

    advice = re.search("--posterior laplace --reference TRAIN", shown.stderr)[0]
    followed = uq("score", "test", "--format", "table", *advice.lower().split())
    assert "log_excess_12" in followed.stdout
    assert "One network" not in followed.stderr
