"""Backbones, augmentation, schedules and defaults."""

import itertools

import numpy as np
import pytest
import torch
from pytest import approx  # noqa: PT013

from uq_cli.train.augment import augment
from uq_cli.train.backbones import cnn, resnet18
from uq_cli.train.choose import choose_objective, choose_recipe
from uq_cli.train.loop import learning_rate
from uq_cli.train.options import TrainOptions
from uq_cli.train.user_code import UserCode

CIFAR = (3, 32, 32)


def test_resnet18_has_the_usual_size():
    backbone = resnet18(CIFAR)
    # The CIFAR ResNet-18 has 11,173,962 parameters with its head of 10 classes.
    assert sum(p.numel() for p in backbone.parameters()) == 11_173_962 - (512 * 10 + 10)
    assert backbone[:-2](torch.zeros(2, *CIFAR)).shape == (2, 512, 4, 4)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 28, 28), (3, 17, 90)])
def test_the_cnn_takes_any_size(shape):
    assert cnn(shape)(torch.zeros(2, *shape)).shape == (2, 128)


def test_crop_and_flip_give_every_window_of_the_padded_image(rng):
    image = rng.integers(1, 256, (2, 9, 11), dtype=np.uint8)
    padded = np.pad(image, ((0, 0), (4, 4), (4, 4)))
    places = itertools.product(range(9), range(9), (1, -1))
    windows = {padded[:, y : y + 9, x : x + 11][..., ::flip].tobytes() for y, x, flip in places}
    torch.manual_seed(0)
    batch = augment(torch.tensor(image).expand(3000, -1, -1, -1), ("crop", "flip"))
    assert {row.numpy().tobytes() for row in batch} == windows


def test_rotation_stays_within_15_degrees():
    image = torch.zeros(200, 1, 101, 101)
    image[..., 49:52, 89:92] = 1
    torch.manual_seed(0)
    places = [row[0].nonzero().float().mean(0) - 50 for row in augment(image, ("rotate",))]
    degrees = torch.stack([torch.atan2(*place) for place in places]).rad2deg()
    assert (degrees.min().item(), degrees.max().item()) == approx((-15, 15), abs=1)


def test_the_papers_recipes():
    edl, risk = (
        choose_recipe(method, "cifar10", CIFAR, TrainOptions(), 45_000)
        for method in ("vi-edl", "ensemble")
    )
    assert (edl.model, edl.optimizer, edl.lr, edl.batch_size, edl.epochs) == (
        "resnet18",
        "adam",
        1e-3,
        256,
        30,
    )
    assert (risk.optimizer, risk.weight_decay, risk.batch_size, risk.epochs) == (
        "sgd",
        5e-4,
        128,
        200,
    )
    assert [learning_rate(risk, epoch, 1) for epoch in (1, 101)] == approx([0.1, 0.05])
    steps = choose_recipe("ensemble", "cifar100", CIFAR, TrainOptions(), 45_000)
    rates = [learning_rate(steps, epoch, 0.5) for epoch in (1, 2, 60, 61, 121, 161)]
    assert rates == approx([0.05, 0.1, 0.1, 0.02, 0.004, 0.0008])


@pytest.mark.parametrize(
    ("family", "classes", "epochs", "expected"),
    [
        ("cifar10", 10, 30, (0.5, 20)),
        ("bloodmnist", 8, 30, (0.1, 20)),
        ("cifar100", 100, 9, (0.01, 6)),
    ],
)
def test_default_beta_and_warmup(family, classes, epochs, expected):
    objective = choose_objective("vi-edl", family, classes, epochs, TrainOptions(), UserCode())
    assert (objective.beta, objective.warmup) == expected
