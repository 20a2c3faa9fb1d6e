"""The sample logs of lm-evaluation-harness (`--log_samples`): which kind of task, which filter."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from typing import Any

import msgspec
import numpy as np

from uq_cli.options import ReadOptions
from uq_cli.spec import METADATA, SAVED, refuse
from uq_cli.store.files.file import pieces
from uq_cli.store.files.records import Lines
from uq_cli.store.files.scratch import Appended
from uq_cli.store.logs.log import Log
from uq_cli.store.logs.multiple_choice import Question, read_choices
from uq_cli.store.logs.replies import Replies
from uq_cli.store.logs.tokens import Reply, folded
from uq_cli.text import listed

FORMAT = "lm-evaluation-harness samples"
_METRICS = ("exact_match", "acc", "em")  # Those that say whether a reply was right.


class _Generation(msgspec.Struct, gc=False):
    doc_id: int
    resps: list[list[str]]
    filtered_resps: list[Any]
    doc: msgspec.Raw = msgspec.Raw()
    filter: str | None = None

    def repeats(self) -> list[str]:
        return self.resps[0] if self.resps and len(self.resps[0]) > 1 else []

    def filtered(self) -> str:
        found: Any = self.filtered_resps
        while isinstance(found, list):
            found = found[0] if found else ""
        return str(found)


def recognises(record: Any) -> bool:
    has_keys = isinstance(record, dict) and "doc_id" in record
    return has_keys and isinstance(record.get("filtered_resps"), list)


def read(log: Log, options: ReadOptions) -> None:
    first = next(log.records.first())
    results = first["filtered_resps"]
    is_scored = bool(results) and _is_likelihood(results[0])
    if is_scored and len(results) > 1:
        if "acc" not in first and "acc_norm" in first:
            options = replace(options, length_norm=True)
            log.note("its metric is `acc_norm`, so it is read as with --length-norm.")
        read_choices(log, _first_filter(log, Question), options)
    else:
        _read_answers(log, first, is_scored, options)
    if options.ids:
        log.arrays["ids"] = log.field(options.ids)


def _read_answers(log: Log, first: dict[str, Any], is_scored: bool, options: ReadOptions) -> None:
    metric = next((name for name in _METRICS if first.get(name) in (0, 1)), None)
    if not (metric or options.correct or options.class_names):
        raise log.error(
            0,
            f"has none of the metrics {listed(_METRICS)}, so nothing says whether its answer was "
            "right. Add exact_match to the task's metric_list, or name a field with --correct.",
        )
    if is_scored:  # One given continuation, as in LAMBADA.
        for _, questions in _first_filter(log, Question):
            values = [-question.filtered_resps[0].value for question in questions]
            log.add(f"{SAVED}sequence_nll", np.array(values))
    else:
        if not (options.answer_after or options.answer_field or options.class_names):
            _check_bare_answers(log)
        batches = _first_filter(log, _Generation)
        replies = ((lines, list(map(_replies, samples))) for lines, samples in batches)
        Replies(log, replies, options).write()
    if "class_names" in log.arrays:
        key, field = "labels", "target"
    else:
        key, field = "correct", options.correct or metric or ""
    if (column := log.get(METADATA + field)) is not None:
        # As text, since whole numbers under a standard key would be positions and never names.
        log.arrays[key] = Appended(log.scratch, (piece.astype("T") for piece in pieces(column)))


def _is_likelihood(result: Any) -> bool:
    """Whether it is a pair of a log-likelihood and 'is greedy'."""
    is_pair = isinstance(result, list) and len(result) == 2
    return is_pair and str(result[1]) in ("True", "False") and str(result[0])[:1] in "-0n"


def _replies(sample: _Generation) -> list[Reply]:
    """The samples of a task with `repeats`, or else the one reply after its filter."""
    return [Reply(text) for text in sample.repeats() or [sample.filtered()]]


def _check_bare_answers(log: Log) -> None:
    """The log keeps only one of the answers that a filter took out of repeated replies."""
    lines, samples = next(log.records.batches(_Generation))
    cut = [
        line
        for line, sample in zip(lines, samples, strict=True)
        if sample.repeats()
        and folded(sample.filtered().encode()) not in [folded(t.encode()) for t in sample.repeats()]
    ]
    if 2 * len(cut) > len(samples):
        refuse(
            "prose-replies",
            f"{log.name}: line {cut[0]:,} has replies that hold more than the answer which its "
            "filter found, so equal answers would not count as equal. Give the words just before "
            "the answer as --answer-after TEXT, or a JSON reply's field as --answer-field NAME.",
        )


def _first_filter(log: Log, shape: Any) -> Iterator[tuple[Lines, list[Any]]]:
    """The samples of the first filter, whose ids go into the log. Each filter repeats them all."""
    filters: dict[str, int] = {}
    numbers, all_ids = [], []
    seen: Counter[int] = Counter()
    for lines, samples in log.records.batches(shape):
        for sample in samples:
            if sample.filter is None:  # Earlier versions do not name it.
                seen[key := hash((sample.doc_id, bytes(sample.doc)))] += 1
                sample.filter = f"filter{seen[key]}"
        found = [filters.setdefault(sample.filter, len(filters)) for sample in samples]
        numbers.append(np.array(found, np.int32))
        all_ids.append(np.array([sample.doc_id for sample in samples]))
        if any(is_first := [number == 0 for number in found]):
            yield list(compress(lines, is_first)), list(compress(samples, is_first))
    which, ids = np.concatenate(numbers), np.concatenate(all_ids)
    log.put("ids", first_ids := ids[which == 0])
    if len(filters) > 1:
        log.is_row = which == 0
        for name, number in filters.items():
            if np.array_equal(ids[which == number], first_ids):
                log.other_rows[name] = which == number
        first, *others = filters
        log.note(
            f"it repeats each sample per filter, and the rows are those of '{first}'. "
            f"Name a field of another ({listed(others)}) as FILTER.FIELD, as in --correct "
            f"{others[0]}.exact_match."
        )
