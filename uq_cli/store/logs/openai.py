"""Responses in OpenAI's shapes, which vLLM and llama.cpp write too.

These are chat completions, completions and Responses. Each may be bare, under `response` in a
record of the user's own, or under `response.body` in a batch file.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from uq_cli.options import ReadOptions
from uq_cli.spec import METADATA, warn
from uq_cli.store.files.scratch import Appended
from uq_cli.store.logs.log import Log
from uq_cli.store.logs.replies import Batch, Replies
from uq_cli.store.logs.tokens import Alternative, BadReply, Reply, Token, pieces_of

FORMAT = "OpenAI-style responses"


class _Logprobs(msgspec.Struct, gc=False):
    content: list[Token] | None = None
    # Completions have these parallel lists instead, except those of llama.cpp.
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[dict[str, float | None] | None] | None = None


class _Message(msgspec.Struct, gc=False):
    content: str | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None


class _Choice(msgspec.Struct, gc=False):
    message: _Message | None = None
    text: str | None = None
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None
    cluster: Any = None


class _Content(msgspec.Struct, gc=False):
    type: str = ""
    text: str = ""
    logprobs: list[Token] | None = None


class _Item(msgspec.Struct, gc=False):
    type: str = ""
    phase: str | None = None
    content: list[_Content] | None = None


class _Record(msgspec.Struct, gc=False):
    id: str | int | None = None
    custom_id: str | int | None = None
    response: "_Record | str | None" = None
    body: "_Record | str | None" = None
    status_code: int | None = None
    choices: list[_Choice] | None = None
    output: list[_Item] | None = None
    error: Any = None
    object: Any = None
    cluster: Any = None  # One id, or one per choice.


def recognises(record: Any) -> bool:
    if not isinstance(record, dict):
        return False
    if _is_batch(record) or recognises(record.get("response")):
        return True
    for key, marks in (("choices", {"message", "delta", "logprobs"}), ("output", {"type"})):
        if isinstance(items := record.get(key), list) and items and isinstance(items[0], dict):
            return bool(marks & items[0].keys()) or items[0].keys() >= {"text", "finish_reason"}
    return False


def _is_batch(record: dict[str, Any]) -> bool:
    response = record.get("response", "")
    has_status = isinstance(response, dict) and response.keys() & {"status_code", "body"}
    return "custom_id" in record and bool(response is None or has_status)


def is_error(record: Any) -> bool:
    """Whether a record is only an error. Early vLLM marks one by `object` alone."""
    if not isinstance(record, dict) or recognises(record):
        return False
    is_marked = bool(record.get("error")) or record.get("object") == "error"
    return is_marked or is_error(record.get("response"))


def read(log: Log, options: ReadOptions) -> None:
    log.is_unordered = _is_batch(next(log.records.first()))
    has_labels = options.labels is not None and str(options.labels) != "none"
    if has_labels and not (options.class_names or options.correct or options.prediction):
        raise log.records.error(
            log.line_of(0),
            "holds a reply as text, which labels cannot judge. Name the classes that the prompt "
            "offers, as in --class-names yes,no. For free text, give --correct instead.",
        )
    ids = Appended(log.scratch)
    unnamed: list[int] = []
    replies = Replies(log, _batches(log, ids, unnamed, options), options)
    if options.ids:
        replies.merge(log.field(options.ids))
    elif len(unnamed) < len(ids):
        replies.merge(ids)
        if unnamed and has_labels and f"{METADATA}{options.labels}" not in log:
            warn(
                f"{log.name}: line {unnamed[0]:,} has no id, so labels that are joined on ids miss "
                "it, and the accuracy leaves it out. Save a custom_id in every record."
            )
    replies.write(needs_scores=not (options.confidence or options.uncertainty))


def _batches(log: Log, ids: Appended, unnamed: list[int], options: ReadOptions) -> Iterator[Batch]:
    """Each record's replies. Its id goes into `ids`; without one, its line goes into `unnamed`."""
    for lines, records in log.records.batches(_Record):
        found, names = [], []
        for line, record in zip(lines, records, strict=True):
            try:
                found.append(_replies(record, options))
            except BadReply as problem:
                raise log.records.error(line, str(problem)) from problem
            name = record.id if record.custom_id is None else record.custom_id
            if name is None and isinstance(record.response, _Record):
                name = record.response.id
            if name is None:
                unnamed.append(line)
                name = f"line {line}"
            names.append(name)
        ids.add(np.array(names))
        yield lines, found


def _replies(record: _Record, options: ReadOptions) -> list[Reply]:
    body: _Record | str | None = record
    while isinstance(body, _Record) and body.choices is None and body.output is None:
        if body.error or body.object == "error" or (body.status_code or 200) >= 400:
            return [Reply(failure="error")]
        body = body.response or body.body
    if not isinstance(body, _Record):
        if body is None and record.custom_id is not None:
            return [Reply(failure="error")]
        raise BadReply(
            "holds neither a response nor an `error`. Save each response as the server gave it, "
            "and keep the requests in another file."
        )
    if body.error:
        return [Reply(failure="error")]
    if body.choices is None:
        replies = [_from_output(body.output or [])]
    else:
        replies = [_from_choice(choice, options) for choice in body.choices] or [Reply()]
    if record.cluster is not None:
        clusters = record.cluster if isinstance(record.cluster, list) else [record.cluster]
        if len(clusters) != len(replies):
            raise BadReply(
                f"has {len(replies)} replies, but `cluster` names {len(clusters)}. Give it a list "
                "with one id per reply."
            )
        for reply, cluster in zip(replies, clusters, strict=True):
            reply.cluster = cluster
    return replies


def _from_choice(choice: _Choice, options: ReadOptions) -> Reply:
    message, logprobs = choice.message, choice.logprobs
    if choice.finish_reason == "content_filter" or (message and message.refusal):
        return Reply(failure="refusal")
    tokens = logprobs and (logprobs.content or _from_lists(logprobs, options))
    if message is None:
        if choice.text is None:
            raise BadReply('has a choice with no message. Send the request with "stream": false.')
        return Reply(choice.text, tokens or None, "", choice.cluster)
    if not message.content:  # Any tokens are of reasoning, or of a call to a tool.
        return Reply()
    if tokens and (message.reasoning or message.reasoning_content):
        tokens = _after_reasoning(tokens, message.content)
    return Reply(message.content, tokens or None, "", choice.cluster)


def _from_lists(logprobs: _Logprobs, options: ReadOptions) -> list[Token]:
    texts, values = logprobs.tokens or [], logprobs.token_logprobs or []
    tops = logprobs.top_logprobs or [None] * len(texts)
    if not len(texts) == len(values) == len(tops):
        raise BadReply("has `logprobs` lists of different lengths. Save the response unchanged.")
    if values and values[0] is None and not options.answer_after:
        raise BadReply(
            'repeats its prompt. Send the request without "echo", or give the prompt\'s last words '
            "as --answer-after."
        )
    listed = ([Alternative(*pair) for pair in (top or {}).items()] for top in tops)
    return [
        Token(text, value, top_logprobs=msgspec.Raw(msgspec.json.encode(top)))
        for text, value, top in zip(texts, values, listed, strict=True)
    ]


def _after_reasoning(tokens: list[Token], content: str) -> list[Token]:
    """vLLM and llama.cpp take a model's reasoning out of the content, but keep its tokens."""
    pieces, wanted = pieces_of(tokens), content.strip().encode()
    data, ends = b"".join(pieces), list(itertools.accumulate(map(len, pieces)))
    for number in reversed(range(len(tokens))):
        word = pieces[number].lstrip()
        if word and data.startswith(wanted, ends[number] - len(word)):
            return tokens[number:]
    return []


def _from_output(output: list[_Item]) -> Reply:
    """The Responses API also lists reasoning, calls to tools and remarks on its progress."""
    messages = [item for item in output if item.type == "message" and item.phase != "commentary"]
    parts = [part for message in messages for part in message.content or ()]
    if any(part.type == "refusal" for part in parts):
        return Reply(failure="refusal")
    texts = [part for part in parts if part.type == "output_text"]
    tokens = [token for part in texts for token in part.logprobs or ()]
    return Reply("".join(part.text for part in texts), tokens)
