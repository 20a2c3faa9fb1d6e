"""Doubts that the labels are the truth for these rows, with the classes numbered as the model's."""

import math

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import SAVED
from uq_cli.store.checks import multilabel
from uq_cli.store.checks.sample import (
    LEAST_ROWS,
    WEAKEST,
    Check,
    Sample,
    are_unrelated,
    by_chance,
    clearly_agree,
    standard_error,
)
from uq_cli.store.files.file import pieces
from uq_cli.store.names import GOLD, TABLE_LABELS, as_key, base, finder
from uq_cli.store.source.source import shown
from uq_cli.text import as_number, count, spelt
from uq_cli.values import mismatches

_TRUTH = (*TABLE_LABELS, *GOLD, "answer", "human")
_EXPECTED = 10  # Rows of a class, by its probabilities, from which its absence is no accident.


def _pairs(sample: Sample, least: int) -> tuple[HostArray, HostArray, HostArray] | None:
    """Which rows have a prediction and a label, and those two, unless there are too few."""
    if sample.labels is None or not sample.header.classes or sample.predictions is None:
        return None
    known = (sample.labels >= 0) & (sample.predictions >= 0)
    if np.count_nonzero(known) < least:
        return None
    return known, sample.predictions[known], sample.labels[known]


def untrusted(sample: Sample, least: int) -> tuple[HostArray, HostArray, HostArray] | None:
    """As `_pairs`, but None for labels that need no check."""
    return None if sample.labels is None or sample.labels_are_trusted else _pairs(sample, least)


def _accuracy(sample: Sample, votes: HostArray, labels: HostArray) -> str:
    tried = count(len(labels), "row")
    return f"{sample.name}: accuracy is {np.mean(votes == labels):.1%} in the {tried} tried"


def _occurs(sample: Sample, column: str) -> HostArray:
    """For each class, whether any row of the whole set has it in this column."""
    found = np.zeros(sample.header.classes, bool)
    for piece in pieces(sample.source.columns[column]):
        found[piece[piece >= 0]] = True
    return found


def are_predictions(sample: Sample) -> str | None:
    """A column named `label` may be the model's answer, with the truth under another name."""
    is_named = sample.layout.why.get("labels") == "--labels"
    if sample.file.is_from_tool or is_named or not (pairs := _pairs(sample, 2)):
        return None
    known, votes, labels = pairs
    if (votes != labels).any():
        return None
    key = shown(sample.source.coded["labels"].key) if "labels" in sample.source.coded else "labels"
    for name, values in sample.unused():
        is_named = key.lower() in ("label", "class") and base(name) in _TRUTH
        if _could_be_truth(values[known], votes, sample, is_named=is_named):
            return (
                f"{sample.name}: the labels in '{key}' equal the prediction in every "
                f"row tried, and '{name}' also holds classes. If that is the truth, give --labels "
                f"'{name}'."
            )
    return None


def _could_be_truth(values: HostArray, votes: HostArray, sample: Sample, *, is_named: bool) -> bool:
    """Whether a column mostly follows the predictions, however it spells the classes.

    One that `is_named` as labels are need only differ from them.
    """
    texts = np.strings.lower(values.astype("T"))
    given = ~np.isin(texts, ["", "nan"])
    values_seen, codes = np.unique(texts[given], return_inverse=True)
    votes, classes = votes[given], sample.header.classes
    if not 0 < len(values_seen) <= classes + 1:  # One more may mark the unlabelled rows.
        return False
    if sample.source.class_names is not None and not values_seen[0].isdecimal():
        names = np.strings.lower(sample.source.class_names.astype("T"))
        if set(values_seen.tolist()) <= set(names.tolist()):
            return bool((names[votes] != texts[given]).any())
    cells, counts = np.unique(votes * len(values_seen) + codes, return_counts=True)
    best = np.zeros(classes, int)
    np.maximum.at(best, cells // len(values_seen), counts)
    if (following := best.sum() / len(votes)) == 1:
        return False
    if is_named:
        return True
    if len(votes) < LEAST_ROWS:  # Too few for a test, so class numbers that mostly agree will do.
        return values.dtype.kind in "biuf" and bool(np.mean(values[given] == votes) >= 0.5)
    # A chi-squared test of independence, which also serves where one class is rare.
    margins = (
        np.bincount(votes)[cells // len(values_seen)] * np.bincount(codes)[cells % len(values_seen)]
    )
    statistic = len(votes) * (np.sum(counts**2 / margins) - 1)
    freedom = (np.count_nonzero(best) - 1) * (len(values_seen) - 1)
    return following > 1 / len(values_seen) and bool(
        statistic > freedom + 6 * math.sqrt(2 * freedom) + 1
    )


def minus_one(sample: Sample) -> str | None:
    """Labels such as -1, 0 and 1, where -1 is taken for a mark, and one class gets no rows."""
    if sample.labels is None or np.count_nonzero(marked := sample.labels == -1) < 5:
        return None
    if not (pairs := untrusted(sample, 5)) or sample.header.is_answers:
        return None
    (_, votes, labels), guesses = pairs, sample.members[marked].sum(axis=1).argmax(axis=-1)
    usual = np.bincount(guesses).argmax()
    share = np.mean(guesses == usual)
    if len(np.unique(labels)) != sample.header.classes - 1:
        return None
    if share <= max(0.5, 2 * np.mean(votes == usual)):
        return None
    return (
        f"{sample.name}: rows labelled -1 are left out, but {share:.0%} of them are predicted as "
        "one class, and the other labels are one too few. If -1 is a class, number the labels from "
        "0 in the model's order; if not, give --ignore-label -1."
    )


def from_one(sample: Sample) -> str | None:
    if sample.header.is_multilabel or sample.reading.options.first_label is not None:
        return None
    if not (pairs := untrusted(sample, LEAST_ROWS // 4)):
        return None
    _, votes, labels = pairs
    seen, shifted = np.mean(votes == labels), np.mean(votes == labels - 1)
    if labels.min() == 0 or shifted <= max(2 * seen, 0.5) or (shifted - seen) ** 2 * len(votes) < 6:
        return None
    return (
        f"{_accuracy(sample, votes, labels)}, but {shifted:.1%} if the labels count from 1. "
        "If so, give --first-label 1."
    )


def _moved(votes: HostArray, labels: HostArray, classes: int) -> HostArray:
    """Pairs (a, b) where most rows labelled a are predicted as b, and most predicted as b are a.

    The result has a column per pair, and three rows: a, b, and the number of such rows.
    """
    wrong = votes != labels
    cells, counts = np.unique(labels[wrong] * classes + votes[wrong], return_counts=True)
    true, predicted = np.divmod(cells, classes)
    totals = np.maximum(np.bincount(labels)[true], np.bincount(votes)[predicted])
    return np.array([true, predicted, counts])[:, (2 * counts > totals) & (counts >= 3)]


def _worst_move(sample: Sample, moved: HostArray) -> str:
    names = sample.source.class_names
    a, b = (k if names is None else f"'{names[k]}'" for k in moved[:2, moved[2].argmax()])
    return f"rows labelled {a} are mostly predicted as {b}"


def renamed(sample: Sample) -> str | None:
    """Of answers: a class that the predictions call by another name than the labels do."""
    if not sample.header.is_answers or sample.reading.is_tolerant:
        return None
    if not (pairs := untrusted(sample, LEAST_ROWS // 4)):
        return None
    true, predicted, counts = moved = _moved(*pairs[1:], sample.header.classes)
    if not moved.size:  # This saves reading both columns whole.
        return None
    are_apart = ~_occurs(sample, "prediction")[true] & ~_occurs(sample, "labels")[predicted]
    if not (found := moved[:, are_apart & (counts >= 5)]).size:
        return None
    return (
        f"{sample.name}: {_worst_move(sample, found)}, which is never a label. If they are one "
        "class, give it the same name in both columns."
    )


def in_another_order(sample: Sample) -> str | None:
    """Classes that have changed places."""
    if sample.reading.is_tolerant or not (pairs := untrusted(sample, LEAST_ROWS // 4)):
        return None
    _, votes, labels = pairs
    true, _, counts = moved = _moved(votes, labels, sample.header.classes)
    gained, lost = counts.sum(), np.count_nonzero((votes == labels) & np.isin(labels, true))
    if len(true) < 2 or gained - lost < 3.5 * math.sqrt(gained + lost):
        return None
    return (
        f"{_accuracy(sample, votes, labels)}, and {_worst_move(sample, moved)}. Number the labels "
        "in the model's order, or list the classes in it with --class-names."
    )


def members_as_classes(sample: Sample) -> str | None:
    """A binary ensemble with one logit per member, which looks like one network's classes."""
    header = sample.header
    if header.kind != "logits" or sample.layout.axes not in ("nk", "kn") or header.members > 1:
        return None
    if sample.source.has_one_value or not (pairs := untrusted(sample, LEAST_ROWS)):
        return None
    known, votes, labels = pairs
    if labels.max() != 1 or labels.min() != 0 or clearly_agree(votes, labels):
        return None
    # Among classes, a higher logit for class 0 speaks against class 1.
    first, second = sample.members[known, 0, :2].T
    if min(_rank_agreement(first, labels), _rank_agreement(second, labels)) < 3.5:
        return None
    axes = sample.layout.axes.replace("k", "m")
    return (
        f"{_accuracy(sample, votes, labels)}, but the logits of classes 0 and 1 both rise with the "
        f"label. If they are the members of a binary model, give --axes {axes}."
    )


def names_reversed(sample: Sample) -> str | None:
    """Two classes whose order only their names gave, as where 'fraud' sorts before 'ok'."""
    source, saved = sample.source, sample.source.coded.get("labels")
    if not (saved and saved.are_names and source.header.is_binary) or source.class_names is None:
        return None
    if source.classes.are_stated or sample.header.is_answers or sample.reading.is_tolerant:
        return None
    if not (pairs := untrusted(sample, LEAST_ROWS // 4)) or pairs[2].min() == pairs[2].max():
        return None
    known, votes, labels = pairs
    # Both are in standard errors above chance. A rare class may show in only one of them.
    by_rank = _rank_agreement(sample.probabilities[known, :, 1].mean(axis=1), labels)
    by_accuracy = (2 * np.mean(votes == labels) - 1) * math.sqrt(len(labels))
    if not (by_rank < -2.5 or (by_accuracy < -3.5 and by_rank < 1.5)):
        return None
    first, second = source.class_names
    return (
        f"{_accuracy(sample, votes, labels)}, with '{second}' as class 1. If the model's class 1 "
        f"is '{first}', give --class-names '{second},{first}'."
    )


def _rank_agreement(scores: HostArray, flags: HostArray) -> float:
    """The correlation of the scores' ranks with the flags, in standard errors."""
    ranks = np.searchsorted(np.sort(scores), scores)
    return float(np.nan_to_num(np.corrcoef(ranks, flags)[0, 1])) * math.sqrt(len(scores))


def unrelated(sample: Sample) -> str | None:
    is_exempt = sample.is_from_python or sample.reading.is_tolerant
    if is_exempt or not (pairs := untrusted(sample, LEAST_ROWS)):
        return None
    if sample.header.is_multilabel:
        return multilabel.unrelated(sample)
    known, votes, labels = pairs
    classes, guess = sample.header.classes, by_chance(votes, labels)
    if clearly_agree(votes, labels):
        return None
    if labels.min() == labels.max():  # Shuffling would change nothing.
        guess = 1 / classes
        is_doubtful = np.mean(votes == labels) + 2 * standard_error(guess, len(votes)) < guess
    else:
        # Only the classes that occur, since there may be very many.
        present = np.unique(labels)
        truth = (labels[:, None] == present).astype(np.float64)
        if sample.header.is_answers:
            probs = (votes[:, None] == present).astype(np.float64)
            confidence = sample.column("confidence")
            claimed = 0 if confidence is None else (confidence[known].mean() - guess) / (1 - guess)
        else:
            probs = sample.probabilities[known].mean(axis=1)[:, present]
            claimed = math.sqrt(probs.var(axis=0).sum() / truth.var(axis=0).sum())
        # `claimed` is the correlation that it would have, if its probabilities were true.
        is_doubtful = are_unrelated(probs, truth, min(1, max(WEAKEST, claimed)))
    if not is_doubtful:
        return None
    return (
        f"{_accuracy(sample, votes, labels)}, and chance gives {guess:.1%}. Check that the labels "
        "belong to these rows, in this order, and number the classes as the model does."
    )


def reversed_score(sample: Sample) -> str | None:
    """Of answers: a confidence that is really an uncertainty, or the other way round."""
    if sample.labels is None or sample.predictions is None or sample.file.is_from_tool:
        return None
    name = sample.header.default_score
    if name is None or (score := sample.column(SAVED + name)) is None:
        return None
    known = (sample.labels >= 0) & ~np.isnan(score)
    wrong, score = (sample.labels != sample.predictions)[known], score[known]
    if len(score) < LEAST_ROWS or wrong.all() or not wrong.any():
        return None
    if _rank_agreement(score, wrong) >= -3.5:
        return None
    roles, way, option = sample.layout.roles, "lower", "--uncertainty"
    if (key := roles.get("confidence")) is None:
        key, way, option = roles[SAVED + name], "higher", "--confidence"
    return (
        f"{sample.name}: by '{key}', the model is surer of its mistakes than of its right answers. "
        f"If that column is {way} where it is surer, give {option} {key}."
    )


def reversed_outputs(sample: Sample) -> str | None:
    """Distances, energies or losses, which are lowest for the likeliest class."""
    if sample.header.kind != "logits" or not (pairs := untrusted(sample, LEAST_ROWS)):
        return None
    known, votes, labels = pairs
    # With two classes, reversed outputs look like swapped labels, which have their own check.
    if clearly_agree(votes, labels) or sample.header.classes == 2:
        return None
    lowest = sample.members[known].sum(axis=1).argmin(axis=-1)
    if not clearly_agree(lowest, labels, errors=6):
        return None
    return (
        f"{_accuracy(sample, votes, labels)}, but {np.mean(lowest == labels):.1%} by the lowest "
        "output. If these are distances, energies or losses, save them with the opposite sign."
    )


def signs_as_marks(sample: Sample) -> str | None:
    """Labels of -1 and 1 that were read as two classes, where -1 only marks unlabelled rows."""
    saved = sample.source.coded.get("labels")
    if (
        not (saved and "-1" in saved.texts)
        or sample.header.classes != 2
        or sample.header.is_answers
    ):
        return None
    if not (pairs := untrusted(sample, LEAST_ROWS)) or not pairs[0].all():
        return None
    chance, labels = sample.probabilities[:, :, 1].mean(axis=1), pairs[2]
    surest = np.argsort(chance)[-max(10, len(chance) // 10) :]
    if not (
        chance[surest].mean() > 0.95 and labels[surest].mean() < 0.6 < pairs[1][labels == 1].mean()
    ):
        return None
    return (
        f"{sample.name}: the labels -1 and 1 are read as two classes, but many of the surest "
        "rows of class 1 have -1. If it marks unlabelled rows, give --ignore-label -1."
    )


def never_the_label(sample: Sample) -> str | None:
    """Among named columns, a feature or a sum looks just like a class that the set lacks."""
    how, names = sample.reading, sample.source.class_names
    is_stated = sample.layout.is_chosen or how.options.class_names or how.classes
    if is_stated or names is None or not sample.columns:
        return None
    if sample.header.kind in ("probs", "log_probs") or not (pairs := _pairs(sample, 10)):
        return None
    is_label = _occurs(sample, "labels")
    if len(present := np.flatnonzero(is_label)) < 2:
        return None
    # What every class gets, from a prior or from small logits, expects no rows.
    probs = sample.probabilities[pairs[0]].mean(axis=1)
    doubtful = ~is_label & (probs.sum(axis=0) - probs.min(axis=1).sum() >= _EXPECTED)
    doubtful[_set_aside(sample, names.tolist())] = False
    # People add columns at either end, so a gap between classes shows a set that lacks several.
    if not doubtful.any() or (
        len(present) < len(names) - 1 and doubtful[present[0] : present[-1]].any()
    ):
        return None
    return (
        f"{sample.name}: column '{names[doubtful][0]}' is read as a class, but is never the label. "
        f"If it is one, give --key '{as_key(sample.columns, sample.file.arrays)}'. If not, name "
        "only the classes with --key."
    )


def _set_aside(sample: Sample, names: list[str]) -> list[int]:
    """The classes of the labels that --ignore-label or --ood-where took away."""
    options, find = sample.reading.options, finder(names)
    by_number = finder([str(k + (options.first_label or 0)) for k in range(len(names))])
    stated = (options.ignore_label, *(options.ood_where or ())[1:])
    saved = sample.source.coded["labels"].texts if "labels" in sample.source.coded else []
    found = [*map(find, saved), *(by_number(text) for text in saved if text in map(str, stated))]
    return [k for k in found if k is not None]


def other_predictions(sample: Sample) -> str | None:
    """Rows with a tie for the top, or on which the members differ, could have any prediction."""
    header, key, costs = sample.header, sample.layout.roles["prediction"], sample.header.costs
    # The column is the first file's, which may hold several groups.
    if header.is_answers or header.groups > len(sample.source.parts) or header.classes == 2:
        return None
    if (saved := sample.metadata(key)) is None:
        return None
    probs = sample.probabilities[:, : sample.source.members_by_file[0][1]]
    differ = _differ(sample, saved, probs)
    if not differ.any():
        return None
    if costs and not _differ(sample, saved, -probs @ np.array(costs.table)).any():
        return None
    what = "neither the cheapest decision nor" if costs else "not"
    return (
        f"{sample.name}: '{key}' is {what} the class with the "
        f"highest output in {differ.sum():,} of the {count(len(differ), 'row')} tried, and uq "
        "would judge the outputs. To judge those answers alone, give --kind answers."
    )


def _differ(sample: Sample, saved: HostArray, merits: HostArray) -> HostArray:
    """For the rows with a clear best class: whether the saved prediction is another."""
    texts, votes = np.array([spelt(value) for value in saved.tolist()]), merits.argmax(axis=-1)
    second, top = np.moveaxis(np.partition(merits, -2, axis=-1)[..., -2:], -1, 0)
    leads = top > second + 1e-6 * np.abs(second)
    is_clear = ((votes == votes[:, :1]) & leads).all(axis=1) & (texts != "")
    texts, votes = texts[is_clear], votes[is_clear, 0]
    find = finder(() if sample.source.class_names is None else sample.source.class_names.tolist())
    classes = [None if as_number(text) is not None else find(text) for text in texts.tolist()]
    return mismatches(texts, votes) if None in classes else np.array(classes) != votes


CHECKS: list[Check] = [
    ("predicted-labels", are_predictions),
    ("other-kind", members_as_classes),
    ("label-order", lambda s: multilabel.swapped(s) if s.header.is_multilabel else None),
    ("label-order", minus_one),
    ("label-order", signs_as_marks),
    ("label-order", from_one),
    ("label-spelling", renamed),
    ("label-order", in_another_order),
    ("label-order", names_reversed),
    ("reversed-score", reversed_outputs),
    ("unrelated-labels", lambda sample: unrelated(sample) if sample.is_large else None),
    # In a small file, a weak model looks the same.
    ("", lambda sample: None if sample.is_large else unrelated(sample)),
]
