"""Fits thresholds per slice, so that the promises hold in every certified slice at once."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.policy import fit
from uq_cli.policy.fields import BudgetCheck, OodCheck, PolicyFields, RiskCheck, Sets, Slice, Slices
from uq_cli.policy.fit import AnyPolicy, NotCertified, ScoredRows
from uq_cli.policy.goals import Goals
from uq_cli.policy.parts import BUDGET, OOD, RISK, SETS
from uq_cli.spec import warn
from uq_cli.stats.thresholds import conformal_rows, risk_rows
from uq_cli.text import count

Check = TypeVar("Check", OodCheck, RiskCheck, BudgetCheck)
Delta = TypeVar("Delta", float, float | None)


@dataclass(frozen=True)
class Slicing:
    column: str
    values: Sequence[str]
    numbers: HostArray | None  # Each calibration row's slice, or -1. None to slice by class.


def fit_slices(
    policy: AnyPolicy,
    goals: Goals,
    parts: Mapping[str, HostArray],
    rows: ScoredRows,
    slicing: Slicing,
) -> AnyPolicy:
    """As `fit_thresholds`, with thresholds for each slice."""
    fitter = _Fitter(policy.calibration.source, goals, rows, slicing)
    if OOD in parts:
        fitter.follow(policy := replace(policy, ood=fitter.ood(parts[OOD])))
    if RISK in parts:
        fitter.follow(policy := replace(policy, risk=fitter.risk(parts[RISK])))
    if BUDGET in parts:
        fitter.follow(policy := replace(policy, budget=fitter.budget(parts[BUDGET])))
    if SETS in parts:
        policy = replace(policy, sets=fitter.sets(parts[SETS]))
    return fit.with_abstained(replace(policy, slices=fitter.slices()), fitter.accepted)


class _Fitter:
    """Each part's method keeps its slices' thresholds, and gives the record of the whole part."""

    def __init__(self, source: str, goals: Goals, rows: ScoredRows, slicing: Slicing) -> None:
        self._source, self._goals, self._rows, self._slicing = source, goals, rows, slicing
        self._for_checks = self._for_sets = np.asarray(slicing.numbers)
        if slicing.numbers is None:
            self._for_checks, self._for_sets = np.maximum(rows.prediction, -1), rows.labels
        self.accepted: HostArray = rows.prediction >= 0
        none: Sequence[float | None] = [None] * len(slicing.values)
        self._found = dict.fromkeys(("ood", "risk", "sets", "sets_abstained", "budget"), none)

    def slices(self) -> Slices:
        """The slices, with the thresholds that are fitted so far."""
        slicing, size = self._slicing, len(self._slicing.values) + 1
        numbers = 1 + (self._for_checks if self._goals.abstains else self._for_sets)
        counts = (np.bincount(n, minlength=size)[1:] for n in (numbers, numbers[~self.accepted]))
        each = map(Slice, slicing.values, *(c.tolist() for c in counts), *self._found.values())
        return Slices(slicing.column, slicing.numbers is None, tuple(each))

    def follow(self, policy: PolicyFields) -> None:
        """Put the policy's checks in force for the parts that come next."""
        self.accepted = self._rows.accepted_by(
            replace(policy, slices=self.slices()), self._for_checks
        )

    def ood(self, part_rows: HostArray) -> OodCheck:
        goals, name = self._goals, self._rows.measures[OOD]
        assert goals.accept_id is not None
        scores, cells = self._rows.scores[name], self._cells(part_rows, self._for_checks)
        delta, least = _share(goals.each_delta, cells, partial(conformal_rows, goals.accept_id))

        def fit_one(at: str, cell: HostArray) -> OodCheck:
            return fit.fit_ood(at, goals, delta, name, scores[cell])

        checks = self._certify("ood", cells, least, fit_one)
        fit.warn_of_ties(self._source, name, max(c.threshold for c in checks), scores[part_rows])
        return OodCheck(name, -math.inf, goals.accept_id, goals.each_delta, len(part_rows))

    def risk(self, part_rows: HostArray) -> RiskCheck:
        goals, name, wrong = self._goals, self._rows.measures[RISK], self._rows.wrong
        assert goals.max_risk is not None
        scores = np.where(self.accepted, self._rows.scores[name], np.nan)
        cells = self._cells(part_rows, self._for_checks)
        delta, least = _share(goals.risk_delta, cells, partial(risk_rows, goals.max_risk))

        def fit_one(at: str, cell: HostArray) -> RiskCheck:
            return fit.fit_risk(at, goals, delta, name, scores[cell], wrong[cell])

        checks = self._certify("risk", cells, least, fit_one)
        counts = len(part_rows), sum(c.accepted for c in checks), sum(c.wrong for c in checks)
        return RiskCheck(name, -math.inf, goals.max_risk, goals.risk_delta, *counts)

    def budget(self, part_rows: HostArray) -> BudgetCheck:
        goals, name = self._goals, self._rows.measures[BUDGET]
        assert goals.budget is not None
        scores = np.where(self.accepted, self._rows.scores[name], np.nan)
        cells = self._cells(part_rows, self._for_checks)
        delta, least = _share(goals.each_delta, cells, partial(conformal_rows, goals.accept_share))

        def fit_one(at: str, cell: HostArray) -> BudgetCheck:
            return fit.fit_budget(at, goals, delta, name, scores[cell])

        highest = max(check.threshold for check in self._certify("budget", cells, least, fit_one))
        fit.warn_of_ties(self._source, name, highest, scores[part_rows], "budget's")
        return BudgetCheck(name, -math.inf, goals.budget, goals.each_delta, len(part_rows))

    def sets(self, part_rows: HostArray) -> Sets:
        goals, size, usable = self._goals, len(self._slicing.values), self._rows.answered(part_rows)
        assert goals.coverage is not None
        cells = self._cells(usable[self.accepted[usable]], self._for_sets)
        if goals.abstains:
            cells += self._cells(usable[~self.accepted[usable]], self._for_sets)
        delta, least = _share(goals.each_delta, cells, partial(conformal_rows, goals.coverage))
        if max(map(len, cells)) < least:
            warn(f"{self._source}: the sets hold every class. {_too_few(cells)}")
        scores = [self._rows.label_scores[cell] for cell in cells]
        sets, found = fit.fit_sets(self._source, goals, delta, scores, len(part_rows))
        self._found["sets"] = found[:size]
        if goals.abstains:
            self._found["sets_abstained"] = found[size:]
        return sets

    def _cells(self, part_rows: HostArray, numbers: HostArray) -> list[HostArray]:
        """For each slice, its rows among `part_rows`, which keep their random order."""
        ordered = part_rows[np.argsort(numbers[part_rows], kind="stable")]
        starts = np.searchsorted(numbers[ordered], np.arange(len(self._slicing.values)))
        return np.split(ordered, starts)[1:]

    def _certify(
        self,
        part: str,
        cells: list[HostArray],
        least: int,
        fit_one: Callable[[str, HostArray], Check],
    ) -> list[Check]:
        """The checks of the slices that can be certified, of which there must be one."""
        checks: dict[int, Check] = {}
        why = _too_few(cells)
        for number in sorted(range(len(cells)), key=lambda number: len(cells[number])):
            if len(cells[number]) >= least:
                name = f"{self._slicing.column}={self._slicing.values[number]}"
                try:
                    checks[number] = fit_one(f"In the largest, {name}", cells[number])
                except NotCertified as refusal:
                    why = str(refusal)
        if not checks:
            raise NotCertified(f"{self._source}: no slice can be certified. {why}")
        self._found[part] = [
            checks[n].threshold if n in checks else None for n in range(len(cells))
        ]
        return list(checks.values())


def _too_few(cells: list[HostArray]) -> str:
    return (
        f"The largest slice has only {count(max(map(len, cells)), 'row')} for this goal. "
        "Calibrate on more data, ask for less, or leave out --by."
    )


def _share(
    delta: Delta, cells: list[HostArray], rows_for: Callable[[Delta], int]
) -> tuple[Delta, int]:
    """Each cell's share of `delta`, and the rows that it then needs. Smaller cells get no share.

    This looks only at the sizes, and given those, each cell's rows are still independent draws.
    """
    if delta is None:
        return delta, rows_for(delta)
    sizes = np.array([len(cell) for cell in cells])
    sharing = 1
    while np.sum(sizes >= rows_for(delta / sharing)) > sharing:
        sharing += 1
    return delta / sharing, rows_for(delta / sharing)
