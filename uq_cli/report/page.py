"""A report or comparison as one HTML page, which needs no other file and no network."""

import base64
import hashlib
import itertools
from collections.abc import Sequence
from importlib import resources

import jinja2

from uq_cli.report.figures.gallery import DETAILED, DRAWN, Section
from uq_cli.report.figures.subject import Subject
from uq_cli.report.tables import Summary
from uq_cli.text import printable

_MISTAKES = 10
_IMAGE_BYTES = 1_800_000  # Base64 adds a third, and the tables need room: a page stays under 3 MB.


def to_page(
    summary: Summary,
    subjects: Sequence[Subject],
    sections: Sequence[Section],
    images: Sequence[bytes],
) -> str:
    """`images` are the SVGs of the sections' plots, in order."""
    folder = resources.files("uq_cli.report") / "templates"
    template, style, script = (
        (folder / f"page.{suffix}").read_text("utf-8") for suffix in ("html", "css", "js")
    )
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"text": printable, "chance": _chance}
    smallest = sorted(range(len(images)), key=lambda n: len(images[n]))
    totals = itertools.accumulate(len(images[n]) for n in smallest)
    kept = {n for n, total in zip(smallest, totals, strict=True) if total <= _IMAGE_BYTES}
    sources = (base64.b64encode(svg).decode() * (n in kept) for n, svg in enumerate(images))
    return environment.from_string(template).render(
        summary=summary,
        subjects=subjects,
        sections=[(s, [(plot.title, next(sources)) for plot in s.plots]) for s in sections],
        mistakes=[(s.name, found) for s in subjects if (found := s.mistakes(_MISTAKES))],
        detailed=DETAILED,
        drawn=DRAWN,
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _chance(value: float) -> str:
    """In percent, without rounding a doubt away."""
    if 0 < value < 1e-5 or 1 - 1e-5 < value < 1:
        return "< 0.001%" if value < 0.5 else "> 99.999%"
    return f"{100 * value:.3f}%"
