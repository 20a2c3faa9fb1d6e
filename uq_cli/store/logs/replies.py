"""From generated replies to one row per request: probabilities, votes, or scores of free text."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.options import ReadOptions
from uq_cli.spec import METADATA, SAVED, UqError, refuse
from uq_cli.store.files.file import pieces
from uq_cli.store.files.records import Lines
from uq_cli.store.files.scratch import Appended
from uq_cli.store.logs.censoring import censored_note
from uq_cli.store.logs.classes import ClassReader
from uq_cli.store.logs.free_text import TOKEN_SCORES, FreeText, answer_entropy
from uq_cli.store.logs.log import Log
from uq_cli.store.logs.shared_ids import group_by_id
from uq_cli.store.logs.tokens import (
    ERROR,
    NO_ANSWER,
    NO_TOKENS,
    PROSE,
    STATES,
    TEXT,
    TOKENS,
    BadReply,
    Reply,
)
from uq_cli.text import count, listed

# Some records: their lines, and the one or more replies in each.
Batch: TypeAlias = tuple[Lines, list[list[Reply]]]

_SOME_PROSE = 0.01  # The share of replies that may fail as prose before the log is refused.
_COMMON = 0.05  # The share of replies from which one answer looks like a class.
_FEW = 10  # Fewer replies than this show nothing.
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
                values, states = reader.measure(replies)
            except BadReply as problem:
                line = np.repeat(lines, sizes[-1])[problem.index]
                raise log.records.error(line, str(problem)) from problem
            self._values.add(values[states <= TEXT])
            all_states.append(states)
        self._states = np.concatenate(all_states)
        per_record = np.concatenate(sizes)
        self._count = len(per_record)
        self._requests = np.repeat(np.arange(self._count), per_record)  # One per reply.
        self._has_tokens = bool((self._states == TOKENS).any())
        self._check_answers()

    def _check_answers(self) -> None:
        states = self._states
        if (prose := states == PROSE).sum() > _SOME_PROSE * len(states):
            refuse(
                "prose-replies",
                f"{self._first(prose)} seems to name a class, but its answer "
                f"does not start with one. Such replies ({prose.sum():,} of {len(states):,}) would "
                "count as wrong. Give the words just before the class as --answer-after TEXT, or "
                "a JSON reply's field as --answer-field NAME, and spell --class-names as the "
                "replies do.",
            )
        if isinstance(self._reader, ClassReader) and not self._log.may_be_off_topic:
            self._check_names(self._reader)
        if not (states <= TEXT).any():
            # A batch job's errors come as a file of their own, and new traffic may be an outage.
            is_part = self._log.may_be_off_topic or self._options.join == "samples"
            if not (is_part and self._options.class_names) or np.sum(states <= NO_ANSWER) >= _FEW:
                raise self._no_answers()
            self._has_tokens = True  # Nothing shows it, but most logs have them.
        if self._has_tokens and (bare := states == TEXT).any():
            refuse(
                "missing-logprobs",
                f"{self._first(bare)} has no log-probabilities for its text, "
                f"unlike other replies. Such replies ({bare.sum():,}) would count as wrong. Send "
                "them again, as the others were sent.",
            )

    def _check_names(self, classes: ClassReader) -> None:
        """A class that no reply gives, beside a common answer that is no class, is misnamed."""
        names, total = self._options.class_names or (), len(self._states)
        unused = [name for number, name in enumerate(names) if number not in classes.answered]
        for answer, times in classes.other_answers.most_common(1):
            if unused and total >= _FEW * len(names) and times >= max(_FEW, _COMMON * total):
                refuse(
                    "label-spelling",
                    f"{self._log.name}: {times:,} of {total:,} replies start with "
                    f"'{answer.decode(errors='ignore')}', which is no class, and none gives "
                    f"{listed(unused)}. Spell --class-names as the replies do.",
                )

    def name_requests(self, ids: Appended) -> None:
        """Give the log one id per request. Records that share an id may be one request."""
        options, served = self._options, np.unique(self._requests[self._states != ERROR])
        has_scores = self._has_tokens or options.confidence or options.uncertainty
        with_answer = self._requests[self._states <= TEXT]
        keep_apart = bool(has_scores) and not options.ids
        rows = group_by_id(self._log, ids, served, with_answer, keep_apart=keep_apart)
        self._requests, self._count = rows[self._requests], int(rows.max()) + 1

    def require_scores(self, asking: str) -> None:
        """`asking` is what a request needs, to get log-probabilities."""
        if not (self._has_tokens or self._has_samples()):
            raise UqError(
                f"{self._first(self._states <= TEXT)} has one reply and no log-probabilities for "
                "its text, like every other, so nothing shows how sure the model was. Add to the "
                f"request {asking}. If the model has none, sample several replies at "
                '"temperature": 1, with "n": 10 or under one custom_id.'
            )

    def write(self) -> None:
        states, has_tokens, is_sampled = self._states, self._has_tokens, self._has_samples()
        has_answer = states <= TEXT
        if has_tokens:
            states[states == TEXT] = NO_TOKENS
        # For each row of the values: its request, or -1 to leave it out.
        owners = np.where(states <= TEXT, self._requests, -1)[has_answer]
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
        return bool(np.bincount(self._requests[self._states <= NO_ANSWER]).max(initial=0) > 1)

    def _first(self, replies: HostArray) -> str:
        """The log and the line of the request that has the first of these replies."""
        return f"{self._log.name}: {self._log.row_name(int(self._requests[replies.argmax()]))}"

    def _no_answers(self) -> UqError:
        options, log = self._options, self._log
        if not (empty := np.isin(self._states, (PROSE, NO_ANSWER))).any():
            return log.error(
                0,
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
        return UqError(
            f"{self._first(empty)} gives {what or 'no answer'}, like every other. {advice}, and "
            "let max_tokens reach the answer."
        )

    def _write_failures(self, failed: HostArray) -> None:
        if not failed.any():
            return
        # A request's reason is that of the reply that got furthest.
        reasons = np.full(self._count, len(STATES) - 1, np.uint8)
        np.minimum.at(reasons, self._requests, self._states)
        log, words = self._log, np.array(["", "", *STATES[NO_TOKENS:]])
        log.put("failed", failed)
        log.arrays[f"{METADATA}failure"] = Appended(log.scratch, map(words.take, pieces(reasons)))
        tally = Counter(words[reasons[failed]].tolist()).most_common()
        log.note(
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
            log.note(censored_note(classes.censored, total, "top_logprobs"))
        if classes.strayed:
            log.note(
                f"{classes.strayed:,} of the replies start with something other than a "
                "class, and stand for their likeliest class. The score off_label shows them."
            )

    def _write_votes(self, owners: HostArray, answers: HostArray, is_sampled: bool) -> None:
        log, names = self._log, np.array(self._options.class_names)
        replies = np.bincount(self._requests[self._states <= NO_ANSWER], minlength=self._count)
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
            log.note("it has no log-probabilities, so each request's replies are votes.")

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
