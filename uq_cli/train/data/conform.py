"""Measures the form of a run's training inputs, and converts other data to that form."""

import dataclasses
import hashlib

import numpy as np
import torch
from torch.nn import functional

from uq_cli.backend import HostArray
from uq_cli.spec import Monitor, UqError, refuse
from uq_cli.text import listed
from uq_cli.train.data.catalogue import ChannelMoments
from uq_cli.train.data.samples import Samples, as_float, numbered
from uq_cli.train.settings import InputSpec

IN_MEMORY = 1 << 31  # Bytes. A larger set is read again for each batch.
_LUMINANCE = (0.299, 0.587, 0.114)
# A wrong white makes pixels 255 times as dark or as bright.
_MOST_DARKER = 50  # Than the training rows' mean.
_MOST_BRIGHTER = 10  # Than their mean plus their deviation, since sparse images have a low mean.
_ROWS_TRIED = 64


def digest_of(train: Samples) -> str:
    assert train.labels is not None
    digest = hashlib.sha256(train.labels.tobytes())
    for _, block in train.blocks():
        digest.update(np.ascontiguousarray(block).data)
    return digest.hexdigest()[:16]


def was_trained_on(train: Samples, spec: InputSpec) -> bool:
    """`train` is not yet resized. A run of uq 0.2.0 has the digest of the resized rows."""
    return digest_of(train) == spec.digest or (
        train.shape != spec.shape
        and digest_of(conform("", train, spec.shape, train.is_pixels)) == spec.digest
    )


def input_spec_of(train: Samples, moments: ChannelMoments | None, digest: str) -> InputSpec:
    """Without `moments`, the mean and deviation of each channel or feature are measured."""
    shape = train.shape
    mean, std = (tuple(np.broadcast_to(m, shape[:1]).tolist()) for m in moments or _measure(train))
    return InputSpec(shape, train.is_pixels, mean, std, train.class_names, digest, train.columns)


def check_brightness(name: str, samples: Samples, spec: InputSpec) -> None:
    """Whether white is 1 or 255 is told from each file's values, and one stray value changes it."""
    if not spec.is_pixels:
        return
    rows = np.unique(np.linspace(0, samples.count - 1, _ROWS_TRIED).astype(int))
    pixels = torch.tensor(samples.read(rows))
    found, usual = float(as_float(pixels).mean()), float(np.mean(spec.mean))
    if pixels.dtype == torch.uint8 and min(found, usual) > 1 / 255:
        return  # Its white is 255, and neither set is as dark as one that was saved from 0 to 1.
    if 0 < found < usual / _MOST_DARKER or found > _MOST_BRIGHTER * (usual + np.mean(spec.std)):
        refuse(
            "different-sets",
            f"{name}: its pixels average {found:.2g} of white, but the model expects {usual:.2g}. "
            "White is 255 in a file with any value above 1. Save all the images from 0 to 1, "
            "clipped if need be, or all from 0 to 255.",
        )


def _measure(train: Samples) -> tuple[HostArray, HostArray]:
    def by_channel(block: HostArray) -> HostArray:
        values = block / 255 if block.dtype == np.uint8 else block.astype(np.float64)
        return np.moveaxis(values, 1, -1).reshape(-1, block.shape[1])

    # Measured from the first value, so that a large offset does not cancel.
    origin = by_channel(train.read(np.arange(1)))[0]
    mean, square = np.zeros_like(origin), np.zeros_like(origin)
    for _, block in train.blocks():
        values, share = by_channel(block) - origin, len(block) / train.count
        mean += share * values.mean(axis=0)
        square += share * np.square(values).mean(axis=0)
    variance = square - np.square(mean)
    return origin + mean, np.sqrt(np.where(variance > 0, variance, 1))


def in_column_order(name: str, samples: Samples, wanted: tuple[str, ...] | None) -> Samples:
    """Features are matched by name if both sets have names, and otherwise by position."""
    found = samples.columns
    if found is None or wanted is None or found == wanted:
        return samples
    if numbered(len(wanted)) in (found, wanted) and set(found).isdisjoint(wanted):
        return samples  # pandas numbers the columns that have no names.
    places = {column: place for place, column in enumerate(found)}
    missing = [column for column in wanted if column not in places]
    extra = sorted(places.keys() - set(wanted))
    if missing or extra or not len(places) == len(found) == len(wanted):
        fault = f"lacks {listed(missing, 4)}" if missing else f"also has {listed(extra, 4)}"
        raise UqError(
            f"{name}: its columns are not those of the training rows: it "
            f"{fault if missing or extra else 'cannot be matched on names that repeat'}. "
            "Give the same columns, or an array with them in the same order."
        )
    order = [places[column] for column in wanted]
    ordered = samples.with_reader(lambda rows: samples.read(rows).take(order, axis=1))
    return dataclasses.replace(ordered, columns=wanted)


def conform(name: str, samples: Samples, shape: tuple[int, ...], is_pixels: bool) -> Samples:
    """Images get the training set's channels and size: the short side resized, the centre cut."""
    found = samples.shape
    convertible = len(found) == len(shape) == 3 and (
        found[0] == shape[0] or {found[0], shape[0]} == {1, 3}
    )
    if found != shape and not convertible:
        raise UqError(
            f"{name}: rows have shape {found}, but the model takes {shape}. Reshape them."
        )
    if samples.is_pixels != is_pixels:
        kinds = ("values outside 0 to 255", "plain pixels")
        raise UqError(
            f"{name}: it holds {kinds[samples.is_pixels]}, but the training set holds "
            f"{kinds[is_pixels]}. Save both as pixels, from 0 to 1 or to 255; uq normalises them."
        )
    if found == shape:
        return samples

    def read(rows: HostArray) -> HostArray:
        images = as_float(torch.tensor(samples.read(rows)))
        if found[0] > shape[0]:
            images = (images * torch.tensor(_LUMINANCE)[:, None, None]).sum(1, keepdim=True)
        return resized(images, shape[1:]).expand(-1, *shape).contiguous().numpy()

    return samples.with_reader(read)


def resized(images: torch.Tensor, size: tuple[int, ...]) -> torch.Tensor:
    """The short side resized, and the centre cut."""
    if (found := tuple(images.shape[2:])) == size:
        return images
    zoom = max(size[0] / found[0], size[1] / found[1])
    whole = [round(side * zoom) for side in found]
    top, left = (whole[0] - size[0]) // 2, (whole[1] - size[1]) // 2
    images = functional.interpolate(images, whole, mode="bilinear", antialias=True)
    return images[..., top : top + size[0], left : left + size[1]]


def load(name: str, samples: Samples, monitor: Monitor) -> Samples:
    """Read every row, so that a bad one is found before any training, and keep them if they fit."""
    first = samples.read(np.arange(1))
    fits = first.nbytes * samples.count <= IN_MEMORY
    array = np.empty((samples.count if fits else 0, *first.shape[1:]), first.dtype)
    for start, block in samples.blocks():
        if fits:
            array[start : start + len(block)] = block
        monitor.progress(f"reading {name}", start + len(block), samples.count)
    return dataclasses.replace(samples, read=array.__getitem__, array=array) if fits else samples
