"""Recognises a language model's log by the structure of its first record, and reads it."""

from uq_cli.options import ReadOptions
from uq_cli.spec import UqError
from uq_cli.store.files.file import File
from uq_cli.store.files.records import Records
from uq_cli.store.files.scratch import Scratch
from uq_cli.store.logs import lm_eval, openai, pipelines
from uq_cli.store.logs.log import Log

_READERS = (lm_eval, openai, pipelines)


def open_log(records: Records, scratch: Scratch, options: ReadOptions) -> File | None:
    """None if the records are some other JSON."""
    try:
        # A bare error does not show what was asked for.
        first = next((record for record in records.first() if not openai.is_error(record)), None)
    except UqError:
        return None
    for reader in _READERS:
        if reader.recognises(first):
            log = Log(records, scratch)
            reader.read(log, options)
            return log.as_file(reader.FORMAT)
    return None
