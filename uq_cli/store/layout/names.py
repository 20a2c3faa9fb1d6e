"""The names under which people save labels, ids, answers and other arrays that are not outputs."""

import fnmatch
from collections.abc import Collection
from functools import lru_cache

from uq_cli.spec import SAVED

METADATA = "metadata/"  # Where `convert` puts a kept column whose own name would give it a role.
HEAD = "head/"
SETTINGS = ("axes", "class_names", "prior", "set", "uq_format", "multilabel")

_LABELS = (
    *("labels", "label", "targets", "target", "y", "y_true", "label_ids"),
    *("true_labels", "true_label", "true_class", "ground_truth", "truth", "gt"),
)
# Tables have titles for people, and so more spellings than other files' keys.
TABLE_LABELS = (*_LABELS, "class", "actual", "true")
TABLE_IDS = ("ids", "id", "sample_id", "image_id", "image", "filename", "file", "path", "name")
# These always mean the probability of the predicted class.
TOP_PROBABILITY = (
    *("confidence", "max_prob", "max_proba", "max_probability", "max_softmax", "max_score"),
    *("prob_max", "top_prob", "top_score", "top1_prob"),
)
TOP_LOGIT = ("max_logit", "logit_max", "top_logit", "mls")

# By role, with the standard key first. Values decide too: a prediction holds no fractions.
ROLES = {
    "labels": _LABELS,
    "ids": ("ids",),
    "mask": ("mask", "attention_mask"),
    "prediction": (
        *("prediction", "predictions", "predicted", "pred", "preds", "y_pred", "y_hat", "yhat"),
        *("pred_label", "pred_labels", "predicted_label", "predicted_labels", "prediction_label"),
        *("pred_class", "predicted_class", ".pred_class"),
    ),
    # The names after the first line may also be a binary model's output.
    "confidence": (
        *TOP_PROBABILITY,
        *("conf", "confs", "confidences", "confidence_score", "score", "probability", "prob"),
        *("proba", "pred_score", "prediction_score", "pred_prob", "predicted_probability"),
    ),
    "uncertainty": ("uncertainty", "entropy"),
    "correct": ("correct", "is_correct"),
}
TABLE_ROLES = ROLES | {"labels": TABLE_LABELS, "ids": TABLE_IDS}
# More spellings, where nothing else could be meant: beside answers, and in a file of labels.
GOLD = ("gold", "gold_label", "expected")
JOINED_IDS = (*TABLE_IDS, "custom_id", "doc_id")

NEVER_NEGATIVE = ("entropy", "loss", "sample_weight")  # Fractions, but seldom a class.
_NOT_OUTPUTS = {
    *(*TABLE_LABELS, *TABLE_IDS, *ROLES["mask"], *SETTINGS, *TOP_PROBABILITY, *NEVER_NEGATIVE),
    *TOP_LOGIT,
    *("", "unnamed:_0", "index", "idx", "row", "fold", "split", "prediction", "predicted"),
    *("correct", "uncertainty", "x", "inputs", "input_ids", "images", "features", "embeddings"),
}


@lru_cache(1024)
def snake_case(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").split())


@lru_cache(1024)
def base(name: str) -> str:
    """The last part of a key, as the tables here spell it."""
    return snake_case(name.rpartition("/")[2])


def has_other_role(name: str) -> bool:
    """Whether this name is for something other than outputs."""
    is_aside = name.startswith(METADATA) or name in (f"{HEAD}weight", f"{HEAD}bias")
    return is_aside or f"/{SAVED}" in f"/{name}" or base(name) in _NOT_OUTPUTS


def is_known(name: str) -> bool:
    """Whether this name could give an array a role."""
    words = (
        *ROLES.values(),
        GOLD,
        ("failed", "scores", "head", "metadata", "q", "tau", "signature"),
    )
    return has_other_role(name) or any(base(name) in each for each in words)


def matching(pattern: str, names: Collection[str]) -> list[str]:
    """The names that one name, a glob or FIRST..LAST picks, in their own order."""
    if pattern in names:
        return [pattern]
    first, dots, last = pattern.partition("..")
    if dots and first in names and last in names:
        ordered = list(names)
        return ordered[ordered.index(first) : ordered.index(last) + 1]
    found = [name for name in names if fnmatch.fnmatchcase(name, pattern)]
    return [name for name in found if not has_other_role(name)] or found
