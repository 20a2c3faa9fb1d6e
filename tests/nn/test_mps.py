"""`uq_cli.nn` on a stand-in for Apple's MPS, which has no float64."""

import pytest
import torch
from numpy.testing import assert_allclose
from torch.overrides import TorchFunctionMode

from tests.engine.test_gpu import MpsTensor
from uq_cli import nn


class CanMoveToMps(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is torch.Tensor.to and args[1] == torch.device("mps"):
            return args[0].as_subclass(MpsTensor).clone()
        return func(*args, **kwargs or {})


CALLS = {name: getattr(nn, name) for name in nn.__all__ if name.endswith("_loss")} | {
    "f_edl_loss": lambda x, labels: nn.f_edl_loss(x, x.softmax(1), x[:, 0], labels=labels),
    "dirichlet_kl": lambda x, _: nn.dirichlet_kl(x, 1),
    "measure": lambda x, _: nn.measure(x, "entropy"),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_value_and_gradient_are_those_of_the_cpu(name):
    values, labels = torch.arange(1.0, 7).reshape(2, 3).requires_grad_(), torch.tensor([0, 2])
    expected = CALLS[name](values, labels)
    with CanMoveToMps():
        found = CALLS[name](values.as_subclass(MpsTensor), labels.as_subclass(MpsTensor))
    assert (found.is_mps, found.dtype) == (True, torch.float32)
    assert_allclose(found.cpu().detach(), expected.detach(), rtol=1e-6)
    assert_allclose(*(torch.autograd.grad(y.cpu().sum(), values)[0] for y in (found, expected)))
