"""R-EDL (Chen et al., 2024): EDL with a small prior and no variance term."""

from torch import Tensor

from uq_cli.nn import r_edl_loss
from uq_cli.train.methods.evidence import Evidential
from uq_cli.train.methods.method import Outputs


class REdl(Evidential):
    name = "r-edl"
    defaults = {"head": "linear", "beta": 1.0, "prior": 0.1, "warmup": 10}

    def loss(self, outputs: Outputs, labels: Tensor, epoch: int) -> Tensor:
        return r_edl_loss(outputs["evidence"], labels, beta=self.beta(epoch), prior=self.prior)


METHOD = REdl
