"""Gives arrays their roles: by options first, then by standard keys, then by usual names."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import ANSWERS, FILE_FORMAT, METADATA, SAVED, UqError
from uq_cli.store import names
from uq_cli.store.files.file import File, Stored, folders
from uq_cli.store.layout.record import Layout, Part, Reading
from uq_cli.text import listed, natural_order


class NoOutputsError(UqError):
    """No array is clearly the outputs, so the file may hold answers."""

    def __init__(self, message: str, candidates: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.candidates = candidates


class Index:
    """A file's keys by their usual spellings. It is built once, since they may be thousands."""

    def __init__(self, file: File) -> None:
        self.file, self.keys = file, dict.fromkeys(file.arrays)
        self.words = names.TABLE_ROLES if file.is_table else names.ROLES
        self._spelt: dict[str, list[str]] = {}
        for key in self.keys:
            self._spelt.setdefault(names.snake_case(key), []).append(key)
        self._scores = [key for key in self.keys if f"/{SAVED}" in f"/{key}"]
        version = file.setting("uq_format")
        self.is_standard = version is not None  # uq chose its keys, so they say what it holds.
        if version is not None and not (
            version.dtype.kind in "iuf" and np.all(version <= FILE_FORMAT)
        ):
            raise UqError(
                f"{file.name}: its uq_format is {version}, but this uq reads up to {FILE_FORMAT}. "
                "Upgrade uq."
            )

    @cached_property
    def groups(self) -> set[str]:
        return {folder for key in self.keys for folder in folders(key)} - {""}

    @cached_property
    def predictions(self) -> set[str]:
        """The arrays that are named as predictions, and hold one class per sample."""
        named = (key for key in self.keys if names.base(key) in self.words["prediction"])
        return {key for key in named if self.file.holds(key) in ("whole", "text")}

    @property
    def is_scores(self) -> bool:
        """Whether it is a file of scores that uq wrote."""
        if self.file.is_table:
            return {"index", "prediction"} <= {*list(self.keys)[:3]} and not self.find("confidence")
        return self.is_standard and bool(self.file.find("signature"))

    def find(
        self, role: str, near: str = "", taken: Collection[str] = (), words: Sequence[str] = ()
    ) -> str | None:
        """The array nearest to `near` that has one of the role's names, or else of `words`."""
        words, base = words or self.words[role], names.base(near)
        kind = names.KIND_WORD.search(base)  # val_logits goes with val_labels.
        paired = [base.replace(kind[0], w, 1) for w in words] if kind and kind[0] != base else []
        for folder in folders(names.snake_case(near)):
            for spellings in (paired[:1], paired, words[:1], words):
                paths = (f"{folder}/{word}" if folder else word for word in spellings)
                held = (key for path in paths for key in self._spelt.get(path, ()))
                if keys := [key for key in held if key not in taken and self._suits(key, role)]:
                    return self._only_labels(keys) if role == "labels" else keys[0]
        if role not in ("labels", "ids", "mask") or self.file.is_table or words[0] in taken:
            return None
        return self.file.find(words[0], near)  # These may also be attributes.

    def find_ids(self, near: str, taken: Collection[str], words: Sequence[str] = ()) -> str | None:
        """Perhaps the index that pandas or R wrote, unless it only numbers the rows."""
        found = self.find("ids", near, taken, words)
        has_index = "" in self.keys and "" not in taken and self.file.holds("") == "text"
        return "" if found is None and has_index else found

    def saved_scores(self, near: str) -> dict[str, str]:
        """The nearest folder of scores, by the standard key of each."""
        for folder in folders(near):
            prefix = f"{folder}/{SAVED}".lstrip("/")
            if keys := [key for key in self._scores if key.startswith(prefix)]:
                return {SAVED + key.removeprefix(prefix): key for key in keys}
        return {}

    def readable(self, key: str) -> Stored | None:
        """None for what uq will not load, such as a run's pickled settings."""
        with suppress(UqError):
            return self.file.array(key)
        return None

    def _suits(self, key: str, role: str) -> bool:
        if role == "prediction":
            return key in self.predictions
        if role in ("confidence", "uncertainty"):
            return self.file.holds(key) in ("whole", "fraction")
        if role == "mask" and names.base(key) != "mask":  # It may be of no use, and pickled.
            return self.readable(key) is not None
        # A class may be called y, id or mask.
        return not self.file.is_table or self.file.holds(key) != "fraction"

    def _only_labels(self, keys: list[str]) -> str:
        """Arrays with equal values are one."""
        file = self.file
        for key in keys[1:]:
            is_alike = file.array(key).shape == file.array(keys[0]).shape
            if not is_alike or not np.array_equal(_whole(file, key), _whole(file, keys[0])):
                raise UqError(
                    f"{file.name}: each of {listed(keys)} could be the labels. "
                    "Choose one with --labels KEY."
                )
        return keys[0]


def _whole(file: File, key: str) -> HostArray:
    return np.concatenate(list(file.read(key)))


def named(file: File, key: str, near: str = "") -> str | None:
    """The array that an option names. A table's column may be named like a setting."""
    if file.is_table and key in file.arrays:
        return key
    found = (names.in_any_case(each, file.arrays) for each in (METADATA + key, key))
    return file.find(key, near) or next(filter(None, found), None)


def labels_are_classes(layout: Layout, reading: Reading) -> bool:
    """An OOD set's labels are of other classes, unless it is a shifted copy of the ID set."""
    return not reading.id_header or reading.is_labelled or layout.shift is not None


def labels_array(file: File, layout: Layout) -> Stored:
    columns = layout.label_columns
    return file.numbers(columns) if columns else classes_array(file, layout.roles["labels"])


def classes_array(file: File, key: str) -> Stored:
    """Codes such as 1.1 and 1.10 are two classes, so they are not read as numbers."""
    are_codes = file.is_table and file.holds(key) == "fraction"
    return file.verbatim(key) if are_codes else file.array(key)


def with_role(layout: Layout, role: str, key: str | None, why: str = "") -> Layout:
    """Nothing changes without a key, or if the role is taken."""
    if key is None or role in layout.roles:
        return layout
    reasons = {**layout.why, role: why} if why else layout.why
    return replace(layout, roles={**layout.roles, role: key}, why=reasons)


def taken_keys(layout: Layout) -> set[str]:
    return {*layout.outputs, *layout.roles.values(), *layout.label_columns}


def _with_named_labels(index: Index, layout: Layout, key: str) -> Layout:
    """One array, or several columns of a table with one per class."""
    if (found := named(index.file, key, layout.near)) is not None or not index.file.is_table:
        return with_role(layout, "labels", found, "--labels")
    families = [names.matching(pattern.strip(), index.keys) for pattern in key.split(",")]
    if not all(families):
        return layout
    columns = tuple(column for family in families for column in family)
    return replace(with_role(layout, "labels", key, "--labels"), label_columns=columns)


def with_given_roles(index: Index, layout: Layout, reading: Reading) -> Layout:
    """Add the roles that options give."""
    options, file = reading.options, index.file
    wanted = {
        role: getattr(options, role) for role in ("ids", "prediction", "confidence", "correct")
    }
    wanted |= {SAVED + key.removeprefix(SAVED): key for key in options.uncertainty}
    for role, key in wanted.items():
        option = "--uncertainty" if role.startswith(SAVED) else f"--{role}"
        found = None if key is None else named(file, key, layout.near)
        may_lack = reading.is_secondary and role in ("ids", "prediction", "correct")
        is_with_labels = role == "correct" and not (reading.has_labels or options.wants_no_labels)
        if key is not None and found is None and not (may_lack or is_with_labels):
            raise file.missing(key, f"Check {option}.")
        layout = with_role(layout, role, found, option)
    if reading.labels_key and reading.has_labels:
        layout = _with_named_labels(index, layout, reading.labels_key)
    options_of: dict[str, str] = {}
    for role, key in layout.roles.items():
        if options_of.setdefault(key, role) != role:
            both = f"{layout.why[options_of[key]]} and {layout.why[role]}"
            raise UqError(f"{file.name}: '{key}' is named by {both}. Give one.")
    return layout


def with_usual_roles(index: Index, layout: Layout, reading: Reading) -> Layout:
    """Add the roles that outputs and answers have in common, where no option gave them."""
    file, near, is_answers = index.file, layout.near, layout.kind == ANSWERS
    if "correct" in layout.roles and not is_answers:
        raise UqError(
            f"{file.name}: --correct is for answers, but this has outputs ('{layout.outputs[0]}'). "
            "Give their labels with --labels, or leave them out with --kind answers."
        )

    may_lack_labels = reading.is_secondary or reading.is_growing

    def add(role: str, words: Sequence[str] = ()) -> Layout:
        found = None if role in layout.roles else index.find(role, near, taken_keys(layout), words)
        return with_role(layout, role, found)

    if reading.has_labels and not reading.labels_key:
        try:
            layout = add("labels")
            layout = add("labels", names.GOLD) if is_answers else layout
        except UqError:  # Several arrays could be the labels, which an OOD set can do without.
            if labels_are_classes(layout, reading):
                raise
    elif reading.has_labels and "labels" not in layout.roles and not may_lack_labels:
        raise UqError(
            f"{file.name}: no file, array or column is named '{reading.labels_key}'; "
            f"{file.contents()}. Name the labels with --labels KEY, FILE or FILE:KEY."
        )
    layout = with_role(layout, "ids", index.find_ids(near, taken_keys(layout)))
    layout = add("prediction")
    if not is_answers:
        is_deep = len(file.numbers(layout.outputs).shape) > 2
        may_have_tokens = is_deep or reading.options.axes or file.find("axes", near)
        layout = add("mask", () if may_have_tokens else ("mask",))
    if index.is_standard:  # In other files, `failed` is as likely to be what the model predicts.
        layout = add("failed", ("failed",))
        if reading.has_labels and not reading.labels_key and labels_are_classes(layout, reading):
            layout = add("unlabelled", ("unlabelled",))
    scores, taken = index.saved_scores(near), taken_keys(layout)
    if set(layout.outputs) & set(scores.values()):  # That folder holds outputs, and no scores.
        return layout
    for role, key in scores.items():
        layout = layout if key in taken else with_role(layout, role, key)
    return layout


def find_label_parts(file: File, outputs: Sequence[Part], reading: Reading) -> Iterator[Part]:
    """The labels in a file that --labels names, with any ids. Several keys are shards."""
    index, key, layout = Index(file), reading.labels_key, Layout()
    if not key and reading.options.correct:
        layout = with_role(layout, "labels", named(file, reading.options.correct), "--correct")
    if not layout.roles and (shards := _shards(index, key, outputs)):
        yield from (Part(file.name, file, with_role(layout, "labels", each)) for each in shards)
        return
    if key:
        layout = _with_named_labels(index, layout, key)
    elif not layout.roles:
        layout = with_role(layout, "labels", index.find("labels"))
    ids = _ids_of_labels(index, outputs[0].layout.roles, reading, taken_keys(layout))
    if not (layout.roles or key):
        layout = _only_candidate(index, ids)
    if not layout.roles:
        raise file.missing(key or "labels", "Name the labels with --labels KEY, FILE or FILE:KEY.")
    yield Part(file.name, file, with_role(layout, "ids", ids))


def _shards(index: Index, key: str | None, outputs: Sequence[Part]) -> list[str]:
    """The arrays that a glob picks, or that have the same keys as the outputs."""
    if not key:
        keys = [each for part in outputs for each in part.layout.outputs]
        return keys if len(set(keys)) > 1 and set(keys) == set(index.keys) else []
    if index.file.is_table or named(index.file, key):
        return []
    held = dict.fromkeys(sorted(index.keys, key=natural_order))
    return [each for pattern in key.split(",") for each in names.matching(pattern, held)]


def _ids_of_labels(
    index: Index, roles: Mapping[str, str], reading: Reading, taken: Collection[str]
) -> str | None:
    """`roles` are those of the outputs' file, whose name for its ids comes first."""
    key = reading.options.ids or roles.get("ids")
    if key and (found := names.in_any_case(key, index.keys)) and found not in taken:
        return found
    return index.find_ids("", taken, names.JOINED_IDS if index.file.is_table or key else ())


def _only_candidate(index: Index, ids: str | None) -> Layout:
    file = index.file
    free = [key for key in index.keys if not names.has_other_role(key) and key != ids]
    found = free[0] if len(free) == 1 else index.find("labels", words=names.GOLD)
    if found or not (file.is_table and free) or "fraction" in map(file.holds, index.keys):
        return with_role(Layout(), "labels", found)
    if any(file.holds(key) != "whole" for key in free):
        raise UqError(
            f"{file.name}: it is not clear which column holds the labels; {file.contents()}. "
            "Name it with --labels FILE:COLUMN."
        )
    # A column per class, or all the labels on one line.
    return Layout(roles={"labels": "labels"}, label_columns=tuple(free))
