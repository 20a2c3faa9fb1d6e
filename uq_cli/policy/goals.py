"""What a policy is asked to promise, and which rows each of its parts is fitted on."""

import numbers
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import UqError
from uq_cli.stats.thresholds import conformal_rows, grid_rows, risk_rows
from uq_cli.text import count

DEFAULT_DELTA = 0.05
_LEAST_SHARE = 1e-12
_TEMPERATURE_ROWS = 20

# In the order in which they are fitted. Rows beyond each part's least go to them in these shares.
_WEIGHTS = {"--fit-temperature": 1, "--accept-id": 1, "--max-risk": 4, "--coverage": 2}
TEMPERATURE, OOD, RISK, SETS = _WEIGHTS


def share(flag: str, given: float | str | None, example: str) -> float | None:
    """A fraction strictly between 0 and 1, which may be written as a percentage."""
    if given is None:
        return None
    text = str(given).strip()
    try:
        value = float(Decimal(text.removesuffix("%")).scaleb(-2 * text.endswith("%")))
    except (InvalidOperation, ArithmeticError, ValueError):
        value = 0.0
    if not _LEAST_SHARE <= value <= 1 - _LEAST_SHARE:
        raise UqError(
            f"{flag} is '{text}'. Give a fraction above 0 and below 1, such as {example}, "
            f"or a percentage, such as {float(example):.0%}."
        )
    return value


@dataclass(frozen=True)
class Goals:
    max_risk: float | None = None
    accept_id: float | None = None
    coverage: float | None = None
    fit_temperature: bool = False
    delta: float | None = None
    method: str = "lac"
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
        """The promises share `delta`, so that they hold together."""
        return None if self.delta is None else self.delta / self.promises

    @property
    def risk_delta(self) -> float:
        return self.each_delta or DEFAULT_DELTA

    @property
    def sets_delta(self) -> float | None:
        """For one threshold of the sets. Accepted and abstained rows have one each."""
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
        asker = f"these options need {needed:,} ({each})"
        if len(least) == 1:
            asker = f"this {next(iter(least))} needs {needed:,}"
        flawless = ""
        if RISK in least:
            aside = grid_rows(least[RISK])
            flawless = (
                f": even a model that makes no mistake needs {least[RISK] - aside:,} to test a "
                f"threshold, after {aside:,} that propose one"
            )
        raise UqError(
            f"{source}: it has {count(rows, noun)}, but {asker} or more{flawless}. "
            "Calibrate on more data, or ask for less."
        )

    def split(self, rows: int, rng: np.random.Generator) -> dict[str, HostArray]:
        """Each part's own rows. They are drawn, and in drawn order, since a file may be sorted."""
        least = self.least_rows()
        weights = np.cumsum([_WEIGHTS[part] for part in least])
        spare = rows - sum(least.values())
        ends = np.cumsum(list(least.values())) + spare * weights // weights[-1]
        return dict(zip(least, np.split(rng.permutation(rows), ends[:-1]), strict=True))
