"""Re-EDL (Chen et al., 2025): R-EDL without the KL term."""

from torch import Tensor

from uq_cli.train.methods.evidence import Evidential, error_of_mean
from uq_cli.train.methods.method import Outputs


class ReEdl(Evidential):
    name = "re-edl"
    defaults = {"head": "linear", "prior": 0.8}
    defaults_by_dataset = {"mnist": {"prior": 0.1}}

    def loss(self, outputs: Outputs, labels: Tensor, epoch: int) -> Tensor:
        return error_of_mean(self.alpha(outputs), labels).sum(1)


METHOD = ReEdl
