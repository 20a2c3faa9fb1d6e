"""Draws rows that are independent of each other, and tests whether their labels are selective."""

from collections.abc import Callable

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.measures.registry import ALIASES, MEASURES, saved_score
from uq_cli.pipeline.policies.choice import score_some
from uq_cli.stats.selection import are_selective
from uq_cli.store.source.source import Source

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
