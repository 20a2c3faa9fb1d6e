"""The methods with softplus evidence, which differ only in their losses and defaults."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from uq_cli.nn import CosineHead, edl_loss, i_edl_loss, r_edl_loss, re_edl_loss, vi_edl_loss
from uq_cli.spec import warn
from uq_cli.train.methods.method import Method, Outputs
from uq_cli.train.settings import Objective

HEADS = ("cosine", "linear")
_LARGE_SCALE = 20  # Up to here the scale need not move far.
COLLAPSE_LIMIT = 10  # Evidence collapses when beta times the number of classes exceeds this.


class Evidential(Method):
    defaults = {"head": "linear", "prior": 1.0}
    prior: Tensor

    def __init__(self, features: int, classes: int, objective: Objective) -> None:
        super().__init__(features, classes, objective)
        self.head: CosineHead | nn.Linear
        if objective.head == "cosine":
            assert objective.scale is not None
            assert objective.margin is not None
            self.head = CosineHead(features, classes, objective.scale, objective.margin)
        else:
            self.head = nn.Linear(features, classes)
        prior = torch.tensor(objective.prior, dtype=torch.float64)
        self.register_buffer("prior", prior, persistent=False)

    def forward(self, features: Tensor) -> Outputs:
        return {"evidence": functional.softplus(self.head(features))}

    def alpha(self, outputs: Outputs) -> Tensor:
        return outputs["evidence"].double() + self.prior

    def predict(self, outputs: Outputs) -> Tensor:
        return self.alpha(outputs).argmax(1)

    def own_rate(self, parameter: Tensor) -> float | None:
        """A large scale learns in steps of 1% of its start.

        Steps of --lr would leave it where it began. The KL term would then lower the evidence
        through the cosines, and push whole classes to where softplus has no gradient.
        """
        start = self.objective.scale or 0.0
        return start / 100 if start > _LARGE_SCALE and parameter is self.head.scale else None

    def beta(self, epoch: int) -> float:
        """The KL term's weight in this epoch: beta * min(1, epoch / warmup)."""
        beta, warmup = self.objective.beta or 0.0, self.objective.warmup
        return beta * (min(1.0, epoch / warmup) if warmup else 1.0)


class ViEdl(Evidential):
    """A cosine head, and a KL term over all classes, the true one included."""

    name = "vi-edl"
    defaults = {"head": "cosine", "beta": 0.5, "prior": 1.0, "warmup": 20}
    defaults_by_dataset = {"bloodmnist": {"beta": 0.1}}
    least_prior = 1.0

    @classmethod
    def advice(cls, objective: Objective, classes: int) -> str | None:
        if not objective.beta:
            return None
        if objective.beta * classes <= COLLAPSE_LIMIT:
            return "VI-EDL's confidence is low by design: its probabilities need a temperature."
        warn(
            f"beta {objective.beta:g} times {classes} classes is over {COLLAPSE_LIMIT}, so the "
            f"evidence will collapse to nearly nothing. Try --beta {1 / classes:.2g}."
        )
        return None

    def loss(self, outputs: Outputs, labels: Tensor, epoch: int) -> Tensor:
        return vi_edl_loss(outputs["evidence"], labels, beta=self.beta(epoch), prior=self.prior)


class Edl(Evidential):
    """Sensoy et al. (2018): the KL term leaves out the true class."""

    name = "edl"
    defaults = {"head": "linear", "beta": 1.0, "prior": 1.0, "warmup": 10}

    def loss(self, outputs: Outputs, labels: Tensor, epoch: int) -> Tensor:
        return edl_loss(outputs["evidence"], labels, beta=self.beta(epoch), prior=self.prior)


class IEdl(Evidential):
    """Deng et al. (2023): EDL's error weighted by Fisher information. It can be negative."""

    name = "i-edl"
    defaults = {"head": "linear", "beta": 1.0, "prior": 1.0, "warmup": 10, "fisher": 0.05}
    defaults_by_dataset = {"mnist": {"fisher": 0.005}}

    def loss(self, outputs: Outputs, labels: Tensor, epoch: int) -> Tensor:
        beta, fisher = self.beta(epoch), self.objective.fisher or 0.0
        return i_edl_loss(outputs["evidence"], labels, beta=beta, prior=self.prior, fisher=fisher)


class REdl(Evidential):
    """Chen et al. (2024): EDL with a small prior and no variance term."""

    name = "r-edl"
    defaults = {"head": "linear", "beta": 1.0, "prior": 0.1, "warmup": 10}

    def loss(self, outputs: Outputs, labels: Tensor, epoch: int) -> Tensor:
        return r_edl_loss(outputs["evidence"], labels, beta=self.beta(epoch), prior=self.prior)


class ReEdl(Evidential):
    """Chen et al. (2025): R-EDL without the KL term."""

    name = "re-edl"
    defaults = {"head": "linear", "prior": 0.8}
    defaults_by_dataset = {"mnist": {"prior": 0.1}}

    def loss(self, outputs: Outputs, labels: Tensor, epoch: int) -> Tensor:
        return re_edl_loss(outputs["evidence"], labels, prior=self.prior)


METHODS = [ViEdl, Edl, IEdl, REdl, ReEdl]
