"""A summary as Markdown or JUnit XML."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from uq_cli.report.results import Verdict
from uq_cli.report.summary import GRID_LEGEND, Cell, RiskGrid, Summary, SummaryTable
from uq_cli.text import printable

_OUTCOMES = {"passed": "✅ passed", "failed": "❌ **failed**"}
_MOST_GATES = 30  # With more verdicts than this, Markdown lists only those that did not pass.


def _markdown(text: str) -> str:
    # An underscore between letters or digits is never emphasis, and measures are full of them.
    special = r"[\\`*\[\]|~$#!@]|(?<![^\W_])_|_(?![^\W_])|^[-+]|(?<=^\d)[.)]|:(?=//)"
    text = re.sub(special, r"\\\g<0>", printable(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _code(text: str) -> str:
    """A code span, fenced by more backticks than it holds in a row."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    space = " " if "`" in text else ""
    return f"{fence}{space}{printable(text)}{space}{fence}"


def _markdown_rows(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _markdown_table(table: SummaryTable) -> str:
    titles = [
        f"{_markdown(column.task)} {column.metric.title} {column.metric.arrow}".strip()
        for column in table.columns
    ]
    rows = [[_markdown(table.heading), *titles], [":--", *("--:" for _ in titles)]]
    for row, (name, subname) in enumerate(zip(table.names, table.subnames, strict=True)):
        cells = (_markdown_cell(column.cells[row]) for column in table.columns)
        rows.append([_markdown(f"{name} ({subname})" if subname else name), *cells])
    title = f"**{_markdown(table.title)}**\n\n" if table.title else ""
    return title + _markdown_rows(rows)


def _markdown_grids(grids: Sequence[RiskGrid]) -> str:
    paragraphs = []
    for grid in grids:
        indices = [str(index + 1) for index in range(len(grid.rows))]
        titles = ["Bayes", *(f"{part} {j}" for part in ("Excess", "Total") for j in indices)]
        rows = [["truth", *titles], [":--", *("--:" for _ in titles)]]
        rows += [[i, *map(_markdown_cell, row)] for i, row in zip(indices, grid.rows, strict=True)]
        paragraphs += [f"**{_markdown(grid.title)}**", _markdown_rows(rows)]
    return "\n\n".join([*paragraphs, GRID_LEGEND])


def _markdown_cell(cell: Cell) -> str:
    text = f"**{cell.text}**" if cell.tone else cell.text
    return f"{text} {cell.interval}".rstrip() + _markdown(cell.mark)


def to_markdown(summary: Summary) -> str:
    gates = [["result", "gate", "found"], [":--"] * 3] + [
        [_OUTCOMES[v.outcome], _markdown(v.gate), _markdown(v.message)]
        for v in summary.gates
        if not v.passed or len(summary.gates) <= _MOST_GATES
    ]
    paragraphs = [
        _markdown(summary.model),
        "\n".join(f"- **{_markdown(finding)}**" for finding in summary.findings),
        *(f"> **Warning:** {_markdown(warning)}" for warning in summary.warnings),
        f"**{summary.gate_count}**" if summary.gates else "",
        _markdown_rows(gates) if gates[2:] else "",
        *(
            _markdown_table(part) if isinstance(part, SummaryTable) else _markdown_grids(part)
            for part in summary.text_parts()
        ),
        "\n".join(f"- {_markdown(note)}" for note in summary.footnotes(brief=False)),
        *map(_code, summary.signatures),
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def to_junit(summary: Summary) -> str:
    """One test case per gate, which CI servers show as test results. Some need at least one."""
    verdicts = summary.gates or (Verdict("no gates", "report", True, None, summary.headline),)
    name, failures = summary.command, sum(not verdict.passed for verdict in verdicts)
    counts = {"name": name, "tests": str(len(verdicts)), "failures": str(failures), "time": "0"}
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, errors="0", skipped="0")
    properties = ElementTree.SubElement(suite, "properties")
    # XML 1.0 cannot hold control characters at all, even escaped.
    for signature in map(printable, summary.signatures):
        ElementTree.SubElement(properties, "property", name="signature", value=signature)
    for warning in map(printable, summary.warnings):
        ElementTree.SubElement(properties, "property", name="warning", value=warning)
    for verdict in verdicts:
        title, message = printable(f"{verdict.subject}: {verdict.gate}"), printable(verdict.message)
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=title, time="0")
        if not verdict.passed:
            ElementTree.SubElement(case, "failure", message=message, type="gate").text = message
        ElementTree.SubElement(case, "system-out").text = message
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
