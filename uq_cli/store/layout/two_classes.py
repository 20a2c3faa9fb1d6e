"""Tells the output of a model of two classes from the confidence in a prediction."""

import math
from dataclasses import dataclass, replace

import numpy as np

from uq_cli.spec import warn
from uq_cli.store.layout.coded import as_number, distinct
from uq_cli.store.layout.labels import mark
from uq_cli.store.reading import NamedArray, OutputArray, Reading

_ROWS_TRIED = 4096
_LEAST_ROWS = 20


@dataclass
class _Span:
    """The values of the rows with one prediction."""

    low: float = math.inf
    high: float = -math.inf
    rows: int = 0
    under_half: int = 0
    total: float = 0

    @property
    def mean(self) -> float:
        return self.total / self.rows


def _classes_in(labels: NamedArray, reading: Reading) -> set[str]:
    """Those of its first rows."""
    found, where = distinct(labels.head(_ROWS_TRIED))[0], reading.options.ood_where
    return {text for text in found if mark(text, reading) is None} - {"nan", where and where[1]}


def is_own_prediction(label: NamedArray, score: NamedArray, reading: Reading) -> bool:
    """Whether a column named `label` is the class to which `score` belongs.

    True labels beside P(class 1) have two classes, and that probability is often under a half.
    """
    if label.stored.size != label.shape[0] or score.stored.dtype.kind != "f":
        return False
    classes = _classes_in(label, reading)
    if len(classes) > 2:
        return True
    is_text = any(as_number(name) is None for name in classes)
    if not is_text and (len(classes) < 2 or label.shape[0] < _LEAST_ROWS):
        return False
    values = score.head(_ROWS_TRIED)
    if label.shape[0] > _ROWS_TRIED:  # They may be sorted.
        values = np.concatenate([values, score.stored[label.shape[0] - _ROWS_TRIED :]])
    return not ((values < 0.5) | (values > 1)).any()


def as_class_one(
    column: OutputArray, prediction: NamedArray, labels: NamedArray | None, reading: Reading
) -> tuple[OutputArray, list[str]] | None:
    """The column as a binary model's output, with notes, if it separates two predicted classes."""
    spans = _spans(column, prediction, reading)
    if not spans or _has_more_classes(set(spans), labels, reading):
        return None
    numbers = {name: as_number(name) for name in spans}
    pairs = [{0, 1}, {-1, 1}, *([{1, 2}] if reading.options.first_label else [])]
    is_text = None in numbers.values()
    if not is_text and not any(set(numbers.values()) <= pair for pair in pairs):
        if len(spans) == 2:
            _warn_if_seldom_sure(column, spans)
        return None
    if (column.titles.positive or "").casefold() in {"0", "1", *map(str.casefold, spans)}:
        return column, []
    lowest, highest = min(s.low for s in spans.values()), max(s.high for s in spans.values())
    is_probability = lowest >= 0 and highest <= 1
    if not is_probability and not lowest < 0 < highest:
        return None
    middle = 0.5 if is_probability else 0
    if len(spans) == 1:
        fits = lowest >= middle if 1 in numbers.values() else lowest < middle
        return (column, []) if fits and not is_text else None
    (negative, below), (positive, above) = sorted(spans.items(), key=lambda item: item[1].mean)
    rows = below.rows + above.rows
    if below.high > above.low or below.low == above.high:
        _warn_if_seldom_sure(column, spans)
        return None
    # A confidence in one of two classes is at least a half, and few rows may be apart by chance.
    if lowest >= middle and math.comb(rows, min(below.rows, above.rows, 10)) < 1000:
        return None
    titles = column.titles
    if is_text:
        titles = replace(titles, names=[negative, positive], positive=positive)
    elif (numbers[positive] or 0) < (numbers[negative] or 0):
        titles = replace(titles, positive="0")
    notes = []
    if not below.high <= middle <= above.low:
        notes.append(
            f"'{prediction.key}' changes where '{column.key}' is between {below.high:.4g} and "
            f"{above.low:.4g}, but uq predicts at {middle:g}"
        )
    return replace(column, titles=titles), notes


def _warn_if_seldom_sure(column: OutputArray, spans: dict[str, _Span]) -> None:
    """A model is seldom under half sure of the likelier of two classes, though it may say so."""
    below, rows = min(spans.values(), key=lambda s: s.mean), sum(s.rows for s in spans.values())
    is_probability = all(span.low >= 0 and span.high <= 1 for span in spans.values())
    share = 0.5 if "conf" in column.key.lower() else 0.1
    if is_probability and rows >= _LEAST_ROWS and below.under_half > share * below.rows:
        warn(
            f"{column} is read as a confidence in one of two classes, but is often under 0.5. "
            f"Give --confidence {column.key} to confirm it, or --key {column.key} if it is the "
            "probability of one class."
        )


def _spans(column: NamedArray, prediction: NamedArray, reading: Reading) -> dict[str, _Span]:
    """By predicted class. Empty if there are more than two."""
    spans: dict[str, _Span] = {}
    if prediction.stored.shape[:1] != column.stored.shape[:1]:
        return spans
    done = 0
    for piece in prediction.rows(column.stored.shape[:1], reading):
        with column.container.reading():
            values = column.stored[done : done + len(piece)].ravel()
        done += len(piece)
        classes, places = distinct(piece)
        if len({*spans, *classes} - {"", "nan"}) > 2:
            return {}
        for place, name in enumerate(classes):
            own = values[(places == place) & ~np.isnan(values)]
            if name not in ("", "nan") and own.size:
                span = spans.setdefault(name, _Span())
                span.low, span.high = min(span.low, own.min()), max(span.high, own.max())
                span.rows, span.total = span.rows + len(own), span.total + float(own.sum())
                span.under_half += int(np.count_nonzero(own < 0.5))
    return spans


def _has_more_classes(predicted: set[str], labels: NamedArray | None, reading: Reading) -> bool:
    options = reading.options
    if options.class_names:
        return len(options.class_names) > 2
    if labels is None or options.ood_where or not labels.shape:
        return False
    found = _classes_in(labels, reading)
    return len(found) > 2 or (len(predicted) == 1 and len(found - predicted) > 1)
