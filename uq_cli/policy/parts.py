"""Shares the calibration rows among a policy's parts, so that no part sees another's rows."""

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.policy.goals import AUTO, Goals
from uq_cli.spec import UqError
from uq_cli.stats import thresholds
from uq_cli.text import count

# The parts of a policy, named by their flags, in the order in which they are fitted. Each gets the
# fewest rows that it needs, and the other rows are shared in these proportions.
_WEIGHTS = {
    "--fit-temperature": 1,
    "--min-recall": 4,
    "--measure auto": 1,
    "--accept-id": 1,
    "--max-risk": 4,
    "--budget": 1,
    "--coverage": 2,
}
TEMPERATURE, RECALL, CHOICE, OOD, RISK, BUDGET, SETS = _WEIGHTS
_TEMPERATURE_ROWS = 20
_CHOICE_ROWS = 20


def least_rows(goals: Goals) -> dict[str, int]:
    """The parts that these goals ask for, each with the fewest rows that can fit it."""
    least = {}
    if goals.fit_temperature:
        least[TEMPERATURE] = _TEMPERATURE_ROWS if goals.promises else 1
    if goals.min_recall is not None:
        least[RECALL] = thresholds.conformal_rows(goals.min_recall, goals.risk_delta)
    if goals.measure == AUTO:
        least[CHOICE] = _CHOICE_ROWS
    if goals.accept_id is not None:
        least[OOD] = thresholds.conformal_rows(goals.accept_id, goals.each_delta)
    if goals.max_risk is not None:
        least[RISK] = thresholds.risk_rows(goals.max_risk, goals.risk_delta)
    if goals.budget is not None:
        least[BUDGET] = thresholds.conformal_rows(goals.accept_share, goals.each_delta)
    if goals.coverage is not None:
        least[SETS] = thresholds.conformal_rows(goals.coverage, goals.sets_delta)
    return least


def check_rows(goals: Goals, source: str, rows: int, noun: str) -> None:
    least = least_rows(goals)
    if rows >= (needed := sum(least.values())):
        return
    each = ", ".join(f"{number:,} for {part}" for part, number in least.items())
    need = f"these options need {needed:,} ({each})"
    if len(least) == 1:
        need = f"this {next(iter(least))} needs {needed:,}"
    why = " of class 1" if [*least] == [RECALL] else ""
    if RISK in least:
        aside = thresholds.grid_rows(least[RISK])
        why = (
            f": even a model that makes no mistake needs {least[RISK] - aside:,} to test a "
            f"threshold, and {aside:,} to propose candidates"
        )
    raise UqError(
        f"{source}: it has {count(rows, noun)}, but {need} or more{why}. "
        "Calibrate on more data, or ask for less."
    )


def split_rows(goals: Goals, rows: int, rng: np.random.Generator) -> dict[str, HostArray]:
    """Separate rows for each part. They are shuffled, since a file may be sorted."""
    least = least_rows(goals)
    weights = np.cumsum([_WEIGHTS[part] for part in least])
    spare = rows - sum(least.values())
    ends = np.cumsum(list(least.values())) + spare * weights // weights[-1]
    return dict(zip(least, np.split(rng.permutation(rows), ends[:-1]), strict=True))


def without_ood(
    goals: Goals, source: str, parts: dict[str, HostArray], is_ood: HostArray
) -> dict[str, HostArray]:
    """Only the risk check and the choice of its score keep their OOD rows, as mistakes."""
    kept = {p: rows if p in (CHOICE, RISK) else rows[~is_ood[rows]] for p, rows in parts.items()}
    for part, least in least_rows(goals).items():
        if len(kept[part]) < least:
            raise UqError(
                f"{source}: without OOD rows, {part} has {count(len(kept[part]), 'row')} and "
                f"needs {least:,}. Calibrate on more data, or ask for less."
            )
    return kept
