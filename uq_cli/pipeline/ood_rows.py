"""The rows that --ood-where matches. They count as mistakes, with the weight of a labelled row."""

from dataclasses import replace

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.pipeline.slices import numbered
from uq_cli.spec import refuse
from uq_cli.store.files.file import pieces
from uq_cli.store.layout.roles import named
from uq_cli.store.source.source import Source, shown

SAMPLED = "sampled_ood"  # The column of the OOD samples that count, where not all do.


def ood_rows(source: Source, rows: HostArray) -> HostArray:
    return _marked(source, source.is_ood, rows)


def labels_of(source: Source, rows: HostArray) -> tuple[HostArray, HostArray]:
    """The labels of these rows, and which rows are judged. An OOD row has none, and so is wrong."""
    if source.labels is None:
        return np.full(len(rows), -1), np.zeros(len(rows), bool)
    labels, counted = source.labels[rows], source.columns.get(SAMPLED, source.is_ood)
    return labels, (labels >= 0) | _marked(source, counted, rows)


def _marked(source: Source, marks: HostArray | None, rows: HostArray) -> HostArray:
    if marks is None:
        return np.zeros(len(rows), bool)
    return np.asarray(marks[rows // source.header.rows_per_sample])


def with_ood_sample(
    source: Source, slices: HostArray | None = None, *, in_time: bool = False
) -> Source:
    """If only some of the other samples have labels, as large a share of the OOD ones counts.

    Each OOD sample is paired with a random other one of its slice, and is taken to be labelled if
    and when that one is. So the judged rows are a fair sample, as every test of them assumes.
    `slices` has each sample's slice, or -1 if it is left out.

    A test `in_time` needs every stretch of a growing log to be fair, and to stay as it was. For
    that, the nth of a run of OOD samples is paired with the nth other sample before the run.
    """
    is_ood, samples = source.is_ood, source.header.samples
    if is_ood is None or source.labels is None:
        return source
    slices = np.zeros(samples, np.int8) if slices is None else slices
    has_label = np.asarray((source.labels >= 0).reshape(samples, -1).any(axis=1))
    lacks_label = ~has_label & ~is_ood & (slices >= 0)
    if source.mask is not None:
        lacks_label &= source.mask.reshape(samples, -1).any(axis=1)
    if lacks_label.any():
        lacks_label &= _are_known_not_ood(source, has_label, lacks_label)
    # A file of labels need not list the OOD samples, which then have no place in its order.
    order = source.columns.get("label_order") if in_time else None
    lacks_place = order is not None and has_label.any() and (order[is_ood] < 0).any()
    if not (lacks_label.any() or lacks_place):
        return source

    ood = np.flatnonzero(is_ood & (slices >= 0))
    others = np.flatnonzero((has_label & (slices >= 0)) | lacks_label)
    ood, others = (each[np.argsort(slices[each], kind="stable")] for each in (ood, others))
    start, stop = (slices[others].searchsorted(slices[ood], side) for side in ("left", "right"))
    is_alone = start == stop  # A slice of OOD samples alone draws from all slices.
    start[is_alone], stop[is_alone] = 0, len(others)
    if in_time:
        places = slices.astype(np.int64) * samples + np.arange(samples)
        before = places[others].searchsorted(places[ood])  # The same for a whole run.
        nth = 1 + np.arange(len(ood)) - before.searchsorted(before)
        picks = (before - nth - start) % (stop - start)
    else:
        picks = (np.random.default_rng(0).random(len(ood)) * (stop - start)).astype(int)
    partners = others[start + picks]
    columns = {}
    if lacks_label.any():
        columns[SAMPLED] = np.zeros(samples, bool)
        columns[SAMPLED][ood] = has_label[partners]
    if order is not None:
        columns["label_order"] = order.copy()
        columns["label_order"][ood] = order[partners]
    return replace(source, columns={**source.columns, **columns})


def _are_known_not_ood(source: Source, has_label: HostArray, lacks_label: HostArray) -> HostArray:
    """Per unlabelled sample. Where the marks came with the labels, nobody has looked at those."""
    (name, _), labels = source.reading.options.ood_where or ("", ""), source.coded.get("labels")
    if (labels and name == shown(labels.key)) or (column := source.find_metadata(name)) is None:
        return np.array(False)
    values, cells = numbered(source, pieces(column))
    usual = np.bincount(cells[lacks_label]).argmax()
    if has_label.any() and usual not in cells[has_label]:  # Such as an empty cell, or "pending".
        return np.asarray(cells != usual)
    if values[usual]:
        return np.array(True)
    if not source.reading.has_labels:  # They are from another file, and the marks from either.
        return np.array(named(source.parts[0].file, name) is not None)
    refuse(
        "selective-labels",
        f"{source.name}: '{name}' is empty both with a label and without, so it is not clear "
        "whether the unlabelled rows may be OOD too. Fill it in wherever that is known.",
    )
    return np.array(False)
