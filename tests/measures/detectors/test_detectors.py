import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load, save
from scipy.special import softmax

import uq_cli
from tests.measures.detectors import definitions
from tests.measures.detectors.definitions import CLASSES, network
from uq_cli.backend import Backend
from uq_cli.measures.compute import Job
from uq_cli.measures.detectors import DETECTORS
from uq_cli.measures.detectors.detector import Fitted
from uq_cli.measures.detectors.last_layer import quantile
from uq_cli.measures.detectors.reference import ReferenceRows
from uq_cli.measures.registry import restored
from uq_cli.spec import Header


def assert_scores(found, expected):
    for name, values in expected.items():
        assert_allclose(found[name], values, rtol=1e-7, atol=1e-7 * (name == "knn"), err_msg=name)


def test_every_detector_follows_its_definition(follow, plan):
    follow(plan)
    head, reference, scored = network(0)
    expected = definitions.detectors(head, reference, scored)
    assert expected.keys() == DETECTORS.keys()
    assert_scores(uq_cli.score(scored, reference=reference, temperature=2), expected)


def test_batches_and_threads_change_nothing(save):
    head, reference, scored = network(1, (3000, 700))
    order = np.argsort(reference["labels"])  # So that classes first appear in later batches.
    save("train.h5", **{key: values[order] for key, values in reference.items()})
    found = uq_cli.score(save("test.h5", **scored), reference="train.h5", memory="1MB", threads=3)
    assert_scores(found, definitions.detectors(head, reference, scored))


def stacked(sets, shape):
    arrays = {key: np.array([each[key] for each in sets]) for key in ("logits", "features")}
    arrays = {key: a.reshape(*shape, *a.shape[1:]) for key, a in arrays.items()}
    return arrays | {"labels": sets[0]["labels"]}


def test_members_and_groups_are_fitted_apart():
    networks = [network(seed) for seed in range(6)]
    _, references, scored = zip(*networks, strict=True)
    scored, references = stacked(scored, (2, 3)), stacked(references, (2, 3))
    found = uq_cli.score(scored, reference=references, axes="gmnk")
    each = [definitions.detectors(*parts) for parts in networks]
    means = {n: np.reshape([e[n] for e in each], (2, 3, -1)).mean(1).ravel() for n in DETECTORS}
    assert_scores(found, means)


def test_members_may_share_their_features(rng):
    (weight, bias), reference, scored = network(2)
    heads = [(weight + rng.normal(0, 0.2, weight.shape), bias) for _ in range(2)]

    def through(head, rows):
        return rows | {"logits": rows["features"] @ head[0].T + head[1]}

    def ensemble(rows):
        return rows | {"logits": np.array([through(head, rows)["logits"] for head in heads])}

    a, b = (definitions.detectors(h, through(h, reference), through(h, scored)) for h in heads)
    found = uq_cli.score(ensemble(scored), reference=ensemble(reference))
    assert_scores(found, {name: (a[name] + b[name]) / 2 for name in a})


def test_a_saved_head_serves_where_least_squares_cannot():
    head, reference, scored = network(3)
    reference["features"][:, 0] = 0  # A unit that only the scored rows use.
    reference["logits"] = reference["features"] @ head[0].T + head[1]
    expected = definitions.detectors(head, reference, scored)
    reference |= {"head/weight": head[0], "head/bias": head[1]}
    assert_scores(uq_cli.score(scored, reference=reference), expected)


def test_classes_without_rows_and_rows_without_labels_are_skipped():
    _, reference, scored = network(4)
    labels = reference["labels"] = np.where(reference["labels"] == 1, -1, reference["labels"])
    found = uq_cli.score(scored, reference=reference, measure="mahalanobis")["mahalanobis"]
    known = reference["features"][labels >= 0]
    assert_allclose(found, definitions.gaussian(known, labels[labels >= 0], scored["features"]))


def test_a_large_mean_cancels_nothing():
    _, reference, scored = network(5)
    expected = definitions.gaussian(reference["features"], reference["labels"], scored["features"])
    reference["features"] += 1e7
    scored["features"] += 1e7
    found = uq_cli.score(scored, reference=reference, measure="mahalanobis")
    assert_allclose(found["mahalanobis"], expected, rtol=1e-6)


@pytest.mark.parametrize("k", [1, 2, 7, 30, 300])
def test_knn_tells_near_ties_apart_and_takes_zeros(follow, plan, rng, k):
    follow(plan)
    _, reference, scored = network(6)
    known, features = reference["features"], scored["features"]
    known[:40] = features[1] + rng.normal(0, 1e-4, known[:40].shape)  # float32 sees these as one.
    known[40:45] = features[0] = 0
    known[45:50] = features[2]
    found = uq_cli.score(scored, reference=reference, measure="knn", neighbours=k)
    assert_allclose(found["knn"], definitions.knn(known, features, k), rtol=0, atol=1e-7)


def test_kl_matching_takes_probabilities_and_masked_classes():
    head, reference, scored = network(7)
    for rows in (reference, scored):
        rows["logits"][:, 3] = rows["logits"][::2, 0] = -np.inf
    with np.errstate(all="ignore"):
        expected = definitions.detectors(head, reference, scored)["kl_matching"]
    given = [{"probs": softmax(rows["logits"], axis=1)} for rows in (scored, reference)]
    found = uq_cli.score(given[0], reference=given[1], measure="kl_matching")
    assert_allclose(found["kl_matching"], expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(20))
def test_the_streamed_quantile_is_exact(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(seed % 3 - 2, 1, (rng.integers(3, 50), 3)) * 10.0 ** rng.integers(-50, 50)
    values[rng.random(values.shape) < seed / 20] = rng.choice([0.0, -0.0])
    found = quantile(lambda: iter(np.array_split(values, 3)), 0.9)
    assert found == pytest.approx(np.quantile(values, 0.9), rel=1e-14, abs=0)


@pytest.mark.parametrize("name", DETECTORS)
def test_a_saved_state_scores_one_request(name):
    head, reference, scored = network(8)
    batches = [lambda key=key: iter([reference[key]]) for key in ("features", "logits", "labels")]
    detector, width = DETECTORS[name], definitions.WIDTH
    state = detector.fit(ReferenceRows(*batches, CLASSES, width))
    arrays = load(save(Fitted(detector, [[state]], 1, width * detector.uses_features).arrays()))
    job = Job(Header("logits", 1, CLASSES), {name: restored(name, arrays)}, 1)
    logits, features = scored["logits"][:1, None], scored["features"][:1, None]
    expected = definitions.detectors(head, reference, scored)[name][:1]
    assert_scores(job.run(Backend(), logits, None, features).scores, {name: expected})
    invalid = job.run(Backend(), logits, None, features * np.nan).scores[name]
    assert_array_equal(np.isnan(invalid), [detector.uses_features])
    with pytest.raises(uq_cli.UqError, match="incomplete"):
        restored(name, {"features": arrays["features"]})
