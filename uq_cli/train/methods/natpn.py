"""NatPN (Charpentier et al., 2022): evidence in proportion to a flow's density of the feature."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

from uq_cli.train.methods.method import Method, Outputs
from uq_cli.train.settings import Objective

_LATENT, _LAYERS, _ENTROPY_WEIGHT = 16, 8, 1e-5
# In steps, since a small data set's epochs are too short for a flow to converge.
_FLOW_STEPS, _FLOW_BATCH, _FLOW_RATE = 1000, 256, 0.01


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


def evidence(logits: Tensor, log_density: Tensor, size: int) -> Tensor:
    log_count = log_density + size / 2 * math.log(4 * math.pi)
    # The gradient passes the clamp, or a clamped sample could never recover.
    log_count = log_count.detach().clamp(-30, 30) + (log_count - log_count.detach())
    return (log_count[:, None] + logits.log_softmax(1)).exp()


def _entropy(alpha: Tensor) -> Tensor:
    strength, classes = alpha.sum(1), alpha.shape[1]
    exact = (alpha.lgamma() - (alpha - 1) * alpha.digamma()).sum(1)
    exact = exact - strength.lgamma() + (strength - classes) * strength.digamma()
    normal = (classes - 1) / 2 * (1 + math.log(2 * math.pi)) + alpha.log().sum(1) / 2
    return torch.where(strength < 1e4, exact, normal - (classes - 0.5) * strength.log())


class NatPn(Method):
    name = "natpn"

    def __init__(self, features: int, classes: int, objective: Objective) -> None:
        super().__init__(features, classes, objective)
        self.latent = nn.Linear(features, _LATENT)
        self.head = nn.Linear(_LATENT, classes)
        self.flow = RadialFlow(_LATENT, _LAYERS)

    @classmethod
    def advice(cls, objective: Objective, classes: int) -> str:
        return (
            "NatPN fits its flow after the last epoch. Its own OOD score, `neg_log_density`, is "
            "at chance on digits: check it against `msp`."
        )

    def forward(self, features: Tensor) -> Outputs:
        latent = self.latent(features)
        log_density = self.flow(latent)
        return {
            "evidence": evidence(self.head(latent).double(), log_density.double(), _LATENT),
            "scores/neg_log_density": -log_density,
        }

    def loss(self, outputs: Outputs, labels: Tensor, epoch: int) -> Tensor:
        alpha = outputs["evidence"] + 1
        log_loss = alpha.sum(1).digamma() - alpha.gather(1, labels[:, None])[:, 0].digamma()
        return log_loss - _ENTROPY_WEIGHT * _entropy(alpha)

    def finish(self, features: Iterable[Tensor]) -> None:
        """Fit the flow alone, by maximum likelihood.

        The joint loss stops caring about density once there is enough evidence. That leaves one
        peak in the middle of the classes, where OOD inputs land, so they would rank as least OOD.
        """
        with torch.no_grad():
            latents = torch.cat([self.latent(batch) for batch in features])
        optimizer = torch.optim.Adam(self.flow.parameters(), _FLOW_RATE, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _FLOW_STEPS)
        for rows in torch.randint(len(latents), (_FLOW_STEPS, _FLOW_BATCH), device=latents.device):
            optimizer.zero_grad()
            self.flow(latents[rows]).mean().neg().backward()
            optimizer.step()
            schedule.step()

    def predict(self, outputs: Outputs) -> Tensor:
        return outputs["evidence"].argmax(1)


METHOD = NatPn
