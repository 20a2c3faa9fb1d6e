"""The files that a report or comparison goes to."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from uq_cli.measures.selection import EVAL_DEFAULTS, Selection
from uq_cli.options import PathLike
from uq_cli.pipeline.figures import Drawings, Models
from uq_cli.pipeline.sets import ModelSets, ScoreColumns
from uq_cli.report.figures.needs import needed_measures
from uq_cli.report.formats import SUFFIXES, render
from uq_cli.report.record import Record
from uq_cli.store.write.atomic import check_output, replacing

_PAGE = ".html"


class Destinations:
    def __init__(
        self, out: PathLike | Sequence[PathLike] | None, metrics: list[str], drawings: Drawings
    ) -> None:
        self._paths = [
            Path(p) for p in ([out] if isinstance(out, str | os.PathLike) else out or ())
        ]
        self._metrics, self._drawings = metrics, drawings
        self._has_page = any(path.suffix.lower() == _PAGE for path in self._paths)
        self._has_figures = self._has_page or drawings.folder is not None

    def check(self, models: Sequence[ModelSets]) -> None:
        inputs = [path for model in models for path in model.paths]
        for path in self._paths:
            check_output(path, [_PAGE, *SUFFIXES], inputs)
        self._drawings.check(models, wanted=self._has_figures)

    def needs(self, model: ModelSets) -> ScoreColumns:
        """The columns to score for the figures' sake."""
        id = model.id
        names = needed_measures(id.header) if self._has_figures else []
        chosen = Selection(None, None, names, EVAL_DEFAULTS)
        return chosen.columns(id.name, id.header, ()) if names else {}

    def write(self, record: Record, models: Models) -> None:
        page, files = "", dict[Path, bytes]()
        if self._has_figures:
            page, files = self._drawings.draw(record, models, self._metrics, page=self._has_page)
        for path in self._paths:
            suffix = path.suffix.lower()
            text = page if suffix == _PAGE else render(record, SUFFIXES[suffix], self._metrics)
            files[path] = text.encode(errors="backslashreplace")
        with self._drawings.filling(), ExitStack() as written:  # None is renamed until all are.
            for path, content in files.items():
                written.enter_context(replacing(path)).write_bytes(content)
