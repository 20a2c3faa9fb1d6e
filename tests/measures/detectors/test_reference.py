"""`--reference`, from the files to the report."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax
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
WIDER_HEAD = {"head/weight": np.ones((4, 12)), "head/bias": np.ones(4)}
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
        ("react", SCORED, KNOWN | WIDER_HEAD, "9 features are not its 12 inputs"),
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


def taken(rows, which):
    return {key: values[which] for key, values in rows.items()}


def joined(*sets):
    return {key: np.concatenate([rows[key] for rows in sets]) for key in sets[0]}


def assert_knn(scored, reference, **options):
    found = uq_cli.score(scored, reference=reference, measure="knn", neighbours=2, **options)
    expected = definitions.knn(reference["features"], scored["features"], 2)
    assert_allclose(found["knn"], expected, atol=1e-7)


@pytest.mark.parametrize("measure", PUBLISHED)
def test_every_detector_refuses_its_own_rows_and_another_model(measure):
    with pytest.raises(UqError, match=r"100% of its rows.*--allow reference-overlap"):
        uq_cli.score(KNOWN, reference=KNOWN, measure=measure)
    with pytest.raises(UqError, match=r"models differ.*--allow other-reference"):
        uq_cli.score(network(1)[2], reference=KNOWN, measure=measure)


def test_a_refused_reference_can_be_replaced_or_allowed():
    assert_knn(SCORED, KNOWN)
    assert_knn(KNOWN, KNOWN, allow="reference-overlap")
    assert_knn(network(1)[2], KNOWN, allow="other-reference")


@pytest.mark.parametrize("measure", ["knn", "kl_matching"])
def test_some_rows_that_were_exported_again_are_found(measure):
    again = {k: v.astype(np.float16) if v.ndim > 1 else v for k, v in KNOWN.items()}
    mixed = joined(SCORED, taken(again, slice(100, 110)))
    with pytest.raises(UqError, match="20% of its rows"):
        uq_cli.calibrate(
            mixed if measure == "knn" else without(mixed, "features"),
            reference=KNOWN,
            measure=measure,
            accept_id=0.9,
        )


def test_a_reference_whose_rows_repeat_is_found_too():
    with pytest.raises(UqError, match="100% of its rows"):
        assert_knn(joined(KNOWN, KNOWN), joined(KNOWN, KNOWN))


def test_an_ood_set_is_no_reference_either():
    with pytest.raises(UqError, match="far: about 100% of its rows"):
        uq_cli.evaluate(SCORED, {"far": KNOWN}, reference=KNOWN)


def test_inputs_may_repeat_by_chance(rng):
    assert_knn(joined(SCORED, taken(KNOWN, [0, 1, 2] * 20)), KNOWN)
    # Drawn apart from the same 300 inputs, so that most of one set are in the other.
    assert_knn(*(taken(KNOWN, rng.integers(300, size=size)) for size in (200, 400)))


def test_another_model_is_found_without_a_head():
    def as_probs(rows):
        return without(rows, "logits") | {"probs": softmax(rows["logits"], axis=1)}

    _, reference, scored = network(2, (300, 200))
    assert_knn(as_probs(scored), as_probs(reference))
    with pytest.raises(UqError, match=r"similar features.*--allow other-reference"):
        assert_knn(as_probs(changed(scored, lambda h: h[:, ::-1])), as_probs(reference))


def test_a_saved_head_tells_a_model_from_its_next_version():
    (weight, bias), reference, scored = network(0)
    reference |= {"head/weight": weight, "head/bias": bias}
    with pytest.raises(UqError, match="models differ"):
        assert_knn(scored | {"logits": 1.3 * scored["logits"]}, reference)


def test_log_probabilities_serve_the_detectors_that_need_no_head():
    scored = SCORED | {"logits": log_softmax(SCORED["logits"], axis=1)}
    assert_knn(scored, KNOWN)
    assert "vim" not in uq_cli.score(scored, reference=KNOWN)
    assert "vim" not in {
        r.measure
        for r in uq_cli.evaluate(network(0, (300, 40, 40))[3], scored, reference=KNOWN).table
    }


@pytest.mark.slow
def test_sound_references_pass_and_a_tenth_in_common_is_found():
    def refused(scored, reference):
        try:
            uq_cli.score(scored, reference=reference, measure="kl_matching")
        except UqError as error:
            return "reference-overlap" in str(error)
        return False

    false, found = [], []
    for seed in range(40):
        _, reference, scored = network(seed, (2000, 1000))
        if seed % 2:
            reference, scored = without(reference, "features"), without(scored, "features")
        false.append(refused(scored, reference))
        found.append(refused(joined(scored, taken(reference, slice(110))), reference))
    assert (sum(false), sum(found)) == (0, 40)


@pytest.mark.parametrize(
    ("classes", "width", "kept", "refused"),
    [(3, 30_000, "kl_matching", "mahalanobis"), (30_000, 3, "mahalanobis", "kl_matching")],
)
@pytest.mark.filterwarnings("ignore:.*too few")
@pytest.mark.slow
def test_a_detector_that_needs_too_large_a_matrix_is_left_out(rng, classes, width, kept, refused):
    scored, reference = (
        {
            "logits": rng.normal(size=(30, classes)),
            "features": rng.normal(size=(30, width)),
            "labels": np.arange(30) % 3,
        }
        for _ in range(2)
    )
    found = uq_cli.score(scored, reference=reference)
    assert {"knn", kept, refused} - found.keys() == {refused}
    with pytest.raises(UqError, match=r"30,000 x 30,000.*limit is 8,192.*knn"):
        uq_cli.score(scored, reference=reference, measure=refused)
    assert_knn(scored, reference)


def test_few_rows_warn():
    with pytest.warns(UqWarning, match="8 rows for 9 features"):
        few = uq_cli.score(SCORED, reference={key: values[:8] for key, values in KNOWN.items()})
    assert "knn" in few
    assert "react" not in few


@pytest.mark.parametrize("form", ["pooled", "prefixed", "padded with NaN"])
def test_features_as_they_are_saved(form):
    real, features = np.arange(40) >= (12 if "NaN" in form else 0), SCORED["features"]
    scored = {
        "pooled": SCORED | {"features": features[..., None, None]},
        "prefixed": {
            "val_logits": SCORED["logits"],
            "val_features": features,
            "features": -features,
        },
        "padded with NaN": SCORED
        | {"features": np.where(real[:, None], features, np.nan), "mask": real},
    }[form]
    found = uq_cli.score(scored, reference=KNOWN, measure="knn", neighbours=2)["knn"]
    assert_allclose(found[real], definitions.knn(KNOWN["features"], features, 2)[real], atol=1e-7)


def test_ood_rows_are_not_fitted_on():
    def marked(rows):
        return rows | {"part": np.arange(len(rows["labels"])) % 3}

    options = {"measure": "knn", "neighbours": 2, "ood_where": "part=1"}
    found = uq_cli.score(marked(SCORED), reference=marked(KNOWN), **options)
    kept = KNOWN["features"][marked(KNOWN)["part"] != 1]
    assert_allclose(found["knn"], definitions.knn(kept, SCORED["features"], 2), atol=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_every_detector_on_sets_as_they_are_saved(seed):
    """Padding, unlabelled rows, classes in another order, --members and a temperature at once."""
    rng = np.random.default_rng(seed)
    members = [network(seed + 10 * member) for member in range(3)]
    used, names, order = 1 + seed % 3, np.array(list("abcd")), rng.permutation(4)
    real, labelled = rng.random((2, 300)) < 0.8
    shown = np.arange(40) >= 12

    def saved(which, mask, order):
        logits, features = (
            np.stack([m[which][k] for m in members]) for k in ("logits", "features")
        )
        rows = {"logits": logits[..., order], "features": features * mask[:, None]}
        return rows | {"mask": mask, "class_names": names[order]}

    def defined(head, known, scored):
        everything = definitions.detectors(head, taken(known, real), scored)
        by_class = definitions.detectors(head, taken(known, real & labelled), scored)
        return everything | {name: by_class[name] for name in by_class if "mahalanobis" in name}

    reference = saved(1, real, order) | {"labels": np.where(labelled, names[KNOWN["labels"]], "")}
    scored = saved(2, shown, np.arange(4))
    found = uq_cli.score(scored, reference=reference, members=used, temperature=2)
    expected = [defined(*member) for member in members[:used]]
    for name in PUBLISHED:
        mean = np.mean([each[name] for each in expected], axis=0)
        assert_allclose(found[name][-28:], mean[shown], rtol=1e-6, atol=1e-7, err_msg=name)


def test_an_ood_set_of_fewer_members_gets_the_detectors_that_need_no_outputs(rng):
    def ensemble(rows, size):
        return rows | {
            "logits": rows["logits"] + rng.normal(0, 0.01, (size, len(rows["logits"]), 4))
        }

    far = ensemble(network(0, (300, 40, 40))[3], 2)
    options = {"reference": ensemble(KNOWN, 3), "allow": "different-sets"}
    report = uq_cli.evaluate(ensemble(SCORED, 3), far, **options)
    assert {result.measure for result in report.table} & {"knn", "vim", "kl_matching"} == {"knn"}


def test_a_saved_score_does_not_hide_a_detector():
    found = uq_cli.score(SCORED | {"scores/knn": np.arange(40.0)}, reference=KNOWN)
    assert found["scores/knn"].tolist() == list(range(40))
    assert_allclose(found["knn"], uq_cli.score(SCORED, reference=KNOWN)["knn"])


def test_the_reference_is_an_input_and_part_of_the_signature(save):
    def signature(scored=SCORED, reference=KNOWN, **options):
        files = save("test.h5", **scored), save("train.npz", **reference)
        options |= {"measure": "knn", "allow": "other-reference"}
        uq_cli.score(files[0], reference=files[1], out="out.npz", **options)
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
