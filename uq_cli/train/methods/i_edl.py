"""I-EDL (Deng et al., 2023): EDL's error weighted by Fisher information. It can be negative."""

from torch import Tensor

from uq_cli.train.methods.evidence import Evidential, expected_error
from uq_cli.train.methods.method import Outputs


class IEdl(Evidential):
    name = "i-edl"
    defaults = {"head": "linear", "beta": 1.0, "prior": 1.0, "warmup": 10, "fisher": 0.05}
    defaults_by_dataset = {"mnist": {"fisher": 0.005}}

    def loss(self, outputs: Outputs, labels: Tensor, epoch: int) -> Tensor:
        alpha = self.alpha(outputs)
        own, whole = alpha.polygamma(1), alpha.sum(1).polygamma(1)
        log_determinant = own.log().sum(1) + (-whole * own.reciprocal().sum(1)).log1p()
        error = (own * expected_error(alpha, labels)).sum(1)
        penalty = self.penalty(self.without_true_class(alpha, labels), epoch)
        return error - (self.objective.fisher or 0.0) * log_determinant + penalty


METHOD = IEdl
