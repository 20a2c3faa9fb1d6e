"""The gates of `--fail-on-regression`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

from uq_cli.report.results import CLASS_SLICE, Result, Verdict
from uq_cli.stats.metrics import METRICS
from uq_cli.stats.significance import ALPHA, Difference, Gains, holm, tarone
from uq_cli.text import count

_ROUNDING = 1e-12  # 0.89 - 0.9 is below -0.01 in floats, but is a loss of just the margin.
_NOISY = ("roc_auc", "cost")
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
        if result.metric in _NOISY:
            title = _COST_GATE if result.metric == "cost" else f"no significant {gate[3:]}"
            passed = p > ALPHA or (passed and result.metric != "cost")
            verdicts.append(Verdict(title, subject, passed, value, message))
            continue
        if unsure := not passed and p > ALPHA:
            message += ": past the margin, but not significantly"
            # The standard error falls with the root of the number of rows.
            quantile = NormalDist().inv_cdf(ALPHA / len(tested))
            if needed := rows * (quantile * test.error / (value + margin)) ** 2:
                message += f". About {float(f'{needed:.2g}'):,.0f} rows would decide it"
        verdicts.append(Verdict(gate, subject, passed, value, message, unsure))
    return verdicts


def _p_value(result: Result, test: Difference, margin: float) -> float:
    gain = replace(test, value=test.value * result.about.better)
    return gain.p_below(0 if result.metric in _NOISY else -margin)


def compare_slices(gains: Sequence[Gains]) -> list[SliceTest]:
    """The test against the margin is approximate, so McNemar's exact one must find a loss too."""
    exact = [each.p_values() for each in gains]
    least = [p for _, _, p in exact]
    either = [min(worse, better) for worse, better, _ in exact]
    past = [max(p[0], each.p_past()) for p, each in zip(exact, gains, strict=True)]
    differs = [min(1, 2 * p) for p in tarone(either, least)]
    return list(map(SliceTest, differs, tarone(past, least)))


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
    points, side = METRICS[result.metric].text(abs(value)), "below" if value < 0 else "above"
    remark = "p < 0.0001" if p < 1e-4 else f"p = {p:.2g}"
    return f"{result.subject()} is {points} {unit_of(result)} {side} the baseline ({remark})"
