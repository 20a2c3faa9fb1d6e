"""A training method: the head that follows the backbone, and the loss that trains both."""

from collections.abc import Iterable, Mapping
from typing import ClassVar

from torch import Tensor, nn

from uq_cli.train.settings import Objective

# A network's outputs, under the keys that they have in an output file.
Outputs = dict[str, Tensor]


class Method(nn.Module):
    name: ClassVar[str]
    # The constants of `Objective` that it uses, with their defaults.
    defaults: ClassVar[Mapping[str, object]] = {}
    defaults_by_dataset: ClassVar[Mapping[str, Mapping[str, object]]] = {}
    least_prior: ClassVar[float] = 0.0

    def __init__(self, features: int, classes: int, objective: Objective) -> None:
        super().__init__()
        self.objective = objective

    @classmethod
    def advice(cls, objective: Objective, classes: int) -> str | None:
        """What users should know before they read the results. It may also issue a warning."""
        return None

    def forward(self, features: Tensor) -> Outputs:
        raise NotImplementedError

    def loss(self, outputs: Outputs, labels: Tensor, epoch: int) -> Tensor:
        """One value per sample. Epochs count from 1."""
        raise NotImplementedError

    def finish(self, features: Iterable[Tensor]) -> None:
        """Anything left to fit after the last epoch, given batches of the training features."""

    def predict(self, outputs: Outputs) -> Tensor:
        raise NotImplementedError


def squared_error(probs: Tensor, labels: Tensor) -> Tensor:
    """(y - p)^2 for each class, with y one-hot."""
    return (probs - probs.new_zeros(probs.shape).scatter_(1, labels[:, None], 1.0)).square()
