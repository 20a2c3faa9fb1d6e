"""A model's most confident mistakes, which a page lists."""

from dataclasses import dataclass

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.report.scored_set import ScoredSet
from uq_cli.spec import NO_ANSWER, Header
from uq_cli.store.source.source import Source


@dataclass(frozen=True)
class Mistake:
    row: int  # Its index in the file.
    sample: str  # Its sample's id or index, and then its token or pixel.
    label: str
    prediction: str
    confidence: float
    chance: float  # The probability that the model gave to the label, or NaN for answers.


def worst_mistakes(
    scored: ScoredSet, source: Source, indexes: HostArray, most: int
) -> list[Mistake]:
    """Group 0's, the most confident first. They are tokens or pixels even if scores are reduced.

    `indexes` has the place in its file of each sample of `source`.
    """
    header, outcome, labels = scored.data.header, scored.outcome, scored.labels
    if labels is None or "confidence" not in outcome:
        return []
    prediction, confidence = scored.prediction[0], outcome["confidence"][0]
    rows = np.flatnonzero(scored.known & ~scored.is_right[0] & (prediction != NO_ANSWER))
    if "top_class" in outcome:  # It is the top class's, but costs may decide another.
        other = 1 - confidence if header.classes == 2 else np.nan
        confidence = np.where(outcome["top_class"][0] == prediction, confidence, other)
    losses = outcome.get("nll_of_most_voted", outcome.get("nll"))
    nll = np.full_like(confidence, np.nan) if losses is None else losses[0]
    # Confidences round to 1 long before the losses stop differing.
    rows = rows[np.lexsort((-nll[rows], -confidence[rows]))[:most]]

    def named(number: int) -> str:
        if not header.classes:  # Only right and wrong are known.
            return ""
        return str(number if source.class_names is None else source.class_names[number])

    found = []
    for row, in_file in zip(rows, scored.in_file(rows).tolist(), strict=True):
        sample, place = place_of(header, in_file)
        name = str(indexes[sample] if source.ids is None else source.ids[sample : sample + 1][0])
        name += f" ({place})" if place else ""
        chances = float(confidence[row]), float(np.exp(-nll[row]))
        found.append(Mistake(in_file, name, named(labels[row]), named(prediction[row]), *chances))
    return found


def place_of(header: Header, row: int) -> tuple[int, str]:
    """For a row of the file: its sample, and its token or pixel, as in 'h 3, w 7'."""
    sample, *within = np.unravel_index(row, (header.samples, *header.inner_shape))
    axes = zip(dict(header.inner), within, strict=True)
    return int(sample), ", ".join(f"{letter} {index}" for letter, index in axes)
