"""Doubts about the labels and the padding of tokens."""

import math

import numpy as np

from uq_cli.backend import HostArray, to_host
from uq_cli.store.checks.labels import untrusted
from uq_cli.store.checks.sample import LEAST_ROWS, Check, Sample

_TOKENS_TRIED, _LABELS_TRIED = 2048, 1 << 16
_LEAST_SEQUENCES = 10


def unshifted(sample: Sample) -> str | None:
    """A causal language model's labels are usually its inputs, which its loss shifts."""
    if (pairs := untrusted(sample, 1)) and np.mean(pairs[1] == pairs[2]) > 0.5:
        return None
    own = following = 0
    for values, labels in sample.whole_samples(_TOKENS_TRIED):
        votes = to_host(values[:, 0].argmax(-1)).reshape(labels.shape)[:, :-1]
        here, after = labels[:, :-1], labels[:, 1:]
        differ = (here != after) & (here >= 0) & (after >= 0)
        own += int(np.sum(differ & (votes == here)))
        following += int(np.sum(differ & (votes == after)))
    if following <= 1.5 * own or following - own < 4 * math.sqrt(following + own):
        return None
    return (
        f"{sample.name}: of the tokens tried, {following:,} predict the next token's label and "
        f"{own:,} their own. For a causal language model, save logits[:, :-1] with labels[:, 1:], "
        "and mask[:, 1:] if there is a mask."
    )


def _first_sequences(sample: Sample, column: HostArray) -> HostArray:
    width = sample.header.rows_per_sample
    return column[: width * max(_LEAST_SEQUENCES, _LABELS_TRIED // width)].reshape(-1, width)


def padded_with_a_class(sample: Sample) -> str | None:
    """A label that comes only in runs at one end of the sequences."""
    tried = _first_sequences(sample, sample.source.columns["labels"])
    for labels, end in ((tried, "end"), (tried[:, ::-1], "start")):
        if not (last := labels[labels[:, -1] >= 0, -1]).size:
            continue
        is_pad = labels == (pad := np.bincount(last).argmax())
        runs = np.logical_and.accumulate(is_pad[:, ::-1], axis=1).sum(axis=1)
        if np.count_nonzero(runs > 2) < 3 or runs.sum() < 0.95 * is_pad.sum() or not np.ptp(runs):
            continue
        # So does the last phase of a process, but there the other labels do not go up and down.
        is_other = ~is_pad & (labels >= 0)
        steps = np.diff(labels)[is_other[:, 1:] & is_other[:, :-1]]
        if len(steps) >= LEAST_ROWS and min(np.mean(steps > 0), np.mean(steps < 0)) > 0.25:
            return (
                f"{sample.name}: the label {pad} comes in runs at the {end} of sequences. If it is "
                f"padding, give --ignore-label {pad}, or save a 'mask' that is 0 there."
            )
    return None


def mask_reversed(sample: Sample) -> str | None:
    """A mask that is 1 for padding, as torch's are, keeps only the label of the padding."""
    source, key = sample.source, sample.layout.roles.get("mask")
    if key is None or source.mask is None or source.header.samples < _LEAST_SEQUENCES:
        return None
    if len(saved := source.coded["labels"].codes) != len(source.mask):  # Repeats were left out.
        return None
    codes, mask = _first_sequences(sample, saved), _first_sequences(sample, source.mask)
    kept, dropped = np.unique(codes[mask]), np.unique(codes[~mask])
    if mask.sum() < LEAST_ROWS or len(kept) > 1 or len(dropped) < 2:
        return None
    return (
        f"{sample.name}: '{key}' keeps only one label of those tried, and drops several. "
        "Save a mask that is 0 for padding and 1 for the rest."
    )


CHECKS: list[Check] = [
    ("blank-rows", mask_reversed),
    ("label-order", unshifted),
    ("blank-rows", padded_with_a_class),
]
