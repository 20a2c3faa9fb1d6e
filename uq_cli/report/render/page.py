"""A summary and its figures as one HTML page, which needs no other file and no network."""

import base64
import hashlib
import itertools
import math
from collections.abc import Mapping, Sequence
from importlib import resources

import jinja2

from uq_cli.report.mistakes import Mistake
from uq_cli.report.summary import Summary
from uq_cli.text import printable

_IMAGE_BYTES = 1_800_000  # Base64 adds a third, and the tables need room: a page stays under 3 MB.
_MOST_ROWS = 500  # Of a table of slices, and of the list of gates.


def to_page(
    summary: Summary,
    sections: Sequence[tuple[str, str, Sequence[tuple[str, bytes]]]],
    mistakes: Mapping[str, Sequence[Mistake]],
    notes: Sequence[str],
) -> str:
    """A section is a title, a caption, and each figure's title and SVG. `mistakes` is by run."""
    folder = resources.files("uq_cli.report.render") / "templates"
    template, style, script = (
        (folder / f"page.{suffix}").read_text("utf-8") for suffix in ("html", "css", "js")
    )
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"text": printable, "chance": _chance}
    images = [svg for *_, figures in sections for _, svg in figures]
    smallest = sorted(range(len(images)), key=lambda n: len(images[n]))
    totals = itertools.accumulate(len(images[n]) for n in smallest)
    kept = {n for n, total in zip(smallest, totals, strict=True) if total <= _IMAGE_BYTES}
    sources = (base64.b64encode(svg).decode() if n in kept else "" for n, svg in enumerate(images))
    return environment.from_string(template).render(
        summary=summary,
        tables=[table.shortened(_MOST_ROWS, _MOST_ROWS) for table in summary.tables],
        most_rows=_MOST_ROWS,
        sections=[(*text, [(title, next(sources)) for title, _ in f]) for *text, f in sections],
        mistakes=[(run, found) for run, found in mistakes.items() if found],
        notes=notes,
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _chance(value: float) -> str:
    """In percent, never rounded to exactly 0 or 100."""
    if math.isnan(value):
        return ""
    if 0 < value < 1e-5 or 1 - 1e-5 < value < 1:
        return "< 0.001%" if value < 0.5 else "> 99.999%"
    return f"{100 * value:.3f}%"
