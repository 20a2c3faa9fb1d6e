"""What a report says of the model itself. `quality` has its results on the ID set, by metric."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from uq_cli.measures.selection import TRUE_PARTS
from uq_cli.report.decisions import decision_metrics
from uq_cli.report.results import PREDICTION, DataSet, Result
from uq_cli.report.summary import AS_ENSEMBLE, Cell, SummaryTable, brief_cell, pivot, value_cell
from uq_cli.stats.metrics import COST_METRICS, CURVE_METRICS, MACRO_METRICS, QUALITY_METRICS
from uq_cli.text import count

Quality = Mapping[str, Result]


def first_line(
    data: DataSet, quality: Quality, ignored: int, by_class: bool, intervals: bool
) -> str:
    start = data.name + (f" ({data.files} files {AS_ENSEMBLE})" if data.files > 1 else "")
    if quality["accuracy"].value is None:
        return f"{start}: {quality['accuracy'].reason}"
    shown: tuple[str, ...] = CURVE_METRICS if data.header.is_binary else ()
    shown += data.with_macro_f1(QUALITY_METRICS) + (MACRO_METRICS if by_class else ())
    parts = [quality[name].in_words(intervals) for name in shown if not quality[name].reason]
    if data.failed:
        parts.append(f"no answer in {count(data.failed, 'row')}")
    end = f" ({count(ignored, 'unlabelled row')} ignored)" if ignored else ""
    return f"{start}: {', '.join(parts)}{end}"


def findings(data: DataSet, quality: Quality) -> list[str]:
    """If the model has two classes, or decides by costs."""
    texts, found, costs = _texts(quality), [], data.header.costs
    if cost := texts.get("cost"):
        constant = texts["constant_cost"]
        found.append(f"Cost per row: {cost}, against {constant} for the best constant decision")
    if recall := texts.get("recall"):
        where = "" if data.header.is_answers else " above a probability of 0.5"
        if costs:
            where = f" above a probability of {costs.threshold:.6g}" if costs.threshold else ""
        precision = f", precision {texts['precision']}%" if "precision" in texts else ""
        found.append(f"Deciding {data.class_title(1)}{where}: recall {recall}%{precision}")
    return found


def headline(data: DataSet, quality: Quality) -> str:
    """For a page. Empty if there is neither a ROC AUC nor a cost."""
    texts = _texts(quality)
    parts = [f"has a ROC AUC of {texts['roc_auc']}%"] if "roc_auc" in texts else []
    parts += [f"costs {texts['cost']} per row"] if "cost" in texts else []
    return f"On {data.name} the model {' and '.join(parts)}." if parts else ""


def decision_tables(data: DataSet, results: Iterable[Result]) -> list[SummaryTable]:
    headings = {
        metric: "per row" if metric in COST_METRICS else data.class_title(1)
        for metric in decision_metrics(data.header)
    }
    table = _by_set("Decisions", results, headings, brief_cell)
    return [table] if any(cell.value is not None for cell in table.cells) else []


def shift_table(data: DataSet, results: Iterable[Result]) -> SummaryTable:
    headings = dict.fromkeys(data.with_macro_f1(QUALITY_METRICS), "")
    return _by_set("Under shift", results, headings, value_cell)


def null_notes(quality: Quality) -> list[str]:
    """Why the model has an accuracy but not the other metrics."""
    titles: dict[str, list[str]] = {}
    for name in QUALITY_METRICS:
        if (reason := quality[name].reason) and not quality["accuracy"].reason:
            titles.setdefault(reason, []).append(quality[name].about.title)
    return [f"No {' or '.join(names)}: {reason}." for reason, names in titles.items()]


def truth_notes(means: Mapping[str, Result]) -> list[str]:
    rules = [name.removesuffix("_true_total") for name in means if name.endswith("_true_total")]
    notes = []
    for rule in rules:
        parts = (f"{part.title()} {means[f'{rule}_true_{part}'].text()}" for part in TRUE_PARTS)
        notes.append(f"True risks by the {rule} rule: {', '.join(parts)}.")
    if rules[1:]:
        notes.append(f"A risk is held against its own rule's, and all else against {rules[0]}'s.")
    few = "They come from the votes. Few votes make Bayes too low, and Excess too high."
    return [*notes, few] if notes else []


def _texts(quality: Quality) -> dict[str, str]:
    return {name: result.text() for name, result in quality.items() if not result.reason}


def _by_set(
    title: str,
    results: Iterable[Result],
    headings: Mapping[str, str],
    cell: Callable[[Result], Cell],
) -> SummaryTable:
    """A row for the ID set and each shifted set, and a column for each metric in `headings`."""
    sets: dict[str, list[Result]] = {}
    for result in results:
        if result.metric in headings and len(result.sets) != 1:
            row = sets.setdefault(result.set, [])
            row.append(replace(result, task=PREDICTION, set=headings[result.metric]))
    columns = pivot(list(sets.values()), {PREDICTION: list(headings)}, cell)
    return SummaryTable("set", list(sets), "", [""] * len(sets), columns, title=title)
