"""The plain records of how a set is to be read, and of how each of its files is."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from uq_cli.backend import HostArray
from uq_cli.options import ReadOptions
from uq_cli.spec import Header
from uq_cli.store.files.file import File
from uq_cli.store.files.scratch import Scratch


@dataclass(frozen=True)
class Reading:
    """The options, and what another set or a policy says of this set."""

    options: ReadOptions
    scratch: Scratch
    labels_key: str | None = None  # The key that --labels names, in whichever file has the labels.
    has_labels: bool = True  # Whether to take labels from the outputs' file.
    id_header: Header | None = None  # For an OOD set: the ID set's shape hints at its axes.
    is_labelled: bool = False  # An OOD set whose labels are classes, and not only its padding.
    kind: str | None = None  # It settles whether one column is an output or a confidence.
    classes: tuple[str, ...] = ()  # Classes with these names are put in this order.
    score: str | None = None  # What a confidence is to be called.
    multilabel: bool = False
    decides_like: Header | None = None  # Its costs, or its lack of them, hold for this set too.
    # An OOD or a reference set. It may lack the columns that options name, but for the scores.
    is_secondary: bool = False
    # Whether it is read for its rows, for a report, or as the basis of a policy or a gate.
    purpose: Literal["rows", "report", "basis"] = "rows"
    sound_labels: HostArray | None = None  # Those of a baseline, which were found to fit it.
    is_tolerant: bool = False  # A row with invalid outputs counts as failed, and is not refused.
    # Its files may still be being written, so an unfinished last line is left out. Labels may lag.
    is_growing: bool = False
    blemishes: Counter[str] = field(default_factory=Counter)  # What those two passed over.


@dataclass(frozen=True)
class ClassNames:
    """What a file says of its classes, or of the labels of a multi-label model."""

    names: list[str] | None = None
    spellings: tuple[list[str], ...] = ()  # Other ways to write them, such as whole column names.
    first_number: int = 0  # 1 for the columns p1, p2, p3.
    positive: str | None = None  # The class that a single column is for.
    are_stated: bool = False  # Labels that are these names mean them, even if they are numbers.
    were_sorted: bool = False  # So a label that gives a position could mean two orders.


@dataclass(frozen=True)
class Layout:
    """Every array of a file has one role. What is in neither `outputs` nor `roles` is metadata."""

    outputs: tuple[str, ...] = ()  # One array, or a table's columns. Answers have none.
    kind: str = ""
    axes: str = "n"
    # The keys of labels, ids, mask, prediction, confidence, correct, failed and scores/NAME.
    roles: Mapping[str, str] = field(default_factory=dict)
    # What decided each role, the outputs, the kind and the axes, if not a name.
    why: Mapping[str, str] = field(default_factory=dict)
    label_columns: tuple[str, ...] = ()  # If a table's labels have a column per class.
    classes: ClassNames = ClassNames()
    order: list[int] | None = None  # Which of the file's classes each class is, if not itself.
    near: str = ""  # The key near which labels, ids and settings are looked for.
    is_columns: bool = False  # Each of `outputs` is a column with one number per row.
    is_chosen: bool = False  # The user or a standard key chose the outputs.
    is_multilabel: bool = False
    shift: tuple[str, int] | None = None  # Its name and strength, in a set that `uq train` shifted.
    notes: tuple[str, ...] = ()  # For the user: what the values decided.


class Part(NamedTuple):
    """One member or shard of a set, or one file of labels."""

    name: str  # For messages: the file, with the key if several parts come from that file.
    file: File
    layout: Layout
