"""Checks, on a sample of rows, that outputs were not saved, read or paired wrongly.

A check is a function from a `Sample` to a finding, or None. Small arrays are scored in loops, so
each starts with a test that is cheap and that sound values fail.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import Header, UqError, refuse, warn
from uq_cli.store.checks import labels, sequences, tables
from uq_cli.store.checks.dependence import members_depend
from uq_cli.store.checks.sample import (
    FIRST_ROWS,
    LEAST_ROWS,
    Check,
    Sample,
    are_unrelated,
    by_chance,
    clearly_agree,
)
from uq_cli.store.files.file import PIECE, File
from uq_cli.store.names import as_key, base, is_token_mask
from uq_cli.store.source.source import Source
from uq_cli.text import count
from uq_cli.values import (
    advice_for,
    are_nearly_unit,
    are_percentages,
    are_some_log_probabilities,
    normalised_kind,
    sums,
    sums_to_one,
)

_MEMBERS_TRIED = 16
_CORRELATION = 0.8  # Of sound members' probabilities.
_LEAST_LOG = -690  # For a masked class.
_MASKS, _LENGTHS = {"mask", "masks"}, {"len", "lens", "length", "lengths"}
_GROUPS_TRIED, _ROWS_PER_GROUP = 16, 512


@np.errstate(all="ignore")
def check(source: Source) -> None:
    if not len(sample := Sample(source)):
        return
    header, is_table = sample.header, sample.layout.is_columns or sample.header.is_answers
    of_tables = _OF_TABLES if is_table else []
    # A cause comes before its effects: only the first finding of each line counts.
    lines: list[list[Check]] = [of_tables]
    if not header.is_answers:
        lines = [[*of_tables, *_OF_VALUES], _OF_ROWS, _OF_MEMBERS if header.members > 1 else []]
    if "prediction" in sample.layout.roles:
        lines.append([("other-predictions", labels.other_predictions)])
    for checks in lines:
        _has_finding(sample, checks)
    if sample.labels is None:
        return
    is_sequence = len(header.inner) == 1 and not header.is_multilabel
    of_sequences = sequences.CHECKS if is_sequence else []
    are_doubted = _has_finding(sample, [*of_sequences, *labels.CHECKS])
    _has_finding(sample, [("reversed-score", labels.reversed_score)])
    _has_finding(sample, [("extra-column", labels.never_the_label)])
    if are_doubted or sample.labels_are_trusted:
        return
    # Groups share their labels, and so must share their row order.
    of_groups = [("unrelated-labels" if sample.is_large else "", labels.unrelated)]
    for group in range(1, min(header.groups, _GROUPS_TRIED)):
        if _has_finding(Sample(source, group, _ROWS_PER_GROUP), of_groups):
            return


def _has_finding(sample: Sample, checks: Sequence[Check]) -> bool:
    """Refuses for the first finding, or warns of it."""
    for name, find in checks:
        if finding := find(sample):
            if name:
                refuse(name, finding)
            else:
                warn(finding)
            return True
    return False


def not_a_class(sample: Sample) -> str | None:
    if sample.columns and (finding := tables.other_stem(sample)):
        return finding
    if (
        sample.header.kind != "logits"
        or sample.source.has_one_value
        or sample.file.is_from_tool
        or len(sample) < 5
    ):
        return None
    values, columns = sample.members[:, 0], sample.columns
    is_named = len(columns) == values.shape[1]
    reasons = (tables.odd_columns(sample) if is_named else {}) | dict(_whole(values))
    if not reasons:
        return None
    column = min(reasons)
    found = f"is read as a class, but {reasons[column]}. If it is not one,"
    if not is_named:
        return f"{sample.name}: column {column} {found} save the outputs without it."
    others = [name for k, name in enumerate(columns) if k not in reasons]
    advice = "name the classes with --key"
    if others[1:]:
        advice = f"give --key '{as_key(others, sample.file.arrays)}'"
    return f"{sample.name}: column '{columns[column]}' {found} {advice}."


def _whole(values: HostArray) -> Iterator[tuple[int, str]]:
    """Such as a label or a count. A constant may be a reference class, or a masked one."""
    if not (values[0] == np.floor(values[0])).any() or len(values) < 10:
        return
    whole = values == np.floor(values)
    # Half precision has only whole numbers above 128, and a mask is a large number too.
    varies = (values.min(axis=0) < values.max(axis=0)) & (np.abs(values).min(axis=0) < 128)
    suspect = whole.all(axis=0) & varies
    if suspect.any() and not suspect.all() and whole[:, ~suspect].mean() < 0.5:
        for column in np.flatnonzero(suspect).tolist():
            yield column, "unlike the others it holds only whole numbers"


def not_logits(sample: Sample) -> str | None:
    for name, values in sample.files:
        found = f"{name}: read as logits, but"
        if (
            sample.header.kind == "logits"
            and sample.source.has_one_value
            and len(values) >= LEAST_ROWS
        ):
            if values.any() and are_nearly_unit(values[..., 1]):
                return (
                    f"{found} the values lie between 0 and 1. For probabilities, give --kind probs."
                )
            continue
        if sample.header.kind != "logits" or sample.source.has_one_value or not values.min() >= 0:
            continue
        is_unit = 0 < values.max() <= 1
        if is_unit and normalised_kind(values, 0.99) == "probs":
            return f"{found} the rows sum to 1. {advice_for(values)}"
        if is_unit and values.size >= LEAST_ROWS:
            return f"{found} every value tried lies between 0 and 1. {advice_for(values)}"
        if are_percentages(values):
            return (
                f"{found} the rows sum to 100. If they are percentages, divide them by 100 and "
                "give --kind probs."
            )
    return None


def partly_probabilities(sample: Sample) -> str | None:
    """As where one export was appended to another, or one shard was saved after a softmax."""
    if sample.header.kind != "logits" or sample.source.has_one_value or sample.is_from_python:
        return None
    values = sample.members[:, 0]
    missed = np.abs(sums("probs", values) - 1)[(values > 0).all(axis=1)]
    found = np.count_nonzero(missed < 1e-3)
    # Logits that were rounded sum to 1 by chance, but as often to 0.9 or 1.1.
    if found < max(10, len(values) / 50, 0.6 * np.count_nonzero(missed < 0.15)):
        return None
    return (
        f"{sample.name}: read as logits, but {found:,} of the {count(len(values), 'row')} tried "
        "hold probabilities. Export every row in the same way."
    )


def not_evidence(sample: Sample) -> str | None:
    if sample.header.kind not in ("evidence", "alpha") or len(sample) < LEAST_ROWS:
        return None
    if not sums_to_one("probs", sample.members).all():
        return None
    return (
        f"{sample.name}: read as {sample.header.kind}, but the rows sum to 1, so that vacuity is "
        "constant. If they are probabilities, give --kind probs."
    )


def strength_as_class(sample: Sample) -> str | None:
    """A Dirichlet's sum is often called alpha_0."""
    if sample.header.kind not in ("evidence", "alpha") or sample.header.classes == 2:
        return None
    values = sample.members[:, 0]
    column = int(values[0].argmax())
    if len(values) < 10 or not np.allclose(2 * values[:, column], values.sum(axis=1), 1e-3):
        return None
    if not np.ptp(values[:, column]):
        return None
    name = f"'{sample.columns[column]}'" if sample.columns else column
    return (
        f"{sample.name}: column {name} is read as a class, but is the sum of the others. If it is "
        "not one, save the outputs without it, or name only the classes with --key."
    )


def softmax_twice(sample: Sample) -> str | None:
    """The softmax of a one-hot row is a ceiling, which a confident model often reaches."""
    if sample.header.kind not in ("probs", "log_probs") or len(sample) < LEAST_ROWS:
        return None
    classes = sample.header.classes
    ceiling = math.e / (math.e + classes - 1)
    are_logs = sample.header.kind == "log_probs"
    if not (np.exp if are_logs else float)(sample.members.max()) <= 1.001 * ceiling:
        return None
    logs = sample.members if are_logs else np.log(sample.members)
    inner = logs - logs.mean(axis=-1, keepdims=True) + 1 / classes
    # With few classes, a weak model's rows may invert too, but do not pile up at the ceiling.
    top = inner.max(axis=-1)
    is_confident = top.max() > 0.8 if classes > 3 else np.mean(top > 0.95) > 0.15
    if sample.source.has_one_value:  # A second sigmoid piles the rows of class 0 up at a half.
        is_confident |= 0.49 < inner[..., 1].min() < 0.51 and top.max() > 0.95
    if not (inner.min() > -0.01 and is_confident):
        return None
    return (
        f"{sample.name}: the top probability nears {ceiling:.3g} and never passes it, as "
        "when softmax is applied to probabilities. Save the outputs before the second softmax."
    )


def top_classes(sample: Sample) -> str | None:
    """The top k of each row, or some classes' log-probabilities, which softmax would inflate."""
    header, values = sample.header, sample.members
    if (
        sample.source.has_one_value
        or sample.file.is_from_tool
        or header.is_dirichlet
        or len(sample) < 3
    ):
        return None
    is_partial = (
        header.kind == "logits" and values.max() <= 0 and are_some_log_probabilities(values)
    )
    # With few classes, a sound model may put them in the same order for every sample.
    descends = _descend(values[0]) and _descend(values) and (values != values[0]).any()
    is_odd = descends and len(sample) >= LEAST_ROWS and (header.classes > 3 or _overrates(sample))
    if is_odd or (descends and is_partial):
        return (
            f"{sample.name}: every row tried runs from its highest value to its lowest, so the "
            f"columns seem to be the top {header.classes:,} and not classes. Save every class, in "
            "a fixed order."
        )
    if is_partial and sample.layout.why["kind"] not in ("--kind", "its name"):
        raise UqError(
            f"{sample.name}: the values look like the log-probabilities of only some classes, such "
            "as the top few. Save every class, or if no other matters, give --kind logits."
        )
    return None


def _overrates(sample: Sample) -> bool:
    """Whether the first class gets far more probability than its share of the labels."""
    if sample.labels is None or sample.labels_are_trusted:
        return False
    probs, labels = sample.probabilities.mean(axis=1), sample.labels
    # Sorted rows come near to a tie, unlike those of a model that always takes one class.
    leads = np.sort(np.log(probs[:, 0] / probs[:, 1]))
    if not (known := labels >= 0).any() or 2 * leads[0] > leads[9]:
        return False
    return bool(probs[known, 0].mean() > np.mean(labels[known] == 0) + 0.2)


def _descend(values: HostArray) -> bool:
    return bool((values[..., :-1] >= values[..., 1:]).all())


def _zeros(values: HostArray) -> HostArray:
    """Per row of (rows, members, classes): whether some member's values are all 0."""
    return np.asarray(~values.any(axis=-1).all(axis=-1))


def _start_of_zeros(sample: Sample) -> int:
    """The first sample of the run of zeros that ends the last group, which may be empty."""
    header = sample.header
    stop, step = header.samples, 1
    while stop:
        start = max(0, stop - step)
        zeros = _zeros(sample.read(start, stop, header.groups - 1))
        if not zeros.all():
            return start + int(np.flatnonzero(~zeros)[-1]) // header.rows_per_sample + 1
        stop, step = start, min(8 * step, 1 + PIECE * header.samples * header.groups // header.size)
    return 0


def unwritten(sample: Sample) -> str | None:
    """Space that was set aside for more samples than were written reads as zeros."""
    header = sample.header
    if header.kind not in ("logits", "evidence") or sample.file.is_from_tool:
        return None
    if len(sample) == header.groups * header.rows and sample.members[-1].all():
        return None
    first = _start_of_zeros(sample)
    row = first * header.rows_per_sample
    if first == header.samples or not sample.is_real(row, row + 1).all():
        return None
    if not sample.members.any():  # Outputs that are all zeros stand in beside saved scores.
        return None
    # Zeros may be real, as evidence after a ReLU often is. Then they also come between other rows.
    zeros = _zeros(sample.members)
    before = zeros[: np.flatnonzero(~zeros).max(initial=-1) + 1]
    if ((before.sum() + 1) / (len(before) + 2)) ** (header.samples - first) > 1e-4:
        return None
    return (
        f"{sample.name}: from row {first:,} of {header.samples:,} on, the outputs are all zeros, "
        "as if they were never written. Export it again, or cut those rows off."
    )


def blank(sample: Sample) -> str | None:
    """Rows of one value among real logits: a gap, or padding that nothing marks."""
    if sample.header.kind != "logits" or sample.source.has_one_value or sample.file.is_from_tool:
        return None
    values = sample.members[:, 0]
    if np.count_nonzero(values[:, 0] == values[:, 1]) < 3:
        return None
    flat = (values == values[:, :1]).all(axis=-1)
    if not sample.header.inner:  # The usual stand-ins. Rounded logits tie at any value.
        is_usual = np.isin(values[:, 0], (0, -1)) | (values[:, 0] <= -99)
        flat &= is_usual & (np.sum(flat & is_usual) > np.sum(flat & ~is_usual))
    others = values[~flat]
    if flat.sum() < 3 or 2 * np.count_nonzero(others % 1 > 0) <= others.size:
        return None
    advice = "If they are not samples, drop them."
    if sample.header.inner:
        advice = "If they are padding, save a 'mask' that is 0 there, or labels that are -100."
    return (
        f"{sample.name}: {flat.sum():,} of the {count(len(flat), 'row')} tried hold "
        f"{values[flat][0, 0]:g} for every class. {advice}"
    )


def unread_padding(sample: Sample) -> str | None:
    """An array that seems to say where the padding is, in a set that is read without any."""
    source = sample.source
    if source.mask is not None or not (source.coded or len(sample.file.arrays) > 1):
        return None
    held = [(sample.file, key) for role, key in sample.layout.roles.items() if role == "mask"]
    for file in dict.fromkeys([sample.file, *(coded.file for coded in source.coded.values())]):
        held += [(file, key) for key in source.unused(file)]
    for file, key in held:
        with suppress(UqError):  # Only an array that is used must be readable.
            if _shows_padding(file, key, sample.header):
                return (
                    f"{file.name}: '{key}' is not read, so no row counts as padding. If some are, "
                    "save an array 'mask' beside the outputs, shaped as the labels and 0 there, or "
                    "labels that are -100."
                )
    return None


def _shows_padding(file: File, key: str, header: Header) -> bool:
    """Whether it has a flag per row or a length per sequence, by its name and its values."""
    words, axes = set(base(key).split("_")), 0 if header.is_multilabel else len(header.inner)
    # An image's mask is more often its labels.
    is_flag = is_token_mask(key) or (axes and "valid" in words) or (axes == 1 and words & _MASKS)
    is_length = axes == 1 and words & _LENGTHS
    if not (is_flag or is_length) or (stored := file.array(key)).dtype.kind not in "biuf":
        return False
    values = np.unique(file.peek(stored))
    if is_length and stored.size == header.samples:
        return len(values) > 1 and set(values.tolist()) <= {*range(header.rows_per_sample + 1)}
    return stored.size == header.rows and values.tolist() == [0, 1]


def identical(sample: Sample) -> str | None:
    values = sample.members
    if not ((values[0] == values[0, 0]).all() and (values == values[:, :1]).all()):
        return None
    return (
        f"{sample.name}: the members are identical in the {count(len(sample), 'row')} tried, so "
        "Excess risk is zero. Check that each has its own weights, or that dropout was on."
    )


def repeated(sample: Sample) -> str | None:
    values, seen = sample.members, dict[bytes, int]()
    # Members that only vote, as trees do, may agree in every one of a few rows.
    if len({member.tobytes() for member in values[0]}) == values.shape[1] or not (values % 1).any():
        return None
    for member in range(values.shape[1]):
        if (first := seen.setdefault(values[:, member].tobytes(), member)) != member:
            files = [name for name, size in sample.source.members_by_file for _ in range(size)]
            pair = f"{files[first]} and {files[member]}"
            if not sample.source.members_by_file[1:]:
                pair = f"{sample.name}: members {first} and {member}"
            return (
                f"{pair} are identical in the {count(len(sample), 'row')} tried, which lowers "
                "Excess risk. Give each member once."
            )
    return None


def mean_as_member(sample: Sample) -> str | None:
    """A glob such as probs_* also matches probs_mean, which it puts last."""
    if sample.header.members < 3 or sample.file.format == "memory" or len(sample) < 10:
        return None
    others, last = sample.members[:, :-1], sample.members[:, -1]
    if not np.abs(others.mean(axis=1) - last).max() < 0.01 * others.std(axis=1).mean():
        return None
    return (
        f"{sample.name}: the last member is the mean of the others, which lowers Excess risk. "
        f"Give --members {sample.header.members - 1}."
    )


def shuffled(sample: Sample, *, is_model: bool = False) -> str | None:
    """`is_model` says that these are known to be a real ensemble's outputs."""
    if sample.header.members == 1 or len(sample) < LEAST_ROWS // 2:
        return None
    starts = [0, *itertools.accumulate(size for _, size in sample.source.members_by_file[:-1])]
    if not starts[1:] and (sample.is_from_training or "posterior" in sample.file.attrs):
        return None  # uq trained or drew these members, so their rows are in one order.
    tried, votes = _votes(sample, starts)
    others = zip(tried[1:], votes[1:], strict=True)
    apart = [member for member, theirs in others if not clearly_agree(votes[0], theirs)]
    # So many unrelated members in a file, by no more than its shape, are likelier to be tokens.
    may_be_tokens = (
        len(tried) > _MEMBERS_TRIED
        and sample.layout.why["axes"] == "its shape"
        and not sample.is_from_python
    )
    if apart and not (is_model or may_be_tokens or _neighbours_agree(votes) or _is_model(sample)):
        apart = [member for member in apart if member in starts]
    # Files that are sorted by class depend on each other too, so only OOD rows are excused.
    may_be_ood = sample.labels is None and not (starts[1:] or may_be_tokens)
    if apart and (may_be_ood or sample.reading.is_secondary) and members_depend(sample):
        return None
    for member in apart:
        ours, theirs = sample.probabilities[:, 0], sample.probabilities[:, member]
        if are_unrelated(ours, theirs, _CORRELATION):
            pair = f"{sample.name}: members 0 and {member}"
            if member in starts:
                pair = f"{sample.files[0][0]} and {sample.files[starts.index(member)][0]}"
            ours, theirs = votes[0], votes[tried.index(member)]
            other = "If they are parts of one set, give --join samples."
            if member not in starts:
                other = "If that axis has tokens, give --axes ntk."
            elif sample.reading.id_header:
                other += " If each is a set of its own, repeat --ood."
            return (
                f"{pair} predict the same class for {np.mean(ours == theirs):.0%} of rows, and "
                f"chance gives {by_chance(ours, theirs):.0%}. Check that their row order "
                f"is the same. {other}"
            )
    return None


def _votes(sample: Sample, also: Sequence[int] = ()) -> tuple[list[int], HostArray]:
    """Some members, and their predictions for some rows."""
    members = range(sample.header.members)
    tried = sorted({*members[:_MEMBERS_TRIED], members[-1], *also})
    values = sample.members[:: max(1, len(sample) // FIRST_ROWS)].swapaxes(0, 1)
    return tried, values[tried].argmax(axis=-1)


def some_agree(sample: Sample) -> bool:
    return sample.header.members > 1 and _neighbours_agree(_votes(sample)[1])


def _neighbours_agree(votes: HostArray) -> bool:
    """Whether some member agrees with the next one, far more than random numbers ever do."""
    return any(clearly_agree(*pair, errors=6) for pair in itertools.pairwise(votes))


def _is_model(sample: Sample) -> bool:
    """Random numbers, as in a unit test or a benchmark, have no row order to get wrong."""
    if sample.labels is not None and (known := sample.labels >= 0).any():
        truth, votes = sample.labels[known], sample.members[known].argmax(axis=-1).T
        gains = [np.mean(vote == truth) - by_chance(vote, truth) for vote in votes]
        if min(gains) < max(gains) / 3 and clearly_agree(votes[np.argmax(gains)], truth):
            return True  # One member predicts the labels, and another does not.
    # A classifier lifts one class above the rest, which skews its logits.
    if sample.header.kind in ("logits", "log_probs"):
        logs = sample.members[:, 0].astype(np.float64)
    else:
        logs = np.log(sample.probabilities[:, 0])
    if not logs.min() - logs.max() > _LEAST_LOG:
        logs = np.maximum(logs - logs.max(axis=-1, keepdims=True), _LEAST_LOG)
    # einsum is quicker than `mean`, and unlike BLAS it wakes no threads.
    logs -= np.einsum("nk->n", logs)[:, None] / logs.shape[1]
    squares = logs * logs
    skew = np.einsum("nk,nk->", squares, logs) / squares.sum() ** 1.5 * math.sqrt(logs.size)
    return bool(skew > 5 * math.sqrt(6 / logs.size))


_OF_TABLES: list[Check] = [("total-row", tables.totals), ("other-kind", tables.long_form)]
_OF_VALUES: list[Check] = [
    ("extra-column", not_a_class),
    ("other-kind", not_logits),
    ("other-kind", partly_probabilities),
    ("other-kind", not_evidence),
    ("extra-column", strength_as_class),
    ("softmax-twice", softmax_twice),
    ("top-classes", top_classes),
]
_OF_ROWS: list[Check] = [
    ("blank-rows", unwritten),
    ("blank-rows", blank),
    ("blank-rows", unread_padding),
]
_OF_MEMBERS: list[Check] = [
    ("", identical),
    ("repeated-members", repeated),
    ("repeated-members", mean_as_member),
    ("shuffled-members", shuffled),
]
