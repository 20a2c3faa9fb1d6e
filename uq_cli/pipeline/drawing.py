"""Draws rows that are independent of each other, and tests whether their labels are selective."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from uq_cli.backend import Backend, HostArray, widened
from uq_cli.measures.compute import Job, to_compute
from uq_cli.measures.registry import ALIASES, MEASURES, Measure, saved_score
from uq_cli.pipeline.ood_rows import labels_of, ood_rows
from uq_cli.pipeline.scoring import read_saved
from uq_cli.pipeline.slices import MOST_SLICES
from uq_cli.stats.shift import selective_windows
from uq_cli.store.files.file import pieces
from uq_cli.store.source.source import Source

_BLOCK = 1 << 18  # Values scored at a time.
_ROWS_AT_ONCE = 1 << 20
# About so many labelled rows, and as many others, per window and in all. More change no verdict.
_MOST_COMPARED, _MOST_COMPARED_IN_ALL = 20_000, 1 << 18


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


def repeats(
    source: Source, rng: np.random.Generator, windows: HostArray | None = None
) -> HostArray:
    """Marks all samples but a random one of each id in each window. -1 is no window.

    A sample's draw depends only on its position, so a log that grows keeps its earlier choices.
    """
    if (units := source.units) is None:
        return np.zeros(source.header.samples, bool)
    windows = np.zeros(len(units), np.int8) if windows is None else windows
    found: HostArray = (np.bincount(units) > 1)[units] & (windows >= 0)
    shared = np.flatnonzero(found)
    shared = shared[rng.random(len(units), np.float32)[shared].argsort()]
    _, first = np.unique(units[shared] * MOST_SLICES + windows[shared], return_index=True)
    found[shared[first]] = False
    return found


def one_per_id(source: Source, rng: np.random.Generator, rows: HostArray) -> HostArray:
    """Of the rows whose samples share an id, a random one."""
    if source.units is None:
        return rows
    samples, among = rows // source.header.rows_per_sample, np.full(len(source.units), -1, np.int8)
    among[samples] = 0
    return np.asarray(rows[~repeats(source, rng, among)[samples]])


def rows_by_window(codes: HostArray) -> dict[int, HostArray]:
    """The places at which each code occurs, but for the negative ones."""
    order = np.argsort(codes, kind="stable")
    each = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    return {int(codes[rows[0]]): rows for rows in each if len(rows) and codes[rows[0]] >= 0}


def doubt_of(source: Source) -> Measure:
    """1 minus the top probability, or the first score of answers."""
    name = source.header.default_score
    return saved_score(name) if name else MEASURES[ALIASES["msp"]]


def has_selective_labels(source: Source, group: int) -> bool:
    """Whether the model is surer, or less sure, of the rows with a label than of those without."""
    return bool(with_selective_labels(source, group, np.zeros(source.header.samples, np.int8)))


def with_selective_labels(source: Source, group: int, windows: HostArray) -> list[int]:
    """The windows that `has_selective_labels`. `windows` has each sample's, or -1."""
    labels, unlabelled = source.labels, source.columns.get("unlabelled")
    width = source.header.rows_per_sample
    # Tokens, pixels and the labels of a multi-label model have no such column.
    may_lack = source.header.inner and source.reading.options.ignore_label is None
    if labels is None or (unlabelled is None and not may_lack):
        return []

    def could_be_judged(rows: HostArray) -> HostArray:
        usable: HostArray = windows[rows // width] >= 0
        if source.failed is not None:
            usable &= ~source.failed[rows]
        if unlabelled is not None:
            usable &= unlabelled[rows] | (labels[rows] >= 0) | ood_rows(source, rows)
        return usable

    def sides_of(rows: HostArray) -> HostArray:
        """Each window has two: its rows that are not judged, and those that are."""
        return np.asarray(2 * windows[rows // width].astype(int) + labels_of(source, rows)[1])

    rng, size = np.random.default_rng(0), int(windows.max()) + 1
    rows = one_per_id(source, rng, draw_rows(source, rng, could_be_judged))
    counts = np.zeros(2 * size)
    for some in pieces(rows):
        counts += np.bincount(sides_of(some), minlength=2 * size)
    has_both = counts.reshape(size, 2).all(axis=1)
    if not has_both.any():
        return []
    most = min(_MOST_COMPARED, _MOST_COMPARED_IN_ALL // size)
    rates = has_both.repeat(2) * most / np.maximum(counts, 1)
    rows = np.concatenate([p[rng.random(len(p)) < rates[sides_of(p)]] for p in pieces(rows)])
    _, scores = score_some(source, group, rows, 1.0, {"doubt": doubt_of(source)})
    codes, is_judged = np.divmod(sides_of(rows), 2)
    return selective_windows(scores["doubt"], is_judged == 1, rows_by_window(codes), rng)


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
