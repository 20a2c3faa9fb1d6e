"""Turns one network's sets into an ensemble's, for `--posterior`."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from uq_cli import budget
from uq_cli.backend import HostArray, to_host, widened
from uq_cli.engine.reading import read_features
from uq_cli.measures import laplace
from uq_cli.measures.detectors.reference import Unfit
from uq_cli.options import Options, PosteriorOptions
from uq_cli.pipeline.detectors import Reference, open_reference
from uq_cli.pipeline.temperature_set import TemperatureSet
from uq_cli.spec import UqError
from uq_cli.store.checks.sample import holds_log_probs
from uq_cli.store.source.source import Source
from uq_cli.text import count

_DRAWS = 32
_FEATURES_AT_A_TIME = 1 << 20


def with_reference(
    sources: Sequence[Source],
    options: Options,
    resources: ExitStack,
    tuning: TemperatureSet | None = None,
) -> tuple[list[Source], Reference | None]:
    """A model's sets as they are to be scored, and its reference. The ID set comes first.

    A posterior also changes the set in `tuning`, so that the temperature is that of its members.
    """
    chosen, first = options.posterior, sources[0]
    if not chosen.posterior:
        if chosen.draws or chosen.prior_precision:
            flag = "--draws" if chosen.draws else "--prior-precision"
            raise UqError(f"{flag} is for --posterior laplace. Add that, or leave it out.")
        return list(sources), open_reference(first, options, resources, sources[1:])
    if options.engine.scheduler:
        raise UqError(
            "a cluster's workers cannot draw from a posterior. Leave out --scheduler, or first "
            "save the ensemble with `uq convert --posterior laplace`."
        )
    every = [*sources, tuning.source] if tuning else sources
    for source in every:
        _check_is_one_network(source)
    if (reference := open_reference(first, options, resources, every[1:])) is None:
        raise UqError(
            f"{first.name}: a Laplace posterior is fitted on the rows that trained the network. "
            "Add --reference TRAIN, with their logits and features."
        )
    pairs = (chosen.draws or _DRAWS) // 2
    _check_memory(first, pairs)
    draw = partial(
        laplace.draw_changes, pairs=pairs, precision=chosen.prior_precision, seed=chosen.seed
    )
    try:
        changes = reference.fit_last_layer("--posterior", draw)
    except Unfit as why:
        raise UqError(f"{reference.name}: a Laplace posterior {why}.") from None
    settings = _settings(chosen, reference)
    if tuning:
        tuning.source = _as_ensemble(tuning.source, changes, settings)
    return [_as_ensemble(source, changes, settings) for source in sources], reference


def _check_is_one_network(source: Source) -> None:
    header, needs = source.header, f"{source.name}: a Laplace posterior needs"
    if header.is_dirichlet or header.is_answers or header.inner:
        why = ", which has Excess risks already" if header.is_dirichlet else ""
        raise UqError(
            f"{needs} one row of logits per sample, but this holds {header}{why}. "
            "Leave out the posterior."
        )
    if header.members > 1:
        raise UqError(
            f"{needs} one network, but this has {header.members:,} members, and so Excess risks "
            "already. Leave out the posterior, or take the first network with --members 1."
        )
    if header.kind != "logits" or holds_log_probs(source):
        found = "probabilities" if header.kind == "probs" else "log-probabilities"
        raise UqError(f"{needs} raw logits, but these are {found}. Save them before the softmax.")
    if source.features is None:
        raise UqError(
            f"{needs} the inputs of the network's last layer, but this has none. Save them as "
            "'features', as `uq train --keep features` does."
        )


def _check_memory(source: Source, pairs: int) -> None:
    assert source.features is not None
    header, width = source.header, source.features.width
    needed = laplace.bytes_needed(width, header.classes, pairs, header.groups)
    if needed > (room := budget.for_posterior(source.memory)):
        least = laplace.bytes_needed(width, header.classes, 1, header.groups)
        raise UqError(
            f"{source.name}: {2 * pairs:,} draws for {count(width, 'feature')} and "
            f"{count(header.classes, 'class')} take more than --memory allows. Give --memory "
            f"{needed * source.memory // room // 10**6 + 1}MB"
            f"{', or fewer --draws' if least <= room else ''}."
        )


def _settings(chosen: PosteriorOptions, reference: Reference) -> str:
    prior = f",prior_precision={chosen.prior_precision!r}" if chosen.prior_precision else ""
    return f"{chosen.posterior},seed={chosen.seed}{prior},reference={reference.digest}"


def _as_ensemble(network: Source, changes: Sequence[HostArray], settings: str) -> Source:
    """`changes` has each group's draws. The members share the network's features."""
    inputs, pairs, _ = changes[0].shape
    step = 1 + min(_FEATURES_AT_A_TIME, budget.values_per_check(network.memory)) // inputs

    def members(group: int, start: int, stop: int) -> HostArray:
        logits = widened(to_host(network.read(group, start, stop, False)))[:, 0]
        features = read_features(network, group, start, stop)[:, 0]
        return laplace.member_logits(changes[group], features, logits)

    def read(group: int, start: int, stop: int, resident: bool) -> HostArray:
        # The caller sized its block by the classes, and the features may be many more.
        parts = [members(group, at, min(at + step, stop)) for at in range(start, stop, step)]
        return np.concatenate(parts) if parts[1:] else parts[0]

    return replace(
        network,
        header=replace(network.header, members=2 * pairs),
        read=read,
        locate=lambda group, row, member: network.locate(group, row, 0),
        dtype=np.dtype(np.float64),
        members_by_file=((network.name, 2 * pairs),),
        find_features=lambda: network.features,
        head=lambda group: None,
        posterior=settings,
        reopen=None,
    )
