"""Which class a saved label means, if any."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from uq_cli.spec import UNLABELLED, Monitor, refuse
from uq_cli.store.names import folded, may_be_missing
from uq_cli.text import as_number, listed
from uq_cli.train.data.samples import Samples

_FEW_CLASSES = 20  # Up to so many, a class of one row is no sign of anything.


def _may_mean_none(label: str) -> bool:
    return not label.strip() or may_be_missing(label.strip()) or as_number(label) in UNLABELLED


def _are_signs(labels: Iterable[str]) -> bool:
    return {as_number(label) or label for label in labels} in ({-1, 1}, {"-", "+"})


def _spelling(label: str) -> str:
    """One for Cat and cat, and for 1 and 1.0. But A and a are two classes, as in EMNIST."""
    label = label.strip()
    return folded(label).removesuffix(".0") if len(label) > 1 else label


def with_given_names(samples: Samples, given: Sequence[str], training: Sequence[str]) -> Samples:
    """With the names from a file's `class_names`, if its `training` labels are positions there.

    Classes that share a name get their positions too, as ImageNet's crane (134) and crane (517).
    """
    uses = Counter(given)
    names = {str(k): f"{name} ({k})" if uses[name] > 1 else name for k, name in enumerate(given)}
    positions = {label for label in training if not _may_mean_none(label)}
    if _are_signs(training) or not positions <= names.keys():
        return samples
    samples = _unlabelled(samples, [*filter(_may_mean_none, samples.class_names)])
    return replace(
        samples,
        class_names=tuple(names.get(label, label) for label in samples.class_names),
        given_names=dict(zip(names.values(), given, strict=True)),
    )


def named_as_in_run(samples: Samples, classes: Sequence[str]) -> Samples:
    """A run of uq 0.2.0 took the classes of one name as one, and goes on doing so."""
    merged = {name: given for name, given in samples.given_names.items() if given in classes}
    return replace(samples, class_names=tuple(merged.get(n, n) for n in samples.class_names))


def matched(samples: Samples, classes: Sequence[str], monitor: Monitor) -> Samples:
    """With the training `classes` spelt as they are there. Else -1, NA and so on mean no label."""
    if samples.given_names:
        return samples
    uses = Counter(map(_spelling, classes))
    by_spelling = {_spelling(name): name for name in classes if uses[_spelling(name)] == 1}
    names = [by_spelling.get(_spelling(name), name) for name in samples.class_names]
    missing = [name for name in names if _may_mean_none(name) and name not in classes]
    if words := [*filter(may_be_missing, missing)]:
        monitor.note(f"took {listed(words)} as no label, since no training row has it")
    return _unlabelled(replace(samples, class_names=tuple(names)), missing)


def _unlabelled(samples: Samples, names: list[str]) -> Samples:
    """With no label in the rows that have one of these."""
    if samples.labels is None or not names:
        return samples
    is_missing = np.isin(samples.class_names, names)[samples.labels]
    return replace(samples, labels=np.where(is_missing, -1, samples.labels))


def split_by_class(samples: Samples, names: tuple[str, ...]) -> tuple[Samples, Samples]:
    """Rows that are unlabelled or of these classes, renumbered; and the rest, without labels."""
    if samples.labels is None:
        return samples, samples.take(np.arange(0))
    number = {name: label for label, name in enumerate(names)}
    labels = np.array([*(number.get(name, -1) for name in samples.class_names), -1])[samples.labels]
    foreign = (labels < 0) & (samples.labels >= 0)
    known = replace(samples, labels=labels, class_names=names)
    others = replace(samples, labels=None)
    return known.take(np.flatnonzero(~foreign)), others.take(np.flatnonzero(foreign))


def check_spelling(name: str, train: Samples) -> None:
    """Refuse training labels that look like no class, or like another's."""
    if train.given_names or _are_signs(train.class_names):
        return
    first: dict[str, str] = {}
    for label in train.class_names:
        if _may_mean_none(label):
            refuse(
                "label-spelling",
                f"{name}: some training rows have the label '{label}', which usually means that "
                "they have none. Drop such rows, or if they are a class, give it another label.",
            )
        if (other := first.setdefault(_spelling(label), label)) != label:
            refuse(
                "label-spelling",
                f"{name}: its labels '{other}' and '{label}' would be two classes. If they are "
                "one, spell them alike.",
            )


def check_not_regression(name: str, parts: Iterable[Samples]) -> None:
    """Refuse numbers such as prices, which seldom repeat."""
    rows = Counter(
        part.class_names[label]
        for part in parts
        if part.labels is not None
        for label in part.labels[part.labels >= 0].tolist()
    )
    if len(rows) <= _FEW_CLASSES or not all(re.fullmatch("-?[0-9]+", label) for label in rows):
        return
    numbers, single = sorted(map(int, rows)), sum(n == 1 for n in rows.values()) / len(rows)
    # Classes are numbered without gaps, so there only a far larger share of rare ones tells.
    has_gaps = numbers[-1] - numbers[0] >= len(numbers)
    if single > (0.1 if has_gaps else 0.5):
        refuse(
            "regression-targets",
            f"{name}: its {rows.total():,} labels are {len(rows):,} different numbers from "
            f"{numbers[0]:,} to {numbers[-1]:,}, {single:.0%} of which occur once, so they look "
            "like the targets of a regression. uq trains classifiers: put them in a few bins.",
        )
