"""The user's word on how to read a file, which overrides the file's own."""

from collections.abc import Sequence
from dataclasses import dataclass

from uq_cli.spec import KINDS, Header, UqError, unknown
from uq_cli.store import budget
from uq_cli.text import canonical

JOINS = ("members", "samples")


@dataclass(frozen=True)
class Reading:
    axes: str | None = None
    kind: str | None = None
    prior: float | str | Sequence[float] | None = None
    join: str = "members"
    class_names: tuple[str, ...] | None = None
    labels_key: str | None = None
    skip_labels: bool = False  # Those in the file itself.
    first_label: int = 0
    ignore_label: int | None = None
    like: Header | None = None  # For an OOD set, the ID set, whose shape hints at its axes.
    memory: int = budget.DEFAULT
    checked: bool = False  # Another process has opened the same files, and given the warnings.

    def __post_init__(self) -> None:
        if self.kind is not None and canonical(self.kind) not in KINDS:
            raise unknown("kind", self.kind, KINDS)
        if self.join not in JOINS:
            raise unknown("--join", self.join, JOINS)
        if self.first_label not in (0, 1):
            raise UqError(f"--first-label is {self.first_label}. Give 0 or 1.")
