"""One array of model outputs, with its labels, ids, mask and own scores."""

import dataclasses
import math

import numpy as np

from uq_cli.backend import Array, HostArray, namespace, to_host
from uq_cli.spec import KINDS, MIXTURE, OWN, Header, UqError, warn
from uq_cli.store import budget
from uq_cli.store.buffers import SampleReader
from uq_cli.store.formats.container import Stored, Tensor
from uq_cli.store.layout import columns, kinds, names
from uq_cli.store.layout.axes import check_axes, check_class_axis, gather_clues, infer_axes
from uq_cli.store.layout.labels import read_labels
from uq_cli.store.reading import NamedArray, OutputArray, Reading
from uq_cli.store.verify import checks
from uq_cli.text import count

_VALUES_TRIED = 1 << 16  # To guess the kind.


def _as_floats(values: HostArray) -> HostArray:
    """torch has neither foreign byte orders, nor long doubles, nor most unsigned integers."""
    size = min(values.itemsize, 8) if values.dtype.kind == "f" else 8
    with np.errstate(all="ignore"):
        return values.astype(f"=f{size}", copy=False)


class Part:
    """Where the axes are not named, `other_labels` (from --labels) or `shard_axes` may tell."""

    def __init__(
        self, array: OutputArray, reading: Reading, other_labels: NamedArray | None, shard_axes: str
    ) -> None:
        self.array, self.name, self._container = array, array.name, array.container
        self._stored, self._what = array.stored, f"{array.name}: '{array.key}'"
        self.shape, options = tuple(array.stored.shape), reading.options
        self.set_name = self._text("set")
        given = options.class_names or array.class_names or self._setting("class_names")
        self.class_names = None if given is None else np.asarray(given).astype(str).ravel()
        self.labels_from = None
        if reading.own_labels:
            self.labels_from = columns.find_labels(self._container, reading.labels_key, array)
        self.ids_from = columns.find_ids(self._container, array)

        named = options.kind or array.kind
        kind = named or "logits"  # Until the values can be read. They never suggest a Dirichlet.
        if axes := options.axes or self._text("axes"):
            self.axes = check_axes(self.name, axes, self.shape, kind)
            self.axes_from = "--axes" if options.axes else "the file"
        elif shard_axes and len(shard_axes) == len(self.shape):
            self.axes, self.axes_from = shard_axes, "the first shard"
        else:
            labels = other_labels or self.labels_from
            clues = gather_clues(array, labels, self.ids_from, self.class_names, reading)
            self.axes, self.axes_from = infer_axes(self.name, self.shape, kind, clues), "its shape"
        self.is_binary = "k" not in self.axes or self.shape[self.axes.index("k")] == 1
        self.header = self._header(kind, options.memory)

        # By what each array holds: the array, its axes and its reader. A mixture has three.
        arrays = self._mixture() if kind == MIXTURE else {kind: (self._stored, self.axes)}
        room = reading.read_ahead // len(arrays)
        self._arrays = {
            holds: (stored, axes, SampleReader(stored, axes, room, reading.scratch))
            for holds, (stored, axes) in arrays.items()
        }
        readers = [reader for _, _, reader in self._arrays.values()]
        self.seekable = self._container.seekable and all(reader.seekable for reader in readers)
        self.stride = readers[0].stride
        self.is_guessed, self.kind_from = not named, "--kind" if options.kind else "its name"
        if self.is_guessed:
            kind, self.kind_from = self._guess_kind(readers[0])
            self._arrays = {kind: self._arrays["logits"]}
        prior = self._prior(kind, options.prior)
        self.header = header = dataclasses.replace(self.header, kind=kind, prior=prior)
        types = [_as_floats(np.empty(0, stored.dtype)).dtype for stored, _ in arrays.values()]
        widens = self.is_binary and kind != "logits"
        self.dtype = np.dtype(np.float64) if widens else np.result_type(*types)

        self.columns = {}
        if self.labels_from:
            read = read_labels([self.labels_from], header, self.class_names, reading)
            self.columns["labels"], self.class_names = read
        self.columns |= columns.read_columns(array, self.ids_from, header, reading)

    def read(self, group: int, start: int, stop: int, *, resident: bool = False) -> Array:
        """Unchecked values of some samples, shaped (rows, members, classes), with any strides.

        For a mixture the middle axis holds alpha, q and tau. `resident` leaves a tensor a tensor.
        """
        header, arrays = self.header, []
        for stored, axes, reader in self._arrays.values():
            with self._container.reading():
                if resident and isinstance(stored, Tensor) and len(self._arrays) == 1:
                    values = stored.tensor[reader.index(group, start, stop)]
                else:
                    values = _as_floats(reader.read(group, start, stop))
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
        """Free its buffers and close its file, until it is read again."""
        for _, _, reader in self._arrays.values():
            reader.release()
        self._container.close()

    def unused(self, labels: NamedArray | None) -> list[str]:
        """The arrays or columns of its file that were not read."""
        used = {*(self.array.columns or [self.array.key])}
        used |= {a.key for a in (labels, self.ids_from) if a and a.container is self._container}
        known = [*names.SETTINGS, *self.header.traits.arrays[1:]]
        known += names.MASKS if "mask" in self.columns else ()
        return [
            name
            for name in self._container.names()
            if name not in used and name.rpartition("/")[2] not in known and OWN not in name
        ]

    def _guess_kind(self, reader: SampleReader) -> tuple[str, str]:
        """The kind, and why."""
        header = self.header
        if self.is_binary:
            with self._container.reading():
                return kinds.guess_binary_kind(self._what, reader.pieces())
        rows = 1 + _VALUES_TRIED // (header.members * header.classes)
        first = self.read(0, 0, -(-rows // header.rows_per_sample), resident=True)
        values = to_host(first[: max(rows, header.rows_per_sample)])
        if not kinds.normalised_kind(values):
            check_class_axis(self.array, self.axes)
        kind = kinds.guess_kind(self._what, values)
        return kind, kinds.WHY[kind]

    def _mixture(self) -> dict[str, tuple[Stored, str]]:
        arrays = {"alpha": (self._stored, self.axes)}
        for key, holds, axes in (
            ("q", "probs", self.axes),
            ("tau", "tau", self.axes.replace("k", "")),
        ):
            found = NamedArray.find(self._container, key, self.array.key)
            shape = tuple(self.shape[self.axes.index(a)] for a in axes)
            if found is None or found.stored.shape != shape or found.stored.dtype.kind not in "iuf":
                raise UqError(
                    f"{self.name}: a mixture needs numbers '{key}' of shape {shape} beside "
                    f"'{self.array.key}'. Save them, or give --kind alpha for a plain Dirichlet."
                )
            self._container.check_whole(found.key, found.stored)
            arrays[holds] = (found.stored, axes)
        return arrays

    def _setting(self, key: str) -> HostArray | None:
        """A small array or attribute near the outputs."""
        found = NamedArray.find(self._container, key, self.array.key)
        if found and found.stored.size > checks.MOST_CLASSES:
            raise UqError(f"{found} has the shape {found.stored.shape}, far too large. Rename it.")
        return self._container.value(key, self.array.key) if found else None

    def _text(self, key: str) -> str | None:
        value = self._setting(key)
        return None if value is None else "".join(map(str, value.ravel().tolist()))

    def _header(self, kind: str, memory: int) -> Header:
        sizes = dict(zip(self.axes, self.shape, strict=True))
        found = f"{self._what} has shape {self.shape} with axes {self.axes}"
        if 0 in self.shape:
            nouns = {"m": "members", "g": "groups", "k": "classes"}
            missing = nouns.get(self.axes[self.shape.index(0)], "samples")
            raise UqError(f"{found}, so no {missing}. Export the outputs again.")
        if self.is_binary and KINDS[kind].is_dirichlet:
            raise UqError(f"{found}, so one class; a Dirichlet needs two or more. Check --axes.")
        classes = 2 if self.is_binary else sizes["k"]
        if self.class_names is not None and len(self.class_names) != classes:
            held = count(len(self.class_names), "name")
            raise UqError(f"{found}, but 'class_names' has {held}. Correct them, or check --axes.")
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
        checks.check_limits(self.name, header, itemsize)
        chunk = math.prod(self._stored.chunks or ()) * itemsize
        if chunk > budget.largest_file_chunk(memory):
            warn(
                f"{self._what} has chunks of {chunk / 1e6:,.0f} MB, each unpacked whole, so the "
                "run may exceed --memory. `uq convert` writes a file without them."
            )
        return header

    def _prior(self, kind: str, option: object) -> tuple[float, ...]:
        if KINDS[kind].takes_prior:
            given = self._setting("prior") if option is None else option
            return checks.check_prior(self.name, 1 if given is None else given, self.header.classes)
        if option is not None:
            raise UqError(f"{self.name}: --prior is for evidence or alpha, but this holds {kind}.")
        return ()
