"""The tests and gates of `--fail-on-regression`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

from uq_cli.backend import HostArray
from uq_cli.report.results import CLASS_SLICE, Result, Verdict
from uq_cli.report.scored_set import ScoredSet
from uq_cli.stats.costs import row_costs
from uq_cli.stats.significance import ALPHA, Difference, Gains, holm, tarone
from uq_cli.text import count

_ROUNDING = 1e-12  # 0.89 - 0.9 is below -0.01 in floats, but is a loss of just the margin.
_COST_GATE = "no significant rise in cost"


class SliceTest(NamedTuple):
    """A slice's p-values, corrected over every run's slices and classes."""

    differs: float  # Two-sided, against no difference.
    regressed: float  # One-sided, against a loss of just the margin.


def judge_regressions(
    tested: Sequence[tuple[Result, Difference | None, int]], margin: float
) -> list[Verdict]:
    """Each result comes with its test and its rows, and fails if its loss is past `margin`.

    A ROC AUC or a cost may rest on a few rows of a rare class, so its loss must be significant.
    """
    gate, verdicts = f"no regression beyond {margin:g}", []
    p_values = holm([_p_value(result, test, margin) if test else 1 for result, test, _ in tested])
    for (result, test, rows), p in zip(tested, p_values, strict=True):
        assert result.difference
        subject, value = result.subject(), result.difference.value
        if test is None or value is None:
            message = f"{subject} cannot be tested: {result.difference.reason or 'too few rows'}"
            verdicts.append(Verdict(gate, subject, False, value, message))
            continue
        passed, message = value >= -margin - _ROUNDING, _message(result, value, p)
        title, unsure = gate, False
        if result.metric == "cost":
            title, passed = _COST_GATE, p > ALPHA
        elif result.metric == "roc_auc":
            title, passed = f"no significant regression beyond {margin:g}", passed or p > ALPHA
        elif unsure := not passed and p > ALPHA:
            message += ": past the margin, but not significantly"
            # The standard error falls with the root of the number of rows.
            quantile = NormalDist().inv_cdf(ALPHA / len(tested))
            if needed := rows * (quantile * test.error / (value + margin)) ** 2:
                message += f". About {float(f'{needed:.2g}'):,.0f} rows would decide it"
        verdicts.append(Verdict(title, subject, passed, value, message, unsure))
    return verdicts


def _p_value(result: Result, test: Difference, margin: float) -> float:
    gain = replace(test, value=test.value * result.about.better)
    return gain.p_below(0 if result.metric in ("roc_auc", "cost") else -margin)


def compare_slices(
    runs: Mapping[str, ScoredSet], slices: Mapping[str, HostArray], margin: float
) -> dict[str, dict[str, SliceTest]]:
    """By run beyond the first, and then by slice.

    The test against the margin is approximate, so McNemar's exact one must find a loss too.
    """
    (_, base), *others = runs.items()
    gains = {name: dict(_gains(run, base, slices, margin)) for name, run in others}
    either, past, least = [], [], []
    for each in (each for of_run in gains.values() for each in of_run.values()):
        worse, better, possible = each.p_values()
        either.append(min(worse, better))
        past.append(max(worse, each.p_past()))
        least.append(possible)
    tests = map(SliceTest, (min(1, 2 * p) for p in tarone(either, least)), tarone(past, least))
    return {run: {name: next(tests) for name in of_run} for run, of_run in gains.items()}


def _gains(
    run: ScoredSet, base: ScoredSet, slices: Mapping[str, HostArray], margin: float
) -> Iterator[tuple[str, Gains]]:
    """For each slice that has labels: in right answers, or with costs in the cost that is saved.

    Costs say how to trade the recalls of two classes, so those are then not tested.
    """
    if run.labels is None or base.labels is None:
        return
    header, labels = base.data.header, base.labels
    ours, theirs = (each.is_right.mean(axis=0) for each in (run, base))
    gained = saved = ours - theirs
    if costs := header.reported_costs:
        ours, theirs = (row_costs(costs, labels, s.prediction).mean(axis=0) for s in (run, base))
        saved = (theirs - ours) / costs.dearest  # At most 1, as for a right answer.
    for name, rows in slices.items():
        is_class = name.startswith(CLASS_SLICE)
        if len(rows := rows[labels[rows] >= 0]) and not (is_class and costs and header.is_binary):
            units, is_symmetric = base.units.only(rows), len(run.prediction) == len(base.prediction)
            each, allowed = (saved, 0) if costs and not is_class else (gained, margin)
            yield name, Gains(units.sums(each[rows]), units.sizes, allowed, is_symmetric)


def judge_slices(
    run: str, tests: Mapping[str, SliceTest], results: Sequence[Result], margin: float
) -> list[Verdict]:
    """One verdict for each of the run's `results` that regressed, or else one for them all.

    A loss must be significant here, since in a small slice a single row is past the margin.
    """
    gate, failed = f"no regression beyond {margin:g} in a slice", []
    for result in results:
        if result.run == run and result.slice and result.regressed:
            assert result.difference
            value = result.difference.value or 0
            message = _message(result, value, tests[result.slice].regressed)
            title = f"{_COST_GATE} in a slice" if result.metric == "cost" else gate
            failed.append(Verdict(title, result.subject(), False, value, message))
    if failed or not tests:
        return failed
    message = f"{run} has no significant loss past the margin in {' and '.join(counted(tests))}"
    return [Verdict(gate, f"{run}/slices", True, None, message)]


def counted(slices: Collection[str]) -> list[str]:
    """As in ['150 classes', '10 slices']."""
    classes = sum(name.startswith(CLASS_SLICE) for name in slices)
    numbers = {"class": classes, "slice": len(slices) - classes}
    return [count(number, noun) for noun, number in numbers.items() if number]


def unit_of(result: Result) -> str:
    """That of a difference in a tested result."""
    return "per row" if result.metric == "cost" else "points"


def _message(result: Result, value: float, p: float) -> str:
    points, side = result.about.text(abs(value)), "below" if value < 0 else "above"
    remark = "p < 0.0001" if p < 1e-4 else f"p = {p:.2g}"
    return f"{result.subject()} is {points} {unit_of(result)} {side} the baseline ({remark})"
