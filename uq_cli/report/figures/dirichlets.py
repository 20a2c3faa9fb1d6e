"""Which samples get a simplex, and each one's figure."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from uq_cli.report.figures.plot_data import PlotData
from uq_cli.report.figures.simplex import plot_simplex
from uq_cli.spec import MIXTURE


@dataclass(frozen=True)
class Pick:
    index: int  # The index of its set. 0 is the ID set.
    row: int  # Its index in the file.
    why: str = ""  # Why it was chosen, unless the user did.


def choose(run: PlotData, samples: Sequence[tuple[int, int]]) -> list[Pick]:
    """The given (set, sample) pairs, or else each set's median sample and the worst mistake."""
    if samples:
        return [Pick(index, _weakest(run, index, sample)) for index, sample in samples]
    picks = []
    for index, scored in enumerate(run.sets):
        scores = scored.scores[scored.data.header.traits.ood_score][0]
        sample, _ = scored.place_of(np.argsort(scores, kind="stable")[len(scores) // 2])
        picks.append(Pick(index, _weakest(run, index, sample), "typical"))
    return picks + [Pick(0, mistake.row, "mistake") for mistake in run.mistakes(1)]


def describe(run: PlotData, pick: Pick) -> str:
    data = run.sets[pick.index].data
    header = data.header
    sample, *within = np.unravel_index(pick.row, (header.samples, *header.inner_shape))
    axes = "".join(f", {a} {i}" for a, i in zip(dict(header.inner), within, strict=True))
    return f"{data.name}/{sample}{axes}" + (f" ({pick.why})" if pick.why else "")


def plot_pick(title: str, run: PlotData, pick: Pick) -> Figure:
    header, names = run.sets[pick.index].data.header, run.estimator.id.class_names
    sample, within = divmod(pick.row, header.rows_per_sample)
    first, *others = run.values(pick.index, sample)[within]
    return plot_simplex(
        first + header.prior if header.kind == "evidence" else first,
        None if names is None else names.tolist(),
        q=others[0] if header.kind == MIXTURE else None,
        tau=others[1][0] if header.kind == MIXTURE else 0,
        title=title if run.estimator.signature.temperature == 1 else f"{title}, before T",
    )


def _weakest(run: PlotData, index: int, sample: int) -> int:
    """The file's row for a sample: among tokens or pixels, the one with the least evidence."""
    source = run.sources[index]
    first = sample * source.header.rows_per_sample
    if not source.header.inner:
        return first
    strength = run.values(index, sample)[:, 0].sum(axis=-1)
    if source.mask is not None:
        strength[~np.asarray(source.mask[first : first + len(strength)])] = np.inf
    return first + int(np.argmin(strength))
