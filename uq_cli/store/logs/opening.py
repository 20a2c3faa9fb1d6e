"""Recognises a language model's log by the structure of its first record, and reads it."""

from uq_cli.options import ReadOptions
from uq_cli.spec import UqError
from uq_cli.store.files.file import File
from uq_cli.store.files.records import Records
from uq_cli.store.files.scratch import Scratch
from uq_cli.store.logs import lm_eval, pipelines, responses
from uq_cli.store.logs.gemini import Gemini
from uq_cli.store.logs.llama_cpp import LlamaCpp
from uq_cli.store.logs.log import Log
from uq_cli.store.logs.ollama import Ollama
from uq_cli.store.logs.openai import OpenAI

_SERVERS = (OpenAI, Ollama, LlamaCpp, Gemini)


def open_log(
    records: Records, scratch: Scratch, options: ReadOptions, may_be_off_topic: bool
) -> File | None:
    """None if the records are some other JSON."""
    first, shapes = None, []
    try:
        for first in records.first():
            layers = list(responses.layers(first))
            shapes = [shape for shape in _SERVERS if any(map(shape.recognises, layers))]
            if shapes or not responses.may_have_failed(first):  # That does not show the shape.
                break
    except UqError:
        return None
    if reader := next((each for each in (lm_eval, pipelines) if each.recognises(first)), None):
        log = Log(records, scratch, reader.FORMAT, may_be_off_topic)
        reader.read(log, options)
    elif shapes or (isinstance(first, dict) and OpenAI.is_batch(first)):
        shape = shapes[0] if shapes else OpenAI
        log = Log(records, scratch, shape.FORMAT, may_be_off_topic)
        responses.read(log, shape, layers[0], options)
    else:
        return None
    log.file.labels_advice = log.labels_advice()
    return log.file
