"""A training method: the head that follows the backbone, and the loss that trains both."""

from collections.abc import Iterable, Mapping
from typing import ClassVar

from torch import Tensor, nn

from uq_cli.spec import KINDS, MIXTURE, SAVED
from uq_cli.train.settings import Objective

# A network's outputs, under the keys that they have in an output file.
Outputs = dict[str, Tensor]
OUTPUT_KINDS = ("logits", "probs", "log_probs", "evidence", "alpha", MIXTURE)


class Method(nn.Module):
    """A subclass makes its layers in `__init__`, and defines `forward` and `loss`."""

    name: ClassVar[str]  # For --method. A plug-in needs none.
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

    def own_rate(self, parameter: Tensor) -> float | None:
        """The learning rate of one of the network's parameters, if it is not --lr."""
        return None

    def finish(self, features: Iterable[Tensor]) -> None:
        """Anything left to fit after the last epoch, given batches of the training features."""

    def predict(self, outputs: Outputs) -> Tensor:
        """The predicted classes, for the learning curves."""
        return class_weights(outputs).argmax(1)


def kind_of(outputs: Outputs) -> str | None:
    """The kind of output that has these keys. With q and tau, alpha is a mixture's."""
    kinds = [name for name in OUTPUT_KINDS if outputs.keys() >= set(KINDS[name].arrays)]
    return MIXTURE if MIXTURE in kinds else kinds[0] if len(kinds) == 1 else None


def check_outputs(outputs: object, rows: int, classes: int) -> None:
    """Raise ValueError unless a plug-in's outputs can be saved and scored."""
    if not isinstance(outputs, dict) or (kind := kind_of(outputs)) is None:
        found = list(outputs) if isinstance(outputs, dict) else f"a {type(outputs).__name__}"
        keys = ", ".join(kind for kind in OUTPUT_KINDS if kind != MIXTURE)
        raise ValueError(f"`forward` returned {found}, not a dict with one of {keys}")
    for key, value in outputs.items():
        if not isinstance(value, Tensor):
            raise ValueError(f"'{key}' is a {type(value).__name__}, not a tensor")
        wanted = (rows, *value.shape[1:])
        if key == "tau" or key.startswith(SAVED):
            wanted = (rows,)
        elif key in KINDS[kind].arrays:
            wanted = (rows, classes)
        if value.shape != wanted:
            raise ValueError(f"'{key}' has the shape {tuple(value.shape)}, not {wanted}")


def class_weights(outputs: Outputs) -> Tensor:
    """The array of the outputs' kind. For a mixture, its mean alpha."""
    if (kind := kind_of(outputs)) == MIXTURE:
        return outputs["alpha"] + outputs["tau"][:, None] * outputs["q"]
    return outputs[str(kind)]
