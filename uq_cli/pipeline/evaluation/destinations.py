"""The files that a report goes to: one per format, a page, and a folder of figures."""

import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np

from uq_cli.measures.registry import Measure
from uq_cli.options import PathLike
from uq_cli.pipeline.evaluation.model_sets import ModelSets
from uq_cli.report.base import BaseReport
from uq_cli.report.estimator import Estimator
from uq_cli.report.figures import FORMATS, has_simplex, needed_measures
from uq_cli.report.options import ReportOptions
from uq_cli.report.render import SUFFIXES
from uq_cli.spec import UqError, unknown, warn, writing
from uq_cli.store.write.atomic import check_output, replacing
from uq_cli.store.write.earlier import check_replaceable
from uq_cli.text import canonical, count, distinct_stems, split

Paths: TypeAlias = PathLike | Sequence[PathLike] | None
Models: TypeAlias = Mapping[str, tuple[ModelSets, Estimator]]  # By the name of the run, or "".
AnyReport = TypeVar("AnyReport", bound=BaseReport)

_PAGE = ".html"
_MOST_SAMPLES = 24
_MISTAKES = 10  # How many a page lists per run.


class Destinations:
    def __init__(self, out: Paths, metrics: list[str], options: ReportOptions) -> None:
        self._paths = list(map(Path, [out] if isinstance(out, str | os.PathLike) else out or ()))
        self._metrics, self._monitor = metrics, options.scoring.monitor
        self._overwrite = options.scoring.overwrite
        self._folder = None if options.plots is None else Path(options.plots)
        self._has_page = any(path.suffix.lower() == _PAGE for path in self._paths)
        self._has_figures = self._has_page or self._folder is not None
        formats = list(dict.fromkeys(map(canonical, split(options.plot_format))))
        for format in formats:
            if format not in FORMATS:
                raise unknown("plot format", format, FORMATS)
        if formats and self._folder is None:
            raise UqError("--plot-format is for saved figures. Add --plots DIR, or leave it out.")
        self._formats = [] if self._folder is None else formats or [FORMATS[0]]
        self._typed = [] if options.sample is None else list(map(str, np.ravel(options.sample)))
        self._samples: list[tuple[int, int]] = []
        self._inputs: list[Path] = []

    def check(self, models: Sequence[ModelSets], other_inputs: Sequence[Path] = ()) -> None:
        """Refuse what cannot be drawn or saved, before the work is done."""
        self._inputs = [*other_inputs, *(path for model in models for path in model.paths)]
        for path in self._paths:
            check_output(path, [_PAGE, *SUFFIXES], self._inputs)
            check_replaceable(path, "a report", self._overwrite)
        if self._folder is not None:
            with writing(self._folder):
                found = next(p for p in (self._folder, *self._folder.parents) if p.exists())
            if not found.is_dir():
                raise UqError(f"{found}: this is not a folder. Give --plots another name.")
        if not self._typed:
            return
        if not self._has_figures:
            raise UqError("--sample chooses figures. Add -o report.html or --plots DIR.")
        if not any(has_simplex(model.id.header) for model in models):
            raise UqError(
                f"{models[0].id.name}: --sample draws a Dirichlet over three or more classes, "
                f"but this holds {models[0].id.header}. Leave it out."
            )
        if len(self._typed) > _MOST_SAMPLES:
            raise UqError(
                f"--sample is given {len(self._typed)} times. Give up to {_MOST_SAMPLES}."
            )
        self._samples = list(dict.fromkeys(_find_sample(text, models[0]) for text in self._typed))

    def needs(self, model: ModelSets) -> dict[str, Measure]:
        """The extra columns that the figures need."""
        names = needed_measures(model.id.header) if self._has_figures else []
        return model.columns_named(names) if names else {}

    def write(self, report: AnyReport, models: Models) -> AnyReport:
        """Gives the report as it was written: its warnings name no input by an absolute path."""
        shown = (_without_folders(warning, self._inputs) for warning in report.warnings)
        report = replace(report, warnings=tuple(shown))
        page, files = self._draw(report, models) if self._has_figures else ("", {})
        if self._folder is not None:
            with writing(self._folder):
                self._folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as written:  # No file is renamed into place until all are written.
            for path, content in files.items():
                written.enter_context(replacing(path)).write_bytes(content)
            for path in dict.fromkeys(self._paths):
                form = SUFFIXES.get(path.suffix.lower())
                pieces = report.pieces(form, self._metrics) if form else [page]
                with written.enter_context(replacing(path)).open("wb") as file:
                    file.writelines(piece.encode(errors="backslashreplace") for piece in pieces)
        if self._folder is not None:
            self._monitor.note(f"wrote the figures to {self._folder}")
        return report

    def _draw(self, report: BaseReport, models: Models) -> tuple[str, dict[Path, bytes]]:
        """The page, if it is asked for, and the files for the folder."""
        # Imported here, since matplotlib takes longer to load than a plain report takes to make.
        from uq_cli.report.figures.canvas import stamp, styled, to_bytes
        from uq_cli.report.figures.gallery import Gallery
        from uq_cli.report.figures.plot_data import PlotData
        from uq_cli.report.figures.windows import over_windows
        from uq_cli.report.render.page import to_page

        whole = [result for result in report.table if not result.slice]
        runs = [
            PlotData(name, estimator, model.sources, [r for r in whole if r.run == name])
            for name, (model, estimator) in models.items()
        ]
        summary = report.summary(self._metrics)
        if runs:
            gallery = Gallery(summary, runs)
            sections, notes = gallery.sections(self._samples), gallery.notes()
        else:
            sections, notes = over_windows(report.table), []
        plots = [plot for _, _, plots in sections for plot in plots]
        formats = dict.fromkeys([*self._formats, "svg"] if self._has_page else self._formats)
        stems = distinct_stems((_stem(plot.name) for plot in plots), "-")
        images, files = [], dict[Path, bytes]()
        with styled(), _one_warning_for_missing_letters(self._formats):
            for done, (plot, stem) in enumerate(zip(plots, stems, strict=True), 1):
                figure = plot.draw(plot.title)
                if any(run.estimator.groups > 1 for run in plot.runs):
                    stamp(figure, "group 0")
                saved = {format: to_bytes(figure, format) for format in formats}
                images.append((plot.title, saved.get("svg", b"")))
                if self._folder is not None:
                    files |= {self._folder / f"{stem}.{f}": saved[f] for f in self._formats}
                self._monitor.progress("figures", done, len(plots))
        if not self._has_page:
            return "", files
        remaining = iter(images)
        shown = [
            (title, caption, [next(remaining) for _ in some]) for title, caption, some in sections
        ]
        mistakes = {run.name: run.mistakes(_MISTAKES) for run in runs}
        return to_page(summary, shown, mistakes, notes), files


def _without_folders(text: str, paths: Sequence[Path]) -> str:
    folders = {str(folder) for path in paths if path.is_absolute() for folder in path.parents[:-1]}
    for folder in sorted(folders, key=len, reverse=True):
        text = text.replace(folder + os.sep, "")
    return text


def _find_sample(text: str, model: ModelSets) -> tuple[int, int]:
    """The index of a sample's set among the model's sets, and its index in that set."""
    if not (match := re.fullmatch(r"(?:(.+)/)?([0-9]{1,18})", text.strip(), re.DOTALL)):
        raise UqError(f"--sample '{text}' is not [SET/]INDEX. Write it as in --sample svhn/12.")
    name, index = match[1] or model.names[0], int(match[2])
    if name not in model.names:
        raise UqError(f"--sample '{text}': {unknown('set', name, model.names)}")
    source = model.sources[place := model.names.index(name)]
    samples, rows = source.header.samples, source.header.rows_per_sample
    if index >= samples:
        raise UqError(f"--sample '{text}': {name} has {count(samples, 'sample')}, counted from 0.")
    if source.mask is not None and not np.any(source.mask[index * rows : (index + 1) * rows]):
        raise UqError(f"--sample '{text}': that sample is all padding. Choose another.")
    return place, index


def _stem(parts: Sequence[str]) -> str:
    """A name that any file system accepts."""
    words = (re.sub(r"[^\w]+", "-", part)[:24].strip("-") for part in parts)
    return "-".join(filter(None, words))


@contextmanager
def _one_warning_for_missing_letters(formats: Sequence[str]) -> Iterator[None]:
    """matplotlib warns once per letter. An SVG needs no warning: it uses the viewer's fonts."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph .* missing")
        yield
    others = [found for found in caught if not str(found.message).startswith("Glyph ")]
    for found in others:
        warnings.warn(found.message, found.category, stacklevel=1)
    if len(others) < len(caught) and set(formats) - {"svg"}:
        warn("the figures' font lacks some letters of your names. --plot-format svg shows them.")
