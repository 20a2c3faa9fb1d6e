"""NatPN's authors' model, flows and loss on uq's digits, with their three phases of training.

Give it a clone of github.com/borchero/natural-posterior-network. Their trainer needs an old
Lightning, so the phases are plain loops here, with its rate, stopping rule and choice of epoch.
"""

import copy
import importlib
import sys
from contextlib import ExitStack
from types import ModuleType

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from study import spread

from uq_cli import Monitor
from uq_cli.train.backbones import cnn
from uq_cli.train.data.names import parse_sets
from uq_cli.train.data.prepare import Loader
from uq_cli.train.data.samples import as_float
from uq_cli.train.settings import DataChoice

EPOCHS, BATCH, SEEDS, LATENT, OOD = 60, 64, 3, 16, ("photos", "noise:5")


def import_theirs(clone: str, name: str) -> ModuleType:
    """Without the two __init__ files that import Lightning and torchvision."""
    for package in ("natpn", "natpn.nn.encoder"):
        module = sys.modules.setdefault(package, ModuleType(package))
        module.__path__ = [f"{clone}/{package.replace('.', '/')}"]
    return importlib.import_module(f"natpn.{name}")


def load() -> dict[str, tuple[torch.Tensor, torch.Tensor | None]]:
    loader, choice = Loader(None, ExitStack(), Monitor()), DataChoice("digits")
    data = loader.training_data(choice)
    spec, sets = data.input_spec, {"train": data.train, "val": data.val, "test": data.test}
    sets |= {n: loader.other_set(parse_sets(n, "digits", None)[0], choice, spec) for n in OOD}
    return {
        name: (
            (as_float(torch.tensor(samples.array)) - spec.mean[0]) / spec.std[0],
            None if samples.labels is None else torch.tensor(samples.labels),
        )
        for name, samples in sets.items()
    }


def phase(model, part, loss, sets, epochs: int, least_gain: float | None = None) -> None:
    """With `least_gain`, it stops early, and keeps the epoch that is best on validation rows."""
    optimizer, (x, y) = torch.optim.Adam(part.parameters(), 1e-3), sets["train"]
    states, to_beat, waited = {}, np.inf, 0
    for _ in range(epochs):
        model.train()
        for rows in torch.randperm(len(x)).split(BATCH):
            optimizer.zero_grad()
            loss(x[rows], y[rows]).backward()
            optimizer.step()
        model.eval()
        if least_gain is not None:
            states[found := loss(*sets["val"]).item()] = copy.deepcopy(model.state_dict())
            to_beat, waited = (found, 0) if found < to_beat - least_gain else (to_beat, waited + 1)
            if waited >= epochs // 10:
                break
    if states:
        model.load_state_dict(states[min(states)])


def train_and_score(model, bayesian_loss, sets) -> list[float]:
    """Accuracy, then the density's AUROC on each OOD set."""

    def flow_loss(x, _):
        return -model.log_prob(x, track_encoder_gradients=False).mean()

    phase(model, model.flow, flow_loss, sets, 3)
    phase(model, model, lambda x, y: bayesian_loss(model(x)[0], y), sets, EPOCHS, 1e-3)
    phase(model, model.flow, flow_loss, sets, EPOCHS, 1e-2)
    with torch.no_grad():
        posterior, inside = model(sets["test"][0])
        figures = [(posterior.maximum_a_posteriori().mean() == sets["test"][1]).float().mean()]
        for outside in (model(sets[name][0])[1] for name in OOD):
            is_ood = np.repeat([0, 1], [len(inside), len(outside)])
            figures.append(roc_auc_score(is_ood, -torch.cat([inside, outside])))
    return [100 * float(figure) for figure in figures]


def main(clone: str) -> None:
    names = ("nn", "nn.flow", "nn.output", "nn.encoder.tabular")
    (theirs, flows, outputs, tabular), sets = (import_theirs(clone, n) for n in names), load()
    encoders = {
        "their MLP": lambda: [torch.nn.Flatten(), tabular.TabularEncoder(64, [64] * 3, LATENT)],
        "uq's CNN": lambda: [cnn((1, 8, 8)), torch.nn.Linear(128, LATENT)],
    }
    densities = {
        "radial": lambda: flows.RadialFlow(LATENT, 8),
        "MAF": lambda: flows.MaskedAutoregressiveFlow(LATENT, 4),
    }
    print(f"| encoder | flow | accuracy | {' | '.join(OOD)} |\n|---|---|---|---|---|")
    for encoder, layers in encoders.items():
        for density, flow in densities.items():
            figures = []
            for seed in range(SEEDS):
                torch.manual_seed(seed)
                parts = (
                    torch.nn.Sequential(*layers()),
                    flow(),
                    outputs.CategoricalOutput(LATENT, 10),
                )
                model = theirs.NaturalPosteriorNetworkModel(LATENT, *parts)
                figures.append(train_and_score(model, theirs.BayesianLoss(1e-5), sets))
            cells = (spread(column, ".1f") for column in np.transpose(figures))
            print(f"| {encoder} | {density} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
