"""Which samples get a simplex, and each one's figure."""

from collections.abc import Iterator, Sequence

import numpy as np

from uq_cli.backend import HostArray, widened
from uq_cli.report.figures import has_simplex
from uq_cli.report.figures.canvas import Plot, canvas
from uq_cli.report.figures.gallery import DETAILED, Gallery, PlotData
from uq_cli.report.figures.simplex import plot_simplex
from uq_cli.report.mistakes import place_of, worst_mistakes
from uq_cli.spec import MIXTURE
from uq_cli.store.source.source import Source


def simplices(gallery: Gallery) -> Iterator[Plot]:
    runs = [run for run in gallery.runs if has_simplex(run.sources[0].header)][:DETAILED]
    if not runs:
        return
    for index, row, remark in _choose(runs[0], gallery.samples):
        for run in runs:
            yield _simplex(run, index, row, remark)


def _choose(run: PlotData, samples: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int, str]]:
    """The given samples, or else each set's median sample and the worst mistake.

    Each comes as its set's index, its row in the file, and why it was chosen.
    """
    for index, sample in samples:
        yield index, _weakest(run.sources[index], sample), ""
    if samples:
        return
    for index, scored in enumerate(run.sets):
        header = scored.data.header
        scores = scored.scores[header.traits.ood_score][0]
        median = np.argsort(scores, kind="stable")[len(scores) // 2]
        row = scored.in_file(median if scored.starts is None else scored.starts[median])
        yield index, _weakest(run.sources[index], int(row) // header.rows_per_sample), " (typical)"
    for mistake in worst_mistakes(run.sets[0], run.sources[0], run.file_indexes(0), 1):
        yield 0, mistake.row, " (mistake)"


def _simplex(run: PlotData, index: int, row: int, remark: str) -> Plot:
    data, header = run.sets[index].data, run.sources[index].header
    names = run.sources[0].class_names
    sample, place = place_of(header, row)
    name = f"{data.name}/{run.file_indexes(index)[sample]}"
    name += (f", {place}" if place else "") + remark
    title = run.titled(name)
    axes = canvas(title if run.estimator.signature.temperature == 1 else f"{title}, before T")
    first, *others = _values(run.sources[index], sample)[row % header.rows_per_sample]
    plot_simplex(
        first + header.prior if header.kind == "evidence" else first,
        None if names is None else names.tolist(),
        q=others[0] if header.kind == MIXTURE else None,
        tau=others[1][0] if header.kind == MIXTURE else 0,
        ax=axes,
    )
    return Plot(("simplex", run.name, name), title, axes, run.estimator.groups > 1)


def _values(source: Source, sample: int) -> HostArray:
    """One sample's saved outputs, shaped (tokens or pixels, members, classes)."""
    return np.asarray(widened(source.block(0, sample, sample + 1).values), dtype=np.float64)


def _weakest(source: Source, sample: int) -> int:
    """The file's row for a sample: among tokens or pixels, the one with the least evidence."""
    first = sample * source.header.rows_per_sample
    strength = _values(source, sample)[:, 0].sum(axis=-1)
    if source.mask is not None:
        strength[~np.asarray(source.mask[first : first + len(strength)])] = np.inf
    return first + int(np.argmin(strength))
