"""What `--data`, `--ood`, `--classes` and `--label-noise` mean."""

import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import UqError, unknown
from uq_cli.text import listed
from uq_cli.train.data.catalogue import ALIASES, NAMED
from uq_cli.train.data.download import plain_spelling
from uq_cli.train.data.readers import SEVERITIES
from uq_cli.train.data.shifts import SHIFTS

_BY_SPELLING = {plain_spelling(name): name for name in NAMED} | ALIASES
_HELD_OUT = "held-out"
_SHIFT = re.compile(rf"(?:(.+)\+)?({'|'.join(SHIFTS)})(?::(.*))?")


@dataclass(frozen=True)
class SetName:
    base: str  # A named set, the absolute path of the user's own, or <stem> for arrays.
    corruption: str | None = None  # These two are for CIFAR-10-C.
    severity: int = 0
    shift: str | None = None
    strength: int = 0
    held_out: bool = False  # Its rows of the classes that the run leaves out.

    @property
    def is_in_memory(self) -> bool:
        return self.base.startswith("<") and self.base.endswith(">")

    @property
    def family(self) -> str:
        """The named set that it comes from. Empty for the user's own data."""
        return (NAMED[self.base].family or self.base) if self.base in NAMED else ""

    @property
    def stem(self) -> str:
        """The name of its output file, which is safe in a shell and as a glob."""
        path = Path(self.base)
        base = path.name if path.is_dir() else path.stem
        base = self.base if self.family or self.is_in_memory else base
        parts = [re.sub(r"[^\w-]+", "_", base).strip("_-") or "data"]
        parts += ["held_out"] if self.held_out else []
        parts += [f"{self.corruption or ''}{self.severity}"] if self.severity else []
        return "_".join([*parts, f"{self.shift}{self.strength}"] if self.shift else parts)

    def __str__(self) -> str:
        variant = "".join(f":{part}" for part in (self.corruption, self.severity) if part)
        base = _HELD_OUT if self.held_out else self.base
        return base + variant + (f"+{self.shift}:{self.strength}" if self.shift else "")


def parse_sets(text: str, trained: str | None, data_dir: Path | None) -> list[SetName]:
    """NAME or NAME+SHIFT[:STRENGTH]. A bare shift is of `trained`; no strength is all five."""
    if (
        (shift := _SHIFT.fullmatch(text))
        and (base := shift[1] or trained)
        and not Path(text).is_file()
    ):
        return [
            dataclasses.replace(name, shift=shift[2], strength=strength)
            for name in _unshifted(base, trained, data_dir)
            for strength in _levels(text, shift[3])
        ]
    return _unshifted(text, trained, data_dir)


def recorded_set(text: str, trained: str) -> SetName:
    """The set that a run's settings name. Its file need no longer exist."""
    if (shift := _SHIFT.fullmatch(text)) and shift[1] and str(shift[3]).isdecimal():
        base = recorded_set(shift[1], trained)
        return dataclasses.replace(base, shift=shift[2], strength=int(shift[3]))
    return SetName(text) if Path(text).is_absolute() else _unshifted(text, trained, None)[0]


def _unshifted(text: str, trained: str | None, data_dir: Path | None) -> list[SetName]:
    name, *variant = text.split(":")
    if _BY_SPELLING.get(plain_spelling(name)) == "cifar10-c":
        corruption = variant.pop(0) if variant and not variant[0].isdigit() else None
        levels = _levels(text, ":".join(variant) or None)
        return [SetName("cifar10-c", corruption, severity) for severity in levels]
    if plain_spelling(text) in _BY_SPELLING:
        return [SetName(_BY_SPELLING[plain_spelling(text)])]
    for folder in filter(None, (Path(), data_dir)):
        if text and (path := folder / Path(text).expanduser()).exists():
            return [SetName(str(path.resolve()))]
    if SetName(text).is_in_memory:
        return [SetName(text)]
    if trained:
        held_out = SetName(trained, held_out=True)
        if plain_spelling(text) in map(plain_spelling, (_HELD_OUT, held_out.stem)):
            return [held_out]
    advice = f"No file or folder has that name either. The names are {', '.join(NAMED)}."
    if "+" in text:
        advice = f"The shifts are {', '.join(SHIFTS)}, as in digits+fog:3."
    raise unknown("data set", text, NAMED, advice)


def _levels(text: str, level: str | None) -> list[int]:
    levels = list(range(1, SEVERITIES + 1))
    if level is not None and level not in map(str, levels):
        raise UqError(f"{text}: the strength is '{level}'. Give 1 to 5, or none for all five.")
    return levels if level is None else [int(level)]


def parse_classes(text: str | None, names: tuple[str, ...]) -> list[int]:
    """Classes and ranges of them, such as 0-5,8 or cat,dog. Without text, every class."""
    if not text:
        return list(range(len(names)))
    chosen: set[int] = set()
    # Numbers that were saved as text are sorted with 10 before 2.
    ranks = list(map(int, names)) if all(map(str.isdecimal, names)) else range(len(names))
    for item in map(str.strip, text.split(",")):
        ends = [item] if item in names else item.split("-")
        first, last = (ranks[_class("--classes", end, names)] for end in (ends[0], ends[-1]))
        if len(ends) > 2 or first > last:
            raise UqError(f"--classes {text}: '{item}' is not a range. Write it as 0-5.")
        chosen |= {number for number, rank in enumerate(ranks) if first <= rank <= last}
    return sorted(chosen)


def parse_pairs(text: str, names: tuple[str, ...]) -> HostArray:
    """Each class's partner, or itself, from pairs such as 1-7,3-8 or a preset's name."""
    preset = NAMED.get(_BY_SPELLING.get(plain_spelling(text), ""))
    partners = np.arange(len(names))
    for pair in ((preset and preset.label_noise) or text).split(","):
        ends = [_class("--label-noise", end, names) for end in pair.split("-")]
        if len(set(ends)) != 2 or len(ends) != 2 or any(partners[end] != end for end in ends):
            raise UqError(f"--label-noise {text}: give pairs such as 1-7,3-8, each class once.")
        partners[ends] = ends[::-1]
    return partners


def _class(option: str, text: str, names: tuple[str, ...]) -> int:
    """A class's index, from its name or, unless the names are numbers, from its position."""
    text, names = text.strip(), tuple(map(str.strip, names))
    if text in names:
        return names.index(text)
    if text.isdecimal() and int(text) < len(names) and not all(map(str.isdecimal, names)):
        return int(text)
    raise UqError(f"{option}: there is no class '{text}'. The classes are {listed(names)}.")
