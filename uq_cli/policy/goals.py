"""What a policy is asked to promise: the options of `calibrate`, with their help and checks."""

import numbers
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

from uq_cli.options import CALIBRATING, choose, fields_of, flag
from uq_cli.spec import UqError
from uq_cli.text import split

AUTO = "auto"
SET_METHODS = ("lac", "aps")
DEFAULT_DELTA = 0.05  # For --max-risk and --min-recall, which always hold with confidence.
_LEAST_RATE = 1e-12
_EXAMPLES = {"max_risk": 0.02, "accept_id": 0.95, "coverage": 0.9, "delta": DEFAULT_DELTA}
_EXAMPLES |= {"budget": 0.1, "min_recall": 0.8}
_goal = partial(flag, panel="Goals (one or more)")
_method = partial(flag, panel="Method")


@dataclass(frozen=True)
class Goals:
    max_risk: float | None = _goal("RATE", "The highest error rate allowed among accepted rows.")
    budget: float | None = _goal("RATE", "Send at most this share of rows to review.")
    min_recall: float | None = _goal("RATE", "Set the threshold to find this share of class 1.")
    accept_id: float | None = _goal("RATE", "Add an OOD check that passes this share of ID rows.")
    coverage: float | None = _goal("RATE", "Add prediction sets that hold the label this often.")
    fit_temperature: bool = _goal("", "Find the temperature with the lowest log loss.", False, bool)
    measure: str | None = _method(
        "NAME",
        "The score to threshold: one of `uq measures`, a saved score, or auto for the one that "
        "best finds mistakes. Default: entropy; for a Dirichlet msp, and vacuity in the OOD check; "
        "with costs or a threshold expected_cost, but not in the OOD check.",
        parsed_as=list[str],
    )
    ood_measure: str | None = _method("NAME", "A different score for the OOD check.")
    set_method: str = _method("NAME", "lac (default; smallest sets) or aps (adaptive).")
    by: str | None = _method(
        "COLUMN", "Keep the promises in every slice: per value of this column, or per class."
    )
    delta: float | None = _method(
        "RATE",
        "The chance that any promise fails. Default: 0.05 for --max-risk and --min-recall, while "
        "the others hold on average.",
    )
    group: int | None = _method("I", "Which of several groups to calibrate, from 0.", None, int)
    seed: int = _method("N", "Seed for splitting the rows. Default: 0.", 0, int)

    def __post_init__(self) -> None:
        vars(self).update({name: _parse_rate(name, getattr(self, name)) for name in _EXAMPLES})
        if not self.promises and not self.fit_temperature:
            raise UqError(
                "there is nothing to calibrate. Give one or more of --max-risk 0.02, --budget 0.1, "
                "--min-recall 0.8, --accept-id 0.95, --coverage 0.9 and --fit-temperature."
            )
        if not self.promises and (self.delta or self.by):
            option = "--delta" if self.delta else "--by"
            raise UqError(
                f"{option} is for a goal with a promise, such as --max-risk. Leave it out."
            )
        if self.budget and self.max_risk:
            raise UqError(
                "--budget limits how many rows go to review, and --max-risk sends as many as it "
                "takes. Give one of the two."
            )
        if self.min_recall and self.by:
            raise UqError("--min-recall sets one threshold for all rows. Leave out --by.")
        if not isinstance(self.seed, numbers.Integral) or self.seed < 0:
            raise UqError(f"--seed is {self.seed}. Give a whole number, 0 or more.")
        named: Any = self.measure  # In Python it may be a function.
        measures = split(named) if isinstance(named, str) else named or []
        measures = [*measures] if isinstance(measures, list | tuple) else [measures]
        if len(measures) > 1:
            raise UqError(
                f"--measure names {len(measures)} measures, but a threshold is for one. "
                "Name one, or give --measure auto. The OOD check can have its own --ood-measure."
            )
        used = self.max_risk or self.budget or (self.accept_id and not self.ood_measure)
        for option, given, is_used, goal in (
            ("--set-method", self.set_method, self.coverage, "--coverage 0.9"),
            ("--ood-measure", self.ood_measure, self.accept_id, "--accept-id 0.95"),
            ("--measure", measures, used, "--max-risk 0.02"),
        ):
            if given and not is_used:
                raise UqError(f"{option} is not used by these goals. Add {goal}, or leave it out.")
        vars(self).update(measure=measures[0] if measures else None)
        if self.coverage:
            vars(self).update(
                set_method=choose("set method", self.set_method or "lac", SET_METHODS)
            )

    @property
    def promises(self) -> int:
        goals = self.max_risk, self.budget, self.min_recall, self.accept_id, self.coverage
        return sum(goal is not None for goal in goals)

    @property
    def abstains(self) -> bool:
        return bool(self.max_risk or self.budget or self.accept_id)

    @property
    def each_delta(self) -> float | None:
        """`delta` divided among the promises, so that they all hold together."""
        return None if self.delta is None else self.delta / self.promises


CALIBRATE_OPTIONS = fields_of(Goals) | CALIBRATING


def _parse_rate(name: str, given: float | str | None) -> float | None:
    """A fraction strictly between 0 and 1, which may be written as a percentage."""
    if given is None:
        return None
    text, example = str(given).strip(), _EXAMPLES[name]
    with suppress(ArithmeticError, ValueError):
        rate = float(Decimal(text.removesuffix("%")).scaleb(-2 if text.endswith("%") else 0))
        if _LEAST_RATE <= rate <= 1 - _LEAST_RATE:
            return rate
    raise UqError(
        f"--{name.replace('_', '-')} is '{text}'. Give a fraction above 0 and below 1, such as "
        f"{example}, or a percentage, such as {example:.0%}."
    )
