"""A Dirichlet's density over its three leading classes."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy.special import gammaln

from uq_cli.backend import HostArray, is_tensor, to_host
from uq_cli.report.figures.canvas import GREY, INK, canvas, literal, power_of_ten, styled
from uq_cli.spec import UqError

_CORNERS = np.array([[0.5, math.sqrt(3) / 2], [0, 0], [1, 0]])
# Powers of ten. The flat density is in the middle of a band.
_LEVELS = np.linspace(-2.05, 2.05, 42)
_STEPS = 160


def plot_simplex(
    alpha: ArrayLike,
    class_names: Sequence[object] | None = None,
    *,
    q: ArrayLike | None = None,
    tau: float = 0.0,
    title: str = "",
    ax: Axes | None = None,
    colorbar: bool = True,
) -> Figure:
    """Draw one sample's Dirichlet, over the three classes that it expects most.

    `alpha` has one value per class: the evidence plus the prior. `q` and `tau` make it F-EDL's
    mixture. The shading is the density of the three probabilities, rescaled to sum to 1, as a
    multiple of the flat density. Its scale is fixed, so panels can be compared. The dot is the
    mean. Give `ax` to draw in a figure of your own.

        >>> plot_simplex([41.0, 1.2, 6.5, 1.0], ["cat", "car", "dog", "ship"]).savefig("cat.pdf")
    """
    base = _vector("alpha", alpha)
    if len(base) < 3 or not base.all():
        raise UqError("a simplex needs an alpha above 0 for each of three or more classes.")
    chances = np.zeros(len(base)) if q is None else _vector("q", q)
    names = [f"class {k}" for k in range(len(base))] if class_names is None else class_names
    if not len(base) == len(chances) == len(names) or not 0 <= tau < math.inf:
        raise UqError(
            f"alpha has {len(base)} classes. Give as many class_names and q, and a tau from 0 up."
        )
    chances = chances / (chances.sum() or 1)
    centre = base + tau * chances
    top = np.argsort(-centre, kind="stable")[:3]

    # Closer together at the edges, where a confident model puts its mass.
    steps = (1 - np.cos(np.pi * (np.arange(_STEPS) + 0.5) / _STEPS)) / 2
    first, split = np.meshgrid(steps, steps)
    points = np.stack([first, (1 - first) * split, (1 - first) * (1 - split)], axis=-1)
    decades = (log_density(points, base[top], chances[top], tau) - math.log(2)) / math.log(10)
    x, y = np.moveaxis(points @ _CORNERS, -1, 0)

    if ax is None:
        with styled():
            ax = canvas(title)
    elif title:
        ax.set_title(literal(title, 44))
    shading = ax.contourf(x, y, np.clip(decades, -2, 2), _LEVELS, cmap="YlGnBu")
    ax.fill(*_CORNERS.T, fill=False, edgecolor=GREY, linewidth=0.8)
    mean = centre[top] / centre[top[0]]
    ax.plot(*(mean / mean.sum() @ _CORNERS), "o", color="#d55e00", mec="white", ms=6)
    for k, (left, up) in zip(top, _CORNERS, strict=True):
        text = f"{literal(str(names[k]), 16)}\n\N{GREEK SMALL LETTER ALPHA} = {centre[k]:.3g}"
        height, side = (up + 0.03, "bottom") if up else (-0.03, "top")
        ax.text(0.06 + 0.88 * left, height, text, ha="center", va=side, size=8.5, color=INK)
    ax.set(xlim=(-0.08, 1.08), ylim=(-0.16, 1.03), aspect="equal")
    ax.set_axis_off()
    figure = ax.figure.figure
    assert isinstance(figure, Figure)
    if colorbar:
        bar = figure.colorbar(shading, ax=ax, shrink=0.7, label="density / flat density")
        bar.set_ticks(range(-2, 3), labels=[power_of_ten(n) for n in range(-2, 3)])
    return figure


def log_density(points: HostArray, alpha: HostArray, q: HostArray, tau: float) -> HostArray:
    """Of three classes' probabilities, rescaled to sum to 1. `alpha` and `q` are those classes'.

    Under a Dirichlet they follow the Dirichlet of their own alphas. So under a mixture they
    follow a mixture, in which all the other classes' components are alike.
    """
    alphas = alpha + tau * np.eye(4, 3)
    with np.errstate(all="ignore"):
        weights = np.log(np.append(q, max(1 - q.sum(), 0)))
        scale = gammaln(alphas.sum(axis=1)) - gammaln(alphas).sum(axis=1)
        terms = np.log(points) @ (alphas - 1).T + scale + weights
        return np.asarray(np.logaddexp.reduce(np.where(np.isnan(terms), -np.inf, terms), axis=-1))


def _vector(name: str, values: ArrayLike) -> HostArray:
    vector = np.asarray(to_host(values) if is_tensor(values) else values, dtype=np.float64)
    if vector.ndim != 1 or not np.all(np.isfinite(vector) & (vector >= 0)):
        raise UqError(
            f"{name} has shape {vector.shape}. Give one sample: a finite value for each class, "
            "none below 0."
        )
    return vector
