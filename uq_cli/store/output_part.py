"""One array of model outputs, read as its layout says."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from uq_cli.backend import Array, HostArray, namespace, to_host
from uq_cli.spec import KINDS, MIXTURE, SAVED, Header, UqError, warn
from uq_cli.store import budget
from uq_cli.store.buffers import SampleReader
from uq_cli.store.column import PIECE, Column
from uq_cli.store.features import find_features, find_head
from uq_cli.store.formats.container import EmptyError, Stored, Tensor
from uq_cli.store.layout import kinds
from uq_cli.store.layout.alignment import aligned_classes, column_order
from uq_cli.store.layout.axes import (
    check_axes,
    check_class_axis,
    gather_clues,
    infer_axes,
    label_axes,
)
from uq_cli.store.layout.labels import read_labels
from uq_cli.store.layout.record import Layout
from uq_cli.store.member import Features, Head
from uq_cli.store.part import Part
from uq_cli.store.reading import NamedArray, Reading
from uq_cli.store.verify import checks
from uq_cli.text import count

_VALUES_TRIED = 1 << 16  # To guess the kind.


def _as_floats(values: HostArray) -> HostArray:
    """torch has neither foreign byte orders, nor long doubles, nor most unsigned integers."""
    size = min(values.itemsize, 8) if values.dtype.kind == "f" else 8
    with np.errstate(all="ignore"):
        return values.astype(f"=f{size}", copy=False)


class OutputPart(Part):
    """Where the axes are not named, `other_labels` (from --labels) or `shard_axes` may tell."""

    def __init__(
        self, layout: Layout, reading: Reading, other_labels: NamedArray | None, shard_axes: str
    ) -> None:
        super().__init__(layout, reading)
        array, options = self.array, reading.options
        self._stored, self._what = array.stored, f"{array.name}: '{array.key}'"
        self._is_multilabel = reading.multilabel or bool(self._setting("multilabel"))
        saved_names = self._saved_names()
        names = options.class_names or array.titles.names or saved_names

        named = options.kind or array.kind
        kind = named or "logits"  # Until the values can be read. They never suggest a Dirichlet.
        self._find_axes(kind, other_labels, shard_axes, len(names or ()))
        self.is_binary = "k" not in self.axes or self.shape[self.axes.index("k")] == 1
        self.header = header = self._header(kind, options.memory)
        classes = header.rows_per_sample if self._is_multilabel else header.classes
        if names is not None and len(names) != classes:
            raise UqError(
                f"{self._what} has shape {self.shape} with axes {self.axes}, but 'class_names' has "
                f"{count(len(names), 'name')}. Correct them, or check --axes."
            )
        self._order: list[int] | None = None  # Which of the file's classes each class is.
        self._masked: float | None = None  # What stands for an empty cell.

        # By what each array holds: the array, its axes and its reader. A mixture has three.
        arrays = self._mixture() if kind == MIXTURE else {kind: (self._stored, self.axes)}
        room = reading.read_ahead // len(arrays)
        self._arrays = {
            holds: (stored, axes, SampleReader(stored, axes, room, reading.scratch))
            for holds, (stored, axes) in arrays.items()
        }
        readers = [reader for _, _, reader in self._arrays.values()]
        self.seekable &= all(reader.seekable for reader in readers)
        self.stride = readers[0].stride
        gap = self._gap(kind)
        self.is_guessed, self.kind_from = not named, "--kind" if options.kind else "its name"
        if self.is_guessed:
            kind, self.kind_from = self._guess_kind(readers[0])
            self._arrays = {kind: self._arrays["logits"]}
        if gap:
            self._mask_gaps(gap, kind)
        is_single = self.is_binary and not self._is_multilabel
        self.classes, self._order = aligned_classes(array, classes, saved_names, is_single, reading)
        prior = self._prior(kind, options.prior)
        prior = tuple(prior[k] for k in self._order) if prior and self._order else prior
        self.header = dataclasses.replace(header, kind=kind, prior=prior)
        types = [_as_floats(np.empty(0, stored.dtype)).dtype for stored, _ in arrays.values()]
        widens = self.is_binary and kind != "logits"
        self.dtype = np.dtype(np.float64) if widens else np.result_type(*types)
        self._read_columns()

    def _find_axes(
        self, kind: str, other_labels: NamedArray | None, shard_axes: str, classes: int
    ) -> None:
        reading = self._reading
        if axes := reading.options.axes or self._text("axes"):
            self.axes = check_axes(self.name, axes, self.shape, kind)
            self.axes_from = "--axes" if reading.options.axes else "the file"
        elif shard_axes and len(shard_axes) == len(self.shape):
            self.axes, self.axes_from = shard_axes, "the first shard"
        else:
            labels = other_labels or (None if self.is_unlabelled else self.labels_from)
            clues = gather_clues(self.array, labels, self.layout.roles.get("ids"), classes, reading)
            self.axes, self.axes_from = infer_axes(self.name, self.shape, kind, clues), "its shape"
        if self._is_multilabel:
            self.axes = label_axes(self.name, self.axes, kind)

    def _read_columns(self) -> None:
        super()._read_columns()
        header, roles, reading = self.header, self.layout.roles, self._reading
        rows, labels = (header.samples, *header.inner_shape), self.labels_from
        if self.is_unlabelled and not (labels and header.inner and labels.stored.shape == rows):
            self.labels_from = labels = None  # An OOD set's labels serve only to mark its padding.
        if labels:
            order = column_order(labels, self.classes, header)
            self.coded["labels"] = read_labels(labels, header.samples, header, order, reading)
        mask = roles.get("mask")
        # A classifier of whole sequences may save its attention mask too.
        has_tokens = header.inner and not header.is_multilabel
        if mask and (has_tokens or "attention" not in mask.key.lower()):
            self.columns["mask"] = self._flags(mask)
        elif mask:
            roles = {role: found for role, found in roles.items() if role != "mask"}
            self.layout = dataclasses.replace(self.layout, roles=roles)
        if confidence := roles.get("confidence"):
            negated = map(np.negative, self._score(confidence))
            self.columns[f"{SAVED}negative_confidence"] = Column(reading.scratch, negated)

    def read(self, group: int, start: int, stop: int, *, resident: bool = False) -> Array:
        header, arrays = self.header, []
        for stored, axes, reader in self._arrays.values():
            with self._container.reading():
                if resident and isinstance(stored, Tensor) and len(self._arrays) == 1:
                    values = stored.tensor[reader.index(group, start, stop)]
                else:
                    values = _as_floats(reader.read(group, start, stop))
            if self._masked is not None:
                values = np.where(np.isnan(values), self._masked, values)
            if self._order and header.is_multilabel:
                values = values[(slice(None),) * axes.index("l") + (self._order,)]
            order = [axes.index(a) for a in ("g", "n", *dict(header.inner), "m", "k") if a in axes]
            values = namespace(values).permute_dims(values, order)
            width = stored.shape[axes.index("k")] if "k" in axes else 1
            arrays.append(values.reshape(-1, header.members, width))
        if self.is_binary:
            values = kinds.two_classes(arrays[0], header.kind)
        else:
            values = np.concatenate(np.broadcast_arrays(*arrays), 1) if arrays[1:] else arrays[0]
        return values[..., self._order] if self._order and not header.is_multilabel else values

    def check(self, values: Array, group: int, first: int) -> None:
        header = self.header

        def place(row: int, member: int) -> str:
            sample, *inner = np.unravel_index(first + row, (header.samples, *header.inner_shape))
            where = [f"{a} = {i}" for (a, _), i in zip(header.inner, inner, strict=True)]
            where += [f"member {member}"] if header.members > 1 else []
            where += [f"group {group}"] if header.grouped else []
            return self.array.row_name(int(sample)) + (f" ({', '.join(where)})" if where else "")

        for n, holds in enumerate(self._arrays):
            array = values[:, n * header.members : (n + 1) * header.members]
            checks.check_values(self.name, holds, array, place)

    def features(self) -> Features | None:
        return find_features(self.layout, self.axes, self.header, self._reading)

    def head(self, group: int) -> Head | None:
        found = None if self.is_binary else find_head(self.layout, self.header, group)
        if found and self._order:
            return found[0][:, self._order], found[1][:, self._order]
        return found

    def release(self) -> None:
        for _, _, reader in self._arrays.values():
            reader.release()

    def _gap(self, kind: str) -> str | None:
        """Where a table first has an empty cell or a shorter list. Other gaps are refused."""
        table = self.layout.contents.table
        if not table or not (gap := table.gaps(self.array.keys)):
            return None
        if gap.kind in ("nan", "null"):
            raise UqError(f"{self.name}: {gap.found}. Correct it, or drop that row.")
        if self.is_binary or kind not in kinds.MASKED:
            raise UqError(f"{self.name}: {gap.found}. Give every row all its outputs.")
        return gap.found

    def _mask_gaps(self, gap: str, kind: str) -> None:
        """A class with no value is ruled out, and a token with none is padding."""
        filled = Column(self._reading.scratch, self._filled_rows())
        if self.header.inner:
            self.columns["mask"] = filled
        self._masked = kinds.MASKED[kind]
        self.notes.append(
            f"{gap}, so such {'tokens are padding' if self.header.inner else 'classes are masked'}"
        )

    def _filled_rows(self) -> Iterator[HostArray]:
        header = self.header
        step = 1 + PIECE // (header.rows_per_sample * header.members * header.classes)
        for start in range(0, header.samples, step):
            filled = ~np.isnan(self.read(0, start, start + step)).all(axis=(1, 2))
            if not (header.inner or filled.all()):
                row = self.array.row_name(start + int(filled.argmin()))
                raise UqError(
                    f"{self.name}: {row} has nothing in '{self.array.key}'. Fill it in, or drop it."
                )
            yield filled

    def _guess_kind(self, reader: SampleReader) -> tuple[str, str]:
        """The kind, and why."""
        header = self.header
        if self.is_binary:
            with self._container.reading():
                return kinds.guess_binary_kind(self._what, self.array.key, reader.pieces())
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

    def _header(self, kind: str, memory: int) -> Header:
        sizes = dict(zip(self.axes, self.shape, strict=True))
        found = f"{self._what} has shape {self.shape} with axes {self.axes}"
        if 0 in self.shape:
            nouns = {"m": "members", "g": "groups", "k": "classes"}
            missing = nouns.get(self.axes[self.shape.index(0)], "samples")
            error = EmptyError if missing == "samples" else UqError
            raise error(f"{found}, so no {missing}. Export the outputs again.")
        if self.is_binary and KINDS[kind].is_dirichlet:
            raise UqError(f"{found}, so one class; a Dirichlet needs two or more. Check --axes.")
        classes = 2 if self.is_binary else sizes["k"]
        header = Header(
            kind=kind,
            samples=sizes["n"],
            classes=classes,
            members=sizes.get("m", 1),
            groups=sizes.get("g", 1),
            grouped="g" in sizes,
            inner=tuple((a, size) for a, size in sizes.items() if a not in "gmnk"),
            is_multilabel=self._is_multilabel,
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
