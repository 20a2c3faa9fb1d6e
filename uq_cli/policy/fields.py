"""The fields of a policy. Its JSON has the same names and types, so they are a stored format."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from uq_cli.backend import HostArray

Rate = Annotated[float, Meta(gt=0, lt=1)]
Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
Count = Annotated[int, Meta(ge=0)]
Size = Annotated[int, Meta(gt=0, le=sys.maxsize)]


@dataclass(frozen=True)
class Model:
    """The outputs that a policy is for."""

    kind: str
    classes: Size
    members: Size
    group: Count | None
    inner_axes: str  # The letters of token or pixel axes.
    prior: tuple[Positive, ...]  # One number if every class has the same.
    class_names: tuple[str, ...] | None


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
class Sets:
    method: str
    threshold: float
    threshold_abstained: float | None  # None if the policy never abstains.
    coverage: Rate
    delta: Rate | None
    rows: Size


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

    @property
    def abstains(self) -> bool:
        return bool(self.ood or self.risk)

    @property
    def checks(self) -> dict[str, OodCheck | RiskCheck]:
        """The checks in the order in which they run, keyed by their reason for abstaining."""
        return {name: c for name, c in (("ood", self.ood), ("risk", self.risk)) if c}

    def failed(self, scores: Mapping[str, HostArray], rows: int) -> HostArray:
        """For each row 0 if it is accepted, or else the number of the first check that it fails."""
        failed = np.zeros(rows, np.int8)
        for number, check in reversed(list(enumerate(self.checks.values(), 1))):
            failed[~(scores[check.measure] <= check.threshold)] = number
        return failed
