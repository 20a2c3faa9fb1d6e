"""Shares the calibration rows among a policy's parts, so that no part sees another's rows."""

from decimal import Decimal
from typing import NamedTuple

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.policy.goals import AUTO, DEFAULT_DELTA, Goals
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


class Promise(NamedTuple):
    part: str
    rate: float  # The most risk, or else the share of rows that must pass the threshold.
    delta: float | None  # For one threshold. None if the promise holds on average.

    @property
    def least_rows(self) -> int:
        if self.part == RISK and self.delta:
            return thresholds.risk_rows(self.rate, self.delta)
        return thresholds.conformal_rows(self.rate, self.delta)

    def shared_among(self, cells: list[HostArray]) -> "Promise":
        """For each cell of rows, with its share of `delta`. Those that are too small get none.

        This looks only at the sizes, and given those, each cell's rows are still independent draws.
        """
        sizes, sharing, shared = np.array([len(cell) for cell in cells]), 1, self
        while self.delta and np.sum(sizes >= shared.least_rows) > sharing:
            sharing += 1
            shared = self._replace(delta=self.delta / sharing)
        return shared


def promises_of(goals: Goals) -> dict[str, Promise]:
    delta = goals.each_delta
    asked = {
        RECALL: (goals.min_recall, delta or DEFAULT_DELTA),
        OOD: (goals.accept_id, delta),
        RISK: (goals.max_risk, delta or DEFAULT_DELTA),
        # In decimal, since a rank is rounded up from it.
        BUDGET: (goals.budget and float(1 - Decimal(str(goals.budget))), delta),
        # Accepted and abstained rows have a threshold each.
        SETS: (goals.coverage, delta and delta / (1 + goals.abstains)),
    }
    return {part: Promise(part, rate, each) for part, (rate, each) in asked.items() if rate}


def least_rows(goals: Goals) -> dict[str, int]:
    """The parts that these goals ask for, in order, each with the fewest rows that can fit it."""
    least = {part: promise.least_rows for part, promise in promises_of(goals).items()}
    if goals.fit_temperature:
        least[TEMPERATURE] = _TEMPERATURE_ROWS if goals.promises else 1
    if goals.measure == AUTO:
        least[CHOICE] = _CHOICE_ROWS
    return {part: least[part] for part in _WEIGHTS if part in least}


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
