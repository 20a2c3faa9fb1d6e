"""The bounds of `--require`."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from uq_cli.report.results import CLASS_SLICE, MISTAKES, OOD, Result, Verdict, find, ood_title
from uq_cli.spec import SAVED, Header, UqError, unknown
from uq_cli.stats.metrics import (
    BINARY_METRICS,
    CLASS_METRICS,
    COST_METRICS,
    CURVE_METRICS,
    MACRO_METRICS,
    MEAN,
    METRICS,
    QUALITY_METRICS,
    SELECTIVE_METRICS,
    SHIFT,
    SPEARMAN,
    TRUTH_METRICS,
    Metric,
)
from uq_cli.text import canonical, listed

_UNGATED = (SHIFT, SPEARMAN, MEAN, *TRUTH_METRICS)
_METRICS = {name: metric for name, metric in METRICS.items() if name not in _UNGATED}
_EVERY = "*"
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
    is_share: bool  # Its metric is one that tables show in percent.
    targets: tuple[tuple[str, str], ...] = ()  # Each set and measure to test; see `with_targets`.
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
        percent, at_least, most = bool(match["percent"]), match["sign"] == ">", metrics[metric].most
        bound = float(Decimal(match["bound"]) / (100 if percent else 1))  # Rounded only once.
        if bound == math.inf:
            raise UqError(f"--require '{text}': the bound is too large. Give a finite one.")
        limits = f"{metric} lies between 0 and {most:g}."
        if not percent and bound > 0 and metrics[metric].in_percent:
            limits += f" For percent, write {match['bound']}%."
        if not 0 <= bound <= most:
            raise UqError(f"--require '{text}': {limits}")
        if bound == (0 if at_least else most):
            raise UqError(f"--require '{text}' holds for every value, so it cannot fail: {limits}")
        return Gate(
            text, match["scope"] or "", metric, at_least, bound, percent, metrics[metric].in_percent
        )

    def by(self, sets: Collection[str], scores: Collection[str]) -> str | None:
        """The --by that it implies. The name of a set or a score is no slice, even with an `=`."""
        rest = _after(self.scope, sets)
        by, equals, _ = rest.partition("=")
        return by.strip() if equals and _after(rest, scores) == rest else None

    def on_slice(self, sets: Collection[str], column: str, values: Collection[str]) -> "Gate":
        """The gate with its slice taken out of its scope, before or after the set."""
        rest = _after(self.scope, sets)
        set, typed = self.scope.removesuffix(rest), rest.partition("=")[2].strip()
        value = _start(typed, values) or typed.partition("/")[0]
        scope = f"{set}{typed[len(value) + 1 :]}".removesuffix("/")
        return replace(self, slice=f"{column}={value}", scope=scope)

    def with_targets(
        self,
        id: str,
        header: Header,
        defaults: Mapping[str, str],
        families: Mapping[str, Sequence[str]],
        shifted: Collection[str],
    ) -> "Gate":
        """`id` names the ID set. `defaults` maps each set that has results to its default score.

        `shifted` names the OOD sets and families that have an accuracy.
        """
        self._check_metric(header)
        names = {MISTAKES: id} | {name: name for name in (id, *defaults, *families)}
        if names[MISTAKES] != id:  # An OOD set has that name, so it is called "mistakes (OOD)".
            names[shown := ood_title(MISTAKES)] = MISTAKES
            if id in defaults and f"{self.scope}/".startswith(f"{MISTAKES}/"):
                raise UqError(
                    f"--require '{self.text}' could mean {id}'s mistakes or the OOD set of that "
                    f"name. Start it with '{id}/' for the first, or '{shown}/' for the second."
                )
        typed, measure = _start(self.scope, names), _after(self.scope, names)
        if typed is None and "/" in measure.removeprefix(SAVED):
            raise self.refusal(f"{unknown('set', measure.rpartition('/')[0], [id, *defaults])}")
        sets = list(defaults) if typed is None else [names[typed]]
        is_quality = self.metric in (
            *QUALITY_METRICS,
            *MACRO_METRICS,
            *BINARY_METRICS,
            *COST_METRICS,
        )
        on_ood = typed is not None and sets != [id]
        if is_quality and on_ood and sets[0] in shifted and not (measure or self.slice):
            return replace(self, targets=((sets[0], ""),))
        if is_quality and (measure or on_ood):
            why = f"{self.metric} is the model's own, on {id}. Name no other set or measure."
            raise self.refusal(why)
        if self.metric in SELECTIVE_METRICS and on_ood:
            raise self.refusal(f"{self.metric} is about mistakes, so only {id} has it.")
        if is_quality or self.metric in SELECTIVE_METRICS:
            sets = [id]
        if id in sets and id not in defaults:
            raise self.refusal(f"{id} has no labels to find its mistakes by. Add --labels FILE.")
        is_named = bool(measure) or typed == MISTAKES or typed == id != names[MISTAKES]
        if self.metric == "auroc" and header.is_binary and id in sets and not is_named:
            ood = "".join(f", or '{name}/auroc' for that OOD set" for name in sets[:-1][:1])
            raise UqError(
                f"--require '{self.text}': {id} has two classes, so auroc could mean two things. "
                "Write 'roc_auc' for how well the model tells them apart, or "
                f"'{MISTAKES if names[MISTAKES] == id else id}/auroc' for how well its mistakes "
                f"are detected{ood}."
            )
        scores = {name: defaults[members[0]] for name, members in families.items()} | {**defaults}
        targets = [(id, "")] if is_quality else [(s, measure or scores[s]) for s in sets]
        return replace(self, targets=tuple(targets))

    def _check_metric(self, header: Header) -> None:
        """Refuse a metric that the ID set, or the gate's slice of it, does not have."""
        metric, is_class = self.metric, self.slice.startswith(CLASS_SLICE)
        if metric in CLASS_METRICS and not (is_class or header.is_binary):
            raise self.refusal(f"{metric} is per class. Write 'class=*/{metric}'.")
        if metric in MACRO_METRICS and self.slice:
            raise self.refusal(f"{metric} is for the whole set. Name no slice.")
        if metric in CURVE_METRICS and not header.is_binary:
            raise self.refusal(
                f"{metric} is for a model of two classes. For how well mistakes are detected, "
                f"write '{MISTAKES}/auroc'."
            )
        if metric in CURVE_METRICS and is_class:
            raise self.refusal(f"{metric} needs rows of both classes. Name no class.")
        if metric in COST_METRICS and not header.reported_costs:
            raise self.refusal(f"{metric} needs --costs, as in --costs miss=15,false_alarm=1.")

    def refusal(self, why: str) -> UqError:
        return UqError(f"--require '{self.text}' matches nothing: {why}")

    def judge(self, table: Sequence[Result], columns: Mapping[str, str]) -> Iterator[Verdict]:
        """One verdict per slice and target. `columns` gives the table's name for each measure."""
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
            for set, measure in self.targets:
                found = find(slices[slice], set, columns.get(measure), self.metric, slice=slice)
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
        return f"{fraction} ({percent})" if self.is_share else fraction


def _start(scope: str, names: Collection[str]) -> str | None:
    """The longest name that makes up the scope's first parts. It may hold a slash itself."""
    return max((n for n in names if f"{scope}/".startswith(f"{n}/")), key=len, default=None)


def _after(scope: str, names: Collection[str]) -> str:
    name = _start(scope, names)
    return scope if name is None else scope[len(name) + 1 :]
