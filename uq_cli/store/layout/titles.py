"""What the titles of a table's outputs say: their kind, their classes and their order."""

import os
import re

from uq_cli.store.layout.kinds import KIND_WORD, named_kind
from uq_cli.store.reading import Titles

_MARK = r"[-_ .:(\[]"
_MARKS = "-_ .:(["
_STEM = rf"\.?(?:p|pred|score|class|evidence|alpha)|.*?{KIND_WORD.pattern}"
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?P<stem>|.*{_MARK})(?P<name>-\d+)[)\]]?",  # logit_-1, but not logit-1.
        rf"(?P<stem>(?:{_STEM}){_MARK}+)(?P<name>.+?)[)\]]?",
        r"(?P<stem>.*?)(?P<name>\d+)[)\]]?",
        rf"(?P<name>.+?)(?P<stem>{_MARK}+{KIND_WORD.pattern})",
    )
]


def split(title: str) -> tuple[str | None, str]:
    """A title's stem, which it shares with the other outputs, and its class: prob_ and cat."""
    for pattern in _PATTERNS:
        if match := pattern.fullmatch(title):
            return match["stem"], match["name"]
    return None, title


def in_order(titles: list[str]) -> list[str]:
    """Numbered columns by their numbers, since a sorted header has p10 before p2."""
    stems, classes = zip(*map(split, titles), strict=True)
    if len(set(stems)) == 1 and all(name.isdecimal() for name in classes):
        return [title for _, title in sorted(zip(map(int, classes), titles, strict=True))]
    return titles


def kind_of(titles: list[str]) -> str | None:
    stems = {split(title)[0] for title in titles}
    if len(stems) == 1 and (stem := stems.pop()) is not None:
        return named_kind(stem.strip(_MARKS))
    return named_kind(titles[0]) if len(titles) == 1 else None


def classes_of(titles: list[str], as_saved: list[str]) -> Titles:
    """`as_saved` has the same titles, before `in_order`."""
    stems, classes = zip(*map(split, titles), strict=True)
    if len(titles) == 1:
        return Titles(positive=_positive(titles[0]))
    if len(set(stems)) > 1 or stems[0] is None:
        shared = re.sub(r"[^-_ .:]*$", "", os.path.commonprefix(titles))  # noqa: RUF071
        return Titles(titles, ([title.removeprefix(shared) for title in titles],))
    place = {title: number for number, title in enumerate(as_saved)}
    places = None if titles == as_saved else [place[title] for title in titles]
    spellings = (titles,) if stems[0] else ()
    plain = [(name.lstrip("0") or "0") if name.isdecimal() else name for name in classes]
    for first in (0, 1):
        if plain == [str(first + number) for number in range(len(titles))]:
            return Titles(None, spellings, first, places)
    return Titles(plain, spellings, 0, places)


def _positive(title: str) -> str | None:
    """A binary model's one output is often exported as logit_0 or 0, which names no class."""
    stem, name = split(title)
    if stem is None or not name.isdecimal():
        return None if stem is None else name
    is_probability = stem.strip(_MARKS).lower() == "p" or kind_of([title]) == "probs"
    return name if is_probability else None
