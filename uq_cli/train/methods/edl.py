"""EDL (Sensoy et al., 2018), with softplus evidence: the KL term leaves out the true class."""

from torch import Tensor

from uq_cli.train.methods.evidence import Evidential, expected_error
from uq_cli.train.methods.method import Outputs


class Edl(Evidential):
    name = "edl"
    defaults = {"head": "linear", "beta": 1.0, "prior": 1.0, "warmup": 10}

    def loss(self, outputs: Outputs, labels: Tensor, epoch: int) -> Tensor:
        alpha = self.alpha(outputs)
        penalty = self.penalty(self.without_true_class(alpha, labels), epoch)
        return expected_error(alpha, labels).sum(1) + penalty


METHOD = Edl
