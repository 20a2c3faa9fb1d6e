"""Which columns of a table are the outputs, and what their names say of the classes."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import OUTPUT_KINDS, SAVED, UqError
from uq_cli.store import names
from uq_cli.store.layout.arrays import most_exact
from uq_cli.store.layout.record import ClassNames, Layout
from uq_cli.store.layout.roles import Index, NoOutputsError
from uq_cli.text import as_number, listed
from uq_cli.values import normalised_kind

_MARK, _MARKS = r"[-_ .:(\[]", "-_ .:(["
_STEM = rf"\.?(?:p|logp|pred|score|class|evidence|alpha)|.*?{names.KIND_WORD.pattern}"
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?P<name>)(?P<stem>{names.KIND_WORD.pattern})",
        rf"(?P<stem>|.*{_MARK})(?P<name>-\d+)[)\]]?",  # logit_-1, but not logit-1.
        rf"(?P<stem>(?:{_STEM}){_MARK}+)(?P<name>.+?)[)\]]?",
        r"(?P<stem>.*?)(?P<name>\d+)[)\]]?",
        rf"(?P<name>.+?)(?P<stem>{_MARK}+{names.KIND_WORD.pattern})",
        rf"(?P<name>-?\d+)(?P<stem>{_MARK}+\D+)",
    )
]
_SCORES = ("", "uncertainty", *names.TOP_PROBABILITY, *names.TOP_LOGIT, *names.NEVER_NEGATIVE)
# A model's probability, as in y_pred_proba. One such as rain_probability may be a feature.
_MODEL_WORDS = r"y|pred|predicted|prediction|model|class|pos|positive|1"
_PROBABILITY = re.compile(rf"(?:(?:{_MODEL_WORDS})_)*prob(?:a|ability)?(?:_(?:{_MODEL_WORDS}))*")
_OUTPUT_WORDS = {"score", "margin", "decision", "output", "pred", "risk"}
_DECISION = re.compile(r"(.+)[-_ .](?:binary|class|label)", re.IGNORECASE)
_LEAST_RANKED = 20  # Fewer rows may all run from high to low by chance.


def find_columns(index: Index, key: str | None, kind: str | None, taken: Collection[str]) -> Layout:
    """`kind` is that of --kind, and `taken` the columns that options gave another role."""
    families = _chosen(index, key) if key else [_Candidates(index, taken).likely(kind)]
    as_saved = list(dict.fromkeys(column for family in families for column in family))
    found = list(dict.fromkeys(column for family in families for column in _in_order(family)))
    layout = columns_layout(index, found)
    classes = replace(layout.classes, were_sorted=found != as_saved and bool(layout.classes.names))
    return replace(layout, classes=classes, is_chosen=layout.is_chosen or bool(key))


def columns_layout(index: Index, columns: list[str]) -> Layout:
    file, first = index.file, columns[0]
    if file.holds(first) == "numbers":
        kind = names.named_kind(first) or ""
        return Layout(tuple(columns), kind, near=first, is_chosen=first in OUTPUT_KINDS)
    if not file.has_header:
        return Layout(tuple(columns), is_columns=True)
    kind = _kind_of(columns) or ""
    return Layout(tuple(columns), kind, classes=class_names(columns), is_columns=True)


def _split(column: str) -> tuple[str | None, str]:
    """A name's stem, which it shares with the other outputs, and its class: prob_ and cat."""
    for pattern in _PATTERNS:
        if match := pattern.fullmatch(column):
            return match["stem"].lower(), match["name"]
    return None, column


def _in_order(columns: list[str]) -> list[str]:
    """Numbered columns by their numbers, since a sorted header has p10 before p2."""
    stems, classes = zip(*map(_split, columns), strict=True)
    are_numbered = all(name.isdecimal() or name.lower() in ("false", "true") for name in classes)
    if len(set(stems)) == 1 and are_numbered:
        return [column for _, column in sorted(zip(map(as_number, classes), columns, strict=True))]
    return columns


def _kind_of(columns: list[str]) -> str | None:
    stems = {_split(column)[0] for column in columns}
    stem = stems.pop() if len(stems) == 1 else None
    kind = names.named_kind(columns[0]) if len(columns) == 1 else None
    return kind or (stem and names.named_kind(stem.strip(_MARKS)))


def class_names(columns: Sequence[str]) -> ClassNames:
    stems, classes = zip(*map(_split, columns), strict=True)
    if len(columns) == 1:
        # A binary model's one output is often exported as logit_0 or 0, which names no class.
        (stem,), (name,) = stems, classes
        is_probability = (stem or "").strip(_MARKS) == "p" or _kind_of([*columns]) == "probs"
        is_class = stem is not None and name and (is_probability or not name.isdecimal())
        name = "0" if as_number(name) in (0, -1) else name  # As for p_False.
        return ClassNames(positive=name if is_class else None)
    if len(set(stems)) > 1 or stems[0] is None:
        short = _without_start(columns), bare_names(columns)
        return ClassNames([*columns], short, are_stated=True)
    spellings = ([*columns],) if stems[0] else ()
    plain = [(name.lstrip("0") or "0") if name.isdecimal() else name for name in classes]
    for first in (0, 1):
        if plain == [str(first + number) for number in range(len(columns))]:
            return ClassNames(None, spellings, first)
    return ClassNames(plain, spellings, are_stated=True)


def _without_start(columns: Sequence[str]) -> list[str]:
    shared = re.sub(r"[^-_ .:]*$", "", os.path.commonprefix(columns))  # noqa: RUF071
    return [column.removeprefix(shared) for column in columns]


def bare_names(columns: Sequence[str]) -> list[str]:
    """Without the words that all start or end with: cat and dog, for is_cat_true, is_dog_true."""
    backwards = [column[::-1] for column in _without_start(columns)]
    return [column[::-1] for column in _without_start(backwards)]


def _chosen(index: Index, key: str) -> list[list[str]]:
    """The columns that each part of `key` picks."""
    families = []
    for pattern in [key] if key in index.keys else key.split(","):
        if not (found := names.matching(pattern.strip(), index.keys)):
            raise index.file.missing(pattern, "Check --key.")
        classes = [column for column in found if column not in index.predictions]
        if "*" in pattern:
            classes = [column for column in classes if not _is_uncertainty(column)]
        families.append(classes or found)
    return families


def _is_uncertainty(column: str) -> bool:
    return "uncertainty" in column.lower()


def _is_named_as_output(column: str) -> bool:
    return bool(names.named_kind(column) or _OUTPUT_WORDS & {*names.snake_case(column).split("_")})


class _Candidates:
    """The columns that have no other role."""

    def __init__(self, index: Index, taken: Collection[str]) -> None:
        self._index, self._file, self._taken = index, index.file, {*taken, *index.predictions}
        holds = {column: index.file.holds(column) for column in index.keys}
        self._numeric = {column for column in holds if holds[column] in ("whole", "fraction")}
        self._fractional = {column for column in holds if holds[column] == "fraction"}
        free = list(filter(self._is_free, holds))
        self._lists = [column for column in free if holds[column] == "numbers"]
        self._every = [column for column in free if column in self._numeric]
        by_stem: dict[str | None, list[str]] = {}
        for column in free:
            if index.file.has_header and holds[column] != "numbers":
                by_stem.setdefault(_split(column)[0], []).append(column)
        self._families = [
            found for stem, found in by_stem.items() if stem is not None and found[1:]
        ]

    def _is_free(self, column: str) -> bool:
        if column in self._taken or column.startswith(SAVED) or names.snake_case(column) in _SCORES:
            return False
        if _is_uncertainty(column):
            return False
        if column in self._fractional:
            return True
        decided_by = _DECISION.fullmatch(column)  # As logit_binary is by logit.
        return not (
            names.has_other_role(column) or (decided_by and decided_by[1] in self._fractional)
        )

    def _peek(self, columns: list[str]) -> HostArray:
        return self._file.peek(self._file.numbers(tuple(_in_order(columns))))

    def likely(self, kind: str | None) -> list[str]:
        """The outputs, where the names or the values leave no doubt."""
        file, every = self._file, self._every
        families = [family for family in self._families if self._numeric.intersection(family)]
        for options in (
            [[column] for column in self._lists if column == kind],
            [[column] for column in self._lists if column in OUTPUT_KINDS],
            [[column] for column in self._lists if names.named_kind(column)]
            + [family for family in self._families if _kind_of(family)],
        ):
            if options:
                return self._beside_ranks(self._only(options))
        if lists := [[c] for c in self._lists if file.numbers((c,)).dtype.kind == "f"]:
            return self._only(lists + list(filter(self._is_normalised, families)))
        options = self._by_values(families)
        if len(options) == 1 and options[0]:
            return options[0]
        if not every:
            raise NoOutputsError(
                f"{file.name}: no column holds outputs as plain numbers; {file.contents()}. "
                "Save one row per sample and one column per class, or name the columns with --key."
            )
        fractional = [column for column in every if column in self._fractional]
        if probability := self._beside_features(fractional):
            return [probability]
        best = (families or [list(filter(names.named_kind, fractional)) or fractional or every])[0]
        choices = f"--key '{names.as_key(best, file.arrays)}'"
        # Numbered columns such as f1 and f2 may be features, beside a binary model's one output.
        single = [column for column in fractional if _is_named_as_output(column)]
        if len(single) == 1 and single != best:
            choices += f" or, if the model is binary, --key '{single[0]}'"
        raise NoOutputsError(
            f"{file.name}: it is not clear which of the columns {listed(every)} are the outputs. "
            f"Name them, as in {choices}, and any labels with --labels COLUMN.",
            every,
        )

    def _beside_ranks(self, named: list[str]) -> list[str]:
        """Columns such as top1_prob and top2_prob give way to others that are the classes."""
        candidates = self._fractional - {*named}
        others = [column for column in self._every if column in candidates]
        if not (named[1:] and self._numeric.issuperset(named) and self._is_normalised(others)):
            return named
        values = self._peek(named)
        is_ranked = len(values) >= _LEAST_RANKED and not (values[:, 1:] > values[:, :-1]).any()
        return others if is_ranked else named

    def _beside_features(self, fractional: list[str]) -> str | None:
        """A binary model's one column, unless it could be the top probability of the others."""
        found = [c for c in fractional if _PROBABILITY.fullmatch(names.snake_case(c))]
        is_output = len(found) == 1 and not self._is_top(found[0], max(2, len(fractional) - 1))
        return found[0] if is_output else None

    def _is_repeated(self, columns: list[str], options: list[list[str]]) -> bool:
        """Whether a column of lists repeats other columns, which also name the classes."""
        families = (found for found in options if self._numeric.issuperset(found))
        return columns[0] in self._lists and any(
            np.array_equal(np.float32(self._peek(columns)), np.float32(self._peek(family)))
            for family in families
        )

    def _only(self, options: list[list[str]]) -> list[str]:
        options = [found for found in options if not self._is_repeated(found, options)]
        if len(options) == 1:
            return options[0]
        kinds = list(map(_kind_of, options))
        are_numbers = all(o[0] in self._lists or self._numeric.issuperset(o) for o in options)
        if are_numbers and len(set(kinds)) == len(kinds):
            best = most_exact(kinds, list(map(self._peek, options)))
            if best is not None:
                return options[best]
        keys = (names.as_key(found, self._file.arrays) for found in options[:6])
        choices = " or ".join(f"--key '{key}'" for key in keys)
        raise UqError(f"{self._file.name}: it is not clear which are the outputs. Give {choices}.")

    def _is_normalised(self, columns: list[str]) -> bool:
        usable = columns[1:] and self._numeric.issuperset(columns)
        return bool(usable and normalised_kind(self._peek(columns)))

    def _by_values(self, families: list[list[str]]) -> list[list[str]]:
        every = self._every if families else self._named_classes()
        fractional = [column for column in every if column in self._fractional]
        for options in ([every], families, [fractional]):
            if found := list(filter(self._is_normalised, options)):
                return found
        if self._index.is_scores and set(fractional) - set(*families[:1]):
            return []
        if families:
            return families if set(fractional) <= set(families[0]) else []
        if len(fractional) == 1:
            return [fractional]
        if 0 < sum(map(_is_named_as_output, every)) < len(every):
            return []  # As in logit_0,latency: the others are no classes.
        return [every] if fractional in (every, []) else []

    def _named_classes(self) -> list[str]:
        """Where the names are plain words, values tell the class `loss` from a loss, and so on."""
        every, words = self._every, self._index.words["confidence"]
        if not every or not self._file.has_header or self._is_normalised(every):
            return every
        classes = [column for column in every if names.snake_case(column) not in words]
        if len(classes) > 1:
            scores = (column for column in every if names.snake_case(column) in words)
            classes += [column for column in scores if not self._is_top(column, len(classes))]
        else:
            classes = every
        losses = (c for c in self._numeric if names.snake_case(c) in names.NEVER_NEGATIVE)
        kept = {
            *classes,
            *(c for c in losses if c not in self._taken and self._is_class(c, classes)),
        }
        return [column for column in self._index.keys if column in kept]

    def _is_top(self, column: str, classes: int) -> bool:
        """Whether it could be the highest probability among so many classes."""
        values = self._peek([column])
        return bool(((values >= 1 / classes) & (values <= 1)).all())

    def _is_class(self, column: str, classes: list[str]) -> bool:
        if (self._peek([column]) < 0).any() or self._is_normalised([*classes, column]):
            return True
        labels = (c for c in self._index.keys if names.base(c) in self._index.words["labels"])
        found = (self._file.peek(self._file.array(key)) for key in labels)
        return any(np.any(values.astype("T") == column) for values in found)
