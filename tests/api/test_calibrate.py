import json
import warnings

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, logsumexp, softmax
from scipy.stats import entropy

import uq_cli
from uq_cli import UqWarning
from uq_cli.measures.compute import Job
from uq_cli.policy.goals import Goals
from uq_cli.policy.parts import split_rows

Z = np.array(
    [[[2, 0, 0], [1, 1, 0], [0, 3, 1], [0, 0, 2]], [[2, 1, 0], [1, 1, 0], [2, 1, 0], [-1, 0, 1]]]
)
LABELS = np.array([0, 1, 1, 1])
EVERYTHING = {"max_risk": 0.2, "accept_id": 0.9, "coverage": 0.8, "fit_temperature": True}


@pytest.fixture
def data(rng):
    logits = 4 * rng.normal(size=(900, 4))
    labels = (logits / 1.5 + rng.gumbel(size=logits.shape)).argmax(1)
    return {"logits": logits + rng.normal(size=(2, 900, 4)), "labels": labels}


def numbers(policy):
    parts = (policy.ood, policy.risk, policy.sets)
    return [policy.temperature, *(p.threshold for p in parts), policy.sets.threshold_abstained]


@pytest.mark.parametrize(
    ("logits", "temperature", "nll"),
    [(Z[0], 1.3338111664, 0.8568026452), (Z, 1.1069278984, 0.8805813257)],
)
def test_the_temperature_vectors(logits, temperature, nll):
    policy = uq_cli.calibrate(logits, labels=LABELS, fit_temperature=True)
    assert policy.temperature == pytest.approx(temperature, abs=1e-6)
    assert policy.temperature_fit.nll_after == pytest.approx(nll, abs=1e-9)
    if logits is Z:
        assert policy.temperature_fit.nll_before == pytest.approx(0.8824536673, abs=1e-9)


def test_the_prediction_set_vectors():
    """Those for aps are of format 1, where it is not randomised."""
    policy = uq_cli.calibrate(Z, labels=LABELS, coverage=0.6, set_method="LAC").to_dict()
    assert policy["sets"]["threshold"] == pytest.approx(0.5776812017, abs=1e-9)
    aps = policy | {"sets": policy["sets"] | {"method": "aps", "threshold": 0.7261134991}}
    for each in (policy, aps):
        sets = [np.flatnonzero(row).tolist() for row in uq_cli.apply(each, Z)["set"]]
        assert sets == [[0], [0, 1], [1], [2]]


@pytest.mark.parametrize(("delta", "rank"), [(None, 96), ("5%", 99)])
def test_accept_id_needs_no_labels_and_never_interpolates(rng, delta, rank):
    data = {"logits": rng.normal(size=(100, 3)), "scores/far": rng.permutation(100) + 1}
    policy = uq_cli.calibrate(data, accept_id="95%", delta=delta, measure="far")
    assert (policy.ood.measure, policy.ood.threshold) == ("scores/far", rank)
    assert uq_cli.apply(policy, data).reached.accepted == rank


@pytest.mark.parametrize("members", [1, 3])
@pytest.mark.parametrize("truth", [0.05, 0.5, 3, 30])
def test_the_temperature_is_the_best_with_masked_classes_and_ignored_rows(rng, members, truth):
    logits = 2 * truth * (rng.normal(size=(300, 4)) + 0.2 * rng.normal(size=(members, 300, 4)))
    logits[:, ::3, 2] = -np.inf
    labels = (logits[0] / truth + rng.gumbel(size=(300, 4))).argmax(1)

    def nll(log_t):
        p = softmax(logits / np.exp(log_t), axis=-1).mean(0)
        return -np.log(p[np.arange(300), labels])[20:].mean()

    around = np.log(truth) + np.array([-1, 1])
    best = minimize_scalar(nll, bounds=around, method="bounded", options={"xatol": 1e-10})
    labels[:20] = [-1, -100] * 10
    policy = uq_cli.calibrate(logits, labels=labels, fit_temperature=True)
    assert policy.temperature == pytest.approx(np.exp(best.x), rel=1e-6)
    assert policy.temperature_fit.nll_after == pytest.approx(best.fun, abs=1e-12)


def test_no_temperature_beats_the_fitted_one_when_members_differ_in_scale(rng):
    """Such a loss has several minima. Some members also rule the label out."""
    tried = np.geomspace(0.01, 100, 2001)[:, None, None, None]
    for _ in range(25):
        truth = rng.normal(size=(30, 3))
        labels = (truth + rng.gumbel(size=truth.shape)).argmax(1)
        logits = 10 ** rng.uniform(-1.5, 1.5, (3, 1, 1)) * (truth + rng.normal(size=(3, 30, 3)))
        logits[0, :5, 0] = -np.inf
        options = {"fit_temperature": True, "axes": "mnk", "allow": "shuffled-members"}
        with warnings.catch_warnings(action="ignore", category=UqWarning):
            policy = uq_cli.calibrate(logits, labels=labels, **options)
        log_p = logsumexp(log_softmax(logits / tried, axis=-1), axis=1) - np.log(3)
        assert policy.temperature_fit.nll_after <= -log_p[:, range(30), labels].mean(1).max() + 1e-9


@pytest.mark.parametrize("members", [1, 2])
def test_a_temperature_at_its_bound_is_no_fit(rng, members):
    logits = rng.uniform(1, 2, (members, 30, 1)) * [1, 0]
    with pytest.raises(uq_cli.NotCertified, match="no temperature"):
        uq_cli.calibrate(logits, labels=np.ones(30, int), first_label=0, fit_temperature=True)


@pytest.mark.parametrize("gap", [1, 100])
def test_rows_that_are_all_right_get_the_confidence_of_laplaces_rule(gap):
    labels = np.arange(30) % 2
    policy = uq_cli.calibrate(gap * np.eye(2)[labels] - 7, labels=labels, fit_temperature=True)
    assert policy.temperature == pytest.approx(gap / np.log(31))
    assert policy.decide([gap, 0]).confidence == pytest.approx(31 / 32)
    fit = policy.temperature_fit
    assert (fit.nll_before, fit.nll_after) == pytest.approx(np.log1p([np.exp(-gap), 1 / 31]))


def test_a_label_that_is_ruled_out_does_not_hide_the_other_rows():
    probs = np.vstack([softmax(Z[0], axis=1), [1, 0, 0]])
    with pytest.warns(UqWarning, match="leaves out 1 row whose label has a probability of 0"):
        policy = uq_cli.calibrate({"probs": probs, "labels": [*LABELS, 1]}, fit_temperature=True)
    assert policy.temperature == pytest.approx(1.3338111664, abs=1e-6)


def test_a_loss_that_overflows_is_no_fit():
    logits = np.array([[1e308, -1e308], [1, 0], [0, 1]])
    with pytest.raises(uq_cli.NotCertified, match="no temperature"):
        uq_cli.calibrate(logits, labels=[1, 0, 1], fit_temperature=True)


def test_each_part_depends_on_its_own_rows_and_on_earlier_parts_alone(data):
    """Spoiling the rows of one part must leave the parts before it as they were."""
    before = numbers(uq_cli.calibrate(data, **EVERYTHING))
    parts = split_rows(Goals(**EVERYTHING), 900, np.random.default_rng(0))
    for number, rows in enumerate(parts.values()):
        logits = data["logits"].copy()
        logits[:, rows] *= 0.9
        after = numbers(uq_cli.calibrate(data | {"logits": logits}, **EVERYTHING))
        assert after[:number] == before[:number]
        assert after[number] != before[number]


def test_the_risk_is_that_of_the_rows_that_pass_both_checks(rng):
    """The risk score is noise, so only the OOD check finds the mistakes."""
    wrong = rng.random(3000) < 0.1
    data = {
        "logits": np.tile([2.0, 0], (3000, 1)),
        "labels": wrong.astype(int),
        "scores/noise": rng.random(3000),
        "scores/far": wrong + rng.random(3000),
    }
    with pytest.raises(uq_cli.NotCertified):
        uq_cli.calibrate(data, max_risk=0.02, measure="noise")
    policy = uq_cli.calibrate(
        data, max_risk=0.02, measure="noise", accept_id=0.8, ood_measure="far"
    )
    assert (policy.risk.threshold, policy.risk.wrong) == (np.inf, 0)


def test_how_the_outputs_are_saved_changes_nothing(data, save, plan, follow):
    expected = numbers(uq_cli.calibrate(data, **EVERYTHING))
    logits, labels = data.values()
    np.savez_compressed("zipped.npz", **data)
    members = [save(f"m{m}.h5", logits=logits[m], labels=labels) for m in range(2)]
    probs = {"probs": softmax(logits, axis=-1), "labels": labels}
    groups = {"logits": np.stack([logits / 3, logits]), "labels": labels, "axes": "gmnk"}
    follow(plan)
    for source, group in (("zipped.npz", None), (members, None), (probs, None), (groups, 1)):
        policy = uq_cli.calibrate(source, group=group, **EVERYTHING)
        assert numbers(policy) == pytest.approx(expected, rel=1e-6)


def test_the_temperature_is_the_same_beyond_memory(rng):
    logits = rng.normal(size=(3000, 40))
    data = {"logits": logits, "labels": (2 * logits + rng.gumbel(size=logits.shape)).argmax(1)}
    small, usual = (uq_cli.calibrate(data, fit_temperature=True, memory=m) for m in ("1MB", None))
    assert small == usual
    assert usual.temperature == pytest.approx(0.5, rel=0.1)


def test_ignored_and_masked_rows_change_nothing(data, rng):
    expected = numbers(uq_cli.calibrate(data, **EVERYTHING))
    places = rng.integers(900, size=90)
    logits = np.insert(data["logits"], places, 7.0, axis=1)
    ignored = {"logits": logits, "labels": np.insert(data["labels"], places, -100)}
    masked = {"logits": logits, "labels": np.insert(data["labels"], places, 3)}
    for source in (ignored, masked | {"mask": ignored["labels"] >= 0}):
        assert numbers(uq_cli.calibrate(source, **EVERYTHING)) == pytest.approx(expected)


def test_a_sample_gives_one_token_and_padding_none(rng):
    mask = np.arange(6) < rng.integers(1, 7, (100, 1))
    own = np.where(mask, np.arange(1.0, 101)[:, None], 1e9)
    logits = np.where(mask[..., None], rng.normal(size=(100, 6, 3)), np.nan)
    data = {"logits": logits, "mask": mask, "scores/own": own, "axes": "ntk"}
    policy = uq_cli.calibrate(data, accept_id=0.95, measure="own")
    assert (policy.ood.rows, policy.ood.threshold) == (100, 96)
    assert "one token or pixel drawn at random" in str(policy)


def test_a_dirichlet_has_its_own_default_scores(checkout):
    policy = uq_cli.calibrate("vi_edl/cifar10", group=2, max_risk=0.05, accept_id=0.95)
    assert (policy.ood.measure, policy.risk.measure) == ("vacuity", "msp")
    assert uq_cli.apply(policy, "vi_edl/cifar10").reached.accepted == (
        10_000 - policy.calibration.abstained
    )
    with pytest.raises(uq_cli.UqError, match=r"fitted on group 2.* --group 0.* other-group"):
        uq_cli.apply(policy, "vi_edl/cifar10", group=0)
    assert uq_cli.apply(policy, "vi_edl/cifar10", group=0, allow="other-group").reached.accepted


def test_the_promises_share_delta(data):
    policy = uq_cli.calibrate(data, delta=0.06, **EVERYTHING | {"coverage": 0.6})
    assert [p.delta for p in (policy.ood, policy.risk, policy.sets)] == pytest.approx([0.02] * 3)
    assert "With 98% confidence, at most 20% of rows that pass both checks" in str(policy)
    assert "With 94% confidence, all of these hold together." in str(policy)


def test_the_seed_is_recorded_and_decides_the_split(data):
    first, again, other = (uq_cli.calibrate(data, seed=s, **EVERYTHING) for s in (7, 7, 8))
    assert first.to_json() == again.to_json()
    assert json.loads(first.to_json())["calibration"]["seed"] == 7
    assert numbers(first) != numbers(other)


def test_doubtful_calibrations_warn(data):
    with pytest.warns(UqWarning, match="may reject nothing"):
        uq_cli.calibrate(data, accept_id=0.99, measure="variation_ratio")
    with pytest.warns(UqWarning, match="sets of abstained rows hold every class"):
        policy = uq_cli.calibrate(data, accept_id=0.95, coverage=0.99)
    assert policy.sets.threshold_abstained == np.inf


@pytest.mark.filterwarnings("ignore:.*undefined scores")
@pytest.mark.parametrize("goal", [{"accept_id": 0.9}, {"max_risk": 0.1}])
def test_an_undefined_score_is_not_certified(data, goal):
    with pytest.raises(uq_cli.NotCertified, match="undefined"):
        uq_cli.calibrate(data | {"scores/own": np.full(900, np.nan)}, measure="own", **goal)


@pytest.mark.parametrize(
    ("keyword", "reason"),
    [("scheduler", "cluster"), ("reduce", "each token"), ("rule", "one score"), ("rsik", "axes")],
)
def test_keywords_that_do_not_apply_are_refused(data, keyword, reason):
    policy = uq_cli.calibrate(data, accept_id=0.9)
    with pytest.raises(TypeError, match=f"'{keyword}'.*{reason}"):
        uq_cli.calibrate(data, accept_id=0.9, **{keyword: "mean"})
    with pytest.raises(TypeError, match=f"'{keyword}'.*{reason}"):
        uq_cli.apply(policy, data, **{keyword: "mean"})


def test_a_policy_on_mi_is_not_taken_over_by_a_saved_score_of_that_name(data):
    policy = uq_cli.calibrate(data, accept_id=0.9, measure="mi", seed=2**70, out="p.json")
    p = softmax(data["logits"], axis=-1)
    expected = entropy(p.mean(0), axis=-1) - entropy(p, axis=-1).mean(0)
    found = uq_cli.apply("p.json", data | {"scores/mi": np.zeros(900)})
    assert found["score"] == pytest.approx(expected)
    assert policy.ood.measure == "mi"


def test_only_the_chosen_group_is_scored_but_all_are_signed(rng, monkeypatch):
    data = {"logits": rng.normal(size=(3, 200, 4)), "axes": "gnk"}
    uq_cli.score(data, out="scores.npz")
    scored, formulas = [], Job.formulas

    def watched(job, backend, values, *more):
        scored.append(np.array(values))
        return formulas(job, backend, values, *more)

    monkeypatch.setattr(Job, "formulas", watched)
    policy = uq_cli.calibrate(data, accept_id=0.9, group=1)
    uq_cli.apply(policy, data)
    np.testing.assert_array_equal(np.concatenate(scored)[:, 0], np.tile(data["logits"][1], (2, 1)))
    with np.load("scores.npz") as file:
        assert policy.calibration.signature == file["signature"]
