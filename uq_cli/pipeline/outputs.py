"""The files that a report or comparison goes to."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from uq_cli.options import PathLike
from uq_cli.pipeline.figures import Figures, Models
from uq_cli.pipeline.sets import ModelSets, ScoreColumns
from uq_cli.report.base import Record
from uq_cli.report.figures import needed_measures
from uq_cli.report.render import SUFFIXES
from uq_cli.store.write.atomic import check_output, replacing

_PAGE = ".html"


class Destinations:
    def __init__(
        self, out: PathLike | Sequence[PathLike] | None, metrics: list[str], figures: Figures
    ) -> None:
        self._paths = [
            Path(p) for p in ([out] if isinstance(out, str | os.PathLike) else out or ())
        ]
        self._metrics, self._figures = metrics, figures
        self._has_page = any(path.suffix.lower() == _PAGE for path in self._paths)
        self._has_figures = self._has_page or figures.folder is not None

    def check(self, models: Sequence[ModelSets]) -> None:
        inputs = [path for model in models for path in model.paths]
        for path in self._paths:
            check_output(path, [_PAGE, *SUFFIXES], inputs)
        self._figures.check(models, wanted=self._has_figures)

    def needs(self, model: ModelSets) -> ScoreColumns:
        """The extra columns that the figures need."""
        names = needed_measures(model.id.header) if self._has_figures else []
        return model.columns_named(names) if names else {}

    def write(self, record: Record, models: Models) -> None:
        page, files = "", dict[Path, bytes]()
        if self._has_figures:
            page, files = self._figures.draw(record, models, self._metrics, page=self._has_page)
        for path in self._paths:
            suffix = path.suffix.lower()
            text = page if suffix == _PAGE else record.render(SUFFIXES[suffix], self._metrics)
            files[path] = text.encode(errors="backslashreplace")
        with self._figures.folder_made(), ExitStack() as written:  # All files or none.
            for path, content in files.items():
                written.enter_context(replacing(path)).write_bytes(content)
