"""A report as Markdown and as LaTeX."""

import itertools
import re

from uq_cli.report.tables import Cell, Summary, Table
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
    space = " " * ("`" in text)
    return f"{fence}{space}{printable(text)}{space}{fence}"


def _markdown_rows(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _markdown_table(table: Table) -> str:
    titles = [
        f"{_markdown(column.task)} {column.metric.title} {column.metric.arrow}".rstrip()
        for column in table.columns
    ]
    rows = [[table.heading, *titles], [":--", *("--:" for _ in titles)]]
    for row, (name, aside) in enumerate(zip(table.names, table.asides, strict=True)):
        cells = (column.cells[row] for column in table.columns)
        rows.append(
            [_markdown(f"{name} ({aside})" if aside else name)]
            + [
                f"{f'**{c.text}**' if c.tone else c.text} {c.interval}".rstrip()
                + r"\*" * len(c.mark)
                for c in cells
            ]
        )
    return f"**{_markdown(table.title)}**\n\n" * bool(table.title) + _markdown_rows(rows)


def to_markdown(summary: Summary) -> str:
    gates = [["result", "gate", "found"], [":--"] * 3] + [
        ["✅ passed" if v.passed else "❌ **failed**", _markdown(v.gate), _markdown(v.message)]
        for v in summary.gates
    ]
    paragraphs = [
        _markdown(summary.model),
        "\n".join(f"- **{_markdown(finding)}**" for finding in summary.findings),
        f"**{summary.outcome}**\n\n{_markdown_rows(gates)}" if summary.gates else "",
        *map(_markdown_table, summary.tables),
        "\n".join(f"- {_markdown(note)}" for note in summary.footnotes(brief=False)),
        *map(_code, summary.signatures),
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def to_latex(summary: Summary) -> str:
    """A `tabular` a table, for the booktabs package. Findings and notes are comments."""
    before = filter(None, (summary.model, *summary.findings, summary.outcome))
    lines = [
        *(f"% {_latex(line)}" for line in before),
        "\n\n".join("\n".join(_tabular(table)) for table in summary.tables),
        *(f"% {_latex(note)}" for note in summary.footnotes(brief=True)),
        *(f"% {printable(signature)}" for signature in summary.signatures),
    ]
    return "\n".join(lines) + "\n"


def _tabular(table: Table) -> list[str]:
    left = [(table.heading, table.names), (table.aside_heading, table.asides)]
    left = left[: 1 + table.needs_asides]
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
        return (
            (rf"\textbf{{{text}}}" if cell.tone else text)
            + rf"\,{{\scriptsize {brief}}}" * bool(brief)
            + r"\rlap{$^*$}" * len(cell.mark)
        )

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
