"""A log of a server's responses, whatever their shape.

Each may be bare, under `response` in a record of the user's own, or under `response.body` in a
batch file. A server's own shape is a subclass of `Response`.
"""

from collections.abc import Iterator
from typing import Any, ClassVar

import msgspec

from uq_cli.options import ReadOptions
from uq_cli.store.files.scratch import Appended
from uq_cli.store.logs.log import Log, as_column
from uq_cli.store.logs.replies import Batch, Replies
from uq_cli.store.logs.tokens import ERROR, BadReply, Reply

STREAMED = 'is a part of a streamed reply. Send the request with "stream": false.'


class Response(msgspec.Struct, gc=False):
    """A response, or a record around one. A subclass gives `response` and `body` its own type."""

    FORMAT: ClassVar[str]
    ASK: ClassVar[str]  # What a request needs, to get log-probabilities.

    id: str | int | None = None
    custom_id: str | int | None = None
    response: Any = None
    body: Any = None
    status_code: int | None = None
    error: Any = None
    object: Any = None
    cluster: Any = None  # One id, or one per reply.

    @staticmethod
    def recognises(body: dict[str, Any]) -> bool:
        raise NotImplementedError

    @staticmethod
    def is_batch(record: dict[str, Any]) -> bool:
        """Whether it is a line of a batch file, whose lines come in any order."""
        response = record.get("response", "")
        has_status = isinstance(response, dict) and response.keys() & {"status_code", "body"}
        return "custom_id" in record and bool(response is None or has_status)

    def replies(self, options: ReadOptions) -> list[Reply] | None:
        """None if it is only a record around a response."""
        raise NotImplementedError

    def name(self) -> str | int | None:
        """The id that the user gave it, or else the server's."""
        name = self.id if self.custom_id is None else self.custom_id
        if name is None and isinstance(self.response, Response):
            return self.response.name()
        return name


def layers(record: Any) -> Iterator[dict[str, Any]]:
    """A record, and whatever it wraps."""
    while isinstance(record, dict):
        yield record
        record = record.get("response") or record.get("body")


def is_failure(record: Any) -> bool:
    """Early vLLM marks an error by `object` alone, and a batch file by a missing response."""
    return any(
        layer.get("error")
        or layer.get("object") == "error"
        or str(layer.get("status_code")).startswith(("4", "5"))
        or ("custom_id" in layer and layer.get("response", "") is None)
        for layer in layers(record)
    )


def read(log: Log, shape: type[Response], options: ReadOptions) -> None:
    log.file.is_unordered = shape.is_batch(next(log.records.first()))
    has_labels = options.labels is not None and str(options.labels) != "none"
    if has_labels and not (options.class_names or options.correct or options.prediction):
        raise log.error(
            0,
            "holds a reply as text, which labels cannot judge. Name the classes that the prompt "
            "offers, as in --class-names yes,no. For free text, give --correct instead.",
        )
    ids, unnamed = Appended(log.scratch), []  # The lines that have no id.

    def batches() -> Iterator[Batch]:
        for lines, records in log.records.batches(shape):
            found, names = [], []
            for line, record in zip(lines, records, strict=True):
                try:
                    found.append(_replies(record, options))
                except BadReply as problem:
                    raise log.records.error(line, str(problem)) from problem
                if (name := record.name()) is None:
                    unnamed.append(line)
                names.append(f"line {line}" if name is None else name)
            ids.add(as_column(names))
            yield lines, found

    replies = Replies(log, batches(), options)
    if options.ids:
        replies.name_requests(log.field(options.ids))
    elif len(unnamed) < len(ids):
        replies.name_requests(ids)
        if unnamed:
            log.file.join_fault = (
                f"{log.name}: line {unnamed[0]:,} has no id, so labels that are joined on ids "
                "would miss it. Save a custom_id in every record, or give --labels a file with "
                "no ids and one label per record, in the log's order."
            )
    if not (options.confidence or options.uncertainty):
        replies.require_scores(shape.ASK)
    replies.write()


def _replies(record: Response, options: ReadOptions) -> list[Reply]:
    body = record
    while True:
        if body.error or body.object == "error" or (body.status_code or 200) >= 400:
            return [Reply(failure=ERROR)]
        if (replies := body.replies(options)) is not None:
            break
        if (inner := body.response or body.body) is None and record.custom_id is not None:
            return [Reply(failure=ERROR)]
        if not isinstance(inner, Response):
            raise BadReply(
                "holds neither a response nor an `error`. Save each response as the server gave "
                "it, and keep the requests in another file."
            )
        body = inner
    replies = replies or [Reply()]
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
