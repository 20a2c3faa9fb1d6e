"""Fits a temperature on some samples of a source, within its memory budget."""

from collections.abc import Iterator

import numpy as np

from uq_cli.backend import HostArray, widened
from uq_cli.policy.record import TemperatureFit
from uq_cli.spec import Monitor, UqError, warn
from uq_cli.stats.temperature import (
    HIGHEST,
    LOWEST,
    Batch,
    best_temperature,
    expected_trials,
)
from uq_cli.store.source import Source
from uq_cli.text import count

_BATCH = 1 << 15  # Values, few enough to stay in the cache.
_BATCHES_IN_BLOCK = 16


def fit_temperature_on(
    source: Source, group: int, samples: HostArray, monitor: Monitor
) -> tuple[float, TemperatureFit]:
    """On every labelled row of `samples`. They are read again for each pass if they are many."""
    header = source.header
    chosen = np.zeros(header.samples, bool)
    chosen[samples] = True
    size = 8 * len(samples) * header.rows_per_sample * header.members * (header.classes + 1)
    kept: list[Batch] = []
    rows = hopeless = 0
    for batch, left_out in _read(source, group, chosen):
        rows, hopeless = rows + len(batch), hopeless + left_out
        if size <= source.memory // 2:
            kept.append(batch)
    if not rows:
        raise UqError(
            f"{source.name}: every label has a probability of 0, which no temperature changes. "
            "Check that the labels belong to these outputs."
        )
    if hopeless:
        warn(
            f"{source.name}: the temperature leaves out {count(hopeless, 'row')} whose label has a "
            "probability of 0, which no temperature changes."
        )
    done, total = 0, rows * expected_trials(header.members)

    def batches(trials: int) -> Iterator[Batch]:
        nonlocal done
        for batch in kept or (batch for batch, _ in _read(source, group, chosen)):
            yield batch
            done += trials * len(batch)
            monitor.progress("temperature", min(done, total - 1), total)

    temperature, before, after = best_temperature(batches, header.members)
    monitor.progress("temperature", total, total)
    if temperature in (LOWEST, HIGHEST):
        cause = "every row is right" if temperature == LOWEST else "the labels do not fit"
        warn(
            f"{source.name}: the best temperature is at its bound of {temperature:g}, as when "
            f"{cause}. Check the labels, or fit it on more rows."
        )
    return temperature, TemperatureFit(rows, before, after)


def _read(source: Source, group: int, chosen: HostArray) -> Iterator[tuple[Batch, int]]:
    """Batches, each with the number of rows left out of it since their label is ruled out.

    No temperature changes their loss, and as it is infinite it would hide that of the others.
    """
    header = source.header
    assert source.labels is not None
    step = max(1, _BATCH // (header.members * header.classes))
    for block in source.blocks(step * _BATCHES_IN_BLOCK):
        if block.group != group:
            continue
        values, labels = widened(block.values), source.labels[block.rows]
        source.check(values, group, block.rows.start)
        own = np.flatnonzero(chosen[block.samples].repeat(header.rows_per_sample) & (labels >= 0))
        for start in range(0, len(own), step):
            rows = own[start : start + step]
            logits = values[rows].astype(np.float64, order="C")
            if header.kind == "probs":
                with np.errstate(divide="ignore"):
                    logits = np.log(logits)
            possible = (logits[np.arange(len(rows)), :, labels[rows]] > -np.inf).any(axis=1)
            yield Batch(logits[possible], labels[rows][possible]), int((~possible).sum())
