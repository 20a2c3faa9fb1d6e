from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

from uq_cli import UqError, plot_simplex
from uq_cli.report.figures.simplex import log_density


@pytest.mark.parametrize("alpha", [[1, 1, 1], [0.2, 3, 40], [900, 2, 1]])
def test_the_density_is_the_dirichlets(rng, alpha):
    points = rng.dirichlet([1, 1, 1], 20)
    found = log_density(points, np.array(alpha, float), np.zeros(3), 0)
    assert_allclose(found, stats.dirichlet.logpdf(points.T, alpha), rtol=1e-10)


def test_a_mixtures_density_matches_its_draws(rng):
    alpha, q, tau = np.array([3, 2, 1.5, 1, 2]), np.array([0.4, 0.1, 0.2, 0.2, 0.1]), 6
    draws = rng.gamma(alpha + tau * np.eye(5)[rng.choice(5, 100_000, p=q)])[:, :3]
    draws /= draws.sum(axis=1, keepdims=True)
    even = rng.dirichlet([1, 1, 1], 100_000)
    weights = np.exp(log_density(even, alpha[:3], q[:3], tau)) / 2
    for power in (0, 1, 2):
        assert_allclose(weights @ even**power / len(even), np.mean(draws**power, 0), rtol=0.02)


def test_it_draws_the_leading_classes_in_a_figure_of_the_callers():
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert plot_simplex([2, 1, 12, 6], list("abcd"), ax=right, colorbar=False) is figure
    assert [text.get_text()[0] for text in right.texts] == ["c", "d", "a"]
    assert_allclose(right.lines[0].get_xydata(), [[0.6 / 2 + 0.1, 0.6 * 3**0.5 / 2]])
    densest = next(path for path in right.collections[0].get_paths()[::-1] if len(path.vertices))
    assert densest.contains_point((11 / 17 / 2 + 1 / 17, 11 / 17 * 3**0.5 / 2))  # The mode.
    assert not left.has_data()


@pytest.mark.parametrize("alpha", [[1, 2], [1, 0, 2], [1, np.nan, 2], [[1, 2, 3]], [1, 2, 3, 4]])
def test_what_is_not_one_dirichlet_is_refused(alpha):
    with pytest.raises(UqError, match="alpha"):
        plot_simplex(alpha, ["a", "b", "c"])


def test_the_figure_can_be_saved():
    plot_simplex([41.0, 1.2, 6.5, 1.0], ["cat", "car", "dog", "ship"]).savefig("cat.pdf")
    assert Path("cat.pdf").read_bytes().startswith(b"%PDF")
