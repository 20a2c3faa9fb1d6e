"""The record of how one file is read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from uq_cli.spec import ANSWERS, KINDS, MIXTURE, SAVED
from uq_cli.store.layout import names
from uq_cli.store.layout.contents import Contents
from uq_cli.store.reading import NamedArray, OutputArray


@dataclass(frozen=True)
class Layout:
    """Every array of a file has one role. What is in neither `array` nor `roles` is metadata."""

    contents: Contents
    array: OutputArray
    # labels, ids, mask, prediction, confidence, correct, failed and scores/NAME.
    roles: Mapping[str, NamedArray]
    notes: tuple[str, ...] = ()  # For the user: what the values decided.

    @property
    def is_answers(self) -> bool:
        return self.array.kind == ANSWERS

    def assigned(self) -> Iterator[tuple[str, str, str]]:
        """Each key or column that has a role, the role, and what decided it."""
        if not self.is_answers:
            yield from ((key, "outputs", self.array.why) for key in self.array.keys)
        for role, found in self.roles.items():
            shown = "uncertainty" if role.startswith(SAVED) else role
            yield from ((key, shown, found.why) for key in found.keys)

    def metadata(self, kind: str) -> list[str]:
        """The keys or columns that have no role, if the outputs are of this kind."""
        used = {key for key, _, _ in self.assigned()}
        known = [*(() if self.contents.table else names.SETTINGS), "features"]
        known += KINDS[MIXTURE].arrays[1:] if kind == MIXTURE else ()
        return [
            name
            for name in self.contents.names
            if name not in used
            and name.rpartition("/")[2] not in known
            and SAVED not in name
            and not name.startswith(names.HEAD)
        ]
