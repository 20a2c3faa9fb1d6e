"""Each rule's risks in their own shape, which text shows in place of a row for each."""

import re
from collections.abc import Collection, Iterable, Sequence

from uq_cli.report.results import Result
from uq_cli.report.summary import Cell, RiskGrid

_RISK = re.compile(r"(\w+)_(?:bayes_[123]|(?:excess|total)_[123]{2})")


def rule_of(definition: str) -> str | None:
    """The rule, if this is the registry's name for a risk."""
    return match[1] if (match := _RISK.fullmatch(definition)) else None


def whole_grids(definitions: Collection[str]) -> dict[str, list[list[str]]]:
    """For each rule of which every risk is here, a row of their names per first index."""
    found = {}
    for rule in dict.fromkeys(filter(None, map(rule_of, definitions))):
        indices = "123" if f"{rule}_bayes_3" in definitions else "12"
        rows = [
            [
                f"{rule}_bayes_{i}",
                *(f"{rule}_{part}_{i}{j}" for part in ("excess", "total") for j in indices),
            ]
            for i in indices
        ]
        if all(name in definitions for row in rows for name in row):
            found[rule] = rows
    return found


def risk_grids(aurocs: Iterable[Result], constant: Sequence[str]) -> list[RiskGrid]:
    """One per rule and task. `constant` names the measures that rank nothing."""
    tasks: dict[str, dict[str, Result]] = {}
    for result in aurocs:
        tasks.setdefault(result.title(), {})[result.definition] = result

    def cells(rows: list[list[Result]]) -> list[list[Cell]]:
        values = [[None if r.measure in constant else r.value for r in row] for row in rows]
        best = max(value or 0 for row in values for value in row)
        return [[_cell(value, best) for value in row] for row in values]

    return [
        RiskGrid(rule, task, cells([[results[name] for name in row] for row in rows]))
        for rule, rows in whole_grids(next(iter(tasks.values()), {})).items()
        for task, results in tasks.items()
    ]


def _cell(auroc: float | None, best: float) -> Cell:
    if auroc is None:
        return Cell("\N{EN DASH}")
    text = f"{100 * auroc:.1f}"
    return Cell(text, auroc, tone="good" if text == f"{100 * best:.1f}" else "")
