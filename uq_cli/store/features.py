"""The features and the last layer that a file may hold beside its outputs."""

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import Header, UqError
from uq_cli.store.buffers import SampleReader
from uq_cli.store.formats.container import folders
from uq_cli.store.layout.names import HEAD
from uq_cli.store.layout.record import Layout
from uq_cli.store.member import Features, Head
from uq_cli.store.reading import Reading


def find_features(layout: Layout, axes: str, header: Header, reading: Reading) -> Features | None:
    """`features` has the outputs' `axes`, or fewer of them, with its own width for the classes."""
    contents = layout.contents
    keys = (f"{folder}/features".lstrip("/") for folder in folders(layout.array.near))
    found = next((contents.get(key) for key in keys if contents.readable(key) is not None), None)
    if found is None or header.inner or found.stored.dtype.kind not in "iuf":
        return None
    if found.key in layout.array.keys:
        return None
    stored, sizes = found.stored, {"g": header.groups, "m": header.members, "n": header.samples}

    def fits(letters: str) -> bool:
        lengths = zip(letters, stored.shape, strict=False)
        return len(letters) == len(stored.shape) and all(sizes.get(a, n) == n for a, n in lengths)

    shared = "gnk" if header.grouped else "nk"
    own = next(filter(fits, (axes, shared, "nk", "mnk", "gmnk", "nmk")), "")
    if "k" not in own or not stored.size:
        return None
    if (table := layout.contents.table) and (gap := table.gaps([found.key])):
        raise UqError(f"{table.name}: {gap.found}. Give every row all its features.")
    found.container.check_whole(found.key, stored)
    reader = SampleReader(stored, own, reading.read_ahead, reading.scratch)
    width, members = stored.shape[own.index("k")], header.members if "m" in own else 1

    def read(group: int, start: int, stop: int) -> HostArray:
        with found.container.reading():
            values = reader.read(group, start, stop)
        values = values.transpose([own.index(a) for a in "gnmk" if a in own])
        return values.reshape(-1, members, width).astype(values.dtype.newbyteorder("="), copy=False)

    return Features(width, members, read)


def find_head(layout: Layout, header: Header, group: int) -> Head | None:
    container, near = layout.array.container, layout.array.near
    weight, bias = (container.value(HEAD + key, near) for key in ("weight", "bias"))
    if weight is None or bias is None:
        return None
    each = (header.members, header.classes)
    is_whole = bias.size in (np.prod(each), header.groups * np.prod(each))
    if weight.shape[:-1] != bias.shape or bias.shape[-1:] != each[1:] or not is_whole:
        raise UqError(
            f"{container.name}: '{HEAD}weight' has the shape {weight.shape} and '{HEAD}bias' "
            f"{bias.shape}, which do not fit {header.dimensions}. Save a row per class."
        )
    weight, bias = weight.reshape(-1, *each, weight.shape[-1]), bias.reshape(-1, *each)
    return weight[group % len(weight)].astype(np.float64), bias[group % len(bias)].astype(
        np.float64
    )
