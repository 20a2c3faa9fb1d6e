"""I-EDL (Deng et al., 2023): EDL's error weighted by Fisher information. It can be negative."""

from torch import Tensor

from uq_cli.nn import i_edl_loss
from uq_cli.train.methods.evidence import Evidential
from uq_cli.train.methods.method import Outputs


class IEdl(Evidential):
    name = "i-edl"
    defaults = {"head": "linear", "beta": 1.0, "prior": 1.0, "warmup": 10, "fisher": 0.05}
    defaults_by_dataset = {"mnist": {"fisher": 0.005}}

    def loss(self, outputs: Outputs, labels: Tensor, epoch: int) -> Tensor:
        beta, fisher = self.beta(epoch), self.objective.fisher or 0.0
        return i_edl_loss(outputs["evidence"], labels, beta=beta, prior=self.prior, fisher=fisher)


METHOD = IEdl
