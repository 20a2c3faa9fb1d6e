"""Augmentation of a whole batch at once, on the device that holds it."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from uq_cli.train.data.samples import as_float

_PAD = 4
_MOST_DEGREES = 15


def augment(images: Tensor, steps: tuple[str, ...]) -> Tensor:
    """Apply the `steps`, using torch's global generator. Pixels from outside are black."""
    count, channels, height, width = images.shape
    device = images.device
    if "crop" in steps:
        top, left = torch.randint(2 * _PAD + 1, (2, count, 1, 1, 1), device=device)
        rows = top + torch.arange(height, device=device)[:, None]
        columns = left + torch.arange(width, device=device)
        padded = functional.pad(images, (_PAD,) * 4)
        places = (rows * padded.shape[-1] + columns).flatten(2).expand(-1, channels, -1)
        images = padded.flatten(2).gather(2, places).view(images.shape)
    if "flip" in steps:
        flipped = torch.rand(count, 1, 1, 1, device=device) < 0.5
        images = torch.where(flipped, images.flip(-1), images)
    if "rotate" in steps:
        angle = (2 * torch.rand(count, device=device) - 1) * math.radians(_MOST_DEGREES)
        cos, sin, zero = angle.cos(), angle.sin(), torch.zeros_like(angle)
        turn = torch.stack([cos, -sin, zero, sin, cos, zero], dim=1).view(count, 2, 3)
        grid = functional.affine_grid(turn, list(images.shape), align_corners=False)
        images = functional.grid_sample(as_float(images), grid, "nearest", align_corners=False)
    return images
