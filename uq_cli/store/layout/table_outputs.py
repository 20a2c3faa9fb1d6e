"""Which columns of a table are the outputs, and what their classes are called."""

import re

from uq_cli.spec import OWN, UqError
from uq_cli.store.formats.table import TextTable
from uq_cli.store.layout import names
from uq_cli.store.layout.kinds import KIND_WORD, named_kind, normalised_kind
from uq_cli.text import listed

_NEVER = ("confidence", "entropy", "loss", "sample_weight", "")  # Though they hold fractions.
_MARKS = r"[-_ .:(\[]"
_PATTERNS = [
    rf"(?P<stem>(?:p|pred|score|class|evidence|alpha|.*?{KIND_WORD.pattern}){_MARKS}+)(?P<name>.+?)[)\]]?",
    r"(?P<stem>.*?)(?P<name>\d+)[)\]]?",
    rf"(?P<name>.+?)(?P<stem>{_MARKS}+{KIND_WORD.pattern})",
]


def _split(title: str) -> tuple[str | None, str]:
    """A title's stem, which it shares with the other outputs, and its class: prob_ and cat."""
    for pattern in _PATTERNS:
        if match := re.fullmatch(pattern, title, re.IGNORECASE):
            return match["stem"], match["name"]
    return None, title


def _in_order(titles: list[str]) -> list[str]:
    """Numbered columns by their numbers, since a sorted header has p10 before p2."""
    stems, classes = zip(*map(_split, titles), strict=True)
    if len(set(stems)) == 1 and all(name.isdecimal() for name in classes):
        return [title for _, title in sorted(zip(map(int, classes), titles, strict=True))]
    return titles


def describe(table: TextTable, titles: list[str]) -> tuple[str | None, list[str] | None]:
    """The kind and the class names that these columns' titles give."""
    if not table.titled:
        return None, None
    stems, classes = zip(*map(_split, titles), strict=True)
    if len(set(stems)) > 1 or stems[0] is None:
        return named_kind(titles[0]) if len(titles) == 1 else None, titles if titles[1:] else None
    counted = [[str(i + first) for i in range(len(titles))] for first in (0, 1)]
    plain = [(name.lstrip("0") or "0") if name.isdecimal() else name for name in classes]
    is_unnamed = plain in counted or len(titles) == 1
    return named_kind(stems[0].strip("-_ .:([")), None if is_unnamed else plain


def chosen(table: TextTable, key: str) -> list[str]:
    titles = []
    for pattern in [key] if key in table.names() else key.split(","):
        if not (found := names.matching(pattern.strip(), table.names())):
            raise UqError(
                f"{table.name}: no column is named '{pattern}'; {table.contents()}. Check --key."
            )
        titles += _in_order(found)
    return list(dict.fromkeys(titles))


def likely(table: TextTable, labels_key: str | None) -> list[str]:
    """The outputs, where the titles or the values leave no doubt."""

    def is_free(title: str) -> bool:
        if title == labels_key or title.startswith(OWN) or names.snake_case(title) in _NEVER:
            return False
        return title in table.fractional or not names.has_other_role(title)

    free = [title for title in table.names() if is_free(title)]
    numeric = set(table.numeric)
    every = [title for title in free if title in numeric]
    fractional = [title for title in every if title in table.fractional]
    by_stem: dict[str | None, list[str]] = {}
    for title in free if table.titled else ():
        by_stem.setdefault(_split(title)[0], []).append(title)
    families = [found for stem, found in by_stem.items() if stem is not None and found[1:]]

    if named := [family for family in families if describe(table, family)[0]]:
        options = named
    else:
        families = [family for family in families if numeric.intersection(family)]
        options = _by_values(table, every, fractional, families)
    if len(options) == 1 and options[0]:
        return _in_order(options[0])
    if not every:
        raise UqError(
            f"{table.name}: no column holds outputs as plain numbers; {table.contents()}. "
            "Save one row per sample and one column per class, or name the columns with --key."
        )
    best = (named or families or [fractional or every])[0]
    raise UqError(
        f"{table.name}: it is not clear which of the columns {listed(every)} are the outputs. "
        f"Name them, as in --key '{best[0]}..{best[-1]}', and any labels with --labels COLUMN."
    )


def _by_values(
    table: TextTable, every: list[str], fractional: list[str], families: list[list[str]]
) -> list[list[str]]:
    def is_normalised(titles: list[str]) -> bool:
        usable = titles[1:] and set(titles) <= set(table.numeric)
        return bool(usable and normalised_kind(table.head(titles)))

    for options in ([every], families, [fractional]):
        if found := [titles for titles in options if is_normalised(titles)]:
            return found
    if {"index", "prediction"} <= set(table.names()[:3]) and set(fractional) - set(*families[:1]):
        return []  # The scores that uq wrote.
    if families:
        return families if set(fractional) <= set(families[0]) else []
    return [fractional] if len(fractional) == 1 else [every] if fractional in (every, []) else []
