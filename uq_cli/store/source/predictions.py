"""Predictions that were saved beside outputs. They show a threshold, and settle ties."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uq_cli.backend import HostArray, to_host
from uq_cli.spec import Costs, UqError, refuse
from uq_cli.store.files.file import Stored, pieces
from uq_cli.store.names import finder
from uq_cli.store.source.coded import read_coded
from uq_cli.store.source.source import Block, Source
from uq_cli.text import as_number, spelt
from uq_cli.values import probabilities

_STORAGE_ROUNDING = 1e-6  # The file's own threshold may have been applied in float32.


def with_saved_predictions(source: Source, key: str) -> Source:
    if (saved := _saved_column(source, key)) is None:
        return source
    if source.header.classes == 2:
        source = _with_own_threshold(source, key, saved)
    costs = source.header.costs
    if source.header.is_one_network and (costs is None or costs.is_from_file):
        source = _with_tie_breaks(source, key, saved)
    return source


def check_groups_decide_alike(files: Sequence[Source], costs: Costs | None) -> None:
    """Groups share one way to decide, so no file's own threshold is taken for them all."""
    for source in files:
        key = source.parts[0].layout.roles.get("prediction")
        if not key or source.header.classes != 2 or (saved := _saved_column(source, key)) is None:
            continue
        source = replace(source, header=replace(source.header, costs=costs))
        if (own := _with_own_threshold(source, key, saved).header.costs) and own != costs:
            refuse(
                "other-predictions",
                f"{source.name}: '{key}' is {own}. If every group decides that way, give "
                f"--threshold {own.threshold!r}. Otherwise evaluate them one at a time.",
            )


def _saved_column(source: Source, key: str) -> Stored | None:
    """None unless it holds one prediction for each row of the outputs."""
    if source.header.is_answers or source.header.inner or source.header.groups > 1:
        return None
    try:
        return source.metadata(key)
    except UqError:  # It has no value per sample, so it is some other array.
        return None


class _Gap(NamedTuple):
    """Where a threshold must lie to give a column of predictions. None does if `low > high`."""

    low: float  # The highest probability of class 1 in a row that is decided as 0,
    high: float  # and the lowest in one that is decided as 1.

    def holds(self, threshold: float) -> bool:
        return (
            self.low * (1 - _STORAGE_ROUNDING) <= threshold <= self.high * (1 + _STORAGE_ROUNDING)
        )

    @property
    def roundest(self) -> float:
        middle = (self.low + self.high) / 2
        rounded = (round(middle, digits) for digits in range(1, 300))
        return next((t for t in rounded if t > 0 and self.low <= t < self.high), self.low)


def _with_own_threshold(source: Source, key: str, saved: Stored) -> Source:
    """With the threshold behind a binary model's saved predictions, if nothing else decides."""
    header, followed, costs = source.header, source.reading.decides_like, source.header.costs
    gaps = _gaps(source, saved)

    def follows(threshold: float | None) -> bool:
        return threshold is not None and any(gap.holds(threshold) for gap in gaps)

    if follows(costs.threshold if costs else 0.5):
        return source
    gap = next((g for g in gaps if 0 <= g.low <= g.high <= 1 and 0 < g.roundest < 1), None)
    if gap and (costs.is_from_file if costs else not followed):
        costs = replace(Costs.at(gap.roundest), is_from_file=True)
        note = f"'{key}' is {costs}, so uq decides that way too"
        return replace(source, header=replace(header, costs=costs), notes=(*source.notes, note))
    # The top class is what any code saves by default, so it says nothing against the options.
    if costs and not costs.is_from_file and (followed or follows(0.5)):
        return replace(source, notes=(*source.notes, f"left out '{key}', and decided {costs}"))
    found = "is not a threshold on the outputs"
    advice = "To judge those answers alone, give --kind answers."
    if gap:
        found = f"is class 1 above a probability of {gap.roundest!r}"
        advice = f"To decide as it does, give only --threshold {gap.roundest!r}"
        advice += ", to `uq calibrate` if there is a policy." if followed else "."
    elif len(gaps) == 1 and math.inf in map(abs, gaps[0]):
        found, advice = "is the same class in every row", "Give its threshold with --threshold."
    how = costs or "by the top class"
    refuse("other-predictions", f"{source.name}: '{key}' {found}, but uq decides {how}. {advice}")
    return source


def _gaps(source: Source, saved: Stored) -> list[_Gap]:
    """One for each way in which the column's values could stand for the two classes."""
    members = source.members_by_file[0][1]  # The column is the first file's.
    spans: dict[str, tuple[float, float]] = {}
    for block in source.checked_blocks():
        chance = probabilities(source.header, to_host(block.values))[:, :members, 1].mean(axis=1)
        values, codes = np.unique(saved[block.samples], return_inverse=True)
        if source.failed is not None:
            codes = np.where(source.failed[block.rows], -1, codes)
        for code, text in enumerate(map(spelt, values[:4].tolist())):
            if text and len(here := chance[codes == code]):
                least, most = spans.get(text, (math.inf, -math.inf))
                spans[text] = min(least, here.min()), max(most, here.max())
    if len(spans) > 2:
        return []
    find = finder(() if source.class_names is None else source.class_names.tolist())
    texts = [*spans, "", ""][:2]
    orders = [texts, texts[::-1]]
    for text in spans:
        known = find(text) if as_number(text) is None else None
        if source.class_names is None and as_number(text) in (0, -1):
            known = 0
        orders = [order for order in orders if known is None or order[known] == text]
    absent = (math.inf, -math.inf)
    return [_Gap(float(spans.get(a, absent)[1]), float(spans.get(b, absent)[0])) for a, b in orders]


def _with_tie_breaks(source: Source, key: str, saved: Stored) -> Source:
    """With the column `tie_break`: the saved class where outputs tie, as rounded ones do, or -1."""
    coded = read_coded(source.parts[0].file, key, pieces(saved), 1, source.reading)
    seen, has_ties = np.full(len(coded.texts), -1), False
    for block in source.checked_blocks():
        best = _best_classes(source, block)
        is_clear = best.sum(axis=1) == 1
        seen[coded.codes[block.rows][is_clear]] = best[is_clear].argmax(axis=1)
        has_ties = has_ties or not is_clear.all()
    if not has_ties:
        return source
    seen[[not text for text in coded.texts]] = -1
    # A value means the class that it has in the clear rows. If it is in none, its spelling says.
    find = finder(source.classes.names or [str(k) for k in range(source.header.classes)])
    spelt_as = np.array([-1 if (k := find(text)) is None else k for text in coded.texts])
    meaning = spelt_as if np.all((seen < 0) | (seen == spelt_as)) else seen

    def tie_breaks(block: Block) -> HostArray:
        best, classes = _best_classes(source, block), meaning[coded.codes[block.rows]]
        is_tied = (best.sum(axis=1) > 1) & best[np.arange(len(best)), classes]
        return np.where(is_tied, classes, -1)

    column = source.reading.scratch.column(map(tie_breaks, source.checked_blocks()))
    return replace(source, columns={**source.columns, "tie_break": column})


def _best_classes(source: Source, block: Block) -> HostArray:
    """For one network, as (rows, classes): which classes its outputs allow as the prediction."""
    header, values = source.header, to_host(block.values)
    if header.classes > 2:
        return np.asarray(values == values.max(axis=-1, keepdims=True))[:, 0]
    chance = probabilities(header, values)[:, 0, 1]
    threshold = header.costs.table[0][1] if header.costs else 0.5
    margin = threshold * _STORAGE_ROUNDING
    return np.stack([chance <= threshold + margin, chance >= threshold - margin], axis=1)
