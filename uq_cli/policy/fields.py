"""The fields of a policy. Its JSON has the same names and types, so they are a stored format.

A field with a default is written only if it has another value. Format 1 has no such field.
Format 3 adds the costs, the threshold, the budget and the recall.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, TypeAlias

import numpy as np
from msgspec import Meta

from uq_cli.backend import HostArray
from uq_cli.spec import SAVED, Costs, Header
from uq_cli.text import spelt

Rate = Annotated[float, Meta(gt=0, lt=1)]
Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
Cost = Annotated[float, Meta(ge=0, le=sys.float_info.max)]
Count = Annotated[int, Meta(ge=0)]
Size = Annotated[int, Meta(gt=0, le=sys.maxsize)]
OF_CLASS_0 = "output:class_0"  # In a signature: the model has one output, and it is for class 0.


@dataclass(frozen=True)
class Model:
    """The outputs that a policy is for."""

    kind: str
    classes: Count  # 0 for answers.
    members: Size
    group: Count | None
    inner_axes: str  # The letters of token or pixel axes.
    prior: tuple[Positive, ...]  # One number if every class has the same.
    class_names: tuple[str, ...] | None
    labels: Size | None = None  # The number of labels of a multi-label model.
    # The options of these names, which change the values that are read. `apply` repeats them.
    confidence: str | None = None
    answer_field: str | None = None
    answer_after: str | None = None
    length_norm: bool = False
    # How the outputs become a prediction. With neither, that is the top class.
    costs: tuple[tuple[Cost, ...], ...] | None = None  # By true class, and then by decision.
    threshold: Rate | None = None  # On the probability of class 1, at the policy's temperature.

    @property
    def header(self) -> Header:
        """The header of one row. Its prior is as stored, so may be one number for all classes."""
        costs = Costs.at(self.threshold) if self.threshold else None
        costs = Costs(self.costs) if self.costs else costs
        return Header(self.kind, 1, self.classes, self.members, prior=self.prior, costs=costs)


@dataclass(frozen=True)
class OodCheck:
    measure: str
    threshold: float
    accept_id: Rate
    delta: Rate | None  # None if the promise holds on average.
    rows: Size


@dataclass(frozen=True)
class RiskCheck:
    measure: str
    threshold: float
    max_risk: Rate
    delta: Rate
    rows: Size
    accepted: Count  # Among the rows that tested the threshold; the others proposed candidates.
    wrong: Count


@dataclass(frozen=True)
class BudgetCheck:
    measure: str
    threshold: float
    budget: Rate  # The share of rows that may go to review, for any reason.
    delta: Rate | None
    rows: Size


AnyCheck: TypeAlias = OodCheck | RiskCheck | BudgetCheck


@dataclass(frozen=True)
class RecallFit:
    """How `Model.threshold` was certified."""

    min_recall: Rate
    delta: Rate
    positives: Size
    found: Size  # Those of them above the threshold.


@dataclass(frozen=True)
class Sets:
    method: str
    threshold: float
    threshold_abstained: float | None  # None if the policy never abstains.
    coverage: Rate
    delta: Rate | None
    rows: Size
    randomised: bool = False
    drops_masked: bool = False  # Leave out a class of probability 0, whatever the threshold.


@dataclass(frozen=True)
class Slice:
    """One slice's thresholds. None is for an unused part, or a check that was not certified."""

    value: str
    rows: Count
    abstained: Count
    ood: float | None
    risk: float | None
    sets: float | None
    sets_abstained: float | None
    budget: float | None = None


@dataclass(frozen=True)
class Slices:
    """With slices, a part's `threshold` is that of an unseen slice: -inf, or inf for sets."""

    column: str
    by_class: bool  # Checks go by the predicted class, and sets by the class that is offered.
    thresholds: tuple[Slice, ...]

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {each.value: number for number, each in enumerate(self.thresholds)}

    @cached_property
    def arrays(self) -> dict[str, HostArray]:
        """Each part's thresholds by slice number, with NaN for None. An unseen slice is -1."""
        unseen = dict.fromkeys(("ood", "risk", "budget"), np.nan)
        unseen |= {"sets": np.inf, "sets_abstained": np.inf}
        return {
            part: np.array([*(getattr(each, part) for each in self.thresholds), last], float)
            for part, last in unseen.items()
        }

    def number_of(self, value: object) -> int:
        """The slice number for a value, however a file or a server spells it, or -1."""
        if not isinstance(value, str) and str(value) in ("None", "<NA>"):
            value = ""
        text = value.decode(errors="replace") if isinstance(value, bytes) else spelt(value)
        spellings = [text]
        if text.lower() in ("true", "false"):
            spellings += [text.lower(), text.title(), text.upper()]
        return next((self.numbers[each] for each in spellings if each in self.numbers), -1)

    def numbers_of(self, values: HostArray) -> HostArray:
        found, places = np.unique(values, return_inverse=True)
        return np.array(list(map(self.number_of, found)), int)[places]


@dataclass(frozen=True)
class State:
    """Identifies the file of fitted detectors that lies beside the policy."""

    sha256: Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]


@dataclass(frozen=True)
class TemperatureFit:
    rows: Size
    nll_before: float
    nll_after: float


@dataclass(frozen=True)
class Calibration:
    """The data that the policy was fitted on."""

    source: str
    signature: str
    samples: Size
    seed: Count
    rows: Size
    abstained: Count
    by_id: bool = False  # Ids repeated, and each gave one row.
    ood_rows: Count = 0  # Those of `rows` that --ood-where matched. Accepting one is a mistake.

    @property
    def is_of_class_0(self) -> bool:
        return OF_CLASS_0 in self.signature.split("|")


@dataclass(frozen=True)
class PolicyFields:
    """A policy's numbers. `Policy` adds its JSON and its description in words."""

    temperature: Positive
    temperature_fit: TemperatureFit | None
    ood: OodCheck | None
    risk: RiskCheck | None
    sets: Sets | None
    calibration: Calibration
    model: Model
    slices: Slices | None = None
    state: State | None = None
    warnings: tuple[str, ...] = ()  # Those that were given while it was fitted.
    allowed: tuple[str, ...] = ()  # The checks that --allow passed over then.
    by_name: bool = False  # A plug-in gets what its parameters name, and not just probabilities.
    budget: BudgetCheck | None = None
    recall: RecallFit | None = None

    @property
    def abstains(self) -> bool:
        return bool(self.checks)

    @cached_property
    def checks(self) -> dict[str, AnyCheck]:
        """The checks in the order in which they run, keyed by their reason for abstaining."""
        checks = {"ood": self.ood, "risk": self.risk, "budget": self.budget}
        return {reason: check for reason, check in checks.items() if check}

    @property
    def main_score(self) -> str:
        """The score that is shown beside a decision."""
        check = self.risk or self.budget or self.ood
        return check.measure if check else self.model.header.traits.mistake_score

    @property
    def score_names(self) -> list[str]:
        """Every score that a decision needs."""
        return [self.main_score, *(check.measure for check in self.checks.values())]

    @property
    def plugins(self) -> list[str]:
        """The checks' measures that are the user's code, named package.module:name."""
        names = (check.measure for check in self.checks.values())
        return [name for name in names if ":" in name and not name.startswith(SAVED)]

    def failed(
        self, scores: Mapping[str, HostArray], rows: int, slices: HostArray | None = None
    ) -> HostArray:
        """For each row 0 if it is accepted, or else the number of the first check that it fails.

        A policy with slices needs each row's slice number. The number after the last check's
        means that the slice lacks a threshold.
        """
        failed, checks = np.zeros(rows, np.int8), self.checks
        limits: dict[str, HostArray] = {}
        if self.slices:
            numbers = np.full(rows, -1) if slices is None else slices
            limits = {part: self.slices.arrays[part][numbers] for part in checks}
        for number, (part, check) in reversed(list(enumerate(checks.items(), 1))):
            failed[~(scores[check.measure] <= limits.get(part, check.threshold))] = number
        for limit in limits.values():
            failed[np.isnan(limit)] = len(checks) + 1
        return failed
