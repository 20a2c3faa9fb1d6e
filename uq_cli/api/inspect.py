"""What a file holds, and how uq reads it."""

import hashlib
import math
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from uq_cli.api.diagnose import diagnose
from uq_cli.options import READING, Options, takes
from uq_cli.pipeline.inputs import Inputs, Outputs, names_in
from uq_cli.store.column import Column
from uq_cli.store.digest import fingerprints
from uq_cli.store.locate import root_folder
from uq_cli.store.part import Part
from uq_cli.store.source import Source
from uq_cli.text import json_number


@takes(READING)
def inspect(source: Outputs, *, options: Options) -> dict[str, Any]:
    """What `uq inspect --format json` prints. Every value is checked, as `score` would check it.

    For the folder of a training run, the result is {"run": folder, "diagnostics": {name: number}}.
    """
    if run := _run_folder(source, options):
        return {"run": str(run), "diagnostics": diagnose(run)}
    with ExitStack() as resources:
        opened = Inputs([source], options, resources).open(source)
        header, low, high, done = opened.header, math.inf, -math.inf, 0
        running = hashlib.sha256()
        for block in opened.checked_values():
            running.update(fingerprints(block).data)
            if header.is_answers:
                low = high = math.nan
                continue
            values = block[:, : header.members]  # For a mixture, its alpha.
            low, high = min(low, float(values.min())), max(high, float(values.max()))
            done += values.size
            options.monitor.progress(opened.name, done, header.size)
        return _record(opened, low, high) | {"data": opened.digest(running)}


def _run_folder(source: Outputs, options: Options) -> Path | None:
    names = names_in(source)
    root = root_folder(options.read.dir)
    folder = root / os.path.expanduser(names[0]) if len(names) == 1 else None
    return folder if folder and os.path.isfile(folder / "run.json") else None


def _file(part: Part, source: Source) -> dict[str, Any]:
    array = part.array
    is_first = array.container is source.parts[0].array.container
    return {
        "path": array.container.name,
        "format": array.container.format,
        "key": array.key,
        "columns": array.columns,
        "shape": list(part.shape),
        "dtype": array.stored.saved_as or array.stored.dtype.name,
        "kind_from": part.kind_from,
        "axes": part.axes,
        "axes_from": part.axes_from,
        "binary": part.is_binary,
        "seekable": part.seekable,
        "unused": source.unused if is_first else part.layout.metadata(source.header.kind),
        "roles": [{"key": k, "role": role, "from": why} for k, role, why in part.layout.assigned()],
    }


def _marked(column: Column | None) -> int:
    return sum(int(piece.sum()) for piece in column.pieces()) if column else 0


def _record(opened: Source, low: float, high: float) -> dict[str, Any]:
    header, labels, mask = opened.header, opened.labels, opened.mask
    saved = opened.labels_from
    labelled = sum(int(np.sum(piece >= 0)) for piece in labels.pieces()) if labels else None
    files = [_file(part, opened) for part in opened.parts]
    features, names = opened.features, opened.label_names
    return {
        "files": files,
        "join": opened.join,
        "reading": str(header),
        "kind": header.kind,
        "groups": header.groups,
        "members": header.members,
        "samples": header.samples,
        "classes": header.classes,
        "min": json_number(low),
        "max": json_number(high),
        "set": opened.set_name,
        "labels_from": saved and {"path": saved.container.name, "key": saved.key},
        "labelled": labelled,
        "unlabelled": None if labelled is None else header.rows - labelled,
        "padding": sum(int(np.sum(~piece)) for piece in mask.pieces()) if mask else 0,
        "ids": opened.ids is not None,
        "class_names": None if opened.class_names is None else opened.class_names.tolist(),
        "prior": list(header.prior) or None,
        "scores": list(opened.saved_scores),
        "multilabel": header.is_multilabel,
        "label_names": None if names is None else names.tolist(),
        "labels_joined": opened.label_order is not None,
        "features": features and features.width,
        "failed": _marked(opened.failed),
        "ood": _marked(opened.is_ood),
        "kept": list(opened.kept),
    }
