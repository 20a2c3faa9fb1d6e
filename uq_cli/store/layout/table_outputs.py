"""Which columns of a table are the outputs."""

from collections.abc import Collection

import numpy as np

from uq_cli.spec import OUTPUT_KINDS, SAVED, UqError
from uq_cli.store.formats.table import Table
from uq_cli.store.layout import names, titles
from uq_cli.store.layout.contents import Contents, NoOutputsError
from uq_cli.store.layout.kinds import named_kind, normalised_kind, one_reading
from uq_cli.store.reading import OutputArray, Titles
from uq_cli.text import listed


def in_table(
    contents: Contents, table: Table, key: str | None, kind: str | None, taken: Collection[str]
) -> OutputArray:
    """`kind` is that of --kind, and `taken` the columns that options gave another role."""
    if key:
        families = chosen(contents, key, "--key")
    else:
        families = [_Candidates(contents, table, taken).likely(kind)]
    as_saved = list(dict.fromkeys(title for family in families for title in family))
    found = list(dict.fromkeys(title for family in families for title in titles.in_order(family)))
    return outputs_of(table, found, as_saved, is_chosen=bool(key))


def outputs_of(
    table: Table, found: list[str], as_saved: list[str], *, is_chosen: bool
) -> OutputArray:
    stored = table.columns(found)
    if found[0] in table.lists:
        kind, is_chosen = named_kind(found[0]), is_chosen or found[0] in OUTPUT_KINDS
        return OutputArray(table, found[0], stored, table.name, kind, is_chosen)
    kind = titles.kind_of(found) if table.titled else None
    classes = titles.classes_of(found, as_saved) if table.titled else Titles()
    # Not `listed`: this is the field "key" of `uq inspect --format json`.
    shown = ",".join(found if len(found) <= 6 else [*found[:2], "...", found[-1]])
    return OutputArray(table, shown, stored, table.name, kind, is_chosen, classes, columns=found)


def chosen(contents: Contents, key: str, option: str) -> list[list[str]]:
    """The columns that each part of `key` picks."""
    families = []
    for pattern in [key] if key in contents.names else key.split(","):
        if not (found := names.matching(pattern.strip(), contents.names)):
            raise contents.missing(pattern, f"Check {option}.")
        families.append([title for title in found if title not in contents.predictions] or found)
    return families


class _Candidates:
    """The columns that have no other role."""

    def __init__(self, contents: Contents, table: Table, taken: Collection[str]) -> None:
        self._contents, self._table, self._numeric = contents, table, set(table.numeric)
        self._taken = {*taken, *contents.predictions}
        lists = set(table.lists)
        free = [title for title in contents.names if self._is_free(title)]
        self._lists = [title for title in free if title in lists]
        by_stem: dict[str | None, list[str]] = {}
        for title in free if table.titled else ():
            if title not in lists:
                by_stem.setdefault(titles.split(title)[0], []).append(title)
        self._families = [
            found for stem, found in by_stem.items() if stem is not None and found[1:]
        ]
        self._every = [title for title in free if title in self._numeric]

    def _is_free(self, title: str) -> bool:
        word = names.snake_case(title)
        if title in self._taken or title.startswith(SAVED):
            return False
        if word in (
            "",
            "uncertainty",
            *names.TOP_PROBABILITY,
            *names.TOP_LOGIT,
            *names.NEVER_NEGATIVE,
        ):
            return False
        return not names.has_other_role(title) or title in self._contents.fractional

    def likely(self, kind: str | None) -> list[str]:
        """The outputs, where the titles or the values leave no doubt."""
        table, every = self._table, self._every
        families = [family for family in self._families if self._numeric.intersection(family)]
        for options in (
            [[title] for title in self._lists if title == kind],
            [[title] for title in self._lists if title in OUTPUT_KINDS],
            [[title] for title in self._lists if named_kind(title)]
            + [family for family in self._families if titles.kind_of(family)],
        ):
            if options:
                return self._one_reading(options)
        if lists := [[t] for t in self._lists if table.first(t).dtype.kind == "f"]:
            return self._one_reading(lists + list(filter(self._is_normalised, families)))
        options = self._by_values(families)
        if len(options) == 1 and options[0]:
            return options[0]
        if not every:
            raise NoOutputsError(
                f"{table.name}: no column holds outputs as plain numbers; {table.contents()}. "
                "Save one row per sample and one column per class, or name the columns with --key."
            )
        fractional = [title for title in every if title in self._contents.fractional]
        best = (families or [list(filter(named_kind, fractional)) or fractional or every])[0]
        raise NoOutputsError(
            f"{table.name}: it is not clear which of the columns {listed(every)} are the outputs. "
            f"Name them, as in --key '{self._as_key(best)}', and any labels with --labels COLUMN.",
            every,
        )

    def _as_key(self, found: list[str]) -> str:
        span = f"{found[0]}..{found[-1]}"
        is_span = found[1:] and names.matching(span, self._contents.names) == found
        return span if is_span else ",".join(found)

    def _one_reading(self, options: list[list[str]]) -> list[str]:
        if len(options) == 1:
            return options[0]
        table = self._table
        heads = [
            table.first(found[0]) if found[0] in self._lists else table.head(titles.in_order(found))
            for found in options
            if found[0] in self._lists or self._numeric.issuperset(found)
        ]
        kinds = [titles.kind_of(found) for found in options]
        if len(heads) == len(options) and (best := one_reading(kinds, heads)) is not None:
            return options[best]
        choices = " or ".join(f"--key '{self._as_key(found)}'" for found in options[:6])
        raise UqError(f"{table.name}: it is not clear which are the outputs. Give {choices}.")

    def _is_normalised(self, found: list[str]) -> bool:
        usable = found[1:] and self._numeric.issuperset(found)
        return bool(usable and normalised_kind(self._table.head(found)))

    def _by_values(self, families: list[list[str]]) -> list[list[str]]:
        every = self._every if families else self._named_classes()
        fractional = [title for title in every if title in self._contents.fractional]
        for options in ([every], families, [fractional]):
            if found := list(filter(self._is_normalised, options)):
                return found
        if is_scores(self._contents) and set(fractional) - set(*families[:1]):
            return []
        if families:
            return families if set(fractional) <= set(families[0]) else []
        if len(fractional) == 1:
            return [fractional]
        if 0 < sum(map(bool, map(named_kind, every))) < len(every):
            return []  # As in logit_0,latency: the others are no classes.
        return [every] if fractional in (every, []) else []

    def _named_classes(self) -> list[str]:
        """Where titles are plain words, values tell the class `loss` from a loss, and so on."""
        table, every = self._table, self._every
        if not every or not table.titled or self._is_normalised(every):
            return every
        words = self._contents.roles["confidence"]
        classes = [title for title in every if names.snake_case(title) not in words]
        if len(classes) > 1:
            scores = (title for title in every if names.snake_case(title) in words)
            classes += [title for title in scores if not self._is_top_probability(title, classes)]
        else:
            classes = every
        kept = set(classes)
        for title in table.numeric:
            is_free = names.snake_case(title) in names.NEVER_NEGATIVE and title not in self._taken
            if is_free and self._is_class(title, classes):
                kept.add(title)
        return [title for title in table.numeric if title in kept]

    def _is_top_probability(self, title: str, classes: list[str]) -> bool:
        values = self._table.head([title])
        return bool(((values >= 1 / len(classes)) & (values <= 1)).all())

    def _is_class(self, title: str, classes: list[str]) -> bool:
        if (self._table.head([title]) < 0).any() or self._is_normalised([*classes, title]):
            return True
        try:
            labels = self._contents.find("labels", taken=classes)
        except UqError:  # Several could be the labels, and --labels may choose.
            return False
        return labels is not None and bool(np.any(labels.head(1000).astype("T") == title))


def is_scores(contents: Contents) -> bool:
    """Whether it is a file of scores that uq wrote."""
    if contents.table:
        first = contents.table.names()[:3]
        return {"index", "prediction"} <= set(first) and not contents.find("confidence")
    return bool(contents.get("signature") and contents.get("uq_format"))
