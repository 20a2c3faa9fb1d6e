"""Gates: the bounds of `--require`, and the tests of `--fail-on-regression`."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from uq_cli.report.results import MISTAKES, OOD, Result, Verdict, find, ood_title
from uq_cli.spec import OWN, UqError, unknown, warn
from uq_cli.stats.inference import ALPHA, Difference, holm
from uq_cli.stats.metrics import METRICS, QUALITY_METRICS, SELECTIVE_METRICS, SHIFT
from uq_cli.text import canonical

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
    targets: tuple[tuple[str, str], ...] = ()  # Each set and measure to test; see `with_targets`.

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
        percent, at_least, most = bool(match["percent"]), match["sign"] == ">", METRICS[metric].most
        bound = float(Decimal(match["bound"]) / (100 if percent else 1))  # Rounded only once.
        if bound == math.inf:
            raise UqError(f"--require '{text}': the bound is too large. Give a finite one.")
        limits = f"{metric} lies between 0 and {most:g}."
        if not percent and bound > 0 and METRICS[metric].in_percent:
            limits += f" For percent, write {match['bound']}%."
        if not 0 <= bound <= most:
            raise UqError(f"--require '{text}': {limits}")
        if bound == (0 if at_least else most):
            warn(f"--require '{text}' holds for every value: {limits}")
        return Gate(text, match["scope"] or "", metric, at_least, bound, percent)

    def with_targets(self, id: str, defaults: Mapping[str, str]) -> "Gate":
        """`id` names the ID set. `defaults` maps each set that has results to its default score."""
        names = {MISTAKES: id} | {name: name for name in (id, *defaults)}
        if names[MISTAKES] != id:  # An OOD set has that name, so it goes by its title.
            names[title := ood_title(MISTAKES)] = MISTAKES
            if id in defaults and f"{self.scope}/".startswith(f"{MISTAKES}/"):
                names[MISTAKES] = id
                warn(f"--require '{self.text}' tests {id}'s mistakes. The OOD set is '{title}'.")
        starts = [name for name in names if f"{self.scope}/".startswith(f"{name}/")]
        typed = max(starts, key=len, default=None)
        measure = self.scope if typed is None else self.scope[len(typed) + 1 :]
        if typed is None and "/" in measure.removeprefix(OWN):
            raise self.refusal(f"{unknown('set', measure.rpartition('/')[0], [id, *defaults])}")
        sets = list(defaults) if typed is None else [names[typed]]
        is_quality, on_ood = self.metric in QUALITY_METRICS, typed is not None and sets != [id]
        if is_quality and (measure or on_ood):
            why = f"{self.metric} is the model's own, on {id}. Name no other set or measure."
            raise self.refusal(why)
        if self.metric in SELECTIVE_METRICS and on_ood:
            raise self.refusal(f"{self.metric} is about mistakes, so only {id} has it.")
        if is_quality or self.metric in SELECTIVE_METRICS:
            sets = [id]
        if id in sets and id not in defaults:
            raise self.refusal(f"{id} has no labels to find its mistakes by. Add --labels FILE.")
        targets = [(id, "")] if is_quality else [(s, measure or defaults[s]) for s in sets]
        return replace(self, targets=tuple(targets))

    def refusal(self, why: str) -> UqError:
        return UqError(f"--require '{self.text}' matches nothing: {why}")

    def judge(self, table: Sequence[Result], columns: Mapping[str, str]) -> Iterator[Verdict]:
        """One verdict per target. `columns` gives the table's name for each target's measure."""
        for set, measure in self.targets:
            result = find(table, set, columns.get(measure), self.metric)
            assert result
            yield self._verdict(replace(result, measure=measure))

    def _verdict(self, result: Result) -> Verdict:
        subject = shown = result.subject()
        if result.task == OOD:
            shown = result.title() + subject.removeprefix(result.set)
        if (value := result.value) is None:
            return Verdict(self.text, subject, False, None, f"{shown} is null: {result.reason}")
        passed = value >= self.bound if self.at_least else value <= self.bound
        # Enough digits that a near miss does not read as the bound itself.
        digits = next((n for n in range(4, 18) if f"{value:.{n}g}" != f"{self.bound:.{n}g}"), 4)
        found, bound = (self._in_both_units(number, digits) for number in (value, self.bound))
        message = f"{shown} is {found}, and the bound is {bound}"
        return Verdict(self.text, subject, passed, value, message)

    def _in_both_units(self, number: float, digits: int) -> str:
        """Gates may be fractions while tables are in percent. The gate's own unit comes first."""
        fraction, percent = f"{number:.{digits}g}", f"{100 * number:.{digits}g}%"
        if self.percent:
            return f"{percent} ({fraction})"
        return f"{fraction} ({percent})" if METRICS[self.metric].in_percent else fraction


def judge_regressions(
    tested: Sequence[tuple[Result, Difference | None]], margin: float
) -> tuple[Verdict, ...]:
    """Each result fails if it is significantly more than `margin` below the baseline."""
    gate, verdicts = f"no regression beyond {margin:g}", []
    p_values = holm([test.p_below(-margin) if test else 1 for _, test in tested])
    for (result, test), p in zip(tested, p_values, strict=True):
        assert result.difference
        subject, value = result.subject(), result.difference.value
        if test is None or value is None:
            passed, found = False, f"cannot be tested: {result.difference.reason or 'too few rows'}"
        else:
            passed, side = p > ALPHA, "below" if value < 0 else "above"
            remark = "p < 0.0001" if p < 1e-4 else f"p = {p:.2g}"
            if passed and value < -margin:
                remark += ": past the margin, but not significantly"
            points = METRICS[result.metric].text(abs(value))
            found = f"is {points} points {side} the baseline ({remark})"
        verdicts.append(Verdict(gate, subject, passed, value, f"{subject} {found}"))
    return tuple(verdicts)
