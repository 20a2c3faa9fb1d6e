"""lm-evaluation-harness's multiple-choice tasks, whose log-likelihoods are logits."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from uq_cli.backend import HostArray, logsumexp
from uq_cli.options import ReadOptions
from uq_cli.spec import SAVED, refuse
from uq_cli.store.files.file import PIECE
from uq_cli.store.files.records import Lines
from uq_cli.store.files.scratch import Appended
from uq_cli.store.logs.log import Log

_UNKNOWN = -1  # A target that names none of the choices.


class _Likelihood(msgspec.Struct, array_like=True, gc=False):
    value: float


class _Request(msgspec.Struct, gc=False):
    arg_1: str


class Question(msgspec.Struct, gc=False):
    doc_id: int
    filtered_resps: list[_Likelihood]
    doc: msgspec.Raw = msgspec.Raw()
    target: Any = None
    # Prompts and choices: by name, or in earlier versions as pairs, or in the first as one pair.
    arguments: dict[str, _Request] | list[Any] = []
    filter: str | None = None
    acc: float | None = None
    acc_norm: float | None = None
    acc_mutual_info: float | None = None

    def choices(self) -> list[str]:
        """Each choice's text, without the delimiter before it. Empty if the log lacks them."""
        if isinstance(self.arguments, dict):
            texts = [request.arg_1 for request in self.arguments.values()]
        else:
            texts = [str(pair[-1]) for pair in self.arguments if isinstance(pair, list) and pair]
        if len(texts) != len(self.filtered_resps):
            return []
        return [text[1:] if text[:1] == " " else text.lstrip("\n") for text in texts]


class _Fault(NamedTuple):
    line: int
    metric: str  # The one that disagrees. Empty if the target names no choice.


def read_choices(
    log: Log, batches: Iterable[tuple[Lines, list[Question]]], options: ReadOptions
) -> None:
    values, sizes = Appended(log.scratch), []  # Every question's log-likelihoods, end to end.
    # A target such as "2" may be a position or a choice's text. The log's own metric decides.
    labels: dict[Any, list[HostArray]] = {_by_position: [], _by_text: []}
    faults: list[_Fault] = []
    marks, shared = [], None  # `shared` is the choices, as long as every question has the same.
    for lines, questions in batches:
        for question in questions:
            if question.acc_mutual_info is not None:
                _drop_unconditional(question)
        logits, counts = _logits(log, lines, questions)
        answers = {"acc": logits.argmax(axis=1)}
        if options.length_norm:
            logits = logits / _lengths(log, lines, questions, logits.shape)
            answers["acc_norm"] = logits.argmax(axis=1)
        logged = {
            "acc": np.array([question.acc for question in questions], np.float64),
            "acc_norm": np.array([question.acc_norm for question in questions], np.float64),
        }
        for reading in list(labels):
            labels[reading].append(found := reading(questions, counts))
            if fault := _first_fault(lines, found, answers, logged):
                faults.append(fault)
                del labels[reading]
        values.add(logits[np.arange(logits.shape[1]) < counts[:, None]])
        sizes.append(counts)
        marks.append(logged["acc_norm" if options.length_norm else "acc"])
        shared = questions[0].choices() if shared is None else shared
        if shared and any(question.choices() != shared for question in questions):
            shared = []
    rows = _padded(values, np.concatenate(sizes))
    if labels and not options.correct:
        _write_logits(log, rows, np.concatenate(next(iter(labels.values()))), shared or [], options)
    elif options.labels is not None and not (options.correct or max(faults).metric):
        log.arrays["logits"] = Appended(log.scratch, rows)
    else:
        correct = np.concatenate(marks)
        if not options.correct:
            _explain(log, max(faults), correct, options)
            log.put("correct", correct == 1)
        _write_answers(log, rows)


def _drop_unconditional(question: Question) -> None:
    """acc_mutual_info scores each choice a second time, with no prompt."""
    half = len(question.filtered_resps) // 2
    del question.filtered_resps[half:]
    if isinstance(question.arguments, dict):
        question.arguments = dict(list(question.arguments.items())[:half])
    else:
        del question.arguments[half:]


def _spread(values: HostArray, counts: HostArray, width: int) -> HostArray:
    rows = np.full((len(counts), width), -np.inf)
    rows[np.arange(width) < counts[:, None]] = values
    return rows


def _logits(log: Log, lines: Lines, questions: list[Question]) -> tuple[HostArray, HostArray]:
    """(questions, most choices) with -inf for a missing choice, and how many each one has."""
    counts = np.array([len(question.filtered_resps) for question in questions])
    values = [result.value for question in questions for result in question.filtered_resps]
    logits = _spread(np.array(values), counts, max(1, counts.max()))
    if not (is_valid := np.isfinite(logits.max(axis=1))).all():
        raise log.records.error(
            lines[is_valid.argmin()],
            "has a log-likelihood that is NaN, or none that is finite. Run the task again in "
            "higher precision, such as dtype=float32.",
        )
    if (is_blank := ((logits == 0).sum(axis=1) == counts) & (counts > 1)).any():
        refuse(
            "blank-rows",
            f"{log.name}: line {lines[is_blank.argmax()]:,} has a log-likelihood of 0 for every "
            "choice, so no model scored it. Run the task again, with a model that returns "
            "log-probabilities.",
        )
    return logits, counts


def _lengths(
    log: Log, lines: Lines, questions: list[Question], shape: tuple[int, ...]
) -> HostArray:
    """Each choice's characters."""
    lengths = np.ones(shape)
    for row, question in enumerate(questions):
        choices = question.choices()
        if not (choices and all(choices)) or len(set(choices)) == 1 < len(choices):
            raise log.records.error(
                lines[row],
                "does not give each choice's text, whose characters `acc_norm` and --length-norm "
                "count. Leave that option out, and run the task with the metric `acc`.",
            )
        lengths[row, : len(choices)] = list(map(len, choices))
    return lengths


def _by_position(questions: list[Question], counts: HostArray) -> HostArray:
    positions = {str(position): position for position in range(counts.max())}
    found = np.array([positions.get(str(question.target), _UNKNOWN) for question in questions])
    return np.where(found < counts, found, _UNKNOWN)


def _by_text(questions: list[Question], counts: HostArray) -> HostArray:
    found = np.full(len(questions), _UNKNOWN)
    for row, question in enumerate(questions):
        choices, target = question.choices(), str(question.target)
        # Where every continuation is the same, as in WinoGrande, the prompts are what differs.
        for text in (target, target.removeprefix(" ")) if len(set(choices)) > 1 else ():
            if text in choices:
                found[row] = choices.index(text)
                break
    return found


def _first_fault(
    lines: Lines, labels: HostArray, answers: dict[str, HostArray], logged: dict[str, HostArray]
) -> _Fault | None:
    faulty = {"": labels == _UNKNOWN}
    for metric, answer in answers.items():
        disagrees = (logged[metric] != (answer == labels)) & ~np.isnan(logged[metric])
        faulty[metric] = disagrees & ~faulty[""]
    faults = (_Fault(lines[rows.argmax()], metric) for metric, rows in faulty.items() if rows.any())
    return min(faults, default=None)


def _padded(values: Appended, counts: HostArray) -> Iterator[HostArray]:
    width = max(2, int(counts.max()))
    step, done = max(1, PIECE // width), 0
    for start in range(0, len(counts), step):
        sizes = counts[start : start + step]
        span = slice(done, done := done + int(sizes.sum()))
        yield _spread(values[span], sizes, width)


def _write_logits(
    log: Log,
    rows: Iterator[HostArray],
    labels: HostArray,
    shared: Sequence[str],
    options: ReadOptions,
) -> None:
    """Positions have names only if every question offers the same choices in the same order."""
    names = list(options.class_names or ())
    # As names, numbers would make the labels ambiguous.
    has_numbers = any(text.strip().lstrip("-").isdigit() for text in shared)
    if names and sorted(names) == sorted(shared):
        order = np.array([shared.index(name) for name in names])
        rows, labels = (piece[:, order] for piece in rows), np.argsort(order)[labels]
    elif not (names or has_numbers) and len(set(shared)) == len(shared) > 1:
        log.put("class_names", shared)
    log.arrays["logits"] = Appended(log.scratch, rows)
    log.put("labels", labels)


def _explain(log: Log, fault: _Fault, correct: HostArray, options: ReadOptions) -> None:
    """Say why the targets are of no use. Refuse, unless the log's metric can stand in for them."""
    metric = "acc_norm" if options.length_norm else "acc"
    is_usable = bool(np.isin(correct, (0, 1)).all())
    if fault.metric:
        instead = (
            f" If the task scores in its own way, give --correct {metric}." if is_usable else ""
        )
        raise log.records.error(
            fault.line,
            f"has an `{fault.metric}` that its log-likelihoods and its target do not give. Run "
            f"the task again with --log_samples, and leave the log unedited.{instead}",
        )
    if not is_usable:
        raise log.records.error(
            fault.line,
            f"has a target that names none of its choices, and `{metric}` is not always 0 or 1. "
            f"Have the task's doc_to_target give the right choice's position, and log {metric}.",
        )
    log.notes.append(
        f"line {fault.line:,} does not show which choice is right, so the answers "
        f"are judged by the log's own `{metric}`."
    )


def _write_answers(log: Log, rows: Iterator[HostArray]) -> None:
    for logits in rows:
        log_p = logits - logsumexp(np, logits, -1)[:, None]
        probs = np.exp(log_p)
        log.add("confidence", probs.max(axis=1))
        log.add(f"{SAVED}entropy", 0 - (probs * np.where(probs > 0, log_p, 0)).sum(axis=1))
