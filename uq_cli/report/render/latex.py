"""A summary as LaTeX tables that fit the width of a page."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from uq_cli.report.summary import Cell, Summary, SummaryColumn, SummaryTable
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
_PAGE = 345  # Points: the text width of the article class, which is narrower than most.
# Each size's command, the width of its letters against the usual ones, and its gap between columns.
_SIZES = (("", 1, 12), (r"\footnotesize", 0.85, 6), (r"\scriptsize", 0.8, 6))
# Upper bounds on Computer Modern's widths at 10 points, for all but digits and capitals.
_WIDTHS = {
    ".,[]il:": 2.8,
    " fj": 3.4,
    "rst_()": 4,
    "cez": 4.5,
    "agov": 5,
    "±+-%mw&#": 8.4,
    "MW": 10.3,
}


def _latex(text: str) -> str:
    return printable(text).translate(str.maketrans(_LATEX))


def to_latex(summary: Summary) -> str:
    """One `tabular` per table, for the booktabs package. Findings and notes are comments."""
    before = filter(None, (summary.model, *summary.findings, summary.gate_count))
    tables = (table.shortened() for table in summary.tables if not table.is_detail)
    warnings = (f"Warning: {warning}" for warning in summary.warnings)
    lines = [
        *(f"% {_latex(line)}" for line in (*before, *warnings)),
        "\n\n".join(part for table in tables for part in _fitted(table)),
        *(f"% {_latex(note)}" for note in summary.footnotes(brief=True)),
        *(f"% {printable(signature)}" for signature in summary.signatures),
    ]
    return "\n".join(lines) + "\n"


def _fitted(table: SummaryTable) -> Iterator[str]:
    """The table in the largest size that fits, or else in parts with fewer columns.

    Before it is split, rows that their names tell apart give up their second names to a comment.
    """
    for size, scale, gap in _SIZES:
        if _width(table, scale, gap) <= _PAGE or (len(table.columns) <= 1 and size):
            yield _sized(table, size, gap)
            return
    if table.needs_subnames and len(set(table.names)) == len(table.names):
        pairs = map(": ".join, zip(table.names, table.subnames, strict=True))
        first, *others = _fitted(replace(table, needs_subnames=False))
        yield f"% {_latex(table.subheading.capitalize())} of {_latex('; '.join(pairs))}\n{first}"
        yield from others
        return
    size, scale, gap = _SIZES[1]
    together: list[SummaryColumn] = []
    for column in table.columns:
        if together and _width(replace(table, columns=[*together, column]), scale, gap) > _PAGE:
            yield _sized(replace(table, columns=together), size, gap)
            together = []
        together.append(column)
    yield _sized(replace(table, columns=together), size, gap)


def _sized(table: SummaryTable, size: str, gap: int) -> str:
    title = [f"% {_latex(table.title)}"] if table.title else []
    if not size:
        return "\n".join([*title, r"\noindent", *_tabular(table)])
    start = rf"{{\noindent{size}\setlength{{\tabcolsep}}{{{gap // 2}pt}}%"
    return "\n".join([*title, start, *_tabular(table)]) + "}"


def _width(table: SummaryTable, scale: float, gap: int) -> float:
    """An estimate in points, which errs on the wide side."""

    def of(text: str) -> float:
        known = (next((w for some, w in _WIDTHS.items() if c in some), 0) for c in text)
        others = (5 if c.isdigit() else 5.6 if c.islower() else 7.8 for c in text)
        return scale * sum(width or other for width, other in zip(known, others, strict=True))

    def of_cell(cell: Cell) -> float:
        brief = of(cell.brief) * 0.8 / scale + 2 if cell.brief else 0
        return of(cell.text) * (1.15 if cell.tone else 1) + brief

    total = sum(gap + max(map(of, [title.capitalize(), *names])) for title, names in _left(table))
    for task, columns in itertools.groupby(table.columns, key=lambda column: column.task):
        widths = (max(of(f"{c.metric.title} 0"), *map(of_cell, c.cells)) + gap for c in columns)
        total += max(sum(widths), of(task) + gap)
    return total


def _left(table: SummaryTable) -> list[tuple[str, list[str]]]:
    left = [(table.heading, table.names), (table.subheading, table.subnames)]
    return left if table.needs_subnames else left[:1]


def _tabular(table: SummaryTable) -> list[str]:
    left = _left(table)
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
        return text + rf"\rlap{{$^{cell.mark}$}}" if cell.mark else text

    body = [
        row(*(_latex(names[n]) for _, names in left), *(cell(c.cells[n]) for c in table.columns))
        for n in range(len(table.names))
    ]
    return [
        rf"\begin{{tabular}}{{{'l' * len(left)}{'r' * len(metrics)}}}",
        r"\toprule",
        row(*[""] * len(left), *tasks),
        " ".join(rules),
        row(*(_latex(heading.capitalize()) for heading, _ in left), *metrics),
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}",
    ]
