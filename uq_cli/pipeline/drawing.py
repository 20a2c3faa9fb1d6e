"""Draws rows that are independent of each other, and tests whether their labels are selective."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from uq_cli.backend import Backend, HostArray, widened
from uq_cli.measures.compute import Job, to_compute
from uq_cli.measures.registry import ALIASES, MEASURES, Measure, saved_score
from uq_cli.pipeline.scoring import read_saved
from uq_cli.stats.selection import are_selective
from uq_cli.store.source.source import Source

_BLOCK = 1 << 18  # Values scored at a time.
_ROWS_AT_ONCE = 1 << 20
_MOST_COMPARED = 20_000  # Labelled rows, and as many unlabelled. More would change no verdict.


def ood_rows(source: Source, rows: HostArray) -> HostArray:
    """Which of these rows --ood-where matches."""
    if source.is_ood is None:
        return np.zeros(len(rows), bool)
    return np.asarray(source.is_ood[rows // source.header.rows_per_sample])


def draw_rows(
    source: Source, rng: np.random.Generator, is_usable: Callable[[HostArray], HostArray]
) -> HostArray:
    """One random row per sample, in order, and never padding. `is_usable` judges row numbers."""
    header, width = source.header, source.header.rows_per_sample
    found, step = [], max(1, _ROWS_AT_ONCE // width) * width
    for start in range(0, header.rows, step):
        rows = np.arange(start, min(start + step, header.rows))
        usable = is_usable(rows) if source.mask is None else is_usable(rows) & source.mask[rows]
        usable = usable.reshape(-1, width)
        drawn = np.where(usable, rng.random(usable.shape), -1).argmax(axis=1) if width > 1 else 0
        found.append((rows[::width] + drawn)[usable.any(axis=1)])
    return np.concatenate(found)


def one_per_id(source: Source, rng: np.random.Generator, rows: HostArray) -> HostArray:
    """Of the rows whose samples share an id, a random one."""
    if source.units is None:
        return rows
    rows = rng.permutation(rows)
    _, first = np.unique(source.units[rows // source.header.rows_per_sample], return_index=True)
    return np.sort(rows[first])


def has_selective_labels(source: Source, group: int) -> bool:
    """Whether the model is surer, or less sure, of the rows with a label than of those without."""
    header, labels, unlabelled = source.header, source.labels, source.columns.get("unlabelled")
    # Tokens, pixels and the labels of a multi-label model have no such column.
    may_lack = header.inner and source.reading.options.ignore_label is None
    if labels is None or (unlabelled is None and not may_lack):
        return False

    def could_have_label(rows: HostArray) -> HostArray:
        usable = ~ood_rows(source, rows)
        if source.failed is not None:
            usable &= ~source.failed[rows]
        return usable if unlabelled is None else usable & (unlabelled[rows] | (labels[rows] >= 0))

    rng = np.random.default_rng(0)
    rows = one_per_id(source, rng, draw_rows(source, rng, could_have_label))
    sides = [rows[labels[rows] >= 0], rows[labels[rows] < 0]]
    if not all(map(len, sides)):
        return False
    rows = np.sort(np.concatenate([rng.permutation(side)[:_MOST_COMPARED] for side in sides]))
    measure = saved_score(name) if (name := header.default_score) else MEASURES[ALIASES["msp"]]
    _, scores = score_some(source, group, rows, 1.0, {"doubt": measure})
    return are_selective(scores["doubt"], labels[rows] >= 0)


def score_some(
    source: Source,
    group: int,
    rows: HostArray,
    temperature: float,
    columns: dict[str, Measure],
) -> tuple[HostArray, dict[str, HostArray]]:
    """The predictions and scores of some sorted rows. Unlike a `ScoringPass`, it gives no notes."""
    header, width = source.header, source.header.rows_per_sample
    job = Job(header.at_temperature(temperature), to_compute(columns), temperature)
    step = max(1, _BLOCK // max(1, header.members * header.classes * width))
    found, predictions = defaultdict(list), []
    for start in range(0, int(rows[-1]) // width + 1, step):
        span = slice(start * width, min((start + step) * width, header.rows))
        here = rows[slice(*np.searchsorted(rows, [span.start, span.stop]))] - span.start
        if not len(here):
            continue
        block = source.block(group, start, start + step)
        if source.header.is_answers:
            assert source.prediction is not None
            prediction, scores = source.prediction[block.rows][here], {}
        else:
            values = widened(block.values)
            source.check(values, group, block.rows.start)
            scored = job.run(Backend(), values[here])
            prediction, scores = scored.prediction, scored.scores
        predictions.append(prediction)
        scores |= {name: c[here] for name, c in read_saved(source, columns, block).items()}
        for name in columns:
            found[name].append(scores[name])
    return np.concatenate(predictions), {name: np.concatenate(p) for name, p in found.items()}
