"""`--reference`, from the files to the report."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

import uq_cli
from tests.measures.detectors import definitions
from tests.measures.detectors.definitions import network
from uq_cli import UqError, UqWarning

PUBLISHED = {
    "mahalanobis": 94.47,
    "relative_mahalanobis": 97.26,
    "mahalanobis_unit": 94.47,
    "relative_mahalanobis_unit": 97.26,
    "knn": 95.22,
    "vim": 93.7,
    "fdbd": 97.32,
    "react": 96.96,
    "kl_matching": 97.00,
}


@pytest.mark.slow
def test_the_aurocs_on_the_intent_data(checkout):
    def aurocs(**options):
        options |= {"dir": "sample_data/intents", "reference": "train", "strict": True}
        known, other = (uq_cli.score(name, **options) for name in ("test", "oos"))
        truth = np.arange(3900) >= 3000
        names = PUBLISHED.keys() & known.keys()
        return {n: 100 * roc_auc_score(truth, np.r_[known[n], other[n]]) for n in names}

    found = aurocs()
    for name, expected in PUBLISHED.items():
        assert found[name] == pytest.approx(expected, abs=0.05 if name == "vim" else 0.01), name
    assert aurocs(measure="knn", neighbours=50) == pytest.approx({"knn": 86.15}, abs=0.01)


def without(rows, key):
    return {name: values for name, values in rows.items() if name != key}


def changed(rows, change):
    return rows | {"features": change(rows["features"])}


_, KNOWN, SCORED = network(0)
NOISE = np.random.default_rng(0).normal(size=KNOWN["features"].shape)


@pytest.mark.parametrize(
    ("measure", "scored", "reference", "message"),
    [
        ("knn", SCORED, None, "'knn' must be fitted.*add --reference"),
        ("knn", changed(SCORED, lambda h: h[:, :7]), KNOWN, "7 features.*reference has 9"),
        ("knn", without(SCORED, "features"), KNOWN, "'features', which array lacks"),
        ("knn", SCORED, without(KNOWN, "features"), "'features', which reference lacks"),
        ("knn", changed(SCORED, lambda h: h + np.inf), KNOWN, "features of sample 0 hold inf"),
        ("knn", SCORED, changed(KNOWN, lambda h: h * np.nan), "reference: the features.*nan"),
        ("knn", SCORED, {"logits": KNOWN["logits"][:, :3]}, "classes"),
        ("mahalanobis", SCORED, without(KNOWN, "labels"), "needs labels, which reference lacks"),
        ("mahalanobis", SCORED, changed(KNOWN, np.zeros_like), "vary within a class"),
        ("react", SCORED, KNOWN | {"features": NOISE}, "features are not its inputs"),
    ],
)
def test_bad_input_gets_one_message(measure, scored, reference, message):
    with pytest.raises(UqError, match=message):
        uq_cli.score(scored, reference=reference, measure=measure)


def test_neighbours_needs_a_reference_with_that_many_rows():
    with pytest.raises(UqError, match="needs --reference"):
        uq_cli.score(SCORED, neighbours=3)
    with pytest.raises(UqError, match="301 neighbours among 300 rows"):
        uq_cli.score(SCORED, reference=KNOWN, measure="knn", neighbours=301)


def test_the_defaults_leave_out_what_does_not_apply_and_say_why(uq, save):
    save("train.h5", logits=KNOWN["logits"], features=NOISE)
    result = uq("score", save("test.h5", **SCORED), "--reference", "train.h5", "--strict")
    assert result.stdout.splitlines()[0].endswith("log_total_12,knn,kl_matching")
    notes = " ".join(result.stderr.split())
    assert "vim, fdbd, react: each needs the last layer, but these features are not" in notes
    assert "needs labels" in notes


def test_the_traps_warn():
    with pytest.warns(UqWarning, match="both the reference and the set to score"):
        uq_cli.score(KNOWN, reference=KNOWN, measure="knn")
    with pytest.warns(UqWarning, match="so the models differ"):
        uq_cli.score(network(1)[2], reference=KNOWN)
    with pytest.warns(UqWarning, match="8 rows for 9 features"):
        few = uq_cli.score(SCORED, reference={key: values[:8] for key, values in KNOWN.items()})
    assert "knn" in few
    assert "react" not in few


def test_ood_rows_are_not_fitted_on():
    def marked(rows):
        return rows | {"part": np.arange(len(rows["labels"])) % 3}

    options = {"measure": "knn", "neighbours": 2, "ood_where": "part=1"}
    found = uq_cli.score(marked(SCORED), reference=marked(KNOWN), **options)
    kept = KNOWN["features"][marked(KNOWN)["part"] != 1]
    assert_allclose(found["knn"], definitions.knn(kept, SCORED["features"], 2), atol=1e-7)


def test_a_saved_score_does_not_hide_a_detector():
    found = uq_cli.score(SCORED | {"scores/knn": np.arange(40.0)}, reference=KNOWN)
    assert found["scores/knn"].tolist() == list(range(40))
    assert_allclose(found["knn"], uq_cli.score(SCORED, reference=KNOWN)["knn"])


def test_the_reference_is_an_input_and_part_of_the_signature(save):
    def signature(scored=SCORED, reference=KNOWN, **options):
        files = save("test.h5", **scored), save("train.npz", **reference)
        uq_cli.score(files[0], reference=files[1], measure="knn", out="out.npz", **options)
        return str(np.load("out.npz")["signature"])

    first = signature()
    assert "|reference:" in first
    assert signature(memory="1MB") == first
    other_reference = signature(reference=changed(KNOWN, lambda h: h + 1))
    other_features = signature(changed(SCORED, lambda h: h + 1))
    assert len({first, other_reference, other_features, signature(neighbours=2)}) == 4
    with pytest.raises(UqError, match=r"train\.npz"):
        uq_cli.score("test.h5", reference="train.npz", out="train.npz")
    assert "features" in np.load("train.npz")
