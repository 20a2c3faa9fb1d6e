"""The names under which people save outputs, labels, ids and answers, and how names match."""

import fnmatch
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache

from uq_cli.spec import METADATA, OUTPUT_KINDS, SAVED
from uq_cli.text import as_number, spelt

HEAD = "head/"
SETTINGS = ("axes", "class_names", "prior", "set", "uq_format", "multilabel")

_LABELS = (
    *("labels", "label", "targets", "target", "y", "y_true", "label_ids"),
    *("true_labels", "true_label", "true_class", "ground_truth", "truth", "gt"),
)
# Tables have column names for people, and so more spellings than other files' keys.
TABLE_LABELS = (*_LABELS, "class", "actual", "true")
TABLE_IDS = (
    *("ids", "id", "sample_id", "image_id", "image", "filename", "file", "path", "name"),
    *("image_path", "file_path"),
)
# These always mean the probability of the predicted class.
TOP_PROBABILITY = (
    *("confidence", "max_prob", "max_proba", "max_probability", "max_softmax", "max_score"),
    *("prob_max", "top_prob", "top_score", "top1_prob"),
)
TOP_LOGIT = ("max_logit", "logit_max", "top_logit", "mls")

# By role, with the standard key first. Values decide too: a prediction holds no fractions.
ROLES = {
    "labels": _LABELS,
    "ids": ("ids", "id"),
    "mask": ("mask", "attention_mask", "attention_masks", "input_mask", "loss_mask"),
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
GOLD = ("gold", "gold_label", "expected", "class_label")
JOINED_IDS = (*TABLE_IDS, "custom_id", "doc_id")

# How R, pandas, SQL, Excel and people write a missing value, in lower case.
_MISSING = ("na", "n/a", "nan", "null", "none", "<na>", "#n/a", "\\n", "?", "-")
_WORD, _BETWEEN_WORDS = re.compile(r"[^\W\d_]{2}"), re.compile(r"(?<=\w)[-_\s]+(?=\w)")

# Fractions, but seldom a class.
NEVER_NEGATIVE = ("entropy", "loss", "sample_weight", "weight")
_OTHER_KEYS = ("failed", "unlabelled", "scores", "head", "metadata", "q", "tau", "signature")
_NOT_OUTPUTS = {
    *(*TABLE_LABELS, *TABLE_IDS, *ROLES["mask"], *SETTINGS, *TOP_PROBABILITY, *NEVER_NEGATIVE),
    *TOP_LOGIT,
    *("", "unnamed:_0", "index", "idx", "row", "fold", "split", "prediction", "predicted"),
    *("correct", "uncertainty", "x", "inputs", "input_ids", "images", "features", "embeddings"),
    *("time", "timestamp", "date"),
}
# TrueLabel is true_label.
_RUN_TOGETHER = {name.replace("_", ""): name for words in TABLE_ROLES.values() for name in words}

_PROBS = r"(?:prob(?:as?|s|abilit(?:y|ies))?|softmax)"
_KINDS = {"logits": r"logits?", "log_probs": rf"log[-_ .]?{_PROBS}", "probs": _PROBS}
KIND_WORD = re.compile(rf"(?<![a-z])(?:{'|'.join(_KINDS.values())})(?![a-z])", re.IGNORECASE)


def named_kind(key: str) -> str | None:
    """The kind that a key such as val/logits, y_proba or evidence_2 names."""
    for part in reversed(key.lower().split("/")):
        if part in OUTPUT_KINDS:
            return part
        # Within a longer name, alpha is more often a setting.
        if dirichlet := re.fullmatch(r"(evidence|alpha)s?[-_]?\d*", part):
            return dirichlet[1]
        if not re.search("(pre|before|no)[-_ ]?softmax", part) and (word := KIND_WORD.search(part)):
            return next(kind for kind, words in _KINDS.items() if re.fullmatch(words, word[0]))
    return None


@lru_cache(1024)
def snake_case(name: str) -> str:
    spelling = "_".join(name.lower().replace("-", " ").split())
    return _RUN_TOGETHER.get(spelling, spelling)


@lru_cache(1024)
def base(name: str) -> str:
    """The last part of a key, as the tables here spell it."""
    return snake_case(name.rpartition("/")[2])


def has_other_role(name: str) -> bool:
    """Whether this name is for something other than outputs."""
    is_aside = name.startswith(METADATA) or name in (f"{HEAD}weight", f"{HEAD}bias")
    return is_aside or f"/{SAVED}" in f"/{name}" or base(name) in _NOT_OUTPUTS


def is_score(name: str) -> bool:
    return base(name) in (*ROLES["confidence"], *ROLES["uncertainty"])


def is_token_mask(name: str) -> bool:
    """Such a mask is only for tokens, though a classifier of whole sequences may save it too."""
    return any(word in base(name) for word in ROLES["mask"][1:])


def is_known(name: str) -> bool:
    """Whether this name could give an array a role."""
    words = (*ROLES.values(), GOLD, _OTHER_KEYS)
    return has_other_role(name) or bool(named_kind(name)) or any(base(name) in w for w in words)


def may_be_missing(text: str) -> bool:
    return text.lower() in _MISSING


def folded(name: str) -> str:
    """One spelling for Hot dog, hot_dog and HOT-DOG, and for either way to encode an accent."""
    name = unicodedata.normalize("NFC", name.strip().casefold())
    return _BETWEEN_WORDS.sub(" ", name) if _WORD.search(name) else name  # x-1 is not x_1.


def is_spelling_of(text: str, wanted: str) -> bool:
    """For a value that an option names. A letter in the other case is another class."""
    return text == wanted or (len(wanted) > 1 and folded(text) == folded(wanted))


def finder(classes: Sequence[str]) -> Callable[[str], int | None]:
    """Finds a class by its name, however it is spelt, unless only spelling tells two apart."""
    exact = {name: k for k, name in enumerate(classes)}
    loose = {folded(name): k for name, k in exact.items()}
    loose = loose if len(loose) == len(exact) else {}
    flags = {float(word == "true"): loose[word] for word in ("false", "true") if word in loose}

    def find(text: str) -> int | None:
        found = exact[text] if text in exact else loose.get(folded(text))
        number = None if found is not None else as_number(text)
        return found if number is None else exact.get(spelt(number), flags.get(number))

    return find


def order_of(spellings: Iterable[Sequence[str] | None], wanted: Sequence[str]) -> list[int] | None:
    """Where each wanted class is, by the first list of names that has the same classes."""
    for classes in filter(None, spellings):
        found = [place for place in map(finder(classes), wanted) if place is not None]
        if len(set(found)) == len(classes) == len(wanted):
            return found
    return None


def in_any_case(name: str, names: Collection[str]) -> str | None:
    """That name, or else the only one that differs from it in letter case."""
    if name in names:
        return name
    alike = [each for each in names if each.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else None


def matching(pattern: str, names: Collection[str]) -> list[str]:
    """The names that one name, a glob or FIRST..LAST picks, in their own order."""
    if (one := in_any_case(pattern, names)) is not None:
        return [one]
    first, dots, last = pattern.partition("..")
    ends = [in_any_case(end, names) for end in (first, last)]
    if dots and ends[0] is not None and ends[1] is not None:
        ordered = list(names)
        return ordered[ordered.index(ends[0]) : ordered.index(ends[1]) + 1]
    found = [name for name in names if fnmatch.fnmatchcase(name, pattern)]
    if not found and re.search(r"[*?[]", pattern):
        found = [name for name in names if fnmatch.fnmatchcase(name.lower(), pattern.lower())]
    return [name for name in found if not has_other_role(name)] or found


def as_key(columns: list[str], names: Collection[str]) -> str:
    """What --key takes to pick these columns among `names`."""
    span = f"{columns[0]}..{columns[-1]}"
    return span if columns[1:] and matching(span, names) == columns else ",".join(columns)
