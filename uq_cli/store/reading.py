"""The user's word on how to read a file, which overrides the file's own."""

from collections.abc import Sequence
from dataclasses import dataclass

from uq_cli.spec import Header
from uq_cli.store import budget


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
