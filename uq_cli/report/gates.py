"""`--require`: bounds that a report's results must keep."""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from uq_cli.report.record import Report, Verdict
from uq_cli.spec import OWN, UqError, unknown
from uq_cli.stats.inference import Estimate
from uq_cli.stats.metrics import METRICS, QUALITY_METRICS, SELECTIVE_METRICS, SHIFT
from uq_cli.text import canonical

MISTAKES = "mistakes"  # The tables' name for the ID set's task, so a gate may use it too.

_FORM = re.compile(
    r"(?:(?P<scope>.+)/)?\s*(?P<metric>[\w-]+)\s*(?P<sign>[<>])=\s*"
    r"(?P<bound>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?)\s*(?P<percent>%?)",
    re.ASCII | re.DOTALL,
)


@dataclass(frozen=True)
class Gate:
    text: str
    scope: str  # SET, MEASURE, SET/MEASURE or nothing. Either name may hold a slash itself.
    metric: str
    at_least: bool
    bound: float
    percent: bool
    # The sets that it holds for, each with its measure, once `aimed` has found them.
    targets: tuple[tuple[str, str], ...] = ()

    @staticmethod
    def parse(text: str) -> "Gate":
        if not (match := _FORM.fullmatch(text := text.strip())):
            raise UqError(
                f"--require '{text}' is not a gate. Write [SET/][MEASURE/]METRIC>=X or <=X, in "
                "quotes so that the shell leaves it alone: --require 'svhn/auroc>=0.95'."
            )
        metric = canonical(match["metric"])
        if metric not in METRICS or metric == SHIFT:
            error = unknown("metric", match["metric"], [m for m in METRICS if m != SHIFT])
            raise UqError(f"--require '{text}': {error}")
        percent, most = bool(match["percent"]), METRICS[metric].most
        bound = float(Decimal(match["bound"]) / (100 if percent else 1))  # Rounded only once.
        if bound == math.inf:
            raise UqError(f"--require '{text}': the bound is too large. Give a finite one.")
        if not 0 <= bound <= most:
            meant = f" For percent, write {match['bound']}%." if not percent and bound > 0 else ""
            raise UqError(f"--require '{text}': {metric} lies between 0 and {most:g}.{meant}")
        return Gate(text, match["scope"] or "", metric, match["sign"] == ">", bound, percent)

    def aimed(self, id: str, defaults: Mapping[str, str]) -> "Gate":
        """`defaults` maps each set that has results to its default score."""
        names = {MISTAKES: id} | {name: name for name in (id, *defaults)}
        starts = [name for name in names if f"{self.scope}/".startswith(f"{name}/")]
        typed = max(starts, key=len, default=None)
        measure = self.scope if typed is None else self.scope[len(typed) + 1 :]
        if typed is None and "/" in measure.removeprefix(OWN):
            raise self.refusal(f"{unknown('set', measure.rpartition('/')[0], [id, *defaults])}")
        sets = list(defaults) if typed is None else [names[typed]]
        if self.metric in QUALITY_METRICS:
            if measure or (typed is not None and sets != [id]):
                raise self.refusal(
                    f"{self.metric} is the model's own, on {id}. Name no other set or measure."
                )
            sets = [id]
        elif self.metric in SELECTIVE_METRICS:
            if typed is not None and sets != [id]:
                raise self.refusal(f"{self.metric} is about mistakes, so only {id} has it.")
            sets = [id]
        if id in sets and id not in defaults:
            raise self.refusal(
                f"{id} has no labels to judge its predictions by. Add --labels FILE."
            )
        if self.metric in QUALITY_METRICS:
            return dataclasses.replace(self, targets=((id, ""),))
        return dataclasses.replace(self, targets=tuple((s, measure or defaults[s]) for s in sets))

    def refusal(self, why: str) -> UqError:
        return UqError(f"--require '{self.text}' matches nothing: {why}")

    def judge(self, subject: str, figure: Estimate) -> Verdict:
        if (value := figure.value) is None:
            return Verdict(self.text, subject, False, None, f"{subject} is null: {figure.reason}")
        passed = value >= self.bound if self.at_least else value <= self.bound
        scale, unit = (100, "%") if self.percent else (1, "")
        # Enough digits that a near miss does not read as the bound itself.
        texts = [(f"{scale * value:.{n}g}", f"{scale * self.bound:.{n}g}") for n in range(4, 18)]
        shown = next((ours for ours, bound in texts if ours != bound), texts[0][0])
        return Verdict(self.text, subject, passed, value, f"{subject} is {shown}{unit}")


def judge(report: Report, gates: Sequence[Gate], columns: Mapping[str, str]) -> Report:
    """`columns` gives the report's name for each measure that the gates name."""
    verdicts = [
        gate.judge(f"{set}/{name}/{gate.metric}", report.result(columns[name], gate.metric, set))
        if name
        else gate.judge(f"{set}/{gate.metric}", report.quality[gate.metric])
        for gate in gates
        for set, name in gate.targets
    ]
    return dataclasses.replace(report, gates=tuple(verdicts))
