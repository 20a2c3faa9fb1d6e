"""What the methods with softplus evidence share."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from uq_cli.nn import CosineHead
from uq_cli.train.methods.method import Method, Outputs
from uq_cli.train.settings import Objective

HEADS = ("cosine", "linear")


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

    def beta(self, epoch: int) -> float:
        """The KL term's weight in this epoch: beta * min(1, epoch / warmup)."""
        beta, warmup = self.objective.beta or 0.0, self.objective.warmup
        return beta * (min(1.0, epoch / warmup) if warmup else 1.0)
