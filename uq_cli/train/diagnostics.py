"""Measures a finished run's evidence: whether it has collapsed, and what bounds its error."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from uq_cli.nn import CosineHead, expected_squared_error
from uq_cli.spec import KINDS, warn
from uq_cli.train.batches import Batches
from uq_cli.train.choose import method_class
from uq_cli.train.data.prepare import TrainingData
from uq_cli.train.data.samples import Samples
from uq_cli.train.methods.evidence import COLLAPSE_LIMIT, Evidential
from uq_cli.train.methods.method import class_weights, kind_of
from uq_cli.train.network import Network
from uq_cli.train.run import TrainingRun
from uq_cli.train.settings import ENSEMBLE

_ROWS = 2000  # Enough to measure a share.
# A row has no evidence if no class has this fraction of its prior. At the largest beta that VI-EDL
# does not warn of, a perfect model has 0.15.
_NO_EVIDENCE = 0.05
_MOST_SHARE = 0.2  # A sound model gives none on the rows that it cannot classify, too.


@torch.no_grad()
def warn_if_collapsed(run: TrainingRun, train: Samples) -> None:
    objective, runs = run.settings.objective, run.settings.runs
    if objective.method == ENSEMBLE:
        return
    rows = np.unique(np.linspace(0, train.count - 1, _ROWS).astype(int))
    shares = []
    for number in range(runs):
        network, is_empty = run.trained(number, 0), []
        prior = torch.tensor(objective.prior or 1.0, device=run.device)
        for _, inputs in run.inputs(train, number, 0, rows).in_order():
            outputs = network(inputs)
            if not KINDS[kind := str(kind_of(outputs))].is_dirichlet:
                return
            evidence = class_weights(outputs) - (prior if kind == "alpha" else 0)
            is_empty.append((evidence < _NO_EVIDENCE * prior).all(1))
        shares.append(float(torch.cat(is_empty).double().mean()))
    if not (collapsed := [share for share in shares if share > _MOST_SHARE]):
        return
    classes = len(run.settings.input_spec.class_names)
    advice = "Train for more --epochs, or try another --method."
    if objective.beta and objective.beta * classes > COLLAPSE_LIMIT:
        advice = f"Try --beta {1 / classes:.2g}."
    elif objective.beta:
        advice = "Train for more --epochs, or lower --beta."
    where = f" in {len(collapsed)} of {runs} runs" if runs > 1 else ""
    warn(
        f"{objective.method}: the evidence has collapsed{where}. {max(shares):.0%} of the training "
        f"rows get next to none, for any class. {advice}"
    )


def write_diagnostics(run: TrainingRun, data: TrainingData) -> None:
    """What VI-EDL's generalisation bound depends on, for each run. Its constant is not known.

    The bound applies only to methods with softplus evidence.
    """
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
