"""Measures what VI-EDL's generalisation bound depends on. Its constant is not known."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from uq_cli.nn import CosineHead, expected_squared_error
from uq_cli.train.batches import Batches
from uq_cli.train.choose import method_class
from uq_cli.train.data.prepare import TrainingData
from uq_cli.train.methods.evidence import Evidential
from uq_cli.train.network import Network
from uq_cli.train.run import TrainingRun


def write_diagnostics(run: TrainingRun, data: TrainingData) -> None:
    """Write one record per run. The bound applies only to methods with softplus evidence."""
    if not issubclass(method_class(run.settings.objective.method, run.code), Evidential):
        return
    runs = []
    for number in range(run.settings.runs):
        train, test = (run.inputs(each, number, 0) for each in (data.train, data.test))
        network = run.trained(number, 0)
        assert isinstance(network.method, Evidential)
        figures = _figures(network, network.method, train, test)
        runs.append({name: x if math.isfinite(x) else None for name, x in figures.items()})
    run.folder.write_diagnostics(data.train.count, runs)


@torch.no_grad()
def _figures(
    network: Network, method: Evidential, train: Batches, test: Batches
) -> dict[str, float]:
    input_norm, feature_norm, evidence, train_loss = _measure(network, method, train)
    test_loss, prior = _measure(network, method, test)[-1], method.prior.sum()
    layers = [m for m in network.modules() if isinstance(m, nn.Linear | nn.Conv2d)]
    norms = [torch.linalg.matrix_norm(layer.weight.flatten(1).double(), 2) for layer in layers]
    log_norms = sum((norm.log() for norm in norms), prior.new_zeros(()))
    figures = {
        "max_input_norm": input_norm,
        "max_feature_norm": feature_norm,
        "min_vacuity": prior / (prior + evidence),
    }
    if isinstance(head := method.head, CosineHead):
        cap = functional.softplus((head.scale.abs() - head.scale * head.margin).double())
        floor = prior / (prior + len(method.prior) * cap)
        figures |= {"vacuity_floor": floor, "scale": head.scale, "margin": head.margin}
    figures |= {
        "log_spectral_norms": log_norms,
        # sum(prior) * (1 / min_vacuity - 1) is the largest total evidence.
        "log_bound_term": (evidence * input_norm / train.count**0.5).log() + log_norms,
        "train_loss": train_loss,
        "test_loss": test_loss,
        "loss_gap": test_loss - train_loss,
    }
    return {name: float(value) for name, value in figures.items()}


def _measure(network: Network, method: Evidential, batches: Batches) -> tuple[Tensor, ...]:
    """The largest input norm, feature norm and total evidence, and the mean squared error."""
    assert batches.labels is not None
    largest, losses = [], []
    for rows, batch in batches.in_order():
        features, labels = network.features(batch), batches.labels[rows]
        outputs, known = network.outputs(features), labels >= 0
        sizes = (
            network.normalised(batch).flatten(1).double().norm(dim=1),
            features.double().norm(dim=1),
            outputs["evidence"].double().sum(1),
        )
        largest.append(torch.stack(sizes).amax(1))
        errors = expected_squared_error(method.alpha(outputs)[known], labels[known])
        losses.append(errors.sum(1))
    return *torch.stack(largest).amax(0), torch.cat(losses).mean()
