"""What a policy is asked to promise, and which rows each of its parts is fitted on."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.policy.decide import SET_METHODS
from uq_cli.spec import UqError, unknown
from uq_cli.stats.thresholds import conformal_rows, grid_rows, risk_rows
from uq_cli.text import canonical, count

DEFAULT_DELTA = 0.05
_LEAST_RATE = 1e-12
_TEMPERATURE_ROWS = 20

# The parts of a policy, named by their flags, in the order in which they are fitted. Each gets the
# fewest rows that it needs, and the other rows are shared in these proportions.
_WEIGHTS = {"--fit-temperature": 1, "--accept-id": 1, "--max-risk": 4, "--coverage": 2}
TEMPERATURE, OOD, RISK, SETS = _WEIGHTS


def parse_rate(flag: str, given: float | str | None, example: str) -> float | None:
    """A fraction strictly between 0 and 1, which may be written as a percentage."""
    if given is None:
        return None
    text = str(given).strip()
    try:
        value = float(Decimal(text.removesuffix("%")).scaleb(-2 * text.endswith("%")))
    except (InvalidOperation, ArithmeticError, ValueError):
        value = 0.0
    if not _LEAST_RATE <= value <= 1 - _LEAST_RATE:
        raise UqError(
            f"{flag} is '{text}'. Give a fraction above 0 and below 1, such as {example}, "
            f"or a percentage, such as {float(example):.0%}."
        )
    return value


@dataclass(frozen=True)
class Goals:
    """The options of `calibrate` that shape the policy."""

    max_risk: float | None = None
    accept_id: float | None = None
    coverage: float | None = None
    fit_temperature: bool = False
    delta: float | None = None
    measures: Sequence[str] = ()  # As given to --measure, which takes one at most.
    ood_measure: str | None = None
    set_method: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not self.promises and not self.fit_temperature:
            raise UqError(
                "there is nothing to calibrate. Give one or more of --max-risk 0.02, "
                "--accept-id 0.95, --coverage 0.9 and --fit-temperature."
            )
        if not self.promises and self.delta is not None:
            raise UqError("--delta is for --max-risk, --accept-id or --coverage. Leave it out.")
        if not isinstance(self.seed, numbers.Integral) or self.seed < 0:
            raise UqError(f"--seed is {self.seed}. Give a whole number, 0 or more.")
        if len(self.measures) > 1:
            raise UqError(
                f"--measure names {len(self.measures)} measures, but a threshold is for one. "
                "Choose it with `uq eval` on other data. The OOD check can have its own "
                "--ood-measure."
            )
        used = self.max_risk or (self.accept_id and not self.ood_measure)
        for flag, given, is_used, goal in (
            ("--set-method", self.set_method is not None, self.coverage, "--coverage 0.9"),
            ("--ood-measure", self.ood_measure, self.accept_id, "--accept-id 0.95"),
            ("--measure", self.measures, used, "--max-risk 0.02"),
        ):
            if given and not is_used:
                raise UqError(f"{flag} is not used by these goals. Add {goal}, or leave it out.")
        if self.method not in SET_METHODS:
            raise unknown("set method", self.method, SET_METHODS)

    @property
    def method(self) -> str:
        return "lac" if self.set_method is None else canonical(self.set_method)

    @property
    def promises(self) -> int:
        return sum(goal is not None for goal in (self.max_risk, self.accept_id, self.coverage))

    @property
    def abstains(self) -> bool:
        return self.max_risk is not None or self.accept_id is not None

    @property
    def needs_labels(self) -> list[str]:
        return [part for part in self.least_rows() if part != OOD]

    @property
    def each_delta(self) -> float | None:
        """`delta` divided among the promises, so that they all hold together."""
        return None if self.delta is None else self.delta / self.promises

    @property
    def risk_delta(self) -> float:
        return self.each_delta or DEFAULT_DELTA

    @property
    def sets_delta(self) -> float | None:
        """The delta per set threshold: accepted and abstained rows have one each."""
        return self.each_delta and self.each_delta / (1 + self.abstains)

    def least_rows(self) -> dict[str, int]:
        least = {}
        if self.fit_temperature:
            least[TEMPERATURE] = _TEMPERATURE_ROWS if self.promises else 1
        if self.accept_id is not None:
            least[OOD] = conformal_rows(self.accept_id, self.each_delta)
        if self.max_risk is not None:
            least[RISK] = risk_rows(self.max_risk, self.risk_delta)
        if self.coverage is not None:
            least[SETS] = conformal_rows(self.coverage, self.sets_delta)
        return least

    def check_rows(self, source: str, rows: int, noun: str) -> None:
        least = self.least_rows()
        if rows >= (needed := sum(least.values())):
            return
        each = ", ".join(f"{number:,} for {part}" for part, number in least.items())
        need = f"these options need {needed:,} ({each})"
        if len(least) == 1:
            need = f"this {next(iter(least))} needs {needed:,}"
        why = ""
        if RISK in least:
            aside = grid_rows(least[RISK])
            why = (
                f": even a model that makes no mistake needs {least[RISK] - aside:,} to test a "
                f"threshold, and {aside:,} to propose candidates"
            )
        raise UqError(
            f"{source}: it has {count(rows, noun)}, but {need} or more{why}. "
            "Calibrate on more data, or ask for less."
        )

    def split(self, rows: int, rng: np.random.Generator) -> dict[str, HostArray]:
        """Separate rows for each part. They are shuffled, since a file may be sorted."""
        least = self.least_rows()
        weights = np.cumsum([_WEIGHTS[part] for part in least])
        spare = rows - sum(least.values())
        ends = np.cumsum(list(least.values())) + spare * weights // weights[-1]
        return dict(zip(least, np.split(rng.permutation(rows), ends[:-1]), strict=True))
