"""Backbones: from a batch of inputs to one feature vector each."""

import copy
import inspect
import math
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from uq_cli.spec import UqError, unknown
from uq_cli.train.hub import HubModel
from uq_cli.train.settings import HUB, Settings
from uq_cli.train.user_code import UserCode

Shape = tuple[int, ...]


def mlp(shape: Shape) -> nn.Module:
    # Without batch norm, VI-EDL often fails to learn.
    layers: list[nn.Module] = [nn.Flatten()]
    for width in (math.prod(shape), 128):
        layers += [nn.Linear(width, 128), nn.BatchNorm1d(128), nn.ReLU()]
    return nn.Sequential(*layers)


def _convolution(before: int, after: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(before, after, size, stride, padding=size // 2, bias=False), nn.BatchNorm2d(after)
    )


def cnn(shape: Shape) -> nn.Module:
    """Two convolutions, and more for images over 32 pixels; then a hidden layer."""
    channels, height, width = shape
    layers: list[nn.Module] = []
    while len(layers) < 2 or max(height, width) > 8:
        after = min(16 << len(layers), 128)
        pool = nn.MaxPool2d(2, ceil_mode=True)
        layers.append(nn.Sequential(_convolution(channels, after), pool, nn.ReLU()))
        channels, height, width = after, math.ceil(height / 2), math.ceil(width / 2)
    hidden = nn.Linear(channels * height * width, 128), nn.BatchNorm1d(128), nn.ReLU()
    return nn.Sequential(*layers, nn.Flatten(), *hidden)


class _Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = 1 if before == after else 2
        self.path = nn.Sequential(
            _convolution(before, after, stride=stride), nn.ReLU(), _convolution(after, after)
        )
        self.shortcut = nn.Identity() if stride == 1 else _convolution(before, after, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.relu(self.path(x) + self.shortcut(x))


def resnet18(shape: Shape) -> nn.Module:
    """The variant for small images: a 3 x 3 stem and no max-pool."""
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    blocks = map(_Residual, widths[:-1], widths[1:])
    stem = _convolution(shape[0], 64), nn.ReLU()
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten())


BACKBONES: dict[str, Callable[[Shape], nn.Module]] = {
    "linear": lambda shape: nn.Flatten(),  # The head is the whole network.
    "mlp": mlp,
    "cnn": cnn,
    "resnet18": resnet18,
}
CONVOLUTIONAL = ("cnn", "resnet18")
WITH_LAYERS = ("mlp", *CONVOLUTIONAL)  # These start at random, and have their dropout inside.


def make_backbone(settings: Settings, code: UserCode) -> nn.Module:
    recipe, shape, side = settings.recipe, settings.input_spec.shape, settings.data.image_size
    if "model" in code.objects:
        advice = "Give an nn.Module, or a function that makes one from the input shape or nothing."
        with code.running("model", advice):
            return _user_backbone(code.objects["model"], shape)
    if recipe.model.startswith(HUB):
        return HubModel.open(recipe.model, recipe.revision).backbone((side, side) if side else None)
    if (model := recipe.model) not in BACKBONES:
        advice = f"Choose from {', '.join(BACKBONES)}, or give hf:NAME or package.module:factory."
        raise unknown("model", model, BACKBONES, advice)
    if model in CONVOLUTIONAL and len(shape) != 3:
        raise UqError(f"--model {model} needs images, but the data is feature vectors. Use mlp.")
    backbone = BACKBONES[model](shape)
    if recipe.dropout:
        _add_dropout(backbone, recipe.dropout)
    return backbone


def _add_dropout(module: nn.Module, share: float) -> None:
    """After every ReLU layer. The weights keep their names, so --pretrained still fits."""
    for name, child in module.named_children():
        if isinstance(child, nn.ReLU):
            setattr(module, name, nn.Sequential(child, nn.Dropout(share)))
        else:
            _add_dropout(child, share)


def _user_backbone(model: Any, shape: Shape) -> nn.Module:
    if not isinstance(model, nn.Module):
        parameters = inspect.signature(model).parameters.values()
        needs_shape = any(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters)
        model = model(shape) if needs_shape else model()
    if not isinstance(model, nn.Module):
        raise TypeError(f"it returned a {type(model).__name__}")
    return copy.deepcopy(model).cpu()  # The caller's own module is left as it was.
