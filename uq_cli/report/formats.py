"""A report or comparison as text, in the format that an option or a suffix names."""

import io
import json
from collections.abc import Iterable

from rich.console import Console

from uq_cli.report.comparison import Comparison
from uq_cli.report.comparison_summary import summarise_comparison
from uq_cli.report.junit import to_junit
from uq_cli.report.markup import to_latex, to_markdown
from uq_cli.report.record import PREDICTION, Record, Report, Result
from uq_cli.report.summary import summarise_report
from uq_cli.report.tables import Summary
from uq_cli.report.terminal import print_summary
from uq_cli.spec import UqError, unknown
from uq_cli.stats.inference import Estimate
from uq_cli.text import Names, canonical, csv_text

SUFFIXES = {
    ".txt": "table",
    ".json": "json",
    ".csv": "csv",
    ".md": "md",
    ".tex": "latex",
    ".xml": "junit",
}
_SPELLINGS = {"markdown": "md", "tex": "latex", "xml": "junit"}
_FIELDS = ("task", "set", "measure", "metric", "value", "std", "low", "high")


def choose_format(name: str) -> str:
    form = _SPELLINGS.get(canonical(name), canonical(name))
    if form == "html":
        raise UqError("a page is written only to a file. Use -o report.html (in Python, `out`).")
    if form not in SUFFIXES.values():
        raise unknown("format", name, SUFFIXES.values())
    return form


def summarise(record: Record, metric: Names = None) -> Summary:
    if isinstance(record, Comparison):
        return summarise_comparison(record, metric)
    assert isinstance(record, Report)
    return summarise_report(record, metric)


def render(record: Record, format: str, metric: Names = None) -> str:
    match choose_format(format):
        case "json":
            return json.dumps(record.to_dict(), indent=1, allow_nan=False) + "\n"
        case "csv":
            return _to_csv(record)
        case "md":
            return to_markdown(summarise(record, metric))
        case "latex":
            return to_latex(summarise(record, metric))
        case "junit":
            suite = "uq eval" if isinstance(record, Report) else "uq compare"
            return to_junit(suite, summarise(record))
    text = io.StringIO()
    console = Console(file=text, width=80, force_terminal=False, force_jupyter=False)
    print_summary(console, summarise(record, metric))
    return "".join(f"{line.rstrip()}\n" for line in text.getvalue().splitlines())


def _to_csv(record: Record) -> str:
    rows = _comparison_rows(record) if isinstance(record, Comparison) else _report_rows(record)
    return "".join(",".join(map(_field, row)) + "\n" for row in rows)


def _field(value: object) -> str:
    return "" if value is None else csv_text(value) if isinstance(value, str) else repr(value)


def _report_rows(report: Record) -> Iterable[Iterable[object]]:
    assert isinstance(report, Report)
    fields = (*_FIELDS, "p_vs_best", "reason")
    model = [
        Result(**vars(f), task=PREDICTION, set=report.id.name, measure="", metric=m)
        for m, f in report.quality.items()
    ]
    yield *fields, "signature"
    for result in (*report.results, *model):
        yield *(getattr(result, field) for field in fields), str(report.signature)


def _comparison_rows(comparison: Comparison) -> Iterable[Iterable[object]]:
    signatures = {run.name: str(run.signature) for run in comparison.runs}
    changes = ("difference", "difference_low", "difference_high")
    yield "run", *_FIELDS, *changes, "p_vs_baseline", "reason", "signature"
    for r in comparison.results:
        change = r.difference or Estimate(None)
        own = (r.run, *(getattr(r, field) for field in _FIELDS))
        yield (
            *own,
            change.value,
            change.low,
            change.high,
            r.p_vs_baseline,
            r.reason,
            signatures[r.run],
        )
