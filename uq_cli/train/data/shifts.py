"""Shifted copies of images, at five strengths. Pixels are floats in [0, 1], channels first."""

import math
from collections.abc import Callable

import numpy as np
import scipy.ndimage
import torch

from uq_cli.backend import HostArray
from uq_cli.train.data.samples import Samples, as_float

Shift = Callable[[HostArray, float, np.random.Generator], HostArray]


def noise(image: HostArray, deviation: float, rng: np.random.Generator) -> HostArray:
    return image + rng.normal(0, deviation, image.shape)


def blur(image: HostArray, deviation: float, _: np.random.Generator) -> HostArray:
    """Gaussian. The deviation is in pixels up to a side of 32, and grows with larger images."""
    pixels = deviation * max(1, min(image.shape[1:]) / 32)
    return np.asarray(scipy.ndimage.gaussian_filter(image, (0, pixels, pixels)))


def rain(image: HostArray, cover: float, rng: np.random.Generator) -> HostArray:
    """Pale parallel streaks over about `cover` of a dimmed picture."""
    height, width = image.shape[1:]
    length, slant = max(2, height // 6), rng.uniform(-0.5, 0.5)
    count = math.ceil(cover * height * width / length)
    drops = rng.uniform((-length, 0), (height, width), (count, 2))
    rows = (drops[:, :1] + np.arange(length)).round().astype(int)
    columns = (drops[:, 1:] + slant * np.arange(length)).astype(int) % width
    inside = (rows >= 0) & (rows < height)
    streaks = np.zeros((height, width))
    streaks[rows[inside], columns[inside]] = 0.6
    return image * (1 - cover) * (1 - streaks) + 0.85 * streaks


def fog(image: HostArray, depth: float, rng: np.random.Generator) -> HostArray:
    """Light grey haze that lets through exp(-depth) of the picture, varying smoothly across it."""
    zoom = (image.shape[1] / 4, image.shape[2] / 4)
    clear = np.exp(-depth * scipy.ndimage.zoom(rng.uniform(0.5, 1.5, (4, 4)), zoom, order=1))
    return np.asarray(image * clear + 0.8 * (1 - clear))


SHIFTS: dict[str, tuple[Shift, tuple[float, ...]]] = {
    "noise": (noise, (0.02, 0.05, 0.1, 0.2, 0.4)),
    "blur": (blur, (0.4, 0.6, 0.8, 1.1, 1.5)),
    "rain": (rain, (0.04, 0.08, 0.14, 0.22, 0.35)),
    "fog": (fog, (0.25, 0.5, 0.8, 1.2, 1.8)),
}


def shifted(samples: Samples, name: str, strength: int) -> Samples:
    """A row's random draws depend on its number alone, so every run sees the same copy."""
    shift, amounts = SHIFTS[name]

    def read(rows: HostArray) -> HostArray:
        images = as_float(torch.tensor(samples.read(rows))).numpy()
        changed = [
            shift(image, amounts[strength - 1], np.random.default_rng(row))
            for row, image in zip(rows, images, strict=True)
        ]
        return np.asarray(np.clip(changed, 0, 1), np.float32)

    return samples.with_reader(read)
