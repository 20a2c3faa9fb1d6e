"""The files that a report goes to: one per format, a page, and a folder of figures."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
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
from uq_cli.report.mistakes import worst_mistakes
from uq_cli.report.options import ReportOptions
from uq_cli.report.render import SUFFIXES
from uq_cli.spec import UqError, doubts_so_far, unknown, writing
from uq_cli.store.write.atomic import check_output, replacing
from uq_cli.store.write.earlier import check_replaceable
from uq_cli.text import canonical, count, distinct_stems, listed, split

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
        """Gives the report as written: with the run's warnings, which name no absolute path."""
        shown = (_without_folders(warning, self._inputs) for warning in doubts_so_far().warnings)
        report = replace(report, warnings=tuple(shown), allowed=tuple(doubts_so_far().allowed))
        page, files = self._draw(report, models) if self._has_figures else ("", {})
        with ExitStack() as written:  # No file is renamed into place until all are written.
            if self._folder is not None:
                with writing(self._folder):
                    self._folder.mkdir(parents=True, exist_ok=True)
                for name, content in files.items():
                    written.enter_context(replacing(self._folder / name)).write_bytes(content)
            for path in dict.fromkeys(self._paths):
                form = SUFFIXES.get(path.suffix.lower())
                pieces = report.pieces(form, self._metrics) if form else [page]
                with written.enter_context(replacing(path)).open("wb") as file:
                    file.writelines(piece.encode(errors="backslashreplace") for piece in pieces)
        if self._folder is not None:
            self._monitor.note(f"wrote the figures to {self._folder}")
        return report

    def _draw(self, report: BaseReport, models: Models) -> tuple[str, dict[str, bytes]]:
        """The page, if it is asked for, and the files for the folder."""
        # Imported here, since matplotlib takes longer to load than a plain report takes to make.
        from uq_cli.report.figures.canvas import one_warning_for_missing_letters, styled, to_files
        from uq_cli.report.figures.gallery import Gallery, PlotData
        from uq_cli.report.figures.sections import sections_of
        from uq_cli.report.figures.windows import over_windows
        from uq_cli.report.render.page import to_page

        whole, summary = [r for r in report.table if not r.slice], report.summary(self._metrics)
        runs = []
        for name, (model, estimator) in models.items():
            results = [result for result in whole if result.run == name]
            runs.append(PlotData(name, estimator, model.sources, model.file_indexes, results))
        gallery = Gallery(summary, runs, self._samples) if runs else None
        formats = dict.fromkeys([*self._formats, "svg"] if self._has_page else self._formats)
        stems, saved, shown = [], [], []
        with styled(), one_warning_for_missing_letters(self._formats):
            sections = sections_of(gallery) if gallery else over_windows(report.table)
            for done, section in enumerate(sections, 1):
                images = []
                for plot in section.plots:
                    stems.append(_stem(plot.name))
                    saved.append(to_files(plot, formats))
                    images.append((plot.title, saved[-1].get("svg", b"")))
                shown += [(section.title, section.caption, images)] if images else []
                self._monitor.progress("figures", done, len(sections))
        files: dict[str, bytes] = {}
        for stem, each in zip(distinct_stems(stems, "-"), saved, strict=True):
            files |= {f"{stem}.{format}": each[format] for format in self._formats}
        if not self._has_page:
            return "", files
        mistakes = {
            run.name: worst_mistakes(run.sets[0], run.sources[0], run.file_indexes(0), _MISTAKES)
            for run in runs
        }
        return to_page(summary, shown, mistakes, gallery.notes() if gallery else []), files


def _without_folders(text: str, paths: Sequence[Path]) -> str:
    folders = {str(folder) for path in paths if path.is_absolute() for folder in path.parents[:-1]}
    for folder in sorted(folders, key=len, reverse=True):
        text = text.replace(folder + os.sep, "")
    return text


def _find_sample(text: str, model: ModelSets) -> tuple[int, int]:
    """The index of a sample's set among the model's sets, and its index in that set."""
    if not (match := re.fullmatch(r"(?:(.+)/)?([0-9]{1,18})", text.strip(), re.DOTALL)):
        raise UqError(f"--sample '{text}' is not [SET/]INDEX. Write it as in --sample svhn/12.")
    name, in_file = match[1] or model.names[0], int(match[2])
    if name not in model.names:
        raise UqError(f"--sample '{text}': {unknown('set', name, model.names)}")
    source = model.sources[place := model.names.index(name)]
    indexes, rows = model.file_indexes(place), source.header.rows_per_sample
    if in_file not in indexes:
        raise UqError(
            f"--sample '{text}': {name} has {count(len(indexes), 'sample')}, which are numbered "
            f"as in their file: {listed(indexes.tolist(), 4, quote='')}."
        )
    index = int(indexes.searchsorted(in_file))
    if source.mask is not None and not np.any(source.mask[index * rows : (index + 1) * rows]):
        raise UqError(f"--sample '{text}': that sample is all padding. Choose another.")
    return place, index


def _stem(parts: Sequence[str]) -> str:
    """A name that any file system accepts."""
    words = (re.sub(r"[^\w]+", "-", part)[:24].strip("-") for part in parts)
    return "-".join(filter(None, words))
