"""The features and the last layer that a file may hold beside its outputs."""

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import Header, UqError
from uq_cli.store.files.buffers import SampleReader
from uq_cli.store.files.file import decoded, folders, reading
from uq_cli.store.layout.record import Part, Reading
from uq_cli.store.names import HEAD, KIND_WORD
from uq_cli.store.source.source import Features, Head


def find_features(part: Part, header: Header, how: Reading, room: int) -> Features | None:
    """`features` has the outputs' axes, or fewer of them, with its own width for the classes."""
    _, file, layout = part
    folder, slash, name = layout.near.rpartition("/")
    keys = [folder + slash + KIND_WORD.sub("features", name)]  # As test_logits has test_features.
    keys += (f"{folder}/features".lstrip("/") for folder in folders(layout.near))
    held = (key for key in keys if key in file.arrays and key not in layout.outputs)
    key = next((key for key in held if file.holds(key) == "numbers"), None)
    if key is None or header.inner:
        return None
    stored, sizes = file.array(key), {"g": header.groups, "m": header.members, "n": header.samples}
    sizes |= {"h": 1, "w": 1}  # A pooling layer leaves these.

    def fits(letters: str) -> bool:
        lengths = zip(letters, stored.shape, strict=False)
        return len(letters) == len(stored.shape) and all(sizes.get(a, n) == n for a, n in lengths)

    shared = "gnk" if header.grouped else "nk"
    readings = (layout.axes, shared, "nk", "mnk", "gmnk", "nmk")
    axes = next(filter(fits, (*(each + "hw" for each in readings), *readings)), "")
    if "k" not in axes or not stored.size:
        return None
    for gap in stored.blanks.values():
        raise UqError(f"{file.name}: {gap}. Give every row all its features.")
    file.check_whole(key, stored)
    reader = SampleReader(stored, axes, room, how.scratch)
    width, members = stored.shape[axes.index("k")], header.members if "m" in axes else 1

    def read(group: int, start: int, stop: int) -> HostArray:
        with reading(file.name):
            values = reader.read(group, start, stop)
        values = values.transpose([axes.index(a) for a in "gnmkhw" if a in axes])
        return decoded(values.reshape(-1, members, width))

    return Features(width, members, read)


def find_head(part: Part, header: Header, group: int) -> Head | None:
    _, file, layout = part
    weight, bias = (file.setting(HEAD + key, layout.near) for key in ("weight", "bias"))
    if weight is None or bias is None:
        return None
    each = (header.members, header.classes)
    is_whole = bias.size in (np.prod(each), header.groups * np.prod(each))
    if weight.shape[:-1] != bias.shape or bias.shape[-1:] != each[1:] or not is_whole:
        raise UqError(
            f"{file.name}: '{HEAD}weight' has the shape {weight.shape} and '{HEAD}bias' "
            f"{bias.shape}, which do not fit {header.dimensions}. Save a row per class."
        )
    weight, bias = weight.reshape(-1, *each, weight.shape[-1]), bias.reshape(-1, *each)
    place = (group % len(bias), slice(None), layout.order or slice(None))
    return weight[place[0]][place[1:]].astype(float), bias[place[0]][place[1:]].astype(float)
