"""From names to the rows that a run trains on, validates on and predicts."""

import dataclasses
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import Monitor, UqError
from uq_cli.store.formats.opening import open_container
from uq_cli.train.data.arrays import array_splits
from uq_cli.train.data.catalogue import NAMED, Request
from uq_cli.train.data.conform import by_class, conform, load
from uq_cli.train.data.download import Library
from uq_cli.train.data.images import Size, folder_splits
from uq_cli.train.data.intake import describe
from uq_cli.train.data.names import SetName, parse_classes, parse_pairs
from uq_cli.train.data.partition import partition
from uq_cli.train.data.samples import Samples, Splits
from uq_cli.train.data.shifts import shifted
from uq_cli.train.settings import DataChoice, Intake


@dataclass(frozen=True)
class TrainingData:
    train: Samples
    val: Samples | None
    test: Samples
    held_out: Samples | None  # The test rows of the classes that are not trained on.
    held_out_val: Samples | None
    partners: HostArray | None  # Label noise: each class's partner, or itself.
    intake: Intake


@dataclass(frozen=True)
class Loader:
    data_dir: Path | None
    resources: ExitStack
    monitor: Monitor

    def splits(self, name: SetName, size: Size | None) -> Splits:
        if name.family:
            library = Library(name.family, self.data_dir, self.monitor)
            request = Request(library, size, self.resources, name.corruption, name.severity)
            return NAMED[name.base].splits(request)
        path = Path(name.base)
        if path.is_dir():
            return folder_splits(path, size)
        return array_splits(open_container(path, self.resources))

    def training_data(self, choice: DataChoice) -> TrainingData:
        name = SetName(choice.name)
        size = (choice.image_size,) * 2 if choice.image_size else None
        parts = partition(name.base, self.splits(name, size), choice.val_size)
        shape, every = parts["train"].shape, parts["train"].class_names
        if size and len(shape) != 3:
            raise UqError(f"{name.base}: it holds feature vectors. Leave out --image-size.")
        shape = (shape[0], *size) if size else shape
        kept = parse_classes(choice.classes, every) if choice.classes else list(range(len(every)))
        names = tuple(every[number] for number in kept)
        if len(names) < 2:
            raise UqError(f"{name.base}: there is only one class to learn. Give two or more.")
        partners = _partners(choice, every, kept)

        ready = {}
        for split, samples in parts.items():
            samples = conform(name.base, samples, shape, parts["train"].is_pixels)
            ready[split], others = by_class(samples, names)
            if split != "train":
                ready[f"held_out_{split}"] = others
        ready = {s: load(name.title, rows, self.monitor) for s, rows in ready.items() if rows.count}
        if "test" not in ready or "train" not in ready or ready["train"].count < 2:
            raise UqError(f"{name.base}: it has too few rows to train and test on. Add more.")
        intake = describe(ready["train"], NAMED[name.base].moments if name.family else None)
        val, held_out, held_out_val = map(ready.get, ("val", "held_out_test", "held_out_val"))
        return TrainingData(
            ready["train"], val, ready["test"], held_out, held_out_val, partners, intake
        )

    def other_set(
        self, name: SetName, choice: DataChoice, intake: Intake, split: str = "test"
    ) -> Samples:
        """Rows to predict. They keep their labels if those are of the classes trained on."""
        trained = SetName(choice.name)
        is_same = (name.family or name.base) == (trained.family or trained.base)
        splits = self.splits(name, (intake.shape[1], intake.shape[2]) if intake.shape[1:] else None)
        if is_same and not (split == "test" and split in splits):
            samples = partition(name.base, splits, choice.val_size).get(split)
        else:
            wanted = ("test", "val", "all", "train") if split == "test" else (split,)
            samples = next((splits[s]() for s in wanted if s in splits), None)
        if samples is None:
            raise UqError(f"{name.base}: it has no {split} split. Check --split.")
        samples = conform(name.base, samples, intake.shape, intake.is_pixels)

        is_kin = is_same or (name.family, trained.family) == ("cifar10-c", "cifar10")
        if is_kin or (not name.family and set(samples.class_names) <= set(intake.class_names)):
            samples, _ = by_class(samples, intake.class_names)
        else:
            samples = dataclasses.replace(samples, labels=None)
        if not samples.count:
            raise UqError(f"{name.base}: its {split} split has no rows of the classes trained on.")
        if name.shift:
            if not intake.is_pixels:
                raise UqError(
                    f"{name}: a shift needs images of plain pixels, from 0 to 1 or to 255."
                )
            samples = shifted(samples, name.shift, name.strength)
        return load(name.title, samples, self.monitor)


def _partners(choice: DataChoice, names: tuple[str, ...], kept: list[int]) -> HostArray | None:
    if not choice.label_noise:
        return None
    partners = parse_pairs(choice.label_noise, names)[kept]
    if not np.isin(partners, kept).all():
        raise UqError(
            f"--label-noise {choice.label_noise} pairs a class with one that --classes leaves out."
        )
    return np.searchsorted(kept, partners)
