"""Recognises a language model's log by the structure of its first record, and reads it."""

from pathlib import Path

from uq_cli.options import ReadOptions
from uq_cli.spec import UqError
from uq_cli.store.formats.logs import lm_eval, openai, pipelines
from uq_cli.store.formats.logs.log import Log
from uq_cli.store.formats.logs.records import Records
from uq_cli.store.scratch import Scratch

_READERS = (lm_eval, openai, pipelines)


def open_log(path: Path, name: str, scratch: Scratch, options: ReadOptions) -> Log | None:
    """None if the file is some other JSON, or none."""
    try:
        records = Records(path, name)
        # A bare error does not show what was asked for.
        first = next((record for record in records.first() if not openai.is_error(record)), None)
    except UqError:
        return None
    for reader in _READERS:
        if reader.recognises(first):
            log = Log(records, reader.FORMAT, scratch)
            reader.read(log, options)
            return log
    return None
