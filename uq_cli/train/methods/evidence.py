"""What the methods with softplus evidence share. Losses use float64, as the KL's terms cancel."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from uq_cli.train.methods.method import Method, Outputs, squared_error
from uq_cli.train.settings import Objective

HEADS = ("cosine", "linear")


class CosineHead(nn.Module):
    """scale * (cos(feature, prototype) - margin), which bounds the evidence of any input."""

    def __init__(self, features: int, classes: int, objective: Objective) -> None:
        super().__init__()
        self.prototypes = nn.Parameter(torch.randn(classes, features) / features**0.5)
        self.scale = nn.Parameter(torch.tensor(objective.scale))
        self.margin = nn.Parameter(torch.tensor(objective.margin))

    def forward(self, features: Tensor) -> Tensor:
        cosines = functional.normalize(features) @ functional.normalize(self.prototypes).T
        return self.scale * (cosines - self.margin)


class Evidential(Method):
    prior: Tensor

    def __init__(self, features: int, classes: int, objective: Objective) -> None:
        super().__init__(features, classes, objective)
        is_cosine = objective.head == "cosine"
        self.head = (
            CosineHead(features, classes, objective) if is_cosine else nn.Linear(features, classes)
        )
        prior = torch.tensor(objective.prior, dtype=torch.float64)
        self.register_buffer("prior", prior, persistent=False)

    def forward(self, features: Tensor) -> Outputs:
        return {"evidence": functional.softplus(self.head(features))}

    def alpha(self, outputs: Outputs) -> Tensor:
        return outputs["evidence"].double() + self.prior

    def predict(self, outputs: Outputs) -> Tensor:
        return self.alpha(outputs).argmax(1)

    def penalty(self, alpha: Tensor, epoch: int) -> Tensor | float:
        """beta * min(1, epoch / warmup) * KL(alpha, prior)."""
        beta, warmup = self.objective.beta, self.objective.warmup
        if not beta:
            return 0.0
        return beta * (min(1.0, epoch / warmup) if warmup else 1.0) * kl(alpha, self.prior)

    def without_true_class(self, alpha: Tensor, labels: Tensor) -> Tensor:
        """alpha without the true class's evidence."""
        return alpha.scatter(1, labels[:, None], self.prior[labels, None])


def kl(alpha: Tensor, prior: Tensor) -> Tensor:
    """KL(Dirichlet(alpha), Dirichlet(prior))."""
    strength = alpha.sum(1, keepdim=True)
    per_class = (
        prior.lgamma() - alpha.lgamma() + (alpha - prior) * (alpha.digamma() - strength.digamma())
    )
    return strength[:, 0].lgamma() - prior.sum().lgamma() + per_class.sum(1)


def error_of_mean(alpha: Tensor, labels: Tensor) -> Tensor:
    return squared_error(alpha / alpha.sum(1, keepdim=True), labels)


def expected_error(alpha: Tensor, labels: Tensor) -> Tensor:
    """E (y - p)^2 for each class, with p drawn from Dirichlet(alpha)."""
    strength = alpha.sum(1, keepdim=True)
    mean = alpha / strength
    return squared_error(mean, labels) + mean * (1 - mean) / (strength + 1)
