"""How one set of outputs is to be read, and the arrays that are found in its files."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from uq_cli.backend import HostArray
from uq_cli.options import ReadOptions
from uq_cli.spec import Header
from uq_cli.store.buffers import SampleReader
from uq_cli.store.formats.container import Container, Stored, decoded
from uq_cli.store.scratch import Scratch
from uq_cli.store.verify.checks import check_rows


@dataclass(frozen=True)
class Expected:
    """What another set, an earlier file of this one, or a policy says of this set."""

    kind: str | None = None  # It settles whether one column is an output or a confidence.
    classes: tuple[str, ...] | None = None  # Classes with these names are put in this order.
    score: str | None = None  # What a confidence is to be called.


@dataclass(frozen=True)
class Reading:
    options: ReadOptions
    scratch: Scratch
    read_ahead: int  # Bytes that the reader of one array may buffer.
    # What --labels was found to mean.
    label_files: tuple[Path | Container, ...] = ()
    labels_key: str | None = None
    own_labels: bool = True  # Whether to read the labels that are in the outputs' own file.
    id_header: Header | None = None  # For an OOD set: the ID set's shape hints at its axes.
    is_labelled: bool = False  # An OOD set whose labels are classes, and not only its padding.
    expected: Expected = Expected()
    multilabel: bool = False
    # An OOD or a reference set. It may lack the columns that options name, but for the scores.
    is_secondary: bool = False
    checked: bool = False  # Another process has opened the same files, and given the warnings.


@dataclass(frozen=True)
class NamedArray:
    """An array, with the file and the key under which it was found."""

    container: Container
    key: str
    stored: Stored
    # The titles that it was made from, in a table.
    columns: list[str] | None = field(default=None, kw_only=True)
    why: str = field(default="its name", kw_only=True)  # Or the option that gave it its role.

    @staticmethod
    def find(container: Container, key: str, near: str = "") -> "NamedArray | None":
        found = container.find(key, near)
        return None if found is None else NamedArray(container, *found)

    def __str__(self) -> str:
        return f"{self.container.name}: '{self.key}'"

    @property
    def keys(self) -> list[str]:
        return self.columns or [self.key]

    @property
    def shape(self) -> tuple[int, ...]:
        """MATLAB's row vector counts as a column."""
        shape = self.stored.shape
        return shape[::-1] if len(shape) == 2 and shape[0] == 1 else shape

    def pieces(self, reading: Reading, lead: str = "n", group: int = 0) -> Iterator[HostArray]:
        """Some samples at a time. `lead` has the letters of the first axes."""
        self.container.check_whole(self.key, self.stored)
        axes = lead.ljust(len(self.stored.shape), "_")
        with self.container.reading():
            reader = SampleReader(self.stored, axes, reading.read_ahead, reading.scratch)
            yield from reader.pieces(group)

    def rows(self, shape: tuple[int, ...], reading: Reading) -> Iterator[HostArray]:
        """Flat pieces. The array must have one value per row of outputs of this shape."""
        turned = len(shape) == 1 and self.stored.shape == (1, *shape)
        check_rows(self.container.name, self.key, shape if turned else self.stored.shape, shape)
        return (piece.ravel() for piece in self.pieces(reading, "_n" if turned else "n"))

    def row_name(self, row: int) -> str:
        """How a user finds this row in the file."""
        return self.container.row_name(row)

    def head(self, rows: int) -> HostArray:
        with self.container.reading():
            return decoded(self.stored[:rows])


@dataclass(frozen=True)
class Titles:
    """What the titles of a table's outputs, or the predictions beside them, say of the classes."""

    names: list[str] | None = None
    spellings: tuple[list[str], ...] = ()  # Others that labels may use, such as the whole titles.
    first_number: int = 0  # 1 for p1, p2, p3.
    places: list[int] | None = None  # Each class's place in the file, if they were sorted.
    positive: str | None = None  # The class that a single column is for.


@dataclass(frozen=True)
class OutputArray(NamedArray):
    """An array of model outputs. For answers it is any of their columns."""

    name: str  # For messages: the file, with the key if several arrays come from that file.
    kind: str | None  # If its key or its columns' titles name one.
    chosen: bool  # By the user or by a standard key, and so not guessed.
    titles: Titles = Titles()

    @property
    def near(self) -> str:
        """The key near which its labels, ids and the like are looked for."""
        return "" if self.columns else self.key

    @property
    def is_single(self) -> bool:
        """Whether it has one value per sample."""
        return len(self.stored.shape) == 1 or self.stored.shape[1:] == (1,)
