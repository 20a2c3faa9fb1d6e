"""The evidential losses. Each gives one value per sample, in float64, since the KL's terms cancel.

`evidence` is (samples, classes) and not negative, `labels` are class numbers, and
alpha = evidence + prior. `beta` weighs the KL term; to warm it up, pass a beta that grows.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from uq_cli.nn.mps import needs_float64

Prior: TypeAlias = float | Sequence[float] | Tensor  # One number, or one per class.


@needs_float64
def vi_edl_loss(evidence: Tensor, labels: Tensor, *, beta: float = 0.5, prior: Prior = 1) -> Tensor:
    """The expected squared error, and a KL term over all classes, the true one included."""
    alpha, prior = _with_prior(evidence, prior)
    error = expected_squared_error(alpha, labels).sum(1)
    return error + beta * dirichlet_kl(alpha, prior) if beta else error


@needs_float64
def edl_loss(evidence: Tensor, labels: Tensor, *, beta: float = 1, prior: Prior = 1) -> Tensor:
    """Sensoy et al. (2018): the expected squared error, and a KL term without the true class."""
    alpha, prior = _with_prior(evidence, prior)
    penalty = _wrong_class_penalty(alpha, labels, beta, prior)
    return expected_squared_error(alpha, labels).sum(1) + penalty


@needs_float64
def i_edl_loss(
    evidence: Tensor, labels: Tensor, *, beta: float = 1, prior: Prior = 1, fisher: float = 0.05
) -> Tensor:
    """Deng et al. (2023): EDL's error weighted by Fisher information. It can be negative."""
    alpha, prior = _with_prior(evidence, prior)
    per_class, whole = alpha.polygamma(1), alpha.sum(1).polygamma(1)
    log_determinant = per_class.log().sum(1) + (-whole * per_class.reciprocal().sum(1)).log1p()
    error = (per_class * expected_squared_error(alpha, labels)).sum(1)
    penalty = _wrong_class_penalty(alpha, labels, beta, prior)
    return error - fisher * log_determinant + penalty


@needs_float64
def r_edl_loss(evidence: Tensor, labels: Tensor, *, beta: float = 1, prior: Prior = 0.1) -> Tensor:
    """Chen et al. (2024): EDL with a small prior, and the error of the mean alone."""
    alpha, prior = _with_prior(evidence, prior)
    penalty = _wrong_class_penalty(alpha, labels, beta, prior)
    return squared_error(alpha / alpha.sum(1, keepdim=True), labels).sum(1) + penalty


def re_edl_loss(evidence: Tensor, labels: Tensor, *, prior: Prior = 0.8) -> Tensor:
    """Chen et al. (2025): R-EDL without the KL term."""
    return r_edl_loss(evidence, labels, beta=0, prior=prior)


@needs_float64
def f_edl_loss(alpha: Tensor, q: Tensor, tau: Tensor, labels: Tensor) -> Tensor:
    """Yoon and Kim (2025): with chance q_k, alpha has `tau`, one per sample, added to class k."""
    alpha, q, tau = alpha.double(), q.double(), tau.double().reshape(-1, 1)
    strength = alpha.sum(1, keepdim=True) + tau
    mean = (alpha + tau * q) / strength
    variance = (mean * (1 - mean) + tau.square() * q * (1 - q) / strength) / (strength + 1)
    return (squared_error(mean, labels) + variance + squared_error(q, labels)).sum(1)


@needs_float64
def natpn_loss(evidence: Tensor, labels: Tensor, *, entropy_weight: float = 1e-5) -> Tensor:
    """Charpentier et al. (2022): the expected log loss, less some of the Dirichlet's entropy."""
    alpha = evidence.double() + 1
    log_loss = alpha.sum(1).digamma() - alpha.gather(1, labels[:, None])[:, 0].digamma()
    return log_loss - entropy_weight * _entropy(alpha)


@needs_float64
def dirichlet_kl(alpha: Tensor, prior: Prior) -> Tensor:
    """KL(Dirichlet(alpha), Dirichlet(prior)), one per sample."""
    alpha, prior = alpha.double(), _per_class(prior, alpha)
    strength = alpha.sum(1, keepdim=True)
    per_class = (
        prior.lgamma() - alpha.lgamma() + (alpha - prior) * (alpha.digamma() - strength.digamma())
    )
    return strength[:, 0].lgamma() - prior.sum().lgamma() + per_class.sum(1)


def expected_squared_error(alpha: Tensor, labels: Tensor) -> Tensor:
    """E (y - p)^2 per sample and class, with y one-hot and p drawn from Dirichlet(alpha)."""
    strength = alpha.sum(1, keepdim=True)
    mean = alpha / strength
    return squared_error(mean, labels) + mean * (1 - mean) / (strength + 1)


def squared_error(probs: Tensor, labels: Tensor) -> Tensor:
    """(y - p)^2 per sample and class, with y one-hot."""
    return (probs - probs.new_zeros(probs.shape).scatter_(1, labels[:, None], 1.0)).square()


def _per_class(prior: Prior, like: Tensor) -> Tensor:
    return torch.as_tensor(prior, dtype=torch.float64, device=like.device).expand(like.shape[1])


def _with_prior(evidence: Tensor, prior: Prior) -> tuple[Tensor, Tensor]:
    """alpha, and the prior of each class."""
    prior = _per_class(prior, evidence)
    return evidence.double() + prior, prior


def _wrong_class_penalty(
    alpha: Tensor, labels: Tensor, beta: float, prior: Tensor
) -> Tensor | float:
    if not beta:
        return 0.0
    return beta * dirichlet_kl(alpha.scatter(1, labels[:, None], prior[labels, None]), prior)


def _entropy(alpha: Tensor) -> Tensor:
    """Of a Dirichlet. Where the exact form would cancel, that of its normal approximation."""
    strength, classes = alpha.sum(1), alpha.shape[1]
    exact = (alpha.lgamma() - (alpha - 1) * alpha.digamma()).sum(1)
    exact = exact - strength.lgamma() + (strength - classes) * strength.digamma()
    normal = (classes - 1) / 2 * (1 + math.log(2 * math.pi)) + alpha.log().sum(1) / 2
    return torch.where(strength < 1e4, exact, normal - (classes - 0.5) * strength.log())
