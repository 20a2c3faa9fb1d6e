"""Loads the rows that a run trains on, validates on and predicts."""

import dataclasses
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.options import PathLike
from uq_cli.spec import Monitor, UqError, refuse, warn
from uq_cli.train.data.arrays import ArraySets, file_splits
from uq_cli.train.data.catalogue import NAMED
from uq_cli.train.data.classes import (
    check_not_regression,
    check_spelling,
    matched,
    named_as_in_run,
    split_by_class,
)
from uq_cli.train.data.conform import (
    check_brightness,
    conform,
    digest_of,
    in_column_order,
    input_spec_of,
    load,
    was_trained_on,
)
from uq_cli.train.data.download import DatasetFiles
from uq_cli.train.data.images import Size, folder_splits
from uq_cli.train.data.names import SetName, parse_classes, parse_pairs
from uq_cli.train.data.partition import partition
from uq_cli.train.data.readers import LoadRequest
from uq_cli.train.data.samples import Samples, Splits
from uq_cli.train.data.shifts import shifted
from uq_cli.train.settings import DataChoice, InputSpec


@dataclass(frozen=True)
class TrainingData:
    train: Samples
    val: Samples | None
    test: Samples
    held_out: Samples | None  # The test rows of the classes that are not trained on.
    held_out_val: Samples | None
    partners: HostArray | None  # Label noise: each class's partner, or itself.
    input_spec: InputSpec


class Loader:
    def __init__(
        self,
        data_dir: PathLike | None,
        resources: ExitStack,
        monitor: Monitor,
        arrays: ArraySets | None = None,
    ) -> None:
        self.data_dir = None if data_dir is None else Path(data_dir).expanduser()
        if self.data_dir and not self.data_dir.is_dir():
            raise UqError(f"{data_dir}: no such folder. Check --data-dir.")
        self.resources, self.monitor, self.arrays = resources, monitor, arrays or ArraySets()
        self._has_read_training_rows = False

    def splits(self, name: SetName, size: Size | None, run: InputSpec | None = None) -> Splits:
        if name.family:
            files = DatasetFiles(name.family, self.data_dir, self.monitor)
            request = LoadRequest(files, size, self.resources, name.corruption, name.severity)
            return NAMED[name.base].splits(request)
        if name.is_in_memory:
            splits = self.arrays.splits(name.base)
        elif (path := Path(name.base)).is_dir():
            splits = folder_splits(path, size)
        else:
            splits = file_splits(path, self.resources)

        def named(read: Callable[[], Samples]) -> Samples:
            return named_as_in_run(read(), run.class_names) if run else read()

        return {split: partial(named, read) for split, read in splits.items()}

    def training_data(
        self, choice: DataChoice, file_size: Size | None = None, earlier: InputSpec | None = None
    ) -> TrainingData:
        """Without --image-size, image files are read at `file_size`, if there is one.

        `earlier` is from the run that this job joins, and is kept if the rows are the same.
        """
        name = SetName(choice.name)
        size = (choice.image_size,) * 2 if choice.image_size else None
        parts = partition(name.base, self.splits(name, size or file_size, earlier), choice.val_size)
        shape, all_names = parts["train"].shape, parts["train"].class_names
        parts = {split: matched(part, all_names, self.monitor) for split, part in parts.items()}
        if not earlier:
            check_spelling(name.base, parts["train"])
            check_not_regression(name.base, parts.values())
        elif len(set(earlier.class_names)) < len(earlier.class_names):
            warn(f"{name.base}: this run takes classes of one name as one. A new run does not.")
        if size and len(shape) != 3:
            raise UqError(f"{name.base}: it holds feature vectors. Leave out --image-size.")
        shape = (shape[0], *size) if size else shape
        kept = parse_classes(choice.classes, all_names)
        names = tuple(all_names[number] for number in kept)
        if len(names) < 2:
            raise UqError(f"{name.base}: there is only one class to learn. Give two or more.")
        partners = _partners(choice, all_names, kept)

        ready, columns = {}, (earlier and earlier.columns) or parts["train"].columns
        for split, samples in parts.items():
            samples = in_column_order(f"{name.base} ({split})", samples, columns)
            samples = conform(name.base, samples, shape, parts["train"].is_pixels)
            ready[split], others = split_by_class(samples, names)
            if split != "train":
                ready[f"held_out_{split}"] = others
        ready = {s: load(name.stem, rows, self.monitor) for s, rows in ready.items() if rows.count}
        if "test" not in ready or "train" not in ready or ready["train"].count < 2:
            raise UqError(f"{name.base}: it has too few rows to train and test on. Add more.")
        # Resizing gives other last digits under another torch, so the digest is taken before it.
        is_resized = shape != parts["train"].shape
        saved = split_by_class(parts["train"], names)[0] if is_resized else ready["train"]
        if earlier and earlier.shape == shape and was_trained_on(saved, earlier):
            spec = dataclasses.replace(earlier, is_pixels=saved.is_pixels, class_names=names)
        else:
            moments = NAMED[name.base].moments if name.family else None
            spec = input_spec_of(ready["train"], moments, digest_of(saved))
            for split in sorted(ready.keys() & {"val", "test"}):
                check_brightness(f"{name.base} ({split})", ready[split], spec)
        self._has_read_training_rows = True
        val, held_out, held_out_val = map(ready.get, ("val", "held_out_test", "held_out_val"))
        return TrainingData(
            ready["train"], val, ready["test"], held_out, held_out_val, partners, spec
        )

    def other_set(
        self,
        name: SetName,
        choice: DataChoice,
        spec: InputSpec,
        split: str = "test",
        *,
        as_trained: bool = False,
    ) -> Samples:
        """Rows to predict. They keep their labels if those are of the classes trained on.

        Training passes over a test split without labels. So do shifts, held-out and `as_trained`.
        """
        trained = SetName(choice.name)
        is_same = (name.family or name.base) == (trained.family or trained.base)
        splits = self.splits(name, (spec.shape[1], spec.shape[2]) if spec.shape[1:] else None, spec)
        wanted = ("test", "val", "all", "train") if split == "test" and not is_same else (split,)
        samples = next((splits[s]() for s in wanted if s in splits), None)
        needs_labels = as_trained or name.shift or name.held_out
        if is_same and (
            split != "test" or samples is None or (needs_labels and samples.labels is None)
        ):  # Cut the rows as for training.
            samples = partition(name.base, splits, choice.val_size).get(split)
        if samples is None:
            raise UqError(f"{name.base}: it has no {split} split. Check --split.")
        if is_same:  # No row of a class that is held out was trained on.
            is_unseen = name.held_out and split == "train"
            samples = dataclasses.replace(samples, split=None if is_unseen else split)
        samples = in_column_order(name.base, samples, spec.columns)
        saved, samples = samples, conform(name.base, samples, spec.shape, spec.is_pixels)
        check_brightness(name.stem, saved, spec)
        if is_same and not name.family and (samples.is_cut or split == "train"):
            self._check_unchanged(choice, spec, splits)

        if not name.family:  # The run's own data has the classes that were left out as well.
            own = (splits[s]().class_names for s in ("train", "all") if is_same and s in splits)
            samples = matched(samples, next(own, spec.class_names), self.monitor)
        known, foreign = split_by_class(samples, spec.class_names)
        shares_classes = is_same or (name.family, trained.family) == ("cifar10-c", "cifar10")
        if name.held_out:
            samples = foreign
            if not samples.count and as_trained:  # uq 0.2.0 held out labels such as NA.
                return samples
            if not samples.count:
                raise UqError(f"{name.stem}: the run left no class out. Train with --classes.")
        elif shares_classes or not (name.family or foreign.count):
            samples = known
        else:
            samples = dataclasses.replace(samples, labels=None)
        if not samples.count:
            raise UqError(f"{name.base}: its {split} split has no rows of the classes trained on.")
        if name.shift and not spec.is_pixels:
            raise UqError(f"{name}: a shift needs images of plain pixels, from 0 to 1 or to 255.")
        if name.severity:
            shift = f"{name.base}:{name.corruption}" if name.corruption else name.base
            samples = dataclasses.replace(samples, shift=(shift, name.severity))
        if name.shift:
            unshifted = dataclasses.replace(name, shift=None).stem
            shift = name.shift if is_same and not name.held_out else f"{unshifted}+{name.shift}"
            samples = shifted(samples, name.shift, name.strength)
            samples = dataclasses.replace(samples, shift=(shift, name.strength))
        return load(name.stem, samples, self.monitor)

    def _check_unchanged(self, choice: DataChoice, spec: InputSpec, splits: Splits) -> None:
        """Other rows are cut otherwise, which puts training rows among the test rows."""
        if self._has_read_training_rows:
            return
        self._has_read_training_rows = True
        train = partition(choice.name, splits, choice.val_size)["train"]
        if not was_trained_on(split_by_class(train, spec.class_names)[0], spec):
            refuse(
                "training-rows",
                f"{choice.name}: it has changed since the run was trained, so its splits "
                "are no longer the run's. Restore it, and give any new rows under another name.",
            )


def _partners(choice: DataChoice, names: tuple[str, ...], kept: list[int]) -> HostArray | None:
    if not choice.label_noise:
        return None
    partners = parse_pairs(choice.label_noise, names)[kept]
    if not np.isin(partners, kept).all():
        raise UqError(
            f"--label-noise {choice.label_noise} pairs a class with one that --classes leaves out."
        )
    return np.searchsorted(kept, partners)
