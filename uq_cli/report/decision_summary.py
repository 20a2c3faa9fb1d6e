"""What a report says first if the model has two classes, or decides by costs."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from uq_cli.report.decisions import decision_metrics
from uq_cli.report.results import PREDICTION, DataSet, Result
from uq_cli.report.summary import Cell, SummaryTable, pivot
from uq_cli.stats.metrics import COST_METRICS


def decision_findings(data: DataSet, quality: Mapping[str, Result]) -> list[str]:
    def known(metric: str) -> str:
        return quality[metric].text() if metric in quality and not quality[metric].reason else ""

    found, costs = [], data.header.costs
    if cost := known("cost"):
        constant = known("constant_cost")
        found.append(f"Cost per row: {cost}, against {constant} for the best constant decision")
    if recall := known("recall"):
        where = "" if data.header.is_answers else " above a probability of 0.5"
        if costs:
            where = f" above a probability of {costs.threshold:.6g}" if costs.threshold else ""
        precision = f", precision {known('precision')}%" if known("precision") else ""
        found.append(f"Deciding {data.class_title(1)}{where}: recall {recall}%{precision}")
    return found


def decision_headline(data: DataSet, quality: Mapping[str, Result]) -> str:
    """For a page. Empty if there is neither a ROC AUC nor a cost."""
    texts = {name: result.text() for name, result in quality.items() if not result.reason}
    parts = [f"has a ROC AUC of {texts['roc_auc']}%"] if "roc_auc" in texts else []
    parts += [f"costs {texts['cost']} per row"] if "cost" in texts else []
    return f"On {data.name} the model {' and '.join(parts)}." if parts else ""


def decision_tables(
    data: DataSet, results: Iterable[Result], cell: Callable[[Result, bool], Cell]
) -> list[SummaryTable]:
    """With a row for the ID set, and for each shifted set."""
    metrics, sets = decision_metrics(data.header), dict[str, list[Result]]()
    for result in results:
        if result.metric in metrics and len(result.sets) != 1:
            heading = "per row" if result.metric in COST_METRICS else data.class_title(1)
            sets.setdefault(result.set, []).append(replace(result, task=PREDICTION, set=heading))
    columns = pivot(list(sets.values()), {PREDICTION: metrics}, lambda r, _: cell(r, False))
    if all(each.value is None for column in columns for each in column.cells):
        return []
    return [SummaryTable("set", list(sets), "", [""] * len(sets), columns, title="Decisions")]
