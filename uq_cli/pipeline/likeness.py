"""Whether two sets share rows, and whether they come from the same network."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from uq_cli import budget
from uq_cli.backend import HostArray
from uq_cli.engine.reading import logits_of, read_block, read_features
from uq_cli.measures.detectors.reference import unit_length
from uq_cli.store.files.file import spans_to_peek
from uq_cli.store.source.source import Source

_BATCH = 1 << 20  # Values read at a time.
_TRIED_ROWS, _TRIED_FEATURES, _TRIED_PLACES = 512, 1 << 21, 32  # Of each set, to compare them.
_LEAST_LOG = -100.0
_DIMENSIONS = 8  # Random directions. They keep a copy near its original, and other rows apart.
_COPY = 0.1  # A copy's distance, as a share of that to the next nearest row.
_FEW = 5  # So many rows may always repeat.
_CLEAR = 4  # Standard errors.
_LEAST_ROWS = 100


class TriedRows(NamedTuple):
    """Some rows of one set, for one network."""

    vectors: HostArray  # (rows, width)
    predictions: HostArray


class Span(NamedTuple):
    """Some samples, and which of their rows count."""

    start: int
    stop: int
    kept: HostArray


def spans(source: Source, with_features: bool = True, labelled: bool = False) -> Iterator[Span]:
    """The whole set, but for padding, OOD and failed rows, and if `labelled` unlabelled ones."""
    header, features = source.header, source.features if with_features else None
    per_sample = header.rows_per_sample * header.members * header.classes
    per_sample += features.members * features.width if features else 0
    step = max(1, min(_BATCH, budget.values_per_check(source.memory)) // per_sample)
    for start in range(0, header.samples, step):
        if (span := _span(source, start, min(start + step, header.samples), labelled)).kept.any():
            yield span


def _span(source: Source, start: int, stop: int, labelled: bool) -> Span:
    rows = slice(start * source.header.rows_per_sample, stop * source.header.rows_per_sample)
    kept = np.ones(rows.stop - rows.start, bool)
    if source.mask is not None:
        kept &= source.mask[rows]
    if source.is_ood is not None:
        kept &= ~source.is_ood[start:stop].repeat(source.header.rows_per_sample)
    if source.failed is not None:
        kept &= ~source.failed[rows]
    if labelled:
        kept &= False if source.labels is None else source.labels[rows] >= 0
    return Span(start, stop, kept)


def _vectors(source: Source, span: Span, by_features: bool) -> HostArray:
    """The first network's features, or else its log-probabilities, less the largest."""
    start, stop, kept = span
    if by_features:
        return np.asarray(read_features(source, 0, start, stop)[kept, 0], np.float64)
    logs = logits_of(source.header, read_block(source, 0, start, stop).values[kept])[:, 0]
    return np.asarray(np.maximum(logs - logs.max(axis=1, keepdims=True), _LEAST_LOG))


def _some_rows(source: Source, by_features: bool, labelled: bool = False) -> TriedRows:
    """Rows from all over a set."""
    size = _TRIED_ROWS
    if by_features and source.features:
        size = int(np.clip(_TRIED_FEATURES // source.features.width, _TRIED_PLACES, size))
    samples = max(1, size // source.header.rows_per_sample)
    vectors, predictions = [], []
    for peeked in spans_to_peek(source.header.samples, samples, min(samples, _TRIED_PLACES)):
        span = _span(source, peeked.start, peeked.stop, labelled)
        vectors.append(_vectors(source, span, by_features))
        values = source.block(0, span.start, span.stop).values
        predictions.append(values[span.kept, 0].argmax(axis=1))
    step = max(1, sum(map(len, vectors)) // size)  # One sample may have many more rows than that.
    return TriedRows(np.concatenate(vectors)[::step], np.concatenate(predictions)[::step])


def shares_copied(
    sets: Sequence[Source], reference: Source, *, by_features: bool = False, labelled: bool = False
) -> list[float]:
    """For each set, the share of its rows that the reference has too, or 0 if chance explains it.

    How often one of the reference's own rows occurs a second time there is how often a new row does
    by chance. A copy need not be exact, since it may have been exported again.
    """
    from scipy.spatial import KDTree

    own, *tried = (_some_rows(each, by_features, labelled) for each in (reference, *sets))
    if not len(own.vectors):
        return [0.0] * len(sets)
    directions = np.random.default_rng(0).normal(size=(own.vectors.shape[1], _DIMENSIONS))
    points = [np.unique(rows.vectors, axis=0) @ directions for rows in (own, *tried)]
    every = np.concatenate(points)
    nearest = np.full((len(every), 3), np.inf)
    for span in spans(reference, by_features, labelled):
        distances, _ = KDTree(_vectors(reference, span, by_features) @ directions).query(every, k=3)
        nearest = np.sort(np.hstack([nearest, distances]), axis=1)[:, :3]
    nearest[np.isinf(nearest)] = np.nan  # The reference has too few rows to tell.
    nearest += 1e-6 * np.linalg.norm(points[0].std(axis=0))  # Below this, all is rounding.
    ours, *others = np.split(nearest, np.cumsum([len(each) for each in points[:-1]]))
    by_chance = ours[:, 1] < _COPY * ours[:, 2]  # Its nearest row is itself.
    return [
        1.0  # The reference itself, however often its rows repeat.
        if np.array_equal(rows.vectors, own.vectors)
        else _beyond_chance(each[:, 0] < _COPY * each[:, 1], by_chance)
        for rows, each in zip(tried, others, strict=True)
    ]


def _beyond_chance(found: HostArray, by_chance: HostArray) -> float:
    if found.sum() <= _FEW:
        return 0.0
    error = np.concatenate([found, by_chance]).std() * np.sqrt(1 / len(found) + 1 / len(by_chance))
    return float(found.mean()) if found.mean() - by_chance.mean() > _CLEAR * error else 0.0


def features_differ(scored: Source, reference: Source) -> bool:
    """Whether rows with similar features get the same prediction within each set, but not across.

    OOD rows can look like that too. So the two sets must predict the classes about equally often.
    """
    rows, own = _some_rows(scored, True), _some_rows(reference, True)
    if min(len(rows.vectors), len(own.vectors)) < _LEAST_ROWS:
        return False
    classes = 1 + max(rows.predictions.max(), own.predictions.max())
    mixes = [np.bincount(r.predictions, minlength=classes) / len(r.vectors) for r in (rows, own)]
    if np.minimum(*mixes).sum() < 0.6:
        return False
    within = min(_agreement(rows, rows), _agreement(own, own))
    return within > 0.4 and _agreement(rows, own) < within / 4


def _agreement(rows: TriedRows, known: TriedRows) -> float:
    """How often the nearest known row has the same prediction: 0 as by chance, and 1 always."""
    centre = known.vectors.mean(axis=0)
    closeness = (rows.vectors - centre) @ unit_length(known.vectors - centre).T
    if rows is known:
        np.fill_diagonal(closeness, -np.inf)
    found = known.predictions[closeness.argmax(axis=1)]
    chance = np.mean(rows.predictions[:, None] == found)
    return float((np.mean(rows.predictions == found) - chance) / (1 - chance)) if chance < 1 else 0
