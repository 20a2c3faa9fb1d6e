"""Warnings, from a sample of valid rows, that outputs were saved or paired wrongly."""

from typing import TYPE_CHECKING

import numpy as np

from uq_cli.backend import HostArray, to_host, widened
from uq_cli.spec import MIXTURE, warn
from uq_cli.store import budget
from uq_cli.store.formats.container import Memory
from uq_cli.store.verify.checks import SUM_TOLERANCE
from uq_cli.text import count

if TYPE_CHECKING:
    from uq_cli.store.source import Source

_LEAST_ROWS = 40
# The size of the sample, and from how many places in the file it is taken.
_ROWS_TRIED = 2048
_VALUES_TRIED = 1 << 21
_VALUES_TRIED_IN_MEMORY = 1 << 16  # A caller may be in a loop over batches.
_PLACES_TRIED = 8


@np.errstate(all="ignore")
def warn_of_doubts(source: "Source") -> None:
    header, members = source.header, [part for part, _ in source.groups[0]]
    pieces, labels = _sample(source)
    if not len(pieces[0]):
        return
    names = [member.name for member in members]
    if header.kind == "logits":
        for member, piece in zip(members, pieces, strict=True):
            _warn_if_probabilities(member.name, piece, binary=member.is_binary)
    if header.members > 1:
        _warn_if_identical(source.name, names, pieces)
    if len(pieces) > 1:
        _warn_if_shuffled(names, [piece[:, 0].argmax(axis=-1) for piece in pieces], header.classes)
    if labels is not None and not _labels_are_trusted(source):
        if header.kind == MIXTURE:
            alpha, q, tau = pieces[0].swapaxes(0, 1)
            weights = alpha + tau * q
        else:
            weights = sum(np.einsum("nmk->nk", piece) for piece in pieces)
        _warn_if_guessing(source.name, weights.argmax(axis=-1), labels, header.classes)


def _labels_are_trusted(source: "Source") -> bool:
    """Whether the code that ran the model also gave the labels, so that they are in order."""
    outputs = source.parts[0].array.container
    labels = source.labels_from.container if source.labels_from else outputs
    trained = labels is outputs and all(map(outputs.find, ("uq_format", "settings")))
    return trained or outputs.format == labels.format == Memory.format


def _sample(source: "Source") -> tuple[list[HostArray], HostArray | None]:
    """Some rows of each file in the first group, without padding, and their labels."""
    header, width = source.header, source.header.rows_per_sample
    in_memory = source.parts[0].array.stored.in_memory
    most = _VALUES_TRIED_IN_MEMORY if in_memory else _VALUES_TRIED
    values = min(most, budget.values_per_check(source.memory))
    rows = min(_ROWS_TRIED, 1 + values // (header.members * header.classes))
    samples = min(-(-rows // width), header.samples)
    # Rows are often sorted by class, so take them from all over, unless chunks make that slow.
    starts = [0]
    if header.size <= values * header.groups:
        samples = header.samples
    elif not in_memory and samples >= _PLACES_TRIED and all(p.stride == 1 for p in source.parts):
        starts = [place * header.samples // _PLACES_TRIED for place in range(_PLACES_TRIED)]
    found: list[list[HostArray]] = []
    for start in starts:
        stop = start + samples // len(starts)
        span = slice(start * width, stop * width)
        kept = np.arange(span.stop - span.start)
        kept = kept if source.mask is None else kept[source.mask[span]]
        if len(kept) > rows:
            kept = kept[np.arange(rows) * len(kept) // rows]
        read = (part.read(g, start, stop, resident=True) for part, g in source.groups[0])
        found.append([widened(to_host(piece[kept])) for piece in read])
        found[-1] += [] if source.labels is None else [source.labels[span][kept]]
    arrays = [np.concatenate(each) for each in zip(*found, strict=True)]
    return (arrays, None) if source.labels is None else (arrays[:-1], arrays[-1])


def _warn_if_probabilities(source: str, logits: HostArray, *, binary: bool) -> None:
    if logits.min() < 0 or logits.max() > 1:
        return
    if binary:
        found, likely = "every value tried lies between 0 and 1", len(logits) >= _LEAST_ROWS
    else:
        sums = logits.sum(axis=-1, dtype=np.float64)
        found, likely = "the rows sum to 1", bool(np.all(np.abs(sums - 1) <= SUM_TOLERANCE))
    if likely:
        warn(
            f"{source}: read as logits, but {found}. If they are probabilities, give --kind probs."
        )


def _warn_if_identical(source: str, names: list[str], pieces: list[HostArray]) -> None:
    """`pieces` has each file's (rows, members, classes)."""
    first, tried = pieces[0][:, :1], f"in the {count(len(pieces[0]), 'row')} tried"
    if all((piece[:1] == first[:1]).all() and (piece == first).all() for piece in pieces):
        warn(
            f"{source}: the members are identical {tried}, so Excess risk is zero. Check that "
            "each has its own weights, or that dropout was on."
        )
        return
    seen: dict[bytes, str] = {}
    for name, piece in zip(names, pieces, strict=True) if pieces[1:] else ():
        if (key := piece.tobytes()) in seen:
            warn(
                f"{seen[key]} and {name} are identical {tried}, which lowers Excess risk. "
                "Give each member once."
            )
            return
        seen[key] = name


def _warn_if_shuffled(names: list[str], votes: list[HostArray], classes: int) -> None:
    """Warn if a file's predicted classes agree with the first file's only by chance."""
    for name, vote in zip(names[1:], votes[1:], strict=True):
        seen, chance = float(np.mean(vote == votes[0])), _chance(vote, votes[0], classes)
        if _is_chance(seen, chance, len(vote)):
            warn(
                f"{names[0]} and {name} predict the same class for {seen:.0%} of rows, and chance "
                f"gives {chance:.0%}. Check that their row order is the same."
            )
            return


def _warn_if_guessing(source: str, votes: HostArray, labels: HostArray, classes: int) -> None:
    votes, labels = votes[labels >= 0], labels[labels >= 0]
    if len(labels) < _LEAST_ROWS:
        return
    seen, chance = float(np.mean(votes == labels)), _chance(votes, labels, classes)
    if np.bincount(labels).max() > 0.95 * len(labels):
        chance = 1 / classes  # With one true class, the two shares' product is the accuracy itself.
    found = f"{source}: accuracy is {seen:.1%} in the {count(len(labels), 'row')} tried"
    if labels.min() > 0 and (shifted := np.mean(votes == labels - 1)) > max(2 * seen, 0.5):
        warn(f"{found}, but {shifted:.1%} if the labels count from 1. If so, give --first-label 1.")
    elif _is_chance(seen, chance, len(labels)):
        warn(
            f"{found}, and chance gives {chance:.1%}. Check that the labels belong to these rows, "
            "in this order, and number the classes as the model does."
        )


def _chance(a: HostArray, b: HostArray, classes: int) -> float:
    """How often they would agree if one were shuffled."""
    ours, theirs = (np.bincount(votes, minlength=classes) / len(votes) for votes in (a, b))
    return float(ours @ theirs)


def _is_chance(seen: float, chance: float, rows: int) -> bool:
    limit = chance + 3 * np.sqrt(max(chance * (1 - chance), 0) / rows)
    # When noise could carry chance halfway to full agreement, the rows are too few to tell.
    return bool(seen <= limit < (1 + chance) / 2)
