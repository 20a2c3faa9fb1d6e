"""Re-EDL (Chen et al., 2025): R-EDL without the KL term."""

from torch import Tensor

from uq_cli.nn import re_edl_loss
from uq_cli.train.methods.evidence import Evidential
from uq_cli.train.methods.method import Outputs


class ReEdl(Evidential):
    name = "re-edl"
    defaults = {"head": "linear", "prior": 0.8}
    defaults_by_dataset = {"mnist": {"prior": 0.1}}

    def loss(self, outputs: Outputs, labels: Tensor, epoch: int) -> Tensor:
        return re_edl_loss(outputs["evidence"], labels, prior=self.prior)


METHOD = ReEdl
