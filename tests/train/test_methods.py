"""Every loss against its published vector."""

import math

import pytest
import torch
from pytest import approx  # noqa: PT013
from torch.distributions import Dirichlet, kl_divergence
from torch.nn.functional import softplus

from uq_cli import nn
from uq_cli.train.choose import choose_objective
from uq_cli.train.methods import METHODS, flows, natpn
from uq_cli.train.options import TrainOptions
from uq_cli.train.user_code import UserCode


def double(values):
    return torch.tensor(values, dtype=torch.float64)


Z, LABELS = double([[2, -1, 0.5], [-0.5, 0.25, 1.5]]), torch.tensor([0, 1])


def method(name, features=2, **options):
    return METHODS[name](
        features, 3, choose_objective(name, "", 3, 30, TrainOptions(**options), UserCode())
    ).double()


def close(found, *expected, tolerance=1e-11):
    return found.tolist() == approx(expected, abs=tolerance)


def test_terms():
    alpha = softplus(Z) + 1
    error = nn.re_edl_loss(softplus(Z), LABELS, prior=1)
    assert close(error, 0.399297688122, 0.747012171601)
    assert close(
        nn.expected_squared_error(alpha, LABELS).sum(1) - error, 0.084392800581, 0.092050677978
    )
    assert close(nn.dirichlet_kl(alpha, 1), 0.465361372283, 0.337563585320)


@pytest.mark.parametrize(
    ("name", "options", "epoch", "expected"),
    [
        ("vi-edl", {}, 20, (0.716371174845, 1.007844642239)),
        ("vi-edl", {}, 30, (0.716371174845, 1.007844642239)),
        ("vi-edl", {"warmup": 0}, 1, (0.716371174845, 1.007844642239)),
        ("vi-edl", {}, 5, (0.541860660239, 0.881258297744)),
        ("vi-edl", {"prior": "1,2,3"}, 20, (1.084323886646, 0.874169371078)),
        ("edl", {}, 10, (0.704794097471, 1.280070423199)),
        ("i-edl", {}, 10, (0.646419437564, 1.154620417568)),
        ("r-edl", {}, 10, (1.456121443364, 2.360713287959)),
        ("re-edl", {}, 1, (0.376369264445, 0.758674600568)),
    ],
)
def test_evidential_losses(name, options, epoch, expected):
    loss = method(name, **options).loss({"evidence": softplus(Z)}, LABELS, epoch)
    assert close(loss, *expected, tolerance=1e-8 if name == "i-edl" else 1e-11)


def test_cosine_head():
    model = method("vi-edl")
    model.head.prototypes.data = double([[1, 0], [0, 2], [-1, 1]])
    outputs = model(double([[3, 4], [-1, 2]]))
    assert close(outputs["evidence"][0], 1.313261687518, 3.048587351574, 0.027337757981)
    assert close(model.loss(outputs, LABELS, 20), 1.263574022236, 1.279222941969)


def test_f_edl():
    outputs = {"alpha": Z.exp(), "q": (Z / 2).softmax(1), "tau": softplus(double([1, -1]))}
    assert close(method("f-edl").loss(outputs, LABELS, 1), 0.398157296658, 2.016310114383)


def test_natpn():
    outputs = {"evidence": natpn.evidence(Z, double([-1, -3]), 2)}
    assert close(method("natpn").loss(outputs, LABELS, 1), 0.543034135346, 1.530849773399)
    flow = flows.RadialFlow(2, 1).double()
    flow.load_state_dict(
        {"centres": double([[0.5, -0.5]]), "widths": double([0]), "pushes": double([1])}
    )
    assert close(flow(double([[1, 2]])), -5.293478177373)


def test_the_autoregressive_flow_is_a_density():
    torch.manual_seed(0)
    flow, axis = (
        flows.MaskedAutoregressiveFlow(2, 3).double(),
        torch.linspace(-30, 30, 401).double(),
    )
    with torch.no_grad():
        density = flow(torch.cartesian_prod(axis, axis)).exp()
    assert float(density.sum()) * 0.15**2 == approx(1, abs=1e-3)


def test_each_coordinate_of_a_flow_layer_sees_only_those_before_it():
    torch.manual_seed(0)
    (layer,) = flows.MaskedAutoregressiveFlow(5, 1).layers
    for slopes in torch.autograd.functional.jacobian(layer, torch.randn(1, 5)):
        assert torch.equal(slopes.squeeze() != 0, torch.ones(5, 5).tril(-1).bool())


def test_the_gradient_passes_natpns_clamp():
    log_density = double([-500, 500]).requires_grad_()
    log_count = natpn.evidence(Z, log_density, 2).sum(1).log()
    log_count.sum().backward()
    assert close(log_count, -30, 30)
    assert close(log_density.grad, 1, 1)


def test_ensemble_losses():
    def loss(name, logits):
        return method("ensemble", loss=name).loss({"logits": logits}, LABELS, 1)

    assert close(loss("log", Z), 0.241311296657, 1.601951863803)
    logits = double([[0.5, 0.3, 0.2]] * 2).log()
    assert close(loss("brier", logits), 0.25 + 0.09 + 0.04, 0.25 + 0.49 + 0.04)
    assert close(loss("spherical", logits), -0.5 / math.sqrt(0.38), -0.3 / math.sqrt(0.38))


@pytest.mark.parametrize("size", [0.03, 1e6, 1e8])
def test_the_kl_of_float32_evidence_keeps_its_digits(size):
    alpha = method("vi-edl").alpha({"evidence": torch.tensor([[size, 0, 0]])})
    expected = kl_divergence(Dirichlet(double([[1 + size, 1, 1]])), Dirichlet(double([[1, 1, 1]])))
    assert nn.dirichlet_kl(alpha, 1).item() == approx(expected.item(), rel=1e-6)
