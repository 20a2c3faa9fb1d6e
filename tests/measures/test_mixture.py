"""F-EDL's belief."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import uq_cli
from tests import oracle

Z = np.array([[2, -1, 0.5], [-0.5, 0.25, 1.5]])
VECTOR = {"alpha": np.exp(Z), "q": softmax(Z / 2, axis=1), "tau": np.logaddexp(0, [1, -1])}


def test_vector_and_defaults(save):
    scores = uq_cli.score(save("a.h5", **VECTOR))
    assert list(scores)[2:] == ["log_bayes_1", "log_excess_12", "log_total_12", "variance"]
    assert_allclose(scores["variance"], [0.040254308162, 0.061653705374], rtol=0, atol=1e-11)


@pytest.mark.slow
def test_matches_the_oracle(follow, plan, rng):
    follow(plan)
    spreads = np.repeat([0.5, 3, 12], 6)[:, None]
    alpha = np.exp(spreads * rng.uniform(-1, 1, (18, 4))) + np.arange(18)[:, None] % 2
    q, tau = softmax(spreads * rng.normal(size=(18, 4)), axis=1), rng.gamma(1, 5, 18)
    q[0], tau[1] = [0, 1, 0, 0], 0
    scores = uq_cli.score({"alpha": alpha, "q": q, "tau": tau}, measure="all", device="cpu")
    for row, sample in enumerate(zip(alpha, q, tau, strict=True)):
        exact = oracle.mixture(*sample)
        for name, value in exact.items():
            slack = 1e-9 * exact.get(name.split("_excess")[0] + "_excess_11", 0)
            assert_allclose(scores[name][row], value, 1e-8, slack, err_msg=f"{name} {row}")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"measure": "vacuity"}, "needs evidence or alpha"),
        ({}, {"measure": "spherical_excess_12"}, "no closed form"),
        ({"tau": [1, -1]}, {}, "negative tau .* in row 1"),
        ({"q": np.ones((2, 3))}, {}, "sum to 3"),
        ({"tau": [1]}, {}, "'tau' of shape"),
    ],
)
def test_refusals(change, options, message):
    with pytest.raises(uq_cli.UqError, match=message):
        uq_cli.score(VECTOR | change, **options)
