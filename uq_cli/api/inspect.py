"""What a file holds, and how uq reads it."""

import hashlib
import math
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from uq_cli.api.diagnose import diagnose
from uq_cli.backend import HostArray, widened
from uq_cli.digest import fingerprints
from uq_cli.options import READING, Options, takes
from uq_cli.pipeline.inputs import Inputs, Outputs, names_in
from uq_cli.spec import SAVED, doubts_so_far
from uq_cli.store.files.file import pieces
from uq_cli.store.files.locate import root_folder
from uq_cli.store.layout.guess import outputs_key
from uq_cli.store.layout.record import Part
from uq_cli.store.source.source import Source, shown
from uq_cli.text import json_number


@takes(READING)
def inspect(source: Outputs, *, options: Options) -> dict[str, Any]:
    """What `uq inspect --format json` prints. Every value is checked, as `score` would check it.

    `refused` lists why other commands would refuse it, unless `strict` raises that at once.
    For the folder of a training run, the result is {"run": folder, "diagnostics": {name: number}}.
    """
    if run := _run_folder(source, options):
        return {"run": str(run), "diagnostics": diagnose(run)}
    refused: list[str] = []
    if not (doubts := doubts_so_far()).strict:
        doubts.refused = refused
    with ExitStack() as resources:
        inputs = Inputs([source], options, resources)
        opened = inputs.open(source, inputs.reading(), votes=True)
        header, low, high, done = opened.header, math.inf, -math.inf, 0
        running = hashlib.sha256()
        for block in (widened(each.values) for each in opened.checked_blocks()):
            running.update(fingerprints(block).data)
            if header.is_answers:
                low = high = math.nan
                continue
            values = block[:, : header.members]  # For a mixture, its alpha.
            low, high = min(low, float(values.min())), max(high, float(values.max()))
            done += values.size
            options.monitor.progress(opened.name, done, header.size)
        return _record(opened, low, high) | {"data": opened.digest(running), "refused": refused}


def _run_folder(source: Outputs, options: Options) -> Path | None:
    names = names_in(source)
    root = root_folder(options.read.dir)
    folder = root / os.path.expanduser(names[0]) if len(names) == 1 else None
    return folder if folder and os.path.isfile(folder / "run.json") else None


def _file(part: Part, source: Source) -> dict[str, Any]:
    _, file, layout = part
    key, roles = outputs_key(layout), [(key, "outputs") for key in layout.outputs]
    stored = file.numbers(layout.outputs) if layout.outputs else file.array(key)
    for role, found in layout.roles.items():
        roles += [(each, role) for each in (role == "labels" and layout.label_columns) or [found]]
    return {
        "path": file.name,
        "format": file.format,
        "key": shown(key),
        "columns": list(layout.outputs) if layout.is_columns else None,
        "shape": list(stored.shape),
        "dtype": stored.saved_as or stored.dtype.name,
        "kind_from": layout.why["kind"],
        "axes": layout.axes,
        "axes_from": layout.why["axes"],
        "binary": source.has_one_value,
        "seekable": source.seekable,
        "unused": list(map(shown, source.unused(file))),
        "roles": [
            {
                "key": shown(key),
                "role": "uncertainty" if role.startswith(SAVED) else role,
                "from": layout.why.get(role, "its name"),
            }
            for key, role in roles
        ],
    }


def _marked(column: HostArray | None) -> int:
    return 0 if column is None else sum(map(int, map(np.count_nonzero, pieces(column))))


def _record(opened: Source, low: float, high: float) -> dict[str, Any]:
    header, labels, mask = opened.header, opened.labels, opened.mask
    saved = opened.coded.get("labels")
    labelled = None if labels is None else sum(int(np.sum(p >= 0)) for p in pieces(labels))
    files = [_file(part, opened) for part in opened.parts]
    features = opened.features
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
        "labels_from": saved and {"path": saved.file.name, "key": shown(saved.key)},
        "labelled": labelled,
        "votes": opened.votes is not None,
        "unlabelled": None if labelled is None else header.rows - labelled,
        "padding": 0 if mask is None else header.rows - _marked(mask),
        "ids": opened.ids is not None,
        "class_names": None if opened.class_names is None else opened.class_names.tolist(),
        "prior": list(header.prior) or None,
        "scores": list(opened.saved_scores),
        "multilabel": header.is_multilabel,
        "label_names": opened.classes.names if header.is_multilabel else None,
        "labels_joined": "label_order" in opened.columns,
        "features": features and features.width,
        "failed": _marked(opened.failed),
        "ood": _marked(opened.is_ood),
        "kept": list(opened.kept),
    }
