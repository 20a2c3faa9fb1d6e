"""The names under which people save labels, ids, masks and other arrays that are not outputs."""

import fnmatch
from collections.abc import Sequence

from uq_cli.spec import OWN

LABELS = (
    *("labels", "label", "targets", "target", "y", "y_true", "label_ids"),
    *("true_labels", "true_label", "true_class", "ground_truth", "truth", "gt"),
)
MASKS = ("mask", "attention_mask")
# Tables have titles for people, and so more spellings than other files' keys.
TABLE_LABELS = (*LABELS, "class", "actual", "true")
TABLE_IDS = ("ids", "id", "sample_id", "image_id", "image", "filename", "file", "path", "name")
SETTINGS = ("axes", "class_names", "prior", "set", "uq_format")
_OTHERS = (
    *("", "unnamed:_0", "index", "idx", "row", "fold", "split", "prediction", "predicted"),
    *("confidence", "correct", "entropy", "loss", "sample_weight"),
    *("x", "inputs", "input_ids", "images", "features", "embeddings"),
)
_NOT_OUTPUTS = {*LABELS, *MASKS, *TABLE_LABELS, *TABLE_IDS, *SETTINGS, *_OTHERS}


def snake_case(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").split())


def has_other_role(name: str) -> bool:
    """Whether this name is for something other than outputs."""
    return f"/{OWN}" in f"/{name}" or snake_case(name.rpartition("/")[2]) in _NOT_OUTPUTS


def matching(pattern: str, names: Sequence[str]) -> list[str]:
    """The names that one name, a glob or FIRST..LAST picks, in their own order."""
    if pattern in names:
        return [pattern]
    first, dots, last = pattern.partition("..")
    if dots and first in names and last in names:
        return list(names[names.index(first) : names.index(last) + 1])
    found = [name for name in names if fnmatch.fnmatchcase(name, pattern)]
    return [name for name in found if not has_other_role(name)] or found
