"""Scores as rows of text: CSV and JSON Lines."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from typing import TextIO

import numpy as np
import orjson

from uq_cli.backend import HostArray
from uq_cli.spec import PADDING, Header
from uq_cli.text import csv_quoted, csv_text, json_number, printable

Chunk = dict[str, HostArray]

_BATCH = 4096  # Rows turned into text at a time.
_WIDEST = {"f": np.float64, "i": np.int64, "u": np.uint64}


def flatten(columns: Chunk, header: Header) -> Chunk:
    """One row per token or pixel, with a column per such axis. Padding is left out."""
    flat = {}
    for name, values in columns.items():
        per_sample = header.inner and values.ndim == 1
        flat[name] = np.repeat(values, header.rows_per_sample) if per_sample else values.ravel()
        if name == "index" and header.inner:
            places = np.indices((len(values), *header.inner_shape))[1:]
            flat.update(zip(dict(header.inner), map(np.ravel, places), strict=True))
    if not header.inner or "prediction" not in flat:
        return flat
    kept = flat["prediction"] != (PADDING if flat["prediction"].dtype.kind == "i" else "")
    return flat if kept.all() else {name: values[kept] for name, values in flat.items()}


def write_csv(
    stream: TextIO, chunks: Iterable[Chunk], header: Header, raw_text: bool = False
) -> None:
    """`raw_text` leaves out the apostrophe that stops a spreadsheet running text as a formula."""
    quote, on_terminal = csv_quoted if raw_text else csv_text, stream.isatty()

    def field(text: str) -> str:
        return quote(printable(text) if on_terminal else text)

    for number, columns in enumerate(_batches(chunks, header)):
        if number == 0:
            stream.write(",".join(map(field, columns)) + "\n")
        fields: list[Iterable[str]] = []
        for kind, run in itertools.groupby(columns.values(), lambda values: values.dtype.kind):
            if kind in _WIDEST:
                fields.append(_numbers(list(run), repr))
            else:
                fields += [map(field, map(str, values.tolist())) for values in run]
        stream.write("\n".join([*map(",".join, zip(*fields, strict=True)), ""]))


def write_jsonl(
    stream: TextIO, chunks: Iterable[Chunk], header: Header, raw_text: bool = False
) -> None:
    """`raw_text` changes nothing, since JSON always holds text as it is."""
    for columns in _batches(chunks, header):
        fields = [
            _numbers([c], lambda odd: json.dumps(json_number(odd)))
            if c.dtype.kind in _WIDEST
            else map(json.dumps, c.tolist())
            for c in columns.values()
        ]
        keys = [json.dumps(name).replace("%", "%%") for name in columns]
        line = "{" + ", ".join(f"{key}: %s" for key in keys) + "}\n"
        stream.write("".join(map(line.__mod__, zip(*fields, strict=True))))


def _numbers(columns: list[HostArray], spell: Callable[[float], str]) -> list[str]:
    """Each row's numbers between commas, in the fewest digits that read back exactly.

    orjson finds those digits many times faster than `repr`. `spell` names what is not finite.
    """
    table = np.stack(columns, axis=1, dtype=_WIDEST[columns[0].dtype.kind])
    text = orjson.dumps(np.ascontiguousarray(table), option=orjson.OPT_SERIALIZE_NUMPY).decode()
    if odd := table[~np.isfinite(table)].tolist():
        text = text.replace("null", "%s") % tuple(map(spell, odd))
    return text[2:-2].split("],[") if len(table) else []


def _batches(chunks: Iterable[Chunk], header: Header) -> Iterator[Chunk]:
    for chunk in chunks:
        flat = flatten(chunk, header)
        for start in range(0, len(flat["index"]) or 1, _BATCH):
            yield {name: values[start : start + _BATCH] for name, values in flat.items()}


ROW_WRITERS = {"csv": write_csv, "jsonl": write_jsonl}
