"""EDL (Sensoy et al., 2018), with softplus evidence: the KL term leaves out the true class."""

from torch import Tensor

from uq_cli.nn import edl_loss
from uq_cli.train.methods.evidence import Evidential
from uq_cli.train.methods.method import Outputs


class Edl(Evidential):
    name = "edl"
    defaults = {"head": "linear", "beta": 1.0, "prior": 1.0, "warmup": 10}

    def loss(self, outputs: Outputs, labels: Tensor, epoch: int) -> Tensor:
        return edl_loss(outputs["evidence"], labels, beta=self.beta(epoch), prior=self.prior)


METHOD = Edl
