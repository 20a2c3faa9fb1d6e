"""Trains one network, an epoch at a time."""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim import SGD, Adam, Optimizer

from uq_cli.backend import HostArray
from uq_cli.train.augment import augment
from uq_cli.train.batches import Batches
from uq_cli.train.folder import derive_seed
from uq_cli.train.network import Network
from uq_cli.train.settings import Recipe

_REPORT_EVERY = 0.5  # Seconds. Each report has to wait for the GPU.


@dataclass(frozen=True)
class Epoch:
    """One point of a learning curve. `loss` and `accuracy` are on the augmented training rows."""

    loss: float
    accuracy: float
    val_accuracy: float | None

    def __str__(self) -> str:
        return f"loss {self.loss:.4f}, accuracy {self.accuracy:.1%}"


def seed_torch(seed: int, device: torch.device) -> None:
    """Work on the CPU seeds only the CPU, since `torch.manual_seed` also reseeds every GPU."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)


def make_optimizer(network: Network, recipe: Recipe) -> Optimizer:
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    # The groups keep the parameters' order, by which a checkpoint numbers them.
    grouped = itertools.groupby(parameters, network.method.rate_factor)
    groups = [{"params": list(group), "factor": factor} for factor, group in grouped]
    if recipe.optimizer == "sgd":
        return SGD(groups, recipe.lr, 0.9, weight_decay=recipe.weight_decay, fused=True)
    return Adam(groups, recipe.lr, weight_decay=recipe.weight_decay, fused=True)


def learning_rate(recipe: Recipe, epoch: int, share: float) -> float:
    """The rate for the step that completes the fraction `share` of `epoch` (from 1)."""
    done = (epoch - 1) / recipe.epochs
    if recipe.schedule == "cosine":
        return recipe.lr * (1 + math.cos(math.pi * done)) / 2
    if recipe.schedule == "steps":
        drops = sum(done >= milestone for milestone in (0.3, 0.6, 0.8))
        return recipe.lr * (share if epoch == 1 else 0.2**drops)
    return recipe.lr


@dataclass(frozen=True)
class Trainer:
    network: Network
    optimizer: Optimizer
    recipe: Recipe
    train: Batches
    val: Batches | None
    partners: HostArray | None  # Label noise: each class's partner, or itself.
    seed: int

    def run_epoch(self, epoch: int, report: Callable[[int, Epoch], None]) -> Epoch:
        """Every draw follows from `seed` and `epoch`, so a checkpoint needs no generator state."""
        seed_torch(derive_seed(self.seed, epoch), self.train.device)
        network, recipe, labels = self.network.train(), self.recipe, self.train.labels
        assert labels is not None
        if self.partners is not None:
            swapped = torch.rand(len(labels), device=labels.device) < 0.5
            labels = torch.where(swapped, labels.new_tensor(self.partners)[labels], labels)

        losses, hits, seen, reported = [], [], 0, time.monotonic()
        for rows, inputs in self.train.shuffled(recipe.batch_size):
            seen += len(rows)
            for group in self.optimizer.param_groups:
                group["lr"] = group["factor"] * learning_rate(recipe, epoch, seen / len(labels))
            truth = labels.index_select(0, rows)
            outputs = network(augment(inputs, recipe.augment) if recipe.augment else inputs)
            loss = network.loss(outputs, truth, epoch)
            self.optimizer.zero_grad()
            network.backward(loss)
            self.optimizer.step()
            with torch.no_grad():
                losses.append(loss.detach())
                hits.append(network.predict(outputs) == truth)
            if time.monotonic() - reported > _REPORT_EVERY:
                losses, hits, reported = [torch.cat(losses)], [torch.cat(hits)], time.monotonic()
                report(seen, Epoch(_mean(losses), _mean(hits), None))
        return Epoch(_mean(losses), _mean(hits), self._val_accuracy())

    def finish(self) -> None:
        seed_torch(derive_seed(self.seed, 0), self.train.device)
        self.network.eval().finish(inputs for _, inputs in self.train.in_order())

    def _val_accuracy(self) -> float | None:
        if self.val is None or self.val.labels is None:
            return None
        network, labels = self.network.eval(), self.val.labels
        with torch.no_grad():
            hits = [network.predict(network(x)) == labels[i] for i, x in self.val.in_order()]
        return _mean(hits)


def _mean(parts: list[Tensor]) -> float:
    return float(torch.cat(parts).double().mean())
