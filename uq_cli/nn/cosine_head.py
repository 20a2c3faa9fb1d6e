"""VI-EDL's last layer."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def default_margin(scale: float) -> float:
    """A class whose output starts far below -5 gets no gradient through its softplus.

    The outputs start around -scale * margin. They also spread with the scale, hence the square.
    """
    return min(0.5, 50 / scale**2)


class CosineHead(nn.Module):
    """scale * (cos(feature, prototype) - margin), with one prototype per class. All are learnt.

    (samples, features) -> (samples, classes). Its softplus is evidence, bounded for any input.
    """

    def __init__(
        self, features: int, classes: int, scale: float = 10, margin: float | None = None
    ) -> None:
        super().__init__()
        margin = default_margin(scale) if margin is None else margin
        self.prototypes = nn.Parameter(torch.randn(classes, features) / features**0.5)
        self.scale = nn.Parameter(torch.tensor(float(scale)))
        self.margin = nn.Parameter(torch.tensor(float(margin)))

    def forward(self, features: Tensor) -> Tensor:
        cosines = functional.normalize(features, dim=-1) @ functional.normalize(self.prototypes).T
        return self.scale * (cosines - self.margin)
