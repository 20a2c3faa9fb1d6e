"""Finds the labels that --labels names, and the ids beside them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from uq_cli.spec import UqError
from uq_cli.store.layout import names
from uq_cli.store.layout.contents import Contents
from uq_cli.store.locate import natural_order
from uq_cli.store.reading import NamedArray, Reading


@dataclass(frozen=True)
class LabelFile:
    """Labels that are not in the file of the outputs."""

    contents: Contents
    labels: NamedArray
    ids: NamedArray | None

    @property
    def length(self) -> int:
        return self.labels.shape[0] if self.labels.shape else 0


def named_labels(contents: Contents, key: str, near: str = "") -> NamedArray | None:
    """One array, or several columns of a table with one per class."""
    if (found := contents.named(key, near, "--labels")) or not contents.table:
        return found
    families = [names.matching(pattern.strip(), contents.names) for pattern in key.split(",")]
    if not all(families):
        return None
    titles = [title for family in families for title in family]
    stored = contents.table.columns(titles)
    return NamedArray(contents.container, key, stored, columns=titles, why="--labels")


def find_label_files(
    contents: Contents, outputs: Sequence[NamedArray], ids: str | None, reading: Reading
) -> list[LabelFile]:
    """Several keys are shards. `ids` is the key of the outputs' ids, if they have any."""
    key, correct = reading.labels_key, reading.options.correct
    if not key and correct and (judged := contents.named(correct, "", "--correct")):
        return [LabelFile(contents, judged, _ids(contents, ids, judged.keys))]
    if shards := _shards(contents, key, [array.key for array in outputs]):
        return [LabelFile(contents, array, None) for array in map(contents.get, shards) if array]
    found = named_labels(contents, key) if key else contents.find("labels")
    own_ids = _ids(contents, ids, found.keys if found else ())
    if not (found or key):
        found = _only_candidate(contents, own_ids)
    if found is None:
        raise contents.missing(
            key or "labels", "Name the labels with --labels KEY, FILE or FILE:KEY."
        )
    return [LabelFile(contents, replace(found, why="--labels"), own_ids)]


def _shards(contents: Contents, key: str | None, outputs: list[str]) -> list[str]:
    """The arrays that a glob picks, or that have the same keys as the outputs."""
    if not key:
        return outputs if len(set(outputs)) > 1 and set(outputs) == set(contents.names) else []
    if contents.table or contents.get(key):
        return []
    held = dict.fromkeys(sorted(contents.names, key=natural_order))
    return [name for pattern in key.split(",") for name in names.matching(pattern, held)]


def _ids(contents: Contents, key: str | None, taken: Sequence[str]) -> NamedArray | None:
    if key and key in contents.names and key not in taken:
        return contents.get(key)
    words: Sequence[str] = names.JOINED_IDS if contents.table or key is not None else ()
    if (table := contents.table) and "" in contents.names and "" not in table.numeric:
        words = (*words, "")
    return contents.find("ids", taken=taken, words=words)


def _only_candidate(contents: Contents, ids: NamedArray | None) -> NamedArray | None:
    container, table = contents.container, contents.table
    free = [name for name in contents.names if not names.has_other_role(name)]
    free = [name for name in free if not (ids and name == ids.key)]
    if len(free) == 1:
        return contents.get(free[0])
    if gold := contents.find("labels", words=names.GOLD):
        return gold
    if table and free and not contents.fractional:
        if not set(free) <= set(table.numeric):
            raise UqError(
                f"{container.name}: it is not clear which column holds the labels; "
                f"{container.contents()}. Name it with --labels FILE:COLUMN."
            )
        # A column per class, or all on one line.
        return NamedArray(container, "labels", table.columns(free), columns=free)
    return None
