"""The names under which people save what goes with outputs."""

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
_SIDE = {*LABELS, *MASKS, *TABLE_LABELS, *TABLE_IDS, *SETTINGS, *_OTHERS}


def spelt(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").split())


def is_side(name: str) -> bool:
    """Whether this name is for something other than outputs."""
    return f"/{OWN}" in f"/{name}" or spelt(name.rpartition("/")[2]) in _SIDE


def matching(pattern: str, names: Sequence[str]) -> list[str]:
    """The names that one name, a glob or FIRST..LAST picks, in their own order."""
    if pattern in names:
        return [pattern]
    first, dots, last = pattern.partition("..")
    if dots and first in names and last in names:
        return list(names[names.index(first) : names.index(last) + 1])
    found = [name for name in names if fnmatch.fnmatchcase(name, pattern)]
    return [name for name in found if not is_side(name)] or found
