"""A summary as Markdown, LaTeX or JUnit XML."""

import itertools
import re
from xml.etree import ElementTree

from uq_cli.report.summary import Cell, Summary, Table
from uq_cli.text import printable

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    # After a row's end, LaTeX would take these for its options.
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
}


def _markdown(text: str) -> str:
    # An underscore between letters or digits is never emphasis, and measures are full of them.
    special = r"[\\`*\[\]|~$#!@]|(?<![^\W_])_|_(?![^\W_])|^[-+]|(?<=^\d)[.)]|:(?=//)"
    text = re.sub(special, r"\\\g<0>", printable(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _latex(text: str) -> str:
    return printable(text).translate(str.maketrans(_LATEX))


def _code(text: str) -> str:
    """A code span, fenced by more backticks than it holds in a row."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    space = " " if "`" in text else ""
    return f"{fence}{space}{printable(text)}{space}{fence}"


def _markdown_rows(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _markdown_table(table: Table) -> str:
    titles = [
        f"{_markdown(column.task)} {column.metric.title} {column.metric.arrow}".rstrip()
        for column in table.columns
    ]
    rows = [[table.heading, *titles], [":--", *("--:" for _ in titles)]]
    for row, (name, subname) in enumerate(zip(table.names, table.subnames, strict=True)):
        cells = (_markdown_cell(column.cells[row]) for column in table.columns)
        rows.append([_markdown(f"{name} ({subname})" if subname else name), *cells])
    title = f"**{_markdown(table.title)}**\n\n" if table.title else ""
    return title + _markdown_rows(rows)


def _markdown_cell(cell: Cell) -> str:
    text = f"**{cell.text}**" if cell.tone else cell.text
    return f"{text} {cell.interval}".rstrip() + _markdown(cell.mark)


def to_markdown(summary: Summary) -> str:
    gates = [["result", "gate", "found"], [":--"] * 3] + [
        ["✅ passed" if v.passed else "❌ **failed**", _markdown(v.gate), _markdown(v.message)]
        for v in summary.gates
    ]
    paragraphs = [
        _markdown(summary.model),
        "\n".join(f"- **{_markdown(finding)}**" for finding in summary.findings),
        f"**{summary.gate_count}**\n\n{_markdown_rows(gates)}" if summary.gates else "",
        *map(_markdown_table, summary.tables),
        "\n".join(f"- {_markdown(note)}" for note in summary.footnotes(brief=False)),
        *map(_code, summary.signatures),
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def to_latex(summary: Summary) -> str:
    """One `tabular` per table, for the booktabs package. Findings and notes are comments."""
    before = filter(None, (summary.model, *summary.findings, summary.gate_count))
    lines = [
        *(f"% {_latex(line)}" for line in before),
        "\n\n".join("\n".join(_tabular(table)) for table in summary.tables),
        *(f"% {_latex(note)}" for note in summary.footnotes(brief=True)),
        *(f"% {printable(signature)}" for signature in summary.signatures),
    ]
    return "\n".join(lines) + "\n"


def _tabular(table: Table) -> list[str]:
    left = [(table.heading, table.names)]
    if table.needs_subnames:
        left.append((table.subheading, table.subnames))
    tasks, rules, first = [], [], len(left) + 1
    for task, columns in itertools.groupby(table.columns, key=lambda column: column.task):
        span = len(list(columns))
        tasks.append(rf"\multicolumn{{{span}}}{{c}}{{{_latex(task)}}}")
        rules.append(rf"\cmidrule(lr){{{first}-{first + span - 1}}}")
        first += span
    arrows = {1: r" $\uparrow$", -1: r" $\downarrow$", 0: ""}
    metrics = [column.metric.title + arrows[column.metric.better] for column in table.columns]

    def row(*cells: str) -> str:
        return " & ".join(cells) + r" \\"

    def cell(cell: Cell) -> str:
        # In text mode a minus sign would be set as a hyphen.
        text, brief = (_latex(part).replace("-", "$-$") for part in (cell.text, cell.brief))
        text = rf"\textbf{{{text}}}" if cell.tone else text
        text += rf"\,{{\scriptsize {brief}}}" if brief else ""
        return text + r"\rlap{$^*$}" if cell.mark else text

    return [
        *([f"% {_latex(table.title)}"] if table.title else []),
        rf"\begin{{tabular}}{{{'l' * len(left)}{'r' * len(metrics)}}}",
        r"\toprule",
        row(*[""] * len(left), *tasks),
        " ".join(rules),
        row(*(heading.capitalize() for heading, _ in left), *metrics),
        r"\midrule",
        *(
            row(
                *(_latex(names[n]) for _, names in left), *(cell(c.cells[n]) for c in table.columns)
            )
            for n in range(len(table.names))
        ),
        r"\bottomrule",
        r"\end{tabular}",
    ]


def to_junit(summary: Summary) -> str:
    """One test case per gate, which CI servers show as test results."""
    name, failures = summary.command, sum(not verdict.passed for verdict in summary.gates)
    counts = {"name": name, "tests": str(len(summary.gates)), "failures": str(failures)}
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, errors="0", skipped="0")
    properties = ElementTree.SubElement(suite, "properties")
    # XML 1.0 cannot hold control characters at all, even escaped.
    for signature in map(printable, summary.signatures):
        ElementTree.SubElement(properties, "property", name="signature", value=signature)
    for verdict in summary.gates:
        title, message = printable(f"{verdict.subject}: {verdict.gate}"), printable(verdict.message)
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=title)
        if not verdict.passed:
            ElementTree.SubElement(case, "failure", message=message, type="gate").text = message
        ElementTree.SubElement(case, "system-out").text = message
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
