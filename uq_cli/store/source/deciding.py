"""Gives a set the costs or the threshold by which its outputs become decisions."""

from dataclasses import replace

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.costs import GivenCosts
from uq_cli.spec import Costs, UqError, refuse, warn
from uq_cli.store.files.file import pieces
from uq_cli.store.names import finder
from uq_cli.store.source.source import Source
from uq_cli.text import listed

_COMMON = 2 / 3  # As a share of the labels.
_LEAST_LABELS = 40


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
    source = replace(source, header=replace(source.header, costs=costs))
    given = source.reading.options.costs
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
    if known < _LEAST_LABELS or ones <= _COMMON * known:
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
