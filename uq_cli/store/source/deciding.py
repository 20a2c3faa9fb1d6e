"""Settles how a set's outputs become decisions: by options, a policy, or its own predictions."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uq_cli.backend import HostArray, to_host
from uq_cli.costs import GivenCosts
from uq_cli.spec import Costs, UqError, refuse, warn
from uq_cli.store.checks.sample import LEAST_ROWS, probabilities
from uq_cli.store.files.file import Stored, pieces
from uq_cli.store.names import finder
from uq_cli.store.source.source import Source
from uq_cli.text import as_number, listed, spelt

_COMMON = 2 / 3  # As a share of the labels.
_STORAGE_ROUNDING = 1e-6  # The file's own threshold may have been applied in float32.


def with_costs(source: Source) -> Source:
    """With the `header.costs` that the options give, or the set or policy that it is read like."""
    costs, followed = _from_options(source), source.reading.decides_like
    if followed:
        if costs and not costs.decides_as(followed.costs):
            theirs = followed.costs or "by the top class"
            if str(costs) == str(theirs):
                theirs = "by another table"
            raise UqError(
                f"{source.name}: the options decide {costs}, but the policy decides {theirs}. "
                "Leave them out, or calibrate with them."
            )
        costs = followed.costs
    # Another model's outputs are refused later, with the reason.
    if costs is None or len(costs.table) != source.header.classes:
        return source
    source, given = (
        replace(source, header=replace(source.header, costs=costs)),
        source.reading.options.costs,
    )
    if followed or source.class_names is None or (given and not given.is_pair):
        return source
    if (costs.threshold or 0) < 0.5:
        check_positive(source, "--costs" if given else "--threshold")
    note = f"class 1, the positive one, is '{source.class_names[1]}'"
    return replace(source, notes=(*source.notes, note))


def check_positive(source: Source, option: str) -> None:
    """Refuse to favour a class that is common, and class 1 only by the order of the names."""
    if (names := source.class_names) is None or source.labels is None:
        return
    known, ones = np.sum([(np.sum(y >= 0), np.sum(y == 1)) for y in pieces(source.labels)], axis=0)
    if known < LEAST_ROWS or ones <= _COMMON * known:
        return
    # --class-names reorders columns that name their class. Any others it would rename.
    titles, advice = source.parts[0].layout.outputs, "save the outputs with that as class 1"
    if len(titles) == 2 and all(any(name in title for title in titles) for name in names):
        advice = f"give --class-names '{names[1]},{names[0]}'"
    refuse(
        "positive-class",
        f"{source.name}: {option} takes class 1 as the one to find, but that is '{names[1]}', "
        f"with {ones / known:.0%} of the labels. To find '{names[0]}', {advice}.",
    )


def _from_options(source: Source) -> Costs | None:
    options, header = source.reading.options, source.header
    given, threshold = options.costs, options.threshold
    if given is None and threshold is None:
        return None
    if header.is_answers:
        raise UqError(
            f"{source.name}: {'--costs' if given else '--threshold'} decides from a model's "
            "outputs, but this holds only its answers. Leave it out, or name the column of a "
            "binary model's outputs with --key."
        )
    if threshold is not None and header.classes != 2:
        raise UqError(
            f"{source.name}: --threshold is for two classes, but this has {header.classes:,}. Give "
            "--costs FILE, with a row per true class and a column per decision."
        )
    if given is None:
        return Costs.at(threshold or 0)
    costs = Costs(_in_order(given, source))
    if threshold is not None and not Costs.at(threshold).decides_as(costs):
        raise UqError(
            f"--threshold is {threshold:g}, but --costs decides {costs}. Give one of the two."
        )
    _warn_of_useless(given.name, np.array(costs.table), source.class_names)
    return costs


def _in_order(given: GivenCosts, source: Source) -> tuple[tuple[float, ...], ...]:
    """The table, in the order of the source's classes."""
    classes = source.header.classes
    if len(given.table) != classes:
        raise UqError(
            f"{given.name} is for {len(given.table):,} classes, but {source.name} has {classes:,}. "
            "Give --costs FILE, with a row per true class and a column per decision."
        )
    known = [] if source.class_names is None else source.class_names.tolist()
    finders = [finder(each) for each in (known, [str(k) for k in range(classes)])]

    def order(names: tuple[str, ...] | None) -> list[int]:
        if names is None:
            return list(range(classes))
        for find in finders:
            places = {find(name): n for n, name in enumerate(names)}
            if len(places) == classes and None not in places:
                return [places[k] for k in range(classes)]
        find = finders[0 if known else 1]
        odd = next((f"'{name}'" for name in names if find(name) is None), "a class twice")
        advice = f"Its classes are {listed(known)}. Name each once."
        if not known:
            advice = f"Number them from 0 to {classes - 1}, or name them with --class-names."
        raise UqError(f"{given.name} names {odd}, which does not fit {source.name}. {advice}")

    rows, columns = order(given.rows), order(given.columns)
    return tuple(tuple(given.table[y][a] for a in columns) for y in rows)


def _warn_of_useless(name: str, table: HostArray, names: HostArray | None) -> None:
    """Warn of decisions that no forecast makes."""
    # Most are the cheapest where their own class is certain. Only the others need a search.
    doubtful = np.setdiff1d(np.arange(len(table)), table.argmin(axis=1))
    useless = [a for a in doubtful if not _is_ever_cheapest(table, a)]
    if useless:
        which = listed([a if names is None else names[a] for a in useless], 4)
        warn(
            f"{name}: deciding {which} is never the cheapest, so no row gets that prediction. "
            "Check that the rows are the true classes, and the columns the decisions."
        )


def _is_ever_cheapest(table: HostArray, decision: int) -> bool:
    """Finds the forecast under which the decision has its widest lead over all others."""
    from scipy.optimize import linprog

    classes = len(table)
    dearer = (table[:, [decision]] - np.delete(table, decision, axis=1)).T / table.max()
    widest = linprog(
        [*[0] * classes, -1],
        A_ub=np.c_[dearer, np.ones(classes - 1)],
        b_ub=np.zeros(classes - 1),
        A_eq=[[*[1] * classes, 0]],
        b_eq=[1],
        bounds=[*[(0, 1)] * classes, (None, None)],
    )
    return bool((widest.fun or 0) < -1e-9)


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


def with_own_threshold(source: Source) -> Source:
    """With the threshold behind a binary model's saved predictions, if nothing else decides."""
    header, followed = source.header, source.reading.decides_like
    key, costs = source.parts[0].layout.roles.get("prediction"), header.costs
    if not key or header.classes != 2 or header.is_answers or header.inner or header.groups > 1:
        return source
    try:
        saved = source.metadata(key)
    except UqError:  # It has no value per sample, so it is some other array.
        return source
    gaps = _gaps(source, saved)

    def follows(threshold: float | None) -> bool:
        return threshold is not None and any(gap.holds(threshold) for gap in gaps)

    if follows(costs.threshold if costs else 0.5):
        return source
    gap = next((g for g in gaps if 0 <= g.low <= g.high <= 1 and 0 < g.roundest < 1), None)
    if gap and (costs.is_from_file if costs else not followed):
        costs = replace(Costs.at(gap.roundest), is_from_file=True)
        note = f"'{key}' is {costs}, so uq decides that way too"
        note += ". Rows that were rounded to it are decided as 0" if gap.low == gap.high else ""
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
