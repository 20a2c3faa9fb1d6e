"""Fits a temperature on a source's labelled rows, within the memory budget."""

from collections.abc import Iterator

import numpy as np

from uq_cli import budget
from uq_cli.backend import HostArray
from uq_cli.engine.reading import logits_of, read_block
from uq_cli.policy.fields import TemperatureFit
from uq_cli.spec import Header, Monitor, UqError, refuse, warn
from uq_cli.stats.temperature import (
    LOWEST,
    LOWEST_FOR_DIRICHLETS,
    Batch,
    best_temperature,
    expected_trials,
)
from uq_cli.store.source.source import Source
from uq_cli.text import count

_BATCH = 1 << 15  # Values in a batch, few enough to stay in the cache.
_BATCHES_IN_BLOCK = 16


def lowest_temperature(header: Header) -> float:
    return LOWEST_FOR_DIRICHLETS if header.is_dirichlet else LOWEST


def check_held_out(source: Source) -> None:
    """Refuse a file that `uq train` marked as the rows that trained the model."""
    for part in source.parts:
        if str(part.file.attrs.get("split")) == "train":
            refuse(
                "training-rows",
                f"{part.name}: its rows trained the model, which errs less on them than on new "
                "rows. Give held-out outputs, such as those of the validation split.",
            )


def fit_temperature(
    source: Source, group: int, samples: HostArray, monitor: Monitor, smoothing: float = 0.0
) -> tuple[float, TemperatureFit | None]:
    """Fit T on the labelled rows of `samples`, reading them once per pass if memory is short.

    If the rows do not settle a temperature, it stays 1, and there is no fit.
    """
    header = source.header
    chosen = np.zeros(header.samples, bool)
    chosen[samples] = True
    size = 8 * len(samples) * header.rows_per_sample * header.members * (header.classes + 1)
    kept: list[Batch] = []
    rows = impossible = 0
    for batch, left_out in _logit_batches(source, group, chosen, smoothing):
        rows, impossible = rows + len(batch), impossible + left_out
        if size <= budget.for_temperature(source.memory):
            kept.append(batch)
    if not rows:
        raise UqError(
            f"{source.name}: every label has a probability of 0, which no temperature changes. "
            "Check that the labels belong to these outputs."
        )
    if impossible:
        warn(
            f"{source.name}: the temperature leaves out {count(impossible, 'row')} whose label "
            "has a probability of 0, which no temperature changes."
        )
    done, total = 0, rows * expected_trials(header.members)

    def batches(trials: int) -> Iterator[Batch]:
        nonlocal done
        for batch in kept or (b for b, _ in _logit_batches(source, group, chosen, smoothing)):
            yield batch
            done += trials * len(batch)
            monitor.progress("temperature", min(done, total - 1), total)

    temperature, before, after = best_temperature(
        batches, header.members, lowest_temperature(header)
    )
    monitor.progress("temperature", total, total)
    return (
        (1.0, None) if temperature is None else (temperature, TemperatureFit(rows, before, after))
    )


def log_loss(source: Source, group: int, samples: HostArray, temperature: float) -> float:
    """The mean over the rows that `fit_temperature` takes, with no smoothing."""
    chosen = np.isin(np.arange(source.header.samples), samples)
    sums = [(b.loss(temperature), len(b)) for b, _ in _logit_batches(source, group, chosen, 0)]
    loss, rows = np.sum(sums, axis=0)
    return float(loss / rows)


def _logit_batches(
    source: Source, group: int, chosen: HostArray, smoothing: float
) -> Iterator[tuple[Batch, int]]:
    """Batches, each with the number of rows left out because their label has a probability of 0.

    The loss of such a row is infinite at every temperature, and would hide that of the others.
    """
    header = source.header
    assert source.labels is not None
    step = max(1, _BATCH // (header.members * header.classes))
    samples = max(1, step * _BATCHES_IN_BLOCK // header.rows_per_sample)
    for first in range(0, header.samples, samples):
        block = read_block(source, group, first, first + samples)
        values, labels = block.values, source.labels[block.rows]
        usable = chosen[block.samples].repeat(header.rows_per_sample) & (labels >= 0)
        if source.failed is not None:
            usable &= ~source.failed[block.rows]
        places = np.flatnonzero(usable)
        for start in range(0, len(places), step):
            rows = places[start : start + step]
            logits = logits_of(header, values[rows])
            possible = (logits[np.arange(len(rows)), :, labels[rows]] > -np.inf).any(axis=1)
            yield Batch(logits[possible], labels[rows][possible], smoothing), int((~possible).sum())
