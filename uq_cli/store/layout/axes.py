"""Which axis of an array is which."""

import itertools
import re
from dataclasses import dataclass

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import KINDS, UqError
from uq_cli.store.files.file import PIECE, File, Stored, reading
from uq_cli.store.layout.record import Reading
from uq_cli.text import count, plural
from uq_cli.values import normalised_kind

_LONGEST_CLASS_AXIS = 1 << 16  # A longer axis is not tested for probabilities.
_LINES = 4  # How many lines of values along each other axis are tested.
_LEAST_COPIED = 40  # Fewer labels may be alike by chance.
_NOUNS = {"g": "group", "m": "member", "n": "sample", "k": "class", "t": "token", "l": "label"}


def check_axes(name: str, axes: str, shape: tuple[int, ...], kind: str) -> str:
    """Refuse axes, named by the user or the file, that are malformed or do not fit."""
    axes = axes.strip().lower()
    if not re.fullmatch("[a-z]+", axes) or len(set(axes)) != len(axes) or "n" not in axes:
        raise UqError(
            f"{name}: the axes '{axes}' are not valid. Give one letter per axis, each once, "
            "with n for samples and k for classes, such as --axes mnk."
        )
    if len(axes) != len(shape):
        raise UqError(
            f"{name}: the axes '{axes}' do not fit the shape {shape}. "
            f"Give --axes {count(len(shape), 'letter')}."
        )
    if "c" in axes and "k" not in axes and shape[axes.index("c")] > 1:
        raise UqError(
            f"{name}: the axes '{axes}' have no k, the letter for classes. Give --axes "
            f"{axes.replace('c', 'k')}, or if each channel is a binary problem, another letter."
        )
    if "m" in axes and KINDS[kind].is_dirichlet and shape[axes.index("m")] > 1:
        raise UqError(
            f"{name}: the axes '{axes}' give {kind} a member axis, but a Dirichlet has none. "
            f"For repeated runs use --axes {axes.replace('m', 'g')}."
        )
    return axes


def label_axes(name: str, axes: str, kind: str) -> str:
    """The axes of multi-label outputs, where l, for the labels, takes the place of k."""
    found = axes if "l" in axes else axes.replace("k", "l")
    if set(found) - set("gm") != set("nl") or KINDS[kind].is_dirichlet:
        raise UqError(
            f"{name}: multi-label outputs have one logit or probability per sample and label, "
            f"but this has {kind} with the axes {axes}. Check --axes, or leave out --multilabel."
        )
    return found


def is_one_hot(values: HostArray) -> bool:
    if values.ndim < 2 or values.dtype.kind not in "biuf":
        return False
    return bool(np.isin(values, (0, 1)).all() and (values.sum(axis=-1) == 1).all())


def is_normalised(file: File, outputs: Stored, axis: int) -> bool:
    """Whether a corner of the array holds probabilities, or their logarithms, along this axis."""
    if not 1 < outputs.shape[axis] <= _LONGEST_CLASS_AXIS:
        return False
    index = tuple(slice(None if other == axis else _LINES) for other in range(len(outputs.shape)))
    with reading(file.name):
        return bool(normalised_kind(np.moveaxis(outputs[index], axis, -1), share=0.9))


@dataclass(frozen=True)
class Clues:
    """An array of outputs, and what else says something of its shape."""

    name: str
    file: File
    outputs: Stored
    reading: Reading
    classes: int  # How many class names it has, if any.
    labels: Stored | None
    ids: Stored | None
    mask: Stored | None

    def axes(self, kind: str) -> str:
        """The default axes, unless the shape contradicts them: then the one reading that fits."""
        name, shape = self.name, self.outputs.shape
        if not shape:
            raise UqError(
                f"{name}: the outputs are one number. Save a row per sample and a column per class."
            )
        if len(shape) == 1:
            return "n"
        if len(shape) > 3:
            raise UqError(
                f"{name}: the outputs have shape {shape}, and more than three axes must be named: "
                "--axes gmnk for groups of ensembles, mntk for tokens, nkhw or mnkhw for pixels."
            )
        if len(shape) == 3 and (axes := self._token_axes()):
            return axes
        default = "nk" if len(shape) == 2 else "gnk" if KINDS[kind].is_dirichlet else "mnk"
        if self.outputs.reversed_axes and self._suits_reversed(default):
            if shape[0] > shape[1] and self._samples is None and not self._is_normalised(0):
                raise UqError(
                    f"{name}: MATLAB shows {describe(default, shape[::-1])}. If that is right, "
                    f"give --axes {default[::-1]}, and for the opposite give --axes {default}."
                )
            return default[::-1]
        objection = self._objection(default)
        return default if objection is None or 0 in shape else self._other(default, objection)

    def _other(self, default: str, objection: str) -> str:
        shape, sizes, least_classes = self.outputs.shape, self._sizes, self._least_classes()

        def suits(axes: str) -> bool:
            expected = all(sizes.get(a, size) == size for a, size in zip(axes, shape, strict=True))
            return expected and shape[axes.index("k")] >= least_classes

        readings = ["".join(letters) for letters in itertools.permutations(default)]
        readings.sort(key=lambda axes: -axes.index("k"))
        fits = [axes for axes in readings if not self._objection(axes) and suits(axes)]
        if not fits and self._samples not in (None, shape[-2]):
            return default  # The labels are simply of the wrong length, which the caller reports.
        if self._samples in (None, shape[-2]) and suits(default):
            # Members that outnumber samples are odd, but only labels could rule that reading out.
            fits.append(default)
        if len(fits) > 1:
            fits = [axes for axes in fits if self._is_normalised(axes.index("k"))] or fits
        if len(fits) > 1:
            choices = "; ".join(f"--axes {axes} for {describe(axes, shape)}" for axes in fits)
            if len(shape) == 3 and "nmk" in fits:
                choices += f"; --axes ntk for {describe('ntk', shape)}"
            raise UqError(
                f"{self.name}: the shape {shape} is ambiguous: {objection}. Give {choices}."
            )
        if not fits:
            raise UqError(
                f"{self.name}: the shape {shape} is not clear: {objection}. Name the axes with "
                f"--axes, such as {default} for {describe(default, shape)}."
            )
        return fits[0]

    def is_stacked(self, is_multilabel: bool) -> bool:
        """Whether it has two probabilities per label and sample, as scikit-learn gives them."""
        if len(shape := self.outputs.shape) != 3 or shape[2] != 2:
            return False
        if not is_multilabel:
            if self.labels is None or not self.labels.shape == shape[1::-1] != shape[:2]:
                return False
            # These are as likely the labels of an ensemble: a column, or one-hot.
            if shape[0] == 1 or (shape[0] == 2 and is_one_hot(self.file.peek(self.labels))):
                return False
        return self._is_normalised(2)

    def _is_normalised(self, axis: int) -> bool:
        return is_normalised(self.file, self.outputs, axis)

    @property
    def _sizes(self) -> dict[str, int]:
        """The lengths that are expected, by letter."""
        if like := self.reading.id_header:
            classes = like.rows_per_sample if like.is_multilabel else like.classes
            return {"k": classes, "m": like.members, "g": like.groups}
        return {"k": self.classes} if self.classes else {}

    @property
    def _samples(self) -> int | None:
        """The length of the labels or ids."""
        shapes = (each.shape for each in (self.labels, self.ids) if each is not None)
        if (shape := next(filter(None, shapes), None)) is None:
            return None
        is_row_vector = len(shape) == 2 and shape[0] == 1 and shape != self.outputs.shape[-2:]
        return shape[1] if is_row_vector else shape[0]

    def _objection(self, axes: str) -> str | None:
        sizes = dict(zip(axes, self.outputs.shape, strict=True))
        if (samples := self._samples) not in (None, sizes["n"]):
            what = "ids" if self.labels is None else "labels"
            return f"its {samples:,} {what} do not fit the default axes"
        for letter in "mg":
            if sizes.get(letter, 0) > sizes["n"]:
                return f"by default it would have more {plural(_NOUNS[letter])} than samples"
        return None

    def _suits_reversed(self, default: str) -> bool:
        shape = self.outputs.shape
        if self._objection(default[::-1]) or self._sizes.get("k", shape[0]) != shape[0]:
            return False
        if self._is_normalised(len(shape) - 1):
            return False
        return len(shape) == 2 or self._objection(default) is not None

    def _token_axes(self) -> str | None:
        shape, like = self.outputs.shape, self.reading.id_header
        places = self.mask if self.labels is None else self.labels
        if places is not None and not self.reading.multilabel and self._has_tokens(places):
            return "ntk" if places.shape == shape[:2] else "nkt"
        if like and len(like.inner) == 1 and not like.is_multilabel:
            return {shape[1]: "nkt", shape[2]: "ntk"}.get(like.classes)
        return None

    def _has_tokens(self, places: Stored) -> bool:
        whole = self.outputs.shape
        if places.shape not in (whole[:2], whole[::2]) or places.shape[1] < 2:
            return False
        if places.shape[1] > PIECE:
            return True
        values = self.file.peek(places)
        repeats = len(values) > 1 and places is self.labels and _are_copies(values)
        # Votes beside samples x members x classes. Each row has as many, or is shares.
        could_be_votes = places is self.labels and places.shape != whole[:2] and len(values) >= 10
        if could_be_votes and values.dtype.kind in "iuf" and values.min() >= 0:
            totals = values.sum(axis=1, dtype=np.float64)
            repeats |= bool(np.ptp(totals) < 0.1 < totals[0])
        return not (repeats or is_one_hot(values))

    def _least_classes(self) -> int:
        labels, options = self.labels, self.reading.options
        if labels is None or not labels.shape or labels.dtype.kind not in "biuf":
            return 2
        if labels.size > PIECE * len(labels) > PIECE:
            return 2
        values = self.file.peek(labels)
        if is_one_hot(values) or (values.ndim == 2 and 1 < values.shape[1] < len(values)):
            return int(values.shape[-1])
        used = values[np.isfinite(values) & (values != options.ignore_label)]
        return int(used.max(initial=1)) + 1 - (options.first_label or 0)


def _are_copies(labels: HostArray) -> bool:
    """Whether these are more likely one copy of the labels per member than labels per token."""
    if len(labels) >= _LEAST_COPIED and (labels == labels[:, :1]).all():
        return True
    rows = np.sort(labels) if labels.shape[1] >= _LEAST_COPIED else labels  # Shuffled by a loader.
    return bool((rows == rows[0]).all())


def describe(axes: str, shape: tuple[int, ...]) -> str:
    return " x ".join(count(size, _NOUNS[letter]) for letter, size in zip(axes, shape, strict=True))
