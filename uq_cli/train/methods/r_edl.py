"""R-EDL (Chen et al., 2024): EDL with a small prior and no variance term."""

from torch import Tensor

from uq_cli.train.methods.evidence import Evidential, error_of_mean
from uq_cli.train.methods.method import Outputs


class REdl(Evidential):
    name = "r-edl"
    defaults = {"head": "linear", "beta": 1.0, "prior": 0.1, "warmup": 10}

    def loss(self, outputs: Outputs, labels: Tensor, epoch: int) -> Tensor:
        alpha = self.alpha(outputs)
        penalty = self.penalty(self.without_true_class(alpha, labels), epoch)
        return error_of_mean(alpha, labels).sum(1) + penalty


METHOD = REdl
