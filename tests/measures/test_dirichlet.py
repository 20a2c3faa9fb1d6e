"""Dirichlets, on every back end."""

import functools
import math

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests import oracle

INTEGRALS = ("spherical", "zero_one")


def test_vectors(measure):
    scores = measure([[5, 2.5, 1.5]], "evidence")
    for name, value in {
        "vacuity": 0.25,
        "log_bayes_1": 0.9546911921,
        "log_bayes_3": 1.0137716952,
        "log_excess_12": 0.0780526215,
        "log_excess_31": 0.0873587791,
        "brier_excess_12": 0.0478098291,
        "zero_one_bayes_1": 0.4639887463,
        "zero_one_total_11": 0.5581426765,
        "neg_log_total_11": -2.9044429791,
        "differential_entropy": -1.5884194152,
        "dissonance": 0.4583333333,
    }.items():
        assert_allclose(scores[name], value, rtol=0, atol=1e-9, err_msg=name)
    for name, value in {"bayes_1": 0.3494, "excess_11": 0.0683, "excess_31": 0.0326}.items():
        assert_allclose(scores[f"spherical_{name}"], value, rtol=0, atol=1e-4, err_msg=name)
    for name, values in measure([[6, 3.5, 2.5]], "alpha").items():
        assert_allclose(values, scores[name], rtol=1e-14, err_msg=name)


@functools.cache
def closed_cases(prior):
    rng = np.random.default_rng(1)
    rows = [scale * rng.uniform(0.1, 1, 4) for scale in (1e-20, 1e-6, 1, 15, 1e3, 1e8, 1e12)]
    rows += [[top, 0.3, 0.01, 2] for top in (1, 1e4, 1e12, 1e30)]
    rows += [[0, 0, 0, 0], [9, 0, 0, 0], [3, 3, 0, 0]]
    return rows, [oracle.dirichlet(row, prior) for row in rows]


@pytest.mark.parametrize("prior", [1e-3, 0.1, 1.0, 2.5])
def test_closed_forms_match_the_oracle(measure, prior):
    rows, exact = closed_cases(prior)
    scores = measure(rows, "evidence", prior=prior)
    for row, wanted in enumerate(exact):
        for name, value in wanted.items():
            rule = name.split("_excess")[0]
            slack = 1e-12 * wanted.get(f"{rule}_excess_11", 0)
            assert_allclose(scores[name][row], value, 1e-9, slack, err_msg=f"{name} {rows[row]}")


def assert_integrals(scores, exact):
    for name, value in exact.items():
        if name.startswith("zero_one"):
            assert_allclose(scores[name], value, rtol=0, atol=1e-7, err_msg=name)
        else:
            slack = 1e-8 * exact["spherical_excess_11"]
            assert_allclose(scores[name], value, rtol=1e-3, atol=slack, err_msg=name)


beta = functools.cache(oracle.beta)
PAIRS = [(1e-3, 2e-3), (0.1, 0.1), (0.5, 0.02), (1, 1), (2, 7), (30, 1), (1e4, 0.01), (480, 500)]
PAIRS += [(1.9e5, 1.899e5), (1.9e5, 3), (2.1e5, 1e5), (3e5, 0.1), (1e10, 1.00001e10)]


@pytest.mark.parametrize("alpha", PAIRS, ids=str)
@pytest.mark.slow
def test_integrals_of_two_classes(measure, alpha):
    assert_integrals(measure([alpha], "alpha"), beta(*alpha))


@functools.cache
@mp.workdps(20)
def expected_maximum(a, classes):
    """E max p for equal alphas."""
    cuts = [0, *(a + mp.sqrt(a + 1) * x for x in (0, 1, 2, 3, 4, 6, 10, 60))]
    below = functools.partial(mp.gammainc, a, 0, regularized=True)
    return float(mp.quad(lambda x: 1 - below(x) ** classes, cuts) / (a * classes))


@pytest.mark.parametrize(("a", "classes"), [(1, 10), (0.05, 100), (1, 1000), (40, 1000)])
@pytest.mark.slow
def test_zero_one_with_many_classes(measure, a, classes):
    scores = measure([[a] * classes], "alpha", only="zero_one")
    assert_allclose(scores["zero_one_bayes_1"], 1 - expected_maximum(a, classes), 0, 1e-8)


@pytest.mark.parametrize(
    "alpha", [[0.2, 0.1, 0.4], [9, 1, 1, 2, 5, 1.5], [1.3, *[1] * 29]], ids=str
)
@pytest.mark.slow
def test_integrals_against_draws(measure, rng, alpha):
    p = rng.dirichlet(alpha, 400_000)
    m, lengths = np.divide(alpha, sum(alpha)), np.linalg.norm(p, axis=1)
    scores = measure([alpha], "alpha")
    for name, draws in {
        "zero_one_bayes_1": 1 - p.max(1),
        "zero_one_total_11": 1 - m[p.argmax(1)],
        "spherical_bayes_1": 1 - lengths,
        "spherical_total_11": 1 - p @ m / lengths,
    }.items():
        assert abs(scores[name][0] - draws.mean()) < 4 * draws.std() / math.sqrt(len(p)), name


@pytest.mark.parametrize("classes", [3, 10, 1000])
@pytest.mark.parametrize("least", [1e-7, 0.9])
def test_quadrature_meets_the_expansion_that_replaces_it(measure, rng, classes, least):
    shape = np.append(1, least ** rng.uniform(0.1, 1, classes - 1))
    scores = measure(np.outer([199_999.99, 200_000.01], shape), "alpha", only="spherical")
    for name, (below, above) in scores.items():
        assert_allclose(below, above, 1e-3, 1e-8 * scores["spherical_excess_11"][0], err_msg=name)


def test_neg_log_diverges_at_alpha_one(measure):
    scores = measure([[3, 0, 1]], "evidence", only="neg_log")
    for name, values in scores.items():
        if "3" in name:
            assert np.isnan(values), name
        elif name.endswith(("11", "21")):
            assert values == math.inf, name
        else:
            assert np.isfinite(values), name


@pytest.mark.parametrize("exponent", [8, 40, 300])
def test_any_alpha_gives_a_score(measure, rng, exponent):
    scores = measure(10 ** rng.uniform(-exponent, exponent, (40, 3)), "alpha")
    for name, values in scores.items():
        if name != "dissonance" and not (name.startswith("neg_log") and "3" in name):
            assert not np.isnan(values).any(), name
        if name.startswith((*INTEGRALS, "brier_bayes")):
            assert ((values >= 0) & (values <= 1 + 1e-6)).all(), name


def test_equal_strengths_tie(measure, rng):
    scores = measure(rng.multinomial(20, [0.5, 0.3, 0.2], 50), "evidence", only="log_excess_11")
    assert_array_equal(scores["log_excess_11"], 2 / 23)


def test_class_order_changes_only_rounding(measure, rng):
    evidence = rng.gamma(1, 8, (20, 6))
    scores, shuffled = measure(evidence, "evidence"), measure(evidence[:, ::-1].copy(), "evidence")
    for name, values in scores.items():
        assert_allclose(shuffled[name], values, rtol=1e-9, err_msg=name)


def test_dissonance_needs_alpha_above_the_prior(measure):
    scores = measure([[0.1, 5, 5], np.float32([0.7, 2.7, 2.7])], "alpha", prior=0.7, only="diss")
    assert_allclose(scores["dissonance"], [math.nan, 4 / 6.1], rtol=1e-6)
