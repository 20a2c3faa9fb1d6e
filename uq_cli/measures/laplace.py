"""A Laplace approximation of a network's last layer, and draws from it.

With x = (features, 1), the precision of the weights is taken as A kron B + tau I, where A is the
mean of x x' over the reference and B the sum of diag(p) - p p' (Ritter et al., 2018). That Hessian
has no labels in it.
"""

import numpy as np

from uq_cli.backend import HostArray, logsumexp
from uq_cli.measures.detectors.head import head_of
from uq_cli.measures.detectors.reference import ReferenceRows, matrix


def bytes_needed(width: int, classes: int, pairs: int, groups: int) -> int:
    """For every group's draws, and the matrices that one fit holds at a time."""
    return 8 * (groups * pairs * (width + 1) * classes + 4 * (width + 1) ** 2 + 4 * classes**2)


def draw_changes(rows: ReferenceRows, pairs: int, precision: float | None, seed: int) -> HostArray:
    """Changes to the head, as (width + 1, pairs, classes). The last row changes the bias.

    Without a `precision`, the prior is as wide as the weights themselves. The marginal likelihood
    would choose a wider one, which can raise the NLL eightfold.
    """
    head = head_of(rows)
    weights = _centred(np.vstack([head.weight.T, head.bias]))
    tau = precision or weights.size / np.vdot(weights, weights)
    (a, u), (b, v) = np.linalg.eigh(_input_factor(rows)), np.linalg.eigh(_class_factor(rows))
    spread = 1 / np.sqrt(np.outer(a.clip(0), b.clip(0)) + tau)
    rng, changes = np.random.default_rng(seed), np.empty((len(a), pairs, len(b)))
    for pair in range(pairs):
        # Rotating the noise leaves it standard normal. It makes the draw the same whichever
        # eigenvectors a machine's LAPACK picks.
        noise = u.T @ rng.standard_normal(spread.shape) @ v
        changes[:, pair] = _centred(u @ (noise * spread) @ v.T)
    return changes


def member_logits(changes: HostArray, features: HostArray, logits: HostArray) -> HostArray:
    """(rows, 2 * pairs, classes). Each change is added and subtracted, which keeps the mean."""
    moved = features @ changes[:-1].reshape(len(changes) - 1, -1)
    moved = moved.reshape(len(features), *changes.shape[1:]) + changes[-1]
    members = np.empty((len(features), 2 * moved.shape[1], moved.shape[2]))
    np.add(logits[:, None], moved, out=members[:, ::2])
    np.subtract(logits[:, None], moved, out=members[:, 1::2])
    return members


def _centred(weights: HostArray) -> HostArray:
    """Less the mean over the classes, which no probability depends on."""
    return np.asarray(weights - weights.mean(axis=1, keepdims=True))


def _input_factor(rows: ReferenceRows) -> HostArray:
    _, (mean,), covariance = rows.overall()
    factor = np.outer(np.append(mean, 1), np.append(mean, 1))
    factor[:-1, :-1] += covariance
    return factor


def _class_factor(rows: ReferenceRows) -> HostArray:
    products = matrix(rows.classes, rows.classes, "classes")
    for logits in rows.logits():
        probs = np.exp(logits - logsumexp(np, logits, axis=1)[:, None])
        products += probs.T @ probs
    # p - p^2 as p times the other classes' sum, which does not cancel on confident rows.
    np.fill_diagonal(products, 0)
    return np.asarray(np.diag(products.sum(axis=1)) - products)
