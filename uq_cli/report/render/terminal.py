"""A summary as tables for the terminal."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from uq_cli.report.summary import Cell, RiskGrid, Summary, SummaryColumn, SummaryTable
from uq_cli.text import printable

_GAP = 2
_GRID_WIDTH = 38  # Two fit in 80 columns.
_STYLES = {"good": "bold green", "bad": "bold red", "": ""}


# Lines of equal width: two of heading, then one per row. rich's Table cannot span a heading.
Lines = list[Text]


def print_summary(console: Console, summary: Summary) -> None:
    def say(lines: Iterable[str], style: str, soft_wrap: bool = False) -> None:
        for line in lines:
            console.print(Text(printable(line), style), soft_wrap=soft_wrap)

    passed = all(verdict.passed for verdict in summary.gates)
    say([summary.model], "")
    say(summary.findings, "bold")
    say([summary.gate_count] if summary.gates else [], _STYLES["good" if passed else "bad"])
    say((f"Warning: {warning}" for warning in summary.warnings), "yellow")
    for number, part in enumerate(summary.text_parts()):
        if not isinstance(part, SummaryTable):
            _print_grids(console, part)
            continue
        if part.title:
            console.print(Text(f"\n{printable(part.title)}", style="bold"), end="")
        # With its grids, the usual report just fits a screen of 24 lines.
        _print_table(console, part, is_spaced=bool(number or part.title or not summary.grids))
    short = [*summary.short_legend, *summary.notes]
    say(short if summary.grids else ["", *summary.footnotes(brief=True)], "dim")
    say(summary.signatures, "dim", soft_wrap=True)


def _print_table(console: Console, table: SummaryTable, *, is_spaced: bool) -> None:
    fixed = [_left(table.heading, table.names, "")]
    subnames = _left(table.subheading, table.subnames, "dim")
    fixed += [subnames] if table.needs_subnames else []
    room = console.width - _width(fixed) + _GAP
    tasks = [
        block
        for _, columns in itertools.groupby(table.columns, key=lambda column: column.task)
        for block in _task_blocks(list(columns), room)
    ]
    if not table.needs_subnames and any(table.subnames) and _width([subnames, *tasks]) <= room:
        fixed.append(subnames)
    while tasks:
        blocks = next(_pack(tasks, room))
        lines = _beside([*fixed, *blocks])
        tasks = tasks[len(blocks) :]
        if len(set(table.names)) == len(table.names):  # Unique names need no subnames below.
            fixed, room = fixed[:1], room + _width(fixed[1:])
        lines.insert(2, Text("─" * lines[1].cell_len, style="dim"))
        console.print(Text("\n").join([Text()] * is_spaced + lines), overflow="fold")
        is_spaced = True


def _print_grids(console: Console, grids: Sequence[RiskGrid]) -> None:
    """A rule's tasks stand side by side, as far as they fit."""
    for _, of_rule in itertools.groupby(grids, key=lambda grid: grid.rule):
        for blocks in _pack(list(map(_grid_block, of_rule)), console.width + _GAP):
            console.print(Text("\n").join([Text(), *_beside(blocks)]), overflow="fold")


def _beside(blocks: list[Lines]) -> Lines:
    return [Text(" " * _GAP).join(cells) for cells in zip(*blocks, strict=True)]


def _width(blocks: list[Lines]) -> int:
    return sum(_GAP + block[0].cell_len for block in blocks)


def _left(title: str, names: list[str], style: str) -> Lines:
    lines = [Text(), Text(title, style="bold"), *(Text(printable(n), style=style) for n in names)]
    width = max(line.cell_len for line in lines)
    return [Text.assemble(line, " " * (width - line.cell_len)) for line in lines]


def _right(lines: list[Text], width: int) -> Lines:
    return [Text.assemble(" " * (width - line.cell_len), line) for line in lines]


def _task_blocks(columns: list[SummaryColumn], room: int) -> Iterator[Lines]:
    """One task's metrics under its name, in as many blocks as the width demands."""
    cells = []
    for column in columns:
        after = max(len(cell.brief) for cell in column.cells)
        marks = max(len(cell.mark) for cell in column.cells)
        lines = [Text(column.metric.title + column.metric.arrow + " " * marks, style="bold")]
        lines += [
            Text.assemble(
                (cell.text, _STYLES[cell.tone]),
                (cell.brief.ljust(after), "dim"),
                cell.mark.ljust(marks),
            )
            for cell in column.cells
        ]
        cells.append(_right(lines, max(line.cell_len for line in lines)))
    title = printable(columns[0].task)
    for together in _pack(cells, room - 1):
        rows = _beside(together)
        width = max(rows[0].cell_len, min(cell_len(title), room - _GAP - 1))
        heading = Text(title, style="bold cyan")
        heading.truncate(width, overflow="ellipsis")
        heading.align("center", width)
        yield _right([heading, *rows], width + 1)


def _grid_block(grid: RiskGrid) -> Lines:
    size, width = len(grid.rows), max(4, *(len(cell.text) for row in grid.rows for cell in row))
    span = size * (width + 1) - 1

    def part(cells: list[Cell]) -> Text:
        return Text(" ").join(Text(cell.text.rjust(width), _STYLES[cell.tone]) for cell in cells)

    title = Text(printable(grid.title), style="bold cyan")
    title.truncate(_GRID_WIDTH, overflow="ellipsis")
    lines = [title, Text(f"{'Bayes':>{width + 2}}  {'Excess':^{span}}  {'Total':^{span}}", "bold")]
    for index, (bayes, *others) in enumerate(grid.rows, 1):
        parts = Text("  ").join(map(part, ([bayes], others[:size], others[size:])))
        lines.append(Text.assemble((f"{index} ", "dim"), parts))
    most = max(_GRID_WIDTH, lines[-1].cell_len) + 1
    return [Text.assemble(line, " " * (most - line.cell_len)) for line in lines]


def _pack(blocks: list[Lines], room: int) -> Iterator[list[Lines]]:
    together: list[Lines] = []
    for block in blocks:
        if together and _width([*together, block]) > room:
            yield together
            together = []
        together.append(block)
    if together:
        yield together
