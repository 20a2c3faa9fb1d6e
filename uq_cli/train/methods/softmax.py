"""A member of a deep ensemble: a linear head, trained by a proper scoring rule."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional

from uq_cli.nn.losses import squared_error
from uq_cli.train.methods.method import Method, Outputs
from uq_cli.train.settings import ENSEMBLE, Objective


def _spherical(logits: Tensor, labels: Tensor) -> Tensor:
    return -functional.normalize(logits.softmax(1), dim=1).gather(1, labels[:, None])[:, 0]


LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "log": lambda logits, labels: functional.cross_entropy(logits, labels, reduction="none"),
    "brier": lambda logits, labels: squared_error(logits.softmax(1), labels).sum(1),
    "spherical": _spherical,
}


class Softmax(Method):
    name = ENSEMBLE
    defaults = {"loss": "log"}

    def __init__(self, features: int, classes: int, objective: Objective) -> None:
        super().__init__(features, classes, objective)
        self.head = nn.Linear(features, classes)

    def forward(self, features: Tensor) -> Outputs:
        return {"logits": self.head(features)}

    def loss(self, outputs: Outputs, labels: Tensor, epoch: int) -> Tensor:
        return LOSSES[str(self.objective.loss)](outputs["logits"], labels)


METHODS = [Softmax]
