"""Results of the transformers classification pipelines: the top class, the top k, or all."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from uq_cli.backend import HostArray
from uq_cli.options import ReadOptions
from uq_cli.spec import UqError, refuse
from uq_cli.store.files.file import PIECE, pieces
from uq_cli.store.files.records import Lines, Records
from uq_cli.store.files.scratch import Appended
from uq_cli.store.logs.censoring import ROUNDING, censored_note, completed
from uq_cli.store.logs.log import Log
from uq_cli.text import listed

FORMAT = "transformers pipeline results"


class _Prediction(msgspec.Struct, gc=False):
    """One class and its score, or all those of the zero-shot pipeline."""

    label: Any = None
    score: float | None = None
    labels: list[str] | None = None
    scores: list[float] = []


def recognises(record: Any) -> bool:
    while isinstance(record, list) and record:
        record = record[0]
    if not isinstance(record, dict):
        return False
    if isinstance(labels := record.get("labels"), list) and labels:
        return isinstance(labels[0], str) and isinstance(record.get("scores"), list)
    # With other fields it is a table, whose `label` may as well be the truth.
    return record.keys() == {"label", "score"} and isinstance(record["label"], str)


def read(log: Log, options: ReadOptions) -> None:
    records = log.records
    if not records.is_json_lines:
        records.open_lists = False
        records.open_lists = not _starts_with_one_result(records)
    # Every row's classes and scores, end to end. Classes are numbered as they are met.
    numbers = {name: number for number, name in enumerate(options.class_names or ())}
    classes, scores, sizes = Appended(log.scratch), Appended(log.scratch), []
    are_probs = options.kind != "logits"
    for lines, names, values in _results(records):
        if are_probs:
            _check_probabilities(records, lines, values, options)
        found = [numbers.setdefault(name, len(numbers)) for row in names for name in row]
        if options.class_names and len(numbers) > len(options.class_names):
            stranger = list(numbers)[len(options.class_names)]
            raise records.error(
                next(line for line, row in zip(lines, names, strict=True) if stranger in row),
                f"has the class '{stranger}', which is not among {listed(options.class_names)}. "
                "Give --class-names every class, spelt as the pipeline spells it.",
            )
        classes.add(np.array(found))
        scores.add(np.array([value for row in values for value in row]))
        sizes.append(np.array(list(map(len, names))))
    counts = np.concatenate(sizes)
    if counts.max() == 1:
        seen = np.array(list(numbers))
        log.arrays["prediction"] = Appended(log.scratch, (seen[piece] for piece in pieces(classes)))
        log.arrays["confidence"] = scores
        if options.class_names:
            log.put("class_names", options.class_names)
        return
    ordered = list(options.class_names or _in_order(list(numbers)))
    log.put("class_names", ordered)
    if not options.class_names:
        log.note(
            f"the classes are numbered in sorted order ({listed(ordered, 4)}). "
            "--class-names gives another order."
        )
    places = {name: place for place, name in enumerate(ordered)}
    rows = _spread(classes, scores, counts, np.array([places[name] for name in numbers]), ordered)
    if are_probs and not options.multilabel:
        _add_completed(log, rows)
        return
    if (short := np.flatnonzero(counts < len(ordered))).size:
        raise log.error(
            int(short[0]),
            f"lists {counts[short[0]]} of the {len(ordered):,} classes. Logits and sigmoids cannot "
            "be completed: call the pipeline with top_k=None.",
        )
    log.arrays["probs" if are_probs else "logits"] = Appended(log.scratch, rows)


def _starts_with_one_result(records: Records) -> bool:
    """Whether a file's first list is one input's classes, and not one top class per input."""
    try:
        items = next(records.first())
    except UqError:  # Too long for one result, or damaged, which is reported when it is read.
        return False
    if not all(isinstance(item, dict) and item.keys() == {"label", "score"} for item in items):
        return False
    is_distinct = len({str(item["label"]) for item in items}) == len(items)
    total = sum(item["score"] for item in items if isinstance(item["score"], float))
    return is_distinct and total <= 1 + ROUNDING


def _results(records: Records) -> Iterator[tuple[Lines, list[list[str]], list[list[float]]]]:
    """Batches of rows, each with its class names and their scores."""
    shape: Any = _Prediction | list[_Prediction | list[_Prediction]]
    for lines, batch in records.batches(shape):
        names, values = [], []
        labels: list[Any]
        scores: list[Any]
        for line, result in zip(lines, batch, strict=True):
            while isinstance(result, list) and len(result) == 1:  # From a call on one input.
                result = result[0]
            if isinstance(result, _Prediction) and result.labels is not None:
                labels, scores = result.labels, result.scores
            else:
                pairs = result if isinstance(result, list) else [result]
                labels = [getattr(pair, "label", None) for pair in pairs]
                scores = [getattr(pair, "score", None) for pair in pairs]
            is_whole = None not in scores and all(isinstance(name, str) for name in labels)
            if not (is_whole and 0 < len(scores) == len(labels)):
                raise records.error(
                    line,
                    "does not hold one score for each of its labels. Save the pipeline's result "
                    "for one input per line.",
                )
            names.append(labels if len(set(labels)) == len(labels) else _told_apart(labels))
            values.append(scores)
        yield lines, names, values


def _told_apart(labels: list[str]) -> list[str]:
    """Two classes may have one name, as ImageNet's cranes do. The second is 'crane (2)'."""
    earlier = (labels[:place].count(name) for place, name in enumerate(labels))
    return [f"{name} ({n + 1})" if n else name for name, n in zip(labels, earlier, strict=True)]


def _check_probabilities(
    records: Records, lines: Lines, values: list[list[float]], options: ReadOptions
) -> None:
    for line, row in zip(lines, values, strict=True):
        if not (min(row) >= 0 and max(row) <= 1 and sum(row) > 0):
            raise records.error(
                line,
                "has scores that are not probabilities. If the pipeline ran with "
                'function_to_apply="none", give --kind logits.',
            )
        if sum(row) > 1 + ROUNDING and not options.multilabel:
            raise records.error(
                line,
                f"has scores that sum to {sum(row):.3g}, so each class was judged alone. Give "
                "--multilabel, or run the pipeline with a softmax (multi_label=False).",
            )


def _in_order(names: list[str]) -> list[str]:
    """A model with no names calls class n LABEL_n, and a top k may never list some of them."""
    if all(re.fullmatch(r"LABEL_(0|[1-9]\d{0,4})", name) for name in names):
        last = max(int(name.removeprefix("LABEL_")) for name in names)
        return [f"LABEL_{number}" for number in range(last + 1)]
    return sorted(names)


def _spread(
    classes: Appended, scores: Appended, counts: HostArray, places: HostArray, names: Sequence[str]
) -> Iterator[HostArray]:
    """Pieces shaped (rows, classes), with NaN for a class that a row does not list."""
    step, done = max(1, PIECE // len(names)), 0
    for start in range(0, len(counts), step):
        sizes = counts[start : start + step]
        span = slice(done, done := done + int(sizes.sum()))
        rows = np.full((len(sizes), len(names)), np.nan)
        rows[np.repeat(np.arange(len(sizes)), sizes), places[classes[span]]] = scores[span]
        yield rows


def _add_completed(log: Log, parts: Iterator[HostArray]) -> None:
    done = censored = 0
    short: tuple[int, float] | None = None
    for rows in parts:
        unlisted, mass = np.isnan(rows), np.nansum(rows, axis=1)
        log.add("probs", completed(rows, unlisted, np.nanmin(rows, axis=1), mass))
        is_censored = unlisted.any(axis=1)
        if not short and (found := np.flatnonzero(~is_censored & (mass < 1 - ROUNDING))).size:
            short = done + int(found[0]), mass[found[0]]
        done, censored = done + len(rows), censored + int(is_censored.sum())
    if censored:
        log.note(censored_note(censored, done, "top_k"))
    if short:
        refuse(
            "top-classes",
            f"{log.name}: {log.row_name(short[0])} lists every known class, but its scores sum to "
            f"{short[1]:.3g}. If each class was judged alone, give --multilabel. If the model has "
            "more classes, name them all with --class-names.",
        )
