"""A policy. Its JSON has these records' fields, so their names and types are a stored format."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.measures.registry import ALIASES, MEASURES
from uq_cli.policy.schema import Check, Unbounded, to_plain
from uq_cli.policy.sets import METHODS
from uq_cli.spec import KINDS, OWN

POLICY_FORMAT = 1

Share = Annotated[float, Check("a number between 0 and 1", lambda x: 0 < x < 1)]
Positive = Annotated[float, Check("a number above 0", lambda x: x > 0)]
Count = Annotated[int, Check("a whole number, 0 or more", lambda n: n >= 0)]
Size = Annotated[int, Check("a whole number above 0", lambda n: 0 < n < 2**63)]
Kind = Annotated[str, Check(f"one of {', '.join(KINDS)}", KINDS.__contains__)]
Method = Annotated[str, Check(" or ".join(METHODS), METHODS.__contains__)]
MeasureName = Annotated[
    str,
    Check(
        f"a name from `uq measures`, or {OWN}NAME",
        lambda name: name in MEASURES or name in ALIASES or name.startswith(OWN),
    ),
]


@dataclass(frozen=True)
class Model:
    """The outputs that a policy is for."""

    kind: Kind
    classes: Size
    members: Size
    group: Count | None
    inner_axes: str  # The letters of token or pixel axes.
    prior: tuple[Positive, ...]  # One number if every class has the same.
    class_names: tuple[str, ...] | None


@dataclass(frozen=True)
class OodCheck:
    measure: MeasureName
    threshold: Unbounded
    accept_id: Share
    delta: Share | None  # None if the promise holds on average.
    rows: Size


@dataclass(frozen=True)
class RiskCheck:
    measure: MeasureName
    threshold: Unbounded
    max_risk: Share
    delta: Share
    rows: Size
    accepted: Count  # Of the rows that tested the threshold, which are all but the grid's.
    wrong: Count


@dataclass(frozen=True)
class Sets:
    method: Method
    threshold: Unbounded
    threshold_abstained: Unbounded | None  # None if the policy never abstains.
    coverage: Share
    delta: Share | None
    rows: Size


@dataclass(frozen=True)
class TemperatureFit:
    rows: Size
    nll_before: Unbounded
    nll_after: Unbounded


@dataclass(frozen=True)
class Calibration:
    source: str
    signature: str
    samples: Size
    seed: Count
    rows: Size
    abstained: Count


@dataclass(frozen=True)
class Policy:
    """What `calibrate` fits and `apply` follows. `str()` gives its promises in words."""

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
        """By the reason that each gives for abstaining, in the order in which they are asked."""
        return {name: c for name, c in (("ood", self.ood), ("risk", self.risk)) if c}

    def failed(self, scores: Mapping[str, HostArray], rows: int) -> HostArray:
        """For each row 0 if it is accepted, or else the number of the first check that it fails."""
        failed = np.zeros(rows, np.int8)
        for number, check in reversed(list(enumerate(self.checks.values(), 1))):
            failed[~(scores[check.measure] <= check.threshold)] = number
        return failed

    def to_dict(self) -> dict[str, Any]:
        """The JSON document."""
        from uq_cli.policy.wording import limits, promises

        words = {"promised": promises(self), "not_promised": limits(self)}
        fields = to_plain(dataclasses.asdict(self))
        return {"format": POLICY_FORMAT, "type": "policy", **words, **fields}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n"

    def __str__(self) -> str:
        from uq_cli.policy.wording import describe

        return "\n\n".join(
            "\n".join([title, *(f"- {line}" for line in lines)])
            for title, lines in describe(self).items()
        )
