"""Ensembles, on every back end: published vectors, the oracle, and identities."""

import functools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests import oracle
from uq_cli.measures.rules import RULES
from uq_cli.spec import Costs

INF = math.inf
LOGITS = [[[2, 0, -1], [0.5, 1, -2], [3, -1, 0]]]
COLUMNS = ("bayes_1", "bayes_2", "bayes_3", "excess_12", "excess_21", "excess_31", "excess_32")
VECTORS = """
log 1 0.5254831212 0.7119729135 0.5750368561 0.1864897923 0.2627803577 0.2156606619 0.04014861551
log 2 0.8721647663 0.9433290477 0.9285037868 .07116428136 .07842838048 .07547146312 .002878186121
brier 1 0.2982269228 0.42658515 0.42658515 0.1283582273 0.1283582273 0.1283582273 0
spherical 1 .1677196501 .2427583939 .3007888249 .07503874387 .07544836087 .070672695 .004409687636
zero_one 1 0.2054056058 0.2845911658 none 0.07918555996 0.1567927313 none none
neg_log 1 -5.906993492 -4.971196608 -6.436716437 0.9357968846 3.901869643 1.099581478 0.9160534506
"""


@pytest.mark.parametrize("line", VECTORS.strip().splitlines(), ids=lambda line: line[:11])
def test_risk_vectors(measure, line):
    rule, temperature, *values = line.split()
    scores = measure(LOGITS, temperature=float(temperature))
    exact = oracle.ensemble(LOGITS[0], float(temperature))
    for column, value in zip(COLUMNS, values, strict=True):
        name = f"{rule}_{column}"
        if value == "none":
            assert name not in scores
        else:
            assert_allclose([scores[name][0], exact[name]], float(value), rtol=1e-9, err_msg=name)


@pytest.mark.parametrize(
    ("temperature", "energies"),
    [(1, [-2.031114947, -2.246775609]), (2, [-2.825614862, -2.976557788])],
)
def test_energy_vectors(measure, temperature, energies):
    scores = measure(LOGITS, temperature=temperature)
    assert_allclose([*scores["energy_of_mean"], *scores["mean_energy"]], energies, rtol=1e-9)


def test_confident_vector(measure):
    scores = measure([[[40, 0, -1], [42, 1, -2]]])
    for name, value in {
        "log_bayes_1": 1.544830689e-16,
        "log_excess_12": 7.344066974e-19,
        "brier_excess_12": 6.702656013e-36,
        "spherical_excess_12": 1.177149462e-36,
        "zero_one_bayes_2": 3.725964978e-18,
    }.items():
        assert_allclose(scores[name], value, rtol=1e-9, err_msg=name)


def test_baseline_vectors(measure):
    first = [[2, 0, 0], [1, 1, 0], [0, 3, 1], [0, 0, 2]]
    second = [[2, 1, 0], [1, 1, 0], [2, 1, 0], [-1, 0, 1]]
    scores = measure(np.stack([first, second], axis=1))
    for name, values in {
        "zero_one_bayes_2": [0.2738865010, 0.5776812017, 0.4557383972, 0.2738865010],
        "margin": [0.4495042260, 1, 0.8093639082, 0.4495042260],
        "max_logit": [-2, -1, -2, -1.5],
        "variation_ratio": [0, 0, 0.5, 0],
        "energy_of_mean": [-2.3063557122, -1.8619948041, -2.4643687841, -1.8063557122],
        "gen": [2.4599116468, 2.5530616685, 2.5201144661, 2.4599116468],
    }.items():
        assert_allclose(scores[name], values, rtol=0, atol=1e-9, err_msg=name)


@functools.cache
def hard_cases(members, classes):
    """Gaps up to 100 and members from 0.01 apart, in the arrangements that cancel."""
    rng = np.random.default_rng([members, classes])
    rows = []
    for gap in (1, 10, 30, 100):
        for spread in (0.01, 1):
            base = -gap * rng.uniform(0.6, 0.95, classes)
            noise = spread * rng.integers(-2, 3, (members, classes))
            noise[-1, -1] = 3 * spread
            base[0] = 0
            rows.append(base + noise)  # confident
            rows.append(base + noise * (np.arange(members) == members - 1)[:, None])  # one strays
            base[1] = -0.3 if classes > 2 else base[1]
            rows.append(base + noise * (np.arange(classes) == classes - 1))  # only the tail differs
        rows.append(rng.uniform(-gap, 0, (members, classes)))  # confident, in different classes
        rows.append(gap * rng.integers(0, 2, (members, classes)))  # ties
    logits = np.array([row[:, rng.permutation(classes)] for row in rows]) + 7
    return logits, [oracle.ensemble(row) for row in logits]


def assert_meets_contract(scores, exact):
    assert scores.keys() == exact[0].keys()
    for name, found in scores.items():
        rule = next((rule for rule in RULES if name.startswith(rule)), None)
        wanted = np.array([row[name] for row in exact])
        slack = np.array([1e-9 * row[f"{rule}_excess_11"] if rule else 1e-13 for row in exact])
        wrong = ~(np.abs(found - wanted) <= 1e-6 * np.abs(wanted) + slack)
        assert not wrong.any(), (name, np.flatnonzero(wrong), found[wrong], wanted[wrong])


LARGE = [pytest.param(*shape, marks=pytest.mark.slow) for shape in [(5, 10), (20, 4)]]


@pytest.mark.parametrize(("members", "classes"), [(1, 3), (2, 2), (3, 3), *LARGE])
def test_accuracy_contract(measure, members, classes):
    logits, exact = hard_cases(members, classes)
    assert_meets_contract(measure(logits), exact)


@pytest.mark.parametrize("temperature", [0.3, 2.5])
@pytest.mark.slow
def test_temperature_and_many_classes(measure, rng, temperature):
    logits = rng.normal(0, 4, (1, 2, 130))
    exact = [oracle.ensemble(logits[0], temperature)]
    assert_meets_contract(measure(logits, temperature=temperature), exact)


@pytest.mark.parametrize("seed", range(4))
def test_masked_classes_follow_the_definitions(measure, seed):
    logits = np.random.default_rng(seed).normal(0, 3, (3, 5))
    logits[:, 4] = logits[seed % 3, seed] = -INF
    scores = measure(logits[None])
    exact = oracle.ensemble(logits, rules=("log", "brier", "spherical", "zero_one"))
    assert exact["log_excess_11"] == INF
    for name, value in exact.items():
        assert_allclose(scores[name], value, rtol=1e-9, atol=1e-16, err_msg=name)


def test_mean_logits_that_differ_only_by_rounding_have_no_top_logit(measure, rng):
    rotations = [[np.roll(row, m) for m in range(5)] for row in rng.normal(0, 3, (50, 5))]
    assert not measure(rotations, only="pnorm_logit")["pnorm_logit"].any()


def test_neg_log_with_a_class_that_one_member_masks(measure):
    # The limit of a very low logit, where that limit is finite.
    near = oracle.ensemble([[1, 0, -100], [0, 2, 1]], rules=["neg_log"])
    scores = measure([[[1, 0, -INF], [0, 2, 1]]], only="neg_log")
    for name in ("bayes_2", "total_12", "total_32"):
        assert_allclose(scores[f"neg_log_{name}"], near[f"neg_log_{name}"], rtol=1e-12)
    for name in ("bayes_1", "bayes_3", "total_31"):
        assert scores[f"neg_log_{name}"] == -INF
    for name in ("excess_11", "excess_12", "excess_21", "excess_31", "total_11", "total_23"):
        assert scores[f"neg_log_{name}"] == INF


def test_members_that_share_no_class(measure):
    scores = measure([[[0, -INF], [-INF, 0]]])
    assert_allclose(scores["log_excess_12"], math.log(2))
    for name in ("log_excess_11", "log_excess_21", "log_total_11", "energy_of_mean", "max_logit"):
        assert scores[name] == INF
    undefined = {name for name, value in scores.items() if np.isnan(value)}
    centres = {n for n in scores if n.startswith(("log", "neg_log")) and "3" in n}
    assert undefined == centres | {"pnorm_logit"}


def test_a_probability_that_underflows_is_not_zero(measure):
    assert measure([[[0, -2000], [0, -INF]]])["log_excess_11"] == INF
    assert_allclose(measure([[[0, -2000], [-2000, 0]]])["log_excess_11"], 1000)


@pytest.mark.parametrize("scale", [1e3, 1e30, 1e300, 1.7e308])
@pytest.mark.parametrize("temperature", [1e-3, 1, 1e3])
def test_finite_logits_give_no_nan(measure, rng, scale, temperature):
    logits = scale * np.concatenate(
        [rng.uniform(-1, 1, (30, 3, 4)), rng.integers(-1, 2, (30, 3, 4))]
    )
    for name, scores in measure(logits, temperature=temperature).items():
        assert not np.isnan(scores).any(), name
        assert "excess" not in name or (scores >= 0).all(), name


@pytest.mark.parametrize("members", [1, 3, 7])
def test_agreeing_members_have_no_excess(measure, rng, members):
    logits = rng.normal(0, 8, (40, 1, 6))
    logits[::5, :, 2] = -INF
    scores = measure(np.repeat(logits, members, axis=1))
    for name, values in scores.items():
        if "excess" in name:
            assert not values.any(), name
            assert not np.signbit(values).any(), name
        elif "bayes" in name or "total" in name:
            rule = name.split("_bayes")[0].split("_total")[0]
            assert_array_equal(values, scores[f"{rule}_bayes_2"], err_msg=name)


@pytest.mark.parametrize(
    ("rule", "kind"),
    [(rule, "logits") for rule in RULES] + [(r, "evidence") for r in RULES if RULES[r].dirichlet],
)
def test_identities(measure, rng, rule, kind):
    values = rng.normal(0, 3, (60, 4, 5)) if kind == "logits" else rng.gamma(1, 5, (60, 5))
    costs = Costs(tuple(map(tuple, rng.random((5, 5))))) if rule == "cost" else None
    found = measure(values, kind, only=rule, costs=costs)
    scores = {name.removeprefix(f"{rule}_"): column for name, column in found.items()}
    for i in RULES[rule].indices:
        assert_array_equal(scores[f"total_1{i}"], scores[f"total_2{i}"])
        if i > 1:
            assert_array_equal(scores[f"total_{i}{i}"], scores[f"bayes_{i}"])
            assert not scores[f"excess_{i}{i}"].any()
        for j in RULES[rule].indices:
            excess = scores[f"excess_{i}{j}"]
            assert (excess >= 0).all()
            assert_allclose(scores[f"total_{i}{j}"], scores[f"bayes_{i}"] + excess, rtol=1e-11)
    if rule == "brier":
        for name in ("excess_21", "excess_31", "excess_13"):
            assert_array_equal(scores[name], scores["excess_12"])


def test_energy_and_covariance_identities(measure, rng):
    logits = rng.normal(0, 3, (50, 4, 5))
    scores, z = measure(logits, temperature=2), logits / 2
    assert_allclose(2 * scores["log_excess_31"], scores["energy_of_mean"] - scores["mean_energy"])
    p = np.exp(z) / np.exp(z).sum(-1, keepdims=True)
    assert_allclose(scores["log_excess_11"], ((p * z).mean(1) - p.mean(1) * z.mean(1)).sum(-1))


@pytest.mark.parametrize("seed", range(5))
def test_order_and_shifts_change_only_rounding(measure, seed):
    rng = np.random.default_rng(seed)
    members, classes = rng.integers(2, 9, size=2)
    logits = rng.normal(0, 1 + 2 * seed, (30, members, classes))
    scores = measure(logits)
    shuffled = measure(logits[:, rng.permutation(members)][:, :, rng.permutation(classes)])
    shifted = measure(logits + rng.normal(0, 50, (30, members, 1)))
    for name, values in scores.items():
        assert_allclose(shuffled[name], values, rtol=1e-9, atol=1e-25, err_msg=name)
        if "energy" not in name and name != "max_logit":
            assert_allclose(shifted[name], values, rtol=1e-8, atol=1e-25, err_msg=name)
