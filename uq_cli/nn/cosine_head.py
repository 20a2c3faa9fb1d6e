"""VI-EDL's last layer."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class CosineHead(nn.Module):
    """scale * (cos(feature, prototype) - margin), with one prototype per class. All are learnt.

    (samples, features) -> (samples, classes). Its softplus is evidence, bounded for any input.
    """

    def __init__(self, features: int, classes: int, scale: float = 10, margin: float = 0.5) -> None:
        super().__init__()
        self.prototypes = nn.Parameter(torch.randn(classes, features) / features**0.5)
        self.scale = nn.Parameter(torch.tensor(float(scale)))
        self.margin = nn.Parameter(torch.tensor(float(margin)))

    def forward(self, features: Tensor) -> Tensor:
        cosines = functional.normalize(features, dim=-1) @ functional.normalize(self.prototypes).T
        return self.scale * (cosines - self.margin)
