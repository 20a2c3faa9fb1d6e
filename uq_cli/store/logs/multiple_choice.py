"""lm-evaluation-harness's multiple-choice tasks, whose log-likelihoods are logits."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import msgspec
import numpy as np

from uq_cli.backend import HostArray, logsumexp
from uq_cli.options import ReadOptions
from uq_cli.spec import SAVED, refuse
from uq_cli.store.files.file import pieces
from uq_cli.store.files.records import Lines
from uq_cli.store.files.scratch import Appended
from uq_cli.store.logs.log import Log
from uq_cli.store.names import order_of

_UNKNOWN = -1  # A target that names none of the choices.
_POSITION = re.compile(r"0|[1-9][0-9]{0,8}")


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

    def __post_init__(self) -> None:
        if self.acc_mutual_info is not None:  # It scores each choice a second time, with no prompt.
            half = len(self.filtered_resps) // 2
            del self.filtered_resps[half:]
            if isinstance(self.arguments, dict):
                self.arguments = dict(list(self.arguments.items())[:half])
            else:
                del self.arguments[half:]

    def choices(self) -> list[str]:
        """Each choice's text, without the delimiter before it. Empty if the log lacks them."""
        if isinstance(self.arguments, dict):
            texts = [request.arg_1 for request in self.arguments.values()]
        else:
            texts = [str(pair[-1]) for pair in self.arguments if isinstance(pair, list) and pair]
        if len(texts) != len(self.filtered_resps):
            return []
        return [text[1:] if text[:1] == " " else text.lstrip("\n") for text in texts]


_Reading: TypeAlias = Callable[[Question], int]  # From its target to the right choice.


class _Fault(NamedTuple):
    line: int
    metric: str  # The one that disagrees. Empty if the target names no choice.


def read_choices(
    log: Log, batches: Iterable[tuple[Lines, list[Question]]], options: ReadOptions
) -> None:
    values = Appended(log.scratch)
    # A target such as "2" may be a position or a choice's text. The log's own metric decides.
    labels: dict[_Reading, list[HostArray]] = {_by_position: [], _by_text: []}
    faults: list[_Fault] = []  # Why a reading was given up.
    marks, shared = [], None  # `shared` is the choices, as long as every question has the same.
    for lines, questions in batches:
        logits = _logits(log, lines, questions)
        answers = {"acc": logits.argmax(axis=1)}
        if options.length_norm:
            logits = logits / _lengths(log, lines, questions, logits.shape)
            answers["acc_norm"] = logits.argmax(axis=1)
        logged = {name: np.array([getattr(q, name) for q in questions], float) for name in answers}
        for reading in list(labels):
            labels[reading].append(found := np.array(list(map(reading, questions))))
            if fault := _first_fault(lines, found, answers, logged):
                faults.append(fault)
                del labels[reading]
        values.add(logits)
        marks.append(logged[_metric(options)])
        shared = questions[0].choices() if shared is None else shared
        if shared and any(question.choices() != shared for question in questions):
            shared = []
    # A batch with fewer choices than another was padded with NaN.
    rows = (np.fmax(piece, -np.inf) for piece in pieces(values))
    if labels and not options.correct:
        _write_logits(log, rows, np.concatenate(next(iter(labels.values()))), shared or [], options)
    elif options.labels is not None and not (options.correct or max(faults).metric):
        log.arrays["logits"] = Appended(log.scratch, rows)
    else:
        if not options.correct:
            _judge_by_metric(log, max(faults), np.concatenate(marks), _metric(options))
        _write_answers(log, rows)


def _metric(options: ReadOptions) -> str:
    return "acc_norm" if options.length_norm else "acc"


def _logits(log: Log, lines: Lines, questions: list[Question]) -> HostArray:
    """(questions, most choices), with -inf for a missing choice."""
    counts = np.array([len(question.filtered_resps) for question in questions])
    values = [result.value for question in questions for result in question.filtered_resps]
    logits = np.full((len(counts), max(2, counts.max())), -np.inf)
    logits[np.arange(logits.shape[1]) < counts[:, None]] = values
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
    return logits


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


def _by_position(question: Question) -> int:
    target = str(question.target)
    position = int(target) if _POSITION.fullmatch(target) else _UNKNOWN
    return position if position < len(question.filtered_resps) else _UNKNOWN


def _by_text(question: Question) -> int:
    choices, target = question.choices(), str(question.target)
    # Where every continuation is the same, as in WinoGrande, the prompts are what differs.
    for text in (target, target.removeprefix(" ")):
        if text in choices and len(set(choices)) > 1:
            return choices.index(text)
    return _UNKNOWN


def _first_fault(
    lines: Lines, labels: HostArray, answers: dict[str, HostArray], logged: dict[str, HostArray]
) -> _Fault | None:
    faulty = {"": labels == _UNKNOWN}
    for metric, answer in answers.items():
        disagrees = (logged[metric] != (answer == labels)) & ~np.isnan(logged[metric])
        faulty[metric] = disagrees & ~faulty[""]
    faults = (_Fault(lines[rows.argmax()], metric) for metric, rows in faulty.items() if rows.any())
    return min(faults, default=None)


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
    if order := order_of([shared], names):
        rows, labels = (piece[:, order] for piece in rows), np.argsort(order)[labels]
    elif not (names or has_numbers) and len(set(shared)) == len(shared) > 1:
        log.put("class_names", shared)
    log.arrays["logits"] = Appended(log.scratch, rows)
    log.put("labels", labels)


def _judge_by_metric(log: Log, fault: _Fault, correct: HostArray, metric: str) -> None:
    """Say why the targets are of no use. Refuse, unless the log's metric can stand in for them."""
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
    log.note(
        f"line {fault.line:,} does not show which choice is right, so the answers "
        f"are judged by the log's own `{metric}`."
    )
    log.put("correct", correct == 1)


def _write_answers(log: Log, rows: Iterator[HostArray]) -> None:
    for logits in rows:
        log_p = logits - logsumexp(np, logits, -1)[:, None]
        probs = np.exp(log_p)
        log.add("confidence", probs.max(axis=1))
        log.add(f"{SAVED}entropy", 0 - (probs * np.where(probs > 0, log_p, 0)).sum(axis=1))
