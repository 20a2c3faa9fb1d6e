"""From generated replies to one row per request: probabilities, votes, or scores of free text."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.options import ReadOptions
from uq_cli.spec import METADATA, SAVED, UqError, warn
from uq_cli.store.files.file import pieces
from uq_cli.store.files.records import Lines
from uq_cli.store.files.scratch import Appended
from uq_cli.store.logs.censoring import censored_note
from uq_cli.store.logs.classes import ClassReader
from uq_cli.store.logs.free_text import TOKEN_SCORES, FreeText, answer_entropy
from uq_cli.store.logs.log import Log
from uq_cli.store.logs.tokens import BadReply, Reply
from uq_cli.text import count, listed

# Some records: their lines, and the one or more replies in each.
Batch: TypeAlias = tuple[Lines, list[list[Reply]]]

# What became of a reply. The first two have an answer, and the rest say why there is none.
_STATES = ("tokens", "text", "no log-probabilities", "no answer", "refusal", "error")
_TOKENS, _TEXT, _NO_TOKENS, _NO_ANSWER = range(4)
_VALUES_AT_ONCE = 1 << 20


class Replies:
    """Measures every reply of a log. `write` then gives the log its arrays."""

    def __init__(self, log: Log, batches: Iterable[Batch], options: ReadOptions) -> None:
        self._log, self._options = log, options
        names = options.class_names
        self._reader = reader = ClassReader(names, options) if names else FreeText(options)
        self._values = Appended(log.scratch)  # One row per reply with an answer.
        all_states, sizes = [], []
        for lines, records in batches:
            sizes.append(np.fromiter(map(len, records), np.int32))
            replies = list(itertools.chain.from_iterable(records))
            try:
                values = reader.measure(replies)
            except BadReply as problem:
                line = np.repeat(lines, sizes[-1])[problem.index]
                raise log.records.error(line, str(problem)) from problem
            states = np.fromiter(map(_state, replies), np.uint8)
            states[np.isnan(values[:, -1]) & (states <= _TEXT)] = _NO_ANSWER
            self._values.add(values[states <= _TEXT])
            all_states.append(states)
        self._states = np.concatenate(all_states)
        per_record = np.concatenate(sizes)
        self._count = len(per_record)
        self._requests = np.repeat(np.arange(self._count), per_record)  # One per reply.

    def merge(self, ids: Appended) -> None:
        """Make the records that share an id one request, and give the log one id per request."""
        hashes = [np.fromiter(map(hash, map(str, p.tolist())), np.int64) for p in pieces(ids)]
        _, first, inverse = np.unique(np.concatenate(hashes), True, True)
        self._log.arrays["ids"] = ids
        if len(first) == self._count:
            return
        self._log.rows = rows = np.sort(first)
        self._requests = np.searchsorted(rows, first)[inverse][self._requests]
        self._log.arrays["ids"] = Appended(self._log.scratch, _taken(ids, rows))
        self._log.notes.append(
            "records that share an id are replies to one request, so "
            f"{self._count:,} records are {count(len(rows), 'request')}."
        )
        self._count = len(rows)
        # Retries make the first count uneven, and failures the second.
        sent = np.bincount(self._requests)
        answered = np.bincount(self._requests[self._states <= _TEXT])
        if len(set(sent.tolist())) > 1 and len(set(answered.tolist()) - {0}) > 1:
            warn(
                f"{self._log.name}: the id of {self._log.row_name(int(sent.argmax()))} has "
                f"{sent.max():,} replies, and others have only {sent.min():,}. If they are "
                "different requests, give each its own custom_id, and name it with --ids."
            )

    def write(self, *, needs_scores: bool) -> None:
        """Without `needs_scores`, single replies with no log-probabilities are accepted."""
        log, states = self._log, self._states
        has_answer = states <= _TEXT
        if not has_answer.any():
            raise self._no_answers()
        has_tokens = bool((states == _TOKENS).any())
        is_sampled = len(states) > self._count and self._has_samples()
        if needs_scores and not (has_tokens or is_sampled):
            raise log.records.error(
                self._line_of(has_answer),
                "has one reply and no log-probabilities, like every other, so nothing shows how "
                'sure the model was. Add "logprobs": true and "top_logprobs": 20 to the request '
                '(for completions, "logprobs": 5; for Responses, "include": '
                '["message.output_text.logprobs"]). If the model has none, sample several replies '
                'with "n": 10 and "temperature": 1.',
            )
        if has_tokens and (bare := states == _TEXT).any():
            warn(
                f"{log.name}: line {self._line_of(bare):,} has a reply with no log-probabilities, "
                f"unlike others. Such replies ({bare.sum():,}) count as failed: send them again "
                'with "logprobs": true.'
            )
            states[bare] = _NO_TOKENS
        # For each row of the values: its request, or -1 to leave it out.
        owners = np.where(states <= _TEXT, self._requests, -1)[has_answer]
        answers = np.bincount(owners[owners >= 0], minlength=self._count)
        self._write_failures(answers == 0)
        if isinstance(self._reader, FreeText):
            self._write_free_text(owners, answers == 0, is_sampled)
        elif has_tokens:
            self._write_probabilities(self._reader, owners, answers)
        else:
            self._write_votes(owners, answers, is_sampled)

    def _has_samples(self) -> bool:
        """Whether a request has several replies, and not merely an error and its retry."""
        return bool(np.bincount(self._requests[self._states <= _NO_ANSWER]).max() > 1)

    def _line_of(self, replies: HostArray) -> int:
        """The line of the request that has the first of these replies."""
        return self._log.line_of(int(self._requests[replies.argmax()]))

    def _no_answers(self) -> UqError:
        options, log = self._options, self._log
        if not (empty := self._states == _NO_ANSWER).any():
            return log.records.error(
                log.line_of(0),
                "is an error or a refusal, like every other. Correct the requests, and send them "
                "again.",
            )
        what = f"none of the classes {listed(options.class_names)}" if options.class_names else ""
        if options.answer_after or options.answer_field:
            advice = "Check --answer-after and --answer-field against the reply"
        else:
            advice = (
                "Ask for the answer alone, or say where it is with --answer-after TEXT or "
                "--answer-field NAME"
            )
        return log.records.error(
            self._line_of(empty),
            f"gives {what or 'no answer'}, like every other. {advice}, and let max_tokens reach "
            "the answer.",
        )

    def _write_failures(self, failed: HostArray) -> None:
        if not failed.any():
            return
        # A request's reason is that of the reply that got furthest.
        reasons = np.full(self._count, len(_STATES) - 1, np.uint8)
        np.minimum.at(reasons, self._requests, self._states)
        log, words = self._log, np.array(["", "", *_STATES[_NO_TOKENS:]])
        log.put("failed", failed)
        log.arrays[f"{METADATA}failure"] = Appended(log.scratch, map(words.take, pieces(reasons)))
        tally = Counter(words[reasons[failed]].tolist()).most_common()
        log.notes.append(
            f"{failed.sum():,} of {count(self._count, 'request')} failed "
            f"({', '.join(f'{why}: {number:,}' for why, number in tally)}), the first on "
            f"{log.row_name(int(failed.argmax()))}. They count as wrong, and have no scores."
        )

    def _write_probabilities(
        self, classes: ClassReader, owners: HostArray, answers: HostArray
    ) -> None:
        """Several replies to one request are averaged."""
        log = self._log
        for rows, sums in self._sums(owners):
            failed = answers[rows, None] == 0
            means = sums / np.maximum(answers[rows, None], 1)
            log.add("probs", np.where(failed, 1 / (classes.width - 1), means[:, :-1]))
            log.add(f"{SAVED}off_label", np.where(failed[:, 0], np.nan, means[:, -1]))
        log.put("class_names", self._options.class_names or ())
        if classes.censored:
            total = int(answers.sum())
            log.notes.append(censored_note(classes.censored, total, "top_logprobs"))
        if classes.strayed:
            log.notes.append(
                f"{classes.strayed:,} of the replies start with something other than a "
                "class, and stand for their likeliest class. The score off_label shows them."
            )

    def _write_votes(self, owners: HostArray, answers: HostArray, is_sampled: bool) -> None:
        log, names = self._log, np.array(self._options.class_names)
        replies = np.bincount(self._requests[self._states <= _NO_ANSWER], minlength=self._count)
        for rows, sums in self._sums(owners):
            votes, failed = sums[:, :-1], answers[rows] == 0
            if is_sampled:
                off_label = 1 - answers[rows] / np.maximum(replies[rows], 1)
                log.add("evidence", votes)
                log.add(f"{SAVED}off_label", np.where(failed, np.nan, off_label))
            else:
                log.add("prediction", np.where(failed, "", names[votes.argmax(axis=1)]))
        log.put("class_names", names)
        if is_sampled:
            log.notes.append("it has no log-probabilities, so each request's replies are votes.")

    def _write_free_text(self, owners: HostArray, failed: HostArray, is_sampled: bool) -> None:
        """The tokens' scores are those of a request's first answer, which is the one judged."""
        used = np.flatnonzero(owners >= 0)
        firsts = used[np.unique(owners[used], return_index=True)[1]]

        def across(index: int) -> HostArray:
            return np.concatenate([piece[:, index].copy() for piece in pieces(self._values)])

        for index, name in enumerate(TOKEN_SCORES):
            if not np.isnan(found := across(index)[firsts]).any():
                scores = np.full(self._count, np.nan)
                scores[~failed] = found
                self._log.add(f"{SAVED}{name}", scores)
        if is_sampled:
            entropy = answer_entropy(owners[used], across(-1)[used], self._count)
            self._log.add(f"{SAVED}answer_entropy", np.where(failed, np.nan, entropy))

    def _sums(self, owners: HostArray) -> Iterator[tuple[slice, HostArray]]:
        """Runs of requests, and the sum of the values of each one's replies."""
        step = max(1, _VALUES_AT_ONCE // self._reader.width)
        for start in range(0, self._count, step):
            sums = np.zeros((min(step, self._count - start), self._reader.width))
            is_wanted = (owners >= start) & (owners < start + step)
            for first in range(0, len(owners), step):
                if (wanted := is_wanted[span := slice(first, first + step)]).any():
                    np.add.at(sums, owners[span][wanted] - start, self._values[span][wanted])
            yield slice(start, start + step), sums


def _state(reply: Reply) -> int:
    if reply.failure:
        return _STATES.index(reply.failure)
    return _TOKENS if reply.tokens else _TEXT


def _taken(column: Appended, rows: HostArray) -> Iterator[HostArray]:
    done = 0
    for piece in pieces(column):
        first, last = np.searchsorted(rows, (done, done + len(piece)))
        yield piece[rows[first:last] - done]
        done += len(piece)
