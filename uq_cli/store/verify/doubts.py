"""Signs, in a sample of valid-looking rows, that outputs were saved or paired wrongly."""

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import warn
from uq_cli.store.verify.checks import SUM_TOLERANCE
from uq_cli.text import count

_LEAST_ROWS = 40


def warn_if_probabilities(source: str, logits: HostArray, *, binary: bool) -> None:
    if logits.min() < 0 or logits.max() > 1:
        return
    if binary:
        found = "every value tried lies between 0 and 1" * (len(logits) >= _LEAST_ROWS)
    else:
        sums = logits.sum(axis=-1, dtype=np.float64)
        found = "the rows sum to 1" * bool(np.all(np.abs(sums - 1) <= SUM_TOLERANCE))
    if found:
        warn(
            f"{source}: read as logits, but {found}. If they are probabilities, give --kind probs."
        )


def warn_if_identical(source: str, names: list[str], pieces: list[HostArray]) -> None:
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


def warn_if_shuffled(names: list[str], votes: list[HostArray], classes: int) -> None:
    """Warn if a file's predicted classes agree with the first file's only by chance."""
    for name, vote in zip(names[1:], votes[1:], strict=True):
        seen, chance = float(np.mean(vote == votes[0])), _chance(vote, votes[0], classes)
        if _is_chance(seen, chance, len(vote)):
            warn(
                f"{names[0]} and {name} predict the same class for {seen:.0%} of rows, and chance "
                f"gives {chance:.0%}. Check that their row order is the same."
            )
            return


def warn_if_guessing(source: str, votes: HostArray, labels: HostArray, classes: int) -> None:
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
