"""Small helpers for names, numbers and lists in messages and text files."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import TypeAlias

# One name, several separated by commas, or a list of either.
Names: TypeAlias = str | Iterable[str] | None


def canonical(name: str) -> str:
    """The one spelling of a name that users may type in either case, with `-` or `_`."""
    return name.strip().lower().replace("-", "_")


def printable(text: str) -> str:
    """Users' text with its control characters spelt out, so that it cannot steer a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def plural(noun: str) -> str:
    return noun + ("es" if noun.endswith("s") else "s")


def count(number: int, noun: str) -> str:
    """'1 class', '10,000 samples'."""
    return f"{number:,} {noun if number == 1 else plural(noun)}"


def spelt(value: object) -> str:
    """A cell as text, with one spelling for 1 and 1.0. A missing value, NaN or NaT, is empty."""
    if isinstance(value, str):
        return value
    return "" if value != value else str(value).removesuffix(".0")


def as_number(text: str) -> float | None:
    """The number that a cell holds, if any. True and false are 1 and 0."""
    try:
        return float(text)
    except ValueError:
        return {"false": 0.0, "true": 1.0}.get(text.lower())


def natural_order(name: object) -> list[str]:
    """A key for sorting, which puts run2 before run10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(name))]


def split(names: Names) -> list[str]:
    """The names in an option that may be repeated or comma-separated."""
    if names is None:
        return []
    items = [names] if isinstance(names, str) or not isinstance(names, Iterable) else names
    return [name.strip() for item in items for name in str(item).split(",")]


def listed(names: Sequence[object], most: int = 12, quote: str = "'") -> str:
    """The first `most` names, and the number of the others."""
    more = f" and {count(len(names) - most, 'other')}" if len(names) > most else ""
    return ", ".join(f"{quote}{name}{quote}" for name in names[:most]) + more


def json_number(number: float | None) -> float | str | None:
    """Strict JSON has neither NaN nor infinity."""
    if number is None or math.isfinite(number):
        return number
    return None if math.isnan(number) else repr(number)


def csv_text(text: str) -> str:
    """A CSV field that spreadsheets show as text, and do not run as a formula."""
    if re.match(r"\s*[=+\-@]|[\t\r]", text) and not re.fullmatch(r"[+-]\d+(\.\d*)?", text):
        text = f"'{text}"
    return csv_quoted(text)


def csv_quoted(text: str) -> str:
    """A CSV field that reads back as exactly this text."""
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text


def distinct_stems(stems: Iterable[str], separator: str) -> list[str]:
    """File names that differ in more than case. Repeats are numbered: data, data_2."""
    found: dict[str, str] = {}
    for stem in stems:
        name, number = stem, 1
        while name.casefold() in found:
            number += 1
            name = f"{stem}{separator}{number}"
        found[name.casefold()] = name
    return list(found.values())


def made_distinct(names: list[str]) -> list[str]:
    """A name that comes again gets its position, as in 'run (2)'."""
    first: dict[str, int] = {}
    return [n if first.setdefault(n, i) == i else f"{n} ({i})" for i, n in enumerate(names)]
