"""VI-EDL: a cosine head, and a KL term over all classes, the true one included."""

from torch import Tensor

from uq_cli.nn import vi_edl_loss
from uq_cli.spec import warn
from uq_cli.train.methods.evidence import Evidential
from uq_cli.train.methods.method import Outputs
from uq_cli.train.settings import Objective

COLLAPSE_LIMIT = 10  # Evidence collapses when beta times the number of classes exceeds this.


class ViEdl(Evidential):
    name = "vi-edl"
    defaults = {"head": "cosine", "beta": 0.5, "prior": 1.0, "warmup": 20}
    defaults_by_dataset = {"bloodmnist": {"beta": 0.1}}
    least_prior = 1.0

    @classmethod
    def advice(cls, objective: Objective, classes: int) -> str | None:
        if not objective.beta:
            return None
        if objective.beta * classes <= COLLAPSE_LIMIT:
            return "VI-EDL's confidence is low by design: its probabilities need a temperature."
        warn(
            f"beta {objective.beta:g} times {classes} classes is over {COLLAPSE_LIMIT}, so the "
            f"evidence will collapse to nearly nothing. Try --beta {1 / classes:.2g}."
        )
        return None

    def loss(self, outputs: Outputs, labels: Tensor, epoch: int) -> Tensor:
        return vi_edl_loss(outputs["evidence"], labels, beta=self.beta(epoch), prior=self.prior)


METHOD = ViEdl
