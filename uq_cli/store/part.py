"""One array of outputs, and what is saved beside it."""

import dataclasses
import math
from typing import Any

import numpy as np

from uq_cli.backend import Array, HostArray, namespace, to_host
from uq_cli.spec import DIRICHLET_KINDS, MIXTURE, Header, UqError, warn
from uq_cli.store.bands import Bands
from uq_cli.store.formats.container import Stored
from uq_cli.store.formats.memory import Tensor
from uq_cli.store.layout import columns as beside
from uq_cli.store.layout import kinds
from uq_cli.store.layout.axes import check_axes, infer_axes
from uq_cli.store.layout.clues import gather_clues, is_normalised
from uq_cli.store.layout.columns import Side, Space
from uq_cli.store.layout.keys import Found
from uq_cli.store.layout.labels import read_labels
from uq_cli.store.reading import Reading
from uq_cli.store.verify import checks, limits
from uq_cli.text import canonical, count

_VALUES_TRIED = 1 << 16  # To tell their kind.


def _as_floats(values: HostArray) -> HostArray:
    """torch has neither foreign byte orders, nor long doubles, nor most unsigned integers."""
    size = min(values.itemsize, 8) if values.dtype.kind == "f" else 8
    with np.errstate(all="ignore"):
        return values.astype(f"=f{size}", copy=False)


class Part:
    """`given` is labels from another file, which hint at the axes. So does an earlier shard."""

    def __init__(
        self,
        found: Found,
        reading: Reading,
        space: Space,
        given: Side | None = None,
        shard: "Part | None" = None,
    ) -> None:
        self.found, self.name, self._container = found, found.name, found.container
        self._stored, self._what = found.stored, f"{found.name}: '{found.key}'"
        self.shape = tuple(self._stored.shape)
        self.set_name = self._text("set")
        names = reading.class_names or found.class_names or self._value("class_names")
        self.class_names = None if names is None else np.asarray(names).astype(str).ravel()

        self.labels_from = None
        if not reading.skip_labels:
            self.labels_from = beside.find_labels(self._container, reading.labels_key, found)
        self.ids_from = beside.find_ids(self._container, found)
        kind = canonical(reading.kind or "") or found.kind
        self._choose_axes(kind or "logits", reading, given, shard)
        self.header = self._header(kind or "logits", reading.memory)
        # What each array of outputs holds -> the array, its axes and its reader.
        arrays = self._mixture() if kind == MIXTURE else {kind or "": (self._stored, self.axes)}
        self._arrays = {
            holds: (stored, axes, Bands(stored, axes, space.room // len(arrays), space.scratch))
            for holds, (stored, axes) in arrays.items()
        }
        bands = [reader for _, _, reader in self._arrays.values()]
        self.seekable = self._container.seekable and all(reader.seekable for reader in bands)
        self.stride = bands[0].stride
        self.kind_from = "--kind" if reading.kind else "its name"
        self.is_guessed = not kind
        if not kind:
            kind, self.kind_from = self._guess_kind()
            self._arrays = {kind: self._arrays[""]}
        prior = self._prior(kind, reading)
        self.header = header = dataclasses.replace(self.header, kind=kind, prior=prior)
        widens = self.is_binary and kind != "logits"
        self.dtype = _as_floats(np.empty(0, np.float64 if widens else self._stored.dtype)).dtype
        if kind == MIXTURE:
            types = (_as_floats(np.empty(0, stored.dtype)) for stored, _ in arrays.values())
            self.dtype = np.result_type(*types)

        self.labels = None
        if self.labels_from:
            read = read_labels([self.labels_from], header, self.class_names, reading, space)
            self.labels, self.class_names = read
        self.ids = beside.read_ids(self.ids_from, header.samples, space) if self.ids_from else None
        self.mask = beside.read_mask(found, header, space)
        self.own_scores = beside.read_own_scores(found, header, space)

    def read(self, group: int, start: int, stop: int, *, resident: bool = False) -> Array:
        """Unchecked values of some samples, shaped (rows, members, classes), with any strides.

        For a mixture the middle axis holds alpha, q and tau. `resident` leaves a tensor a tensor.
        """
        header, arrays = self.header, []
        for stored, axes, bands in self._arrays.values():
            with self._container.reading():
                if resident and isinstance(stored, Tensor):
                    values = stored.tensor[bands.index(group, start, stop)]
                else:
                    values = _as_floats(bands.read(group, start, stop))
            order = [axes.index(a) for a in ("g", "n", *dict(header.inner), "m", "k") if a in axes]
            values = namespace(values).permute_dims(values, order)
            width = stored.shape[axes.index("k")] if "k" in axes else 1
            arrays.append(values.reshape(-1, header.members, width))
        if self.is_binary:
            return kinds.two_classes(arrays[0], header.kind)
        return np.concatenate(np.broadcast_arrays(*arrays), axis=1) if arrays[1:] else arrays[0]

    def check(self, values: Array, group: int, first: int) -> None:
        """Refuse the first bad row of what `read` gave, from row `first` of `group` on."""
        header = self.header

        def place(row: int, member: int) -> str:
            sample, *inner = np.unravel_index(first + row, (header.samples, *header.inner_shape))
            where = [f"{a} = {i}" for (a, _), i in zip(header.inner, inner, strict=True)]
            where += [f"member {member}"] if header.members > 1 else []
            where += [f"group {group}"] if header.grouped else []
            return f"row {sample}" + (f" ({', '.join(where)})" if where else "")

        for n, holds in enumerate(self._arrays):
            array = values[:, n * header.members : (n + 1) * header.members]
            checks.check_values(self.name, holds, array, place)

    def release(self) -> None:
        """Give back memory and handles, until it is read again."""
        for _, _, bands in self._arrays.values():
            bands.release()
        self._container.close()

    def _choose_axes(
        self, kind: str, reading: Reading, given: Side | None, shard: "Part | None"
    ) -> None:
        if axes := reading.axes or self._text("axes"):
            self.axes = check_axes(self.name, axes, self.shape, kind)
            self.axes_from = "--axes" if reading.axes else "the file"
        elif shard and len(shard.axes) == len(self.shape):
            self.axes, self.axes_from = shard.axes, "the first shard"
        else:
            labels = given or self.labels_from
            clues = gather_clues(self.found, labels, self.ids_from, self.class_names, reading)
            self.axes = infer_axes(self.name, self.shape, kind, clues)
            self.axes_from = "its shape"
        self.is_binary = "k" not in self.axes or self.shape[self.axes.index("k")] == 1

    def _guess_kind(self) -> tuple[str, str]:
        header, (_, _, bands) = self.header, self._arrays[""]
        if self.is_binary:
            with self._container.reading():
                return kinds.guess_binary_kind(self._what, bands.pieces())
        rows = 1 + _VALUES_TRIED // (header.members * header.classes)
        samples = -(-rows // header.rows_per_sample)
        values = to_host(
            self.read(0, 0, samples, resident=True)[: max(rows, header.rows_per_sample)]
        )
        if not kinds.normalised_kind(values):
            for axis, letter in enumerate(self.axes):
                if letter != "k" and is_normalised(self.found, axis):
                    swapped = self.axes.translate({ord(letter): "k", ord("k"): letter})
                    raise UqError(
                        f"{self._what} of shape {self.shape} is normalised along axis {axis}, but "
                        f"is read as {self.axes}. Give --axes {swapped}, or --kind logits."
                    )
        kind = kinds.guess_kind(self._what, values)
        return kind, kinds.WHY[kind]

    def _mixture(self) -> dict[str, tuple[Stored, str]]:
        arrays = {"alpha": (self._stored, self.axes)}
        for key, holds, axes in (
            ("q", "probs", self.axes),
            ("tau", "tau", self.axes.replace("k", "")),
        ):
            side = beside.side(self._container, key, self.found.key)
            shape = tuple(self.shape[self.axes.index(a)] for a in axes)
            if side is None or side.stored.shape != shape or side.stored.dtype.kind not in "iuf":
                raise UqError(
                    f"{self.name}: a mixture needs numbers '{key}' of shape {shape} beside "
                    f"'{self.found.key}'. Save them, or give --kind alpha for a plain Dirichlet."
                )
            self._container.check_whole(side.key, side.stored)
            arrays[holds] = (side.stored, axes)
        return arrays

    def _value(self, key: str) -> Any:
        side = beside.side(self._container, key, self.found.key)
        if side and side.stored.size > limits.CLASSES:
            raise UqError(f"{side} has the shape {side.stored.shape}, far too large. Rename it.")
        return side and self._container.value(key, beside=self.found.key)

    def _text(self, key: str) -> str | None:
        value = self._value(key)
        return None if value is None else "".join(map(str, value.ravel().tolist()))

    def _header(self, kind: str, memory: int) -> Header:
        sizes = dict(zip(self.axes, self.shape, strict=True))
        found = f"{self._what} has shape {self.shape} with axes {self.axes}"
        if 0 in self.shape:
            nouns = {"m": "members", "g": "groups", "k": "classes"}
            missing = nouns.get(self.axes[self.shape.index(0)], "samples")
            raise UqError(f"{found}, so no {missing}. Export the outputs again.")
        if self.is_binary and kind in DIRICHLET_KINDS:
            raise UqError(f"{found}, so one class; a Dirichlet needs two or more. Check --axes.")
        classes = 2 if self.is_binary else sizes["k"]
        if self.class_names is not None and len(self.class_names) != classes:
            names = count(len(self.class_names), "name")
            raise UqError(f"{found}, but 'class_names' has {names}. Correct them, or check --axes.")
        header = Header(
            kind=kind,
            samples=sizes["n"],
            classes=classes,
            members=sizes.get("m", 1),
            groups=sizes.get("g", 1),
            grouped="g" in sizes,
            inner=tuple((a, size) for a, size in sizes.items() if a not in "gmnk"),
        )
        itemsize = self._stored.dtype.itemsize
        limits.check_limits(self.name, header, itemsize)
        if (chunk := math.prod(self._stored.chunks or ()) * itemsize) > max(memory // 2, 1 << 26):
            warn(
                f"{self._what} has chunks of {chunk / 1e6:,.0f} MB, each unpacked whole, so the "
                "run may exceed --memory. `uq convert` writes a file without them."
            )
        return header

    def _prior(self, kind: str, reading: Reading) -> tuple[float, ...]:
        if kind in ("evidence", "alpha"):
            given = self._value("prior") if reading.prior is None else reading.prior
            return checks.check_prior(self.name, 1 if given is None else given, self.header.classes)
        if reading.prior is not None:
            raise UqError(f"{self.name}: --prior is for evidence or alpha, but this holds {kind}.")
        return ()
