"""An index of one file's names, for finding its arrays by role."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from uq_cli.spec import SAVED, UqError
from uq_cli.store.column import PIECE
from uq_cli.store.formats.container import Container, Stored, decoded, folders
from uq_cli.store.formats.table import Table
from uq_cli.store.layout import names
from uq_cli.store.layout.kinds import KIND_WORD
from uq_cli.store.reading import NamedArray
from uq_cli.text import listed


class NoOutputsError(UqError):
    """No array is clearly the outputs, so the file may hold answers."""

    def __init__(self, message: str, candidates: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.candidates = candidates


class Contents:
    """It is built once per file, since a file may hold thousands of members or shards."""

    def __init__(self, container: Container) -> None:
        self.container, self.name = container, container.name
        self.table = container if isinstance(container, Table) else None
        self.names = dict.fromkeys(container.names())
        self.roles = names.TABLE_ROLES if self.table else names.ROLES
        self._spelt = {names.snake_case(name): name for name in self.names}
        self._bases = set(map(names.base, self.names))
        self._scores = [name for name in self.names if f"/{SAVED}" in f"/{name}"]

    @cached_property
    def fractional(self) -> set[str]:
        """A table's columns that hold fractions."""
        return self.table.fractional if self.table else set()

    @cached_property
    def groups(self) -> set[str]:
        return {folder for name in self.names for folder in folders(name)} - {""}

    @cached_property
    def predictions(self) -> set[str]:
        """The arrays that are named as predictions, and hold one class per sample."""
        words = self.roles["prediction"]
        return {name for name in self.names if names.base(name) in words and self._is_classes(name)}

    def get(self, key: str, near: str = "") -> NamedArray | None:
        """A table's column may be named like a setting, such as `set`."""
        if self.table and (stored := self.table.array(key)) is not None:
            return NamedArray(self.container, key, stored)
        return NamedArray.find(self.container, key, near)

    def named(self, key: str, near: str, option: str) -> NamedArray | None:
        """The array that an option names."""
        found = self.get(key, near) or self.get(names.METADATA + key)
        return found and replace(found, why=option)

    def missing(self, key: str, advice: str) -> UqError:
        what = "column" if self.table else "field" if self.container.is_log else "array"
        return UqError(
            f"{self.name}: no {what} is named '{key}'; {self.container.contents()}. {advice}"
        )

    def find(
        self, role: str, near: str = "", taken: Collection[str] = (), words: Sequence[str] = ()
    ) -> NamedArray | None:
        """The array nearest to `near` that has one of the role's names, or else of `words`."""
        words = words or self.roles[role]
        if self.container.is_log:
            return self.get(role) if role in self.names and role not in taken else None
        base = names.base(near)
        # val_logits goes with val_labels.
        kind = KIND_WORD.search(base)
        paired = [base.replace(kind[0], w, 1) for w in words] if kind and kind[0] != base else []
        is_held = not self._bases.isdisjoint((*paired, *words))
        for folder in folders(names.snake_case(near)) if is_held else ():
            for spellings in (paired[:1], paired, words[:1], words):
                paths = (f"{folder}/{word}" if folder else word for word in spellings)
                held = (self._spelt[path] for path in paths if path in self._spelt)
                keys = [key for key in held if key not in taken and self._suits(key, role)]
                if keys:
                    return self._only_labels(keys) if role == "labels" else self.get(keys[0])
        if role in ("labels", "ids", "mask") and not self.table and words[0] not in taken:
            return self.get(words[0], near)  # An attribute.
        return None

    def own_scores(self, near: str) -> dict[str, NamedArray]:
        """The nearest folder of scores, by the standard key of each."""
        for folder in folders(near):
            prefix = f"{folder}/{SAVED}".lstrip("/")
            if keys := [key for key in self._scores if key.startswith(prefix)]:
                found = filter(None, map(self.get, keys))
                return {SAVED + array.key.removeprefix(prefix): array for array in found}
        return {}

    def readable(self, key: str) -> Stored | None:
        """None also for what uq will not load, such as a run's pickled settings."""
        try:
            with self.container.reading():
                return self.container.array(key)
        except UqError:
            return None

    def _suits(self, key: str, role: str) -> bool:
        if role == "prediction":
            return key in self.predictions
        if role == "mask" and names.base(key) != "mask":  # It may be of no use, and pickled.
            return self.readable(key) is not None
        if role not in ("confidence", "uncertainty"):
            return key not in self.fractional  # A class may be called y, id or mask.
        if self.table:
            return key in self.table.numeric
        stored = self.readable(key)
        return stored is not None and _is_flat(stored) and stored.dtype.kind in "iuf"

    def _is_classes(self, key: str) -> bool:
        if self.table:
            return key not in self.fractional and self.table.first(key).ndim == 1
        if (stored := self.readable(key)) is None or not _is_flat(stored):
            return False
        with self.container.reading():
            pieces = (stored[row : row + PIECE] for row in range(0, stored.shape[0], PIECE))
            return stored.dtype.kind != "f" or all((p == np.floor(p)).all() for p in pieces)

    def _only_labels(self, keys: list[str]) -> NamedArray | None:
        """Arrays with equal values are one."""
        first, *others = filter(None, map(self.get, keys))
        with self.container.reading():
            if all(_are_equal(first.stored, other.stored) for other in others):
                return first
        raise UqError(
            f"{self.name}: each of {listed(keys)} could be the labels. "
            "Choose one with --labels KEY."
        )


def _is_flat(stored: Stored) -> bool:
    return bool(stored.shape) and stored.size == stored.shape[0]


def _are_equal(a: Stored, b: Stored) -> bool:
    if a.shape != b.shape or not a.size or not a.shape:
        return False
    step = 1 + PIECE * a.shape[0] // a.size
    spans = (slice(row, row + step) for row in range(0, a.shape[0], step))
    return all(np.array_equal(decoded(a[span]), decoded(b[span])) for span in spans)
