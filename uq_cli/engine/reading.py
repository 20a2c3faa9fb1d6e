"""Some samples of a source, read and checked, for the steps that fit something on them."""

from dataclasses import replace

import numpy as np

from uq_cli.backend import HostArray, widened
from uq_cli.spec import Header, UqError
from uq_cli.store.source.source import Block, Source
from uq_cli.values import as_members


def read_block(source: Source, group: int, start: int, stop: int) -> Block:
    block = source.block(group, start, stop)
    block = replace(block, values=widened(block.values))
    source.check(block.values, group, block.rows.start)
    return block


def read_features(source: Source, group: int, start: int, stop: int) -> HostArray:
    """Shaped (samples, members or 1, width)."""
    assert source.features is not None
    features: HostArray = source.features.read(group, start, stop)
    features = features.astype(np.result_type(features.dtype, np.float32), copy=False)
    if source.mask is not None:  # Padding may hold anything.
        features = np.where(source.mask[start:stop, None, None], features, 0)
    if source.failed is not None:
        features = np.where(source.failed[start:stop, None, None], 0, features)
    if not (finite := np.isfinite(features)).all():
        row = int(finite.all(axis=(1, 2)).argmin())
        raise UqError(
            f"{source.name}: the features of sample {start + row:,} hold "
            f"{features[row][~finite[row]][0]}. Save them again, in float32 if they overflowed."
        )
    return features


def logits_of(header: Header, values: HostArray) -> HostArray:
    """What a temperature divides, in float64. For a Dirichlet, that is the log of its mean."""
    values = as_members(header, values.astype(np.float64, order="C"))
    if header.kind == "evidence":
        values = values + np.array(header.prior)
    with np.errstate(divide="ignore"):
        return np.log(values) if header.is_dirichlet or header.kind == "probs" else values
