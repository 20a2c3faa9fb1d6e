"""NatPN (Charpentier et al., 2022): evidence in proportion to a flow's density of the feature."""

import math
from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor, nn

from uq_cli.nn import natpn_loss
from uq_cli.train.methods.flows import MaskedAutoregressiveFlow, RadialFlow
from uq_cli.train.methods.method import Method, Outputs
from uq_cli.train.settings import Objective

_LATENT = 16
FLOWS: dict[str, Callable[[int], nn.Module]] = {
    "maf": partial(MaskedAutoregressiveFlow, layers=4),
    "radial": partial(RadialFlow, layers=8),
}
# In steps, since a small data set's epochs are too short for a flow to converge.
_FLOW_STEPS, _FLOW_BATCH, _FLOW_RATE = 1000, 256, 0.01


def evidence(logits: Tensor, log_density: Tensor, size: int) -> Tensor:
    log_count = log_density + size / 2 * math.log(4 * math.pi)
    # The gradient passes the clamp, or a clamped sample could never recover.
    log_count = log_count.detach().clamp(-30, 30) + (log_count - log_count.detach())
    return (log_count[:, None] + logits.log_softmax(1)).exp()


class NatPn(Method):
    name = "natpn"
    defaults = {"flow": "maf"}

    def __init__(self, features: int, classes: int, objective: Objective) -> None:
        super().__init__(features, classes, objective)
        self.latent = nn.Linear(features, _LATENT)
        self.head = nn.Linear(_LATENT, classes)
        self.flow = FLOWS[str(objective.flow)](_LATENT)

    @classmethod
    def advice(cls, objective: Objective, classes: int) -> str:
        advice = "NatPN fits its flow after the last epoch. Its OOD score is `neg_log_density`."
        if objective.flow == "radial":
            advice += " With radial layers that is at chance on digits: check it against `msp`."
        return advice

    def forward(self, features: Tensor) -> Outputs:
        latent = self.latent(features)
        log_density = self.flow(latent)
        return {
            "evidence": evidence(self.head(latent).double(), log_density.double(), _LATENT),
            "scores/neg_log_density": -log_density,
        }

    def loss(self, outputs: Outputs, labels: Tensor, epoch: int) -> Tensor:
        return natpn_loss(outputs["evidence"], labels)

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


METHODS = [NatPn]
