"""F-EDL (Yoon and Kim, 2025): with chance q_k, a Dirichlet whose alpha has tau added to class k."""

from torch import Tensor, nn
from torch.nn import functional

from uq_cli.nn import f_edl_loss
from uq_cli.train.methods.method import Method, Outputs
from uq_cli.train.settings import Objective

_HIDDEN = 256


def _branch(features: int, outputs: int) -> nn.Module:
    layers = nn.Linear(features, _HIDDEN), nn.ReLU(), nn.LayerNorm(_HIDDEN)
    return nn.Sequential(*layers, nn.Linear(_HIDDEN, outputs))


class FEdl(Method):
    name = "f-edl"

    def __init__(self, features: int, classes: int, objective: Objective) -> None:
        super().__init__(features, classes, objective)
        self.alpha = nn.Linear(features, classes)
        self.q = _branch(features, classes)
        self.tau = _branch(features, 1)

    @classmethod
    def advice(cls, objective: Objective, classes: int) -> str:
        return "F-EDL's own OOD score is `variance`."

    def forward(self, features: Tensor) -> Outputs:
        return {
            "alpha": self.alpha(features).clamp(-30, 30).exp(),
            "q": self.q(features).softmax(1),
            "tau": functional.softplus(self.tau(features))[:, 0],
        }

    def loss(self, outputs: Outputs, labels: Tensor, epoch: int) -> Tensor:
        return f_edl_loss(outputs["alpha"], outputs["q"], outputs["tau"], labels)


METHODS = [FEdl]
