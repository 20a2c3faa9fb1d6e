"""The formats by name, and a summary laid out as text in any of those for people."""

import io

from rich.console import Console

from uq_cli.report.render.latex import to_latex
from uq_cli.report.render.markup import to_junit, to_markdown
from uq_cli.report.render.terminal import print_summary
from uq_cli.report.summary import Summary
from uq_cli.spec import UqError, unknown
from uq_cli.text import canonical

SUFFIXES = {
    ".txt": "table",
    ".json": "json",
    ".csv": "csv",
    ".md": "md",
    ".tex": "latex",
    ".xml": "junit",
}
_SPELLINGS = {"markdown": "md", "tex": "latex", "xml": "junit"}


def choose_format(name: str) -> str:
    form = _SPELLINGS.get(canonical(name), canonical(name))
    if form == "html":
        raise UqError("a page is written only to a file. Use -o report.html (in Python, `out`).")
    if form not in SUFFIXES.values():
        raise unknown("format", name, SUFFIXES.values())
    return form


def render(summary: Summary, format: str) -> str:
    renderers = {"table": _to_table, "md": to_markdown, "latex": to_latex, "junit": to_junit}
    return renderers[format](summary)


def _to_table(summary: Summary) -> str:
    text = io.StringIO()
    print_summary(Console(file=text, width=80, force_terminal=False, force_jupyter=False), summary)
    return "".join(f"{line.rstrip()}\n" for line in text.getvalue().splitlines())
