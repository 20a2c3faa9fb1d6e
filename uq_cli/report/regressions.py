"""The gates of `--fail-on-regression`."""

from collections.abc import Sequence

from uq_cli.report.results import Result, Verdict
from uq_cli.stats.metrics import METRICS
from uq_cli.stats.significance import ALPHA, Difference, holm
from uq_cli.text import count

_ROUNDING = 1e-12  # 0.89 - 0.9 is below -0.01 in floats, but is a loss of just the margin.


def judge_regressions(
    tested: Sequence[tuple[Result, Difference | None]], margin: float, strict: bool
) -> tuple[Verdict, ...]:
    """Each result fails if it is significantly more than `margin` below the baseline.

    One that is past the margin, but not significantly, is inconclusive, and fails if `strict`.
    """
    gate, verdicts = f"no regression beyond {margin:g}", []
    p_values = holm([test.p_below(-margin) if test else 1 for _, test in tested])
    for (result, test), p in zip(tested, p_values, strict=True):
        assert result.difference
        subject, value = result.subject(), result.difference.value
        if test is None or value is None:
            message = f"{subject} cannot be tested: {result.difference.reason or 'too few rows'}"
            verdicts.append(Verdict(gate, subject, False, value, message))
            continue
        unsure = p > ALPHA and value < -margin - _ROUNDING
        message = _message(result, value, p)
        if unsure:
            message += ": past the margin, but not significantly, so inconclusive"
        passed = p > ALPHA and not (unsure and strict)
        verdicts.append(Verdict(gate, subject, passed, value, message, unsure))
    return tuple(verdicts)


def judge_slices(tested: Sequence[tuple[Result, float]], margin: float) -> tuple[Verdict, ...]:
    """A slice fails if its loss passes the margin and its p-value against no loss is significant.

    A run with no such slice gets one verdict for them all. None is inconclusive, since in a small
    slice a single row passes the margin.
    """
    gate, failed = f"no regression beyond {margin:g} in a slice", dict[str, list[Verdict]]()
    for (result, _), p in zip(tested, holm([p for _, p in tested]), strict=True):
        value = result.difference.value if result.difference else None
        verdicts = failed.setdefault(result.run, [])
        if value is not None and value < -margin - _ROUNDING and p <= ALPHA:
            message = _message(result, value, p)
            verdicts.append(Verdict(gate, result.subject(), False, value, message))
    for run, verdicts in failed.items():
        if not verdicts:
            slices = count(len(tested) // len(failed), "slice")
            message = f"{run} has no significant loss past the margin in {slices}"
            verdicts.append(Verdict(gate, f"{run}/slices", True, None, message))
    return tuple(verdict for verdicts in failed.values() for verdict in verdicts)


def _message(result: Result, value: float, p: float) -> str:
    points, side = METRICS[result.metric].text(abs(value)), "below" if value < 0 else "above"
    remark = "p < 0.0001" if p < 1e-4 else f"p = {p:.2g}"
    return f"{result.subject()} is {points} points {side} the baseline ({remark})"
