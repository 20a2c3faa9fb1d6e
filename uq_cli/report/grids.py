"""Each rule's risks in their own shape, which text shows in place of a row for each."""

import re
from collections.abc import Iterable, Sequence

from uq_cli.report.results import Result
from uq_cli.report.summary import Cell, RiskGrid

_RISK = re.compile(r"(\w+)_(?:bayes_[123]|(?:excess|total)_[123]{2})")


def rule_of(definition: str) -> str | None:
    """The rule, if this is the registry's name for a risk."""
    return match[1] if (match := _RISK.fullmatch(definition)) else None


def risk_grids(aurocs: Iterable[Result], constant: Sequence[str]) -> list[RiskGrid]:
    """One per task and rule of which every risk is here. `constant` ones rank nothing."""
    tasks: dict[str, dict[str, float | None]] = {}
    for r in aurocs:
        tasks.setdefault(r.title(), {})[r.definition] = None if r.measure in constant else r.value
    grids, risks = [], next(iter(tasks.values()), {})
    for rule in dict.fromkeys(filter(None, map(rule_of, risks))):
        indices, rows = "123" if f"{rule}_bayes_3" in risks else "12", []
        for i in indices:
            others = [f"{rule}_{part}_{i}{j}" for part in ("excess", "total") for j in indices]
            rows.append([f"{rule}_bayes_{i}", *others])
        if all(name in risks for row in rows for name in row):
            grids += [RiskGrid(rule, task, _cells(rows, found)) for task, found in tasks.items()]
    return grids


def _cells(rows: list[list[str]], aurocs: dict[str, float | None]) -> list[list[Cell]]:
    best = f"{100 * max(aurocs[name] or 0 for row in rows for name in row):.1f}"

    def cell(name: str) -> Cell:
        text = "\N{EN DASH}" if (auroc := aurocs[name]) is None else f"{100 * auroc:.1f}"
        return Cell(text, auroc, tone="good" if text == best else "")

    return [list(map(cell, row)) for row in rows]
