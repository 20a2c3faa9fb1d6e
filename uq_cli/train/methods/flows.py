"""Normalising flows, which give the log density of points shaped (samples, size)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

_HIDDEN_PER_DIMENSION = 4


class _Autoregressive(nn.Module):
    """A shift and a log scale per coordinate, each computed from the coordinates before it."""

    sees_input: Tensor
    sees_hidden: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(size, _HIDDEN_PER_DIMENSION * size)
        self.last = nn.Linear(self.hidden.out_features, 2 * size)
        # Each hidden unit sees the coordinates up to its own limit.
        order, limits = torch.arange(size), torch.arange(self.hidden.out_features) % (size - 1)
        self.register_buffer("sees_input", order <= limits[:, None], persistent=False)
        self.register_buffer("sees_hidden", limits < order.repeat(2)[:, None], persistent=False)

    def forward(self, point: Tensor) -> tuple[Tensor, Tensor]:
        hidden = functional.linear(point, self.hidden.weight * self.sees_input, self.hidden.bias)
        weight = self.last.weight * self.sees_hidden
        shift, log_scale = functional.linear(hidden.relu(), weight, self.last.bias).chunk(2, 1)
        # A bounded scale keeps the density finite far from the data.
        return shift, log_scale.tanh()


class MaskedAutoregressiveFlow(nn.Module):
    """Papamakarios et al. (2017). The coordinates' order is reversed after each layer."""

    def __init__(self, size: int, layers: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_Autoregressive(size) for _ in range(layers))

    def forward(self, point: Tensor) -> Tensor:
        log_density = point.new_full((len(point),), -point.shape[1] / 2 * math.log(2 * math.pi))
        for layer in self.layers:
            shift, log_scale = layer(point)
            point = ((point - shift) * log_scale.exp()).flip(1)
            log_density = log_density + log_scale.sum(1)
        return log_density - point.square().sum(1) / 2


class RadialFlow(nn.Module):
    """The log density of a point, under layers that each push it away from a centre."""

    def __init__(self, size: int, layers: int) -> None:
        super().__init__()
        self.centres, self.widths, self.pushes = (
            nn.Parameter((2 * torch.rand(layers, *shape) - 1) / size**0.5)
            for shape in ((size,), (), ())
        )

    def forward(self, point: Tensor) -> Tensor:
        size, widths = point.shape[1], functional.softplus(self.widths)
        pushes = functional.softplus(self.pushes) - widths
        log_density = point.new_full((len(point),), -size / 2 * math.log(2 * math.pi))
        for centre, width, push in zip(self.centres, widths, pushes, strict=True):
            offset = point - centre
            reach = width + torch.linalg.vector_norm(offset, dim=1)
            stretch = push / reach
            point = point + stretch[:, None] * offset
            log_density = (
                log_density + (size - 1) * stretch.log1p() + (width * stretch / reach).log1p()
            )
        return log_density - point.square().sum(1) / 2
