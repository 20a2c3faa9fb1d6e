"""The bounds of `--require`."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import NamedTuple

from uq_cli.report.results import OOD, Result, Verdict, find
from uq_cli.spec import UqError, unknown
from uq_cli.stats.metrics import MEAN, METRICS, SHIFT, SPEARMAN, Metric
from uq_cli.text import canonical, listed

_METRICS = {name: each for name, each in METRICS.items() if name not in (SHIFT, SPEARMAN, MEAN)}
_EVERY = "*"
_ROUNDING = 1e-14
_FORM = re.compile(
    r"(?:(?P<scope>.+)/)?\s*(?P<metric>[\w-]+)\s*(?P<sign>[<>])=\s*"
    r"(?P<bound>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?)\s*(?P<percent>%?)",
    re.ASCII | re.DOTALL,
)


class Target(NamedTuple):
    set: str
    measure: str = ""  # As the gate names it.
    column: str = ""  # Its name in the table of results.


@dataclass(frozen=True)
class Gate:
    text: str
    scope: str  # SET, MEASURE, SET/MEASURE or nothing. Either name may hold a slash itself.
    metric: str
    at_least: bool
    bound: float
    percent: bool
    is_share: bool  # Its metric is one that tables show in percent.
    targets: tuple[Target, ...] = ()  # Once its scope is looked up in a model's sets.
    slice: str = ""  # As in domain=home, or domain=* for every one. `scope` is then what follows.

    @staticmethod
    def parse(text: str, metrics: Mapping[str, Metric] = _METRICS) -> "Gate":
        if not (match := _FORM.fullmatch(text := text.strip())):
            raise UqError(
                f"--require '{text}' is not a gate. Write [SLICE/][SET/][MEASURE/]METRIC>=X or "
                "<=X, in quotes so that the shell leaves it alone: --require 'svhn/auroc>=0.95'."
            )
        metric = canonical(match["metric"])
        if metric not in metrics:
            error = unknown("metric", match["metric"], metrics)
            raise UqError(f"--require '{text}': {error}")
        percent, at_least, about = bool(match["percent"]), match["sign"] == ">", metrics[metric]
        bound = float(Decimal(match["bound"]) / (100 if percent else 1))  # Rounded only once.
        if bound == math.inf:
            raise UqError(f"--require '{text}': the bound is too large. Give a finite one.")
        limits = f"{metric} lies between {about.least:g} and {about.most:g}."
        if not percent and bound > 0 and about.in_percent:
            limits += f" For percent, write {match['bound']}%."
        if not about.least <= bound <= about.most:
            raise UqError(f"--require '{text}': {limits}")
        if bound == (about.least if at_least else about.most):
            raise UqError(f"--require '{text}' holds for every value, so it cannot fail: {limits}")
        return Gate(text, match["scope"] or "", metric, at_least, bound, percent, about.in_percent)

    def refusal(self, why: str) -> UqError:
        return UqError(f"--require '{self.text}' matches nothing: {why}")

    def judge(self, table: Sequence[Result]) -> Iterator[Verdict]:
        """One verdict per slice and target."""
        column, _, value = self.slice.partition("=")
        slices: dict[str, list[Result]] = {}
        for result in table:
            if result.metric == self.metric and result.slice.partition("=")[0] == column:
                slices.setdefault(result.slice, []).append(result)
        present = [name for name, results in slices.items() if results[0].rows != 0]
        if self.slice not in present and not (value == _EVERY and present):
            others = listed([name.partition("=")[2] for name in present], 6)
            message = f"no row has {self.slice}" + (f"; the values are {others}" if others else "")
            yield Verdict(self.text, f"{self.slice}/{self.metric}", False, None, message)
            return
        for slice in [self.slice] if self.slice in present else present:
            for set, measure, name in self.targets:
                found = find(slices[slice], set, name, self.metric, slice=slice)
                assert found
                yield self.verdict(replace(found, measure=measure))

    def verdict(self, result: Result) -> Verdict:
        subject = shown = result.subject()
        if result.task == OOD:
            shown = result.title() + subject.removeprefix(result.set)
        elif result.per_label and self.metric == "accuracy":
            shown += " (per label)"
        if (value := result.value) is None:
            return Verdict(self.text, subject, False, None, f"{shown} is null: {result.reason}")
        # The mean of 0.85 and 0.95 is under 0.9 in floats, but meets that bound.
        met = self.bound if math.isclose(value, self.bound, rel_tol=_ROUNDING) else value
        passed = met >= self.bound if self.at_least else met <= self.bound
        # Enough digits that a near miss does not read as the bound itself.
        digits = next((n for n in range(4, 18) if f"{met:.{n}g}" != f"{self.bound:.{n}g}"), 4)
        found, bound = (self._in_both_units(number, digits) for number in (value, self.bound))
        message = f"{shown} is {found}, and the bound is {bound}"
        return Verdict(self.text, subject, passed, value, message)

    def _in_both_units(self, number: float, digits: int) -> str:
        """Gates may be fractions while tables are in percent. The gate's own unit comes first."""
        fraction, percent = f"{number:.{digits}g}", f"{100 * number:.{digits}g}%"
        if self.percent:
            return f"{percent} ({fraction})"
        return f"{fraction} ({percent})" if self.is_share else fraction
