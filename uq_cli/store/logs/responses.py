"""A log of a server's responses, whatever their shape.

Each may be bare, under `response` in a record of the user's own, or under `response.body` in a
batch file. A server's own shape is a subclass of `Response`.
"""

from collections.abc import Iterator
from typing import Any, ClassVar, cast

import msgspec
import numpy as np

from uq_cli.options import ReadOptions
from uq_cli.spec import METADATA, refuse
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
    response: Any = ""  # Unlike a missing one, a response of null is an error.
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


def may_have_failed(record: Any) -> bool:
    """Whether it has a field in which a server or a user puts an error, or an empty response."""
    marks = {"error", "object", "status_code", "response", "choices", "output"}
    return isinstance(record, dict) and bool(marks & record.keys())


def read(log: Log, shape: type[Response], example: dict[str, Any], options: ReadOptions) -> None:
    """`example` is the first record that shows the shape."""
    log.file.is_unordered = shape.is_batch(example)
    has_labels = options.labels is not None and not options.wants_no_labels
    if has_labels and not (options.class_names or options.correct or options.prediction):
        raise log.error(
            0,
            "holds a reply as text, which labels cannot judge. Name the classes that the prompt "
            "offers, as in --class-names yes,no. For free text, give --correct instead.",
        )
    ids, unnamed = Appended(log.scratch), []  # The lines that have no id.
    given_ids = log.batches_of(options.ids) if options.ids else None

    def batches() -> Iterator[Batch]:
        for lines, records in log.records.batches(_without_own_fields(shape, example)):
            found, names = [], next(given_ids) if given_ids else [r.name() for r in records]
            for number, (line, record) in enumerate(zip(lines, records, strict=True)):
                try:
                    found.append(_replies(record, options))
                except BadReply as problem:
                    raise log.records.error(line, str(problem)) from problem
                if names[number] is None:
                    unnamed.append(line)
                    names[number] = f"line {line}"
            ids.add(as_column(names))
            yield lines, found

    replies = Replies(log, batches(), options)
    if len(unnamed) < len(ids):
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
    if isinstance(options.labels, str):
        _check_failures_have_labels(log, options.labels)


def _without_own_fields(shape: type[Response], example: dict[str, Any]) -> type[Response]:
    """Beside `response`, a field such as `choices` is the user's and not the server's."""
    if shape.recognises(example):
        return shape
    own = [
        (field.name, Any, msgspec.field(default=field.default, name=f"unread {field.name}"))
        for field in msgspec.structs.fields(shape)
        if field.encode_name in example and field.type != Any and not hasattr(Response, field.name)
    ]
    return cast(type[Response], msgspec.defstruct(shape.__name__, own, bases=(shape,)))


def _check_failures_have_labels(log: Log, field: str) -> None:
    if "failed" not in log or (labels := log.get(METADATA + field)) is None:
        return
    is_missing, failed = np.isin(labels[:].astype("T"), ["", "nan"]), log["failed"][:]
    if is_missing.any() and not is_missing[~failed].any() and not failed.all():
        refuse(
            "selective-labels",
            f"{log.name}: {log.row_name(int(is_missing.argmax()))} is a failed request with no "
            f"'{field}', so it would be left out and not count as wrong. Save the label in every "
            "record, or give --labels a file.",
        )


def _replies(record: Response, options: ReadOptions) -> list[Reply]:
    body = record
    while True:
        if body.error or body.object == "error" or (body.status_code or 200) >= 400:
            return [Reply(failure=ERROR)]
        if (replies := body.replies(options)) is not None:
            break
        inner = body.response or body.body
        if inner is None and (record.custom_id is not None or record.response != ""):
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
