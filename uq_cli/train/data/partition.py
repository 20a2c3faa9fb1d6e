"""Divides a data set into training, validation and test rows."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from uq_cli.spec import UqError, refuse
from uq_cli.train.data.samples import Samples, Splits

_MOST_VAL = 5000


def partition(name: str, splits: Splits, val_size: int | None) -> dict[str, Samples]:
    """Train, val and test. A missing split is cut from the training rows, always the same way."""
    if "train" not in splits and "all" not in splits:
        raise UqError(
            f"{name}: it has no training rows, only {' and '.join(splits)}. Name them 'x_train' "
            "or train/, or use the set with --ood or `uq predict`."
        )
    parts = {"train" if split == "all" else split: read() for split, read in splits.items()}
    train = parts["train"]
    if train.labels is None:
        raise UqError(
            f"{name}: it has no labels. To train, save labels as 'y' beside 'x', or keep every "
            "image in a folder named for its class."
        )
    if (train.labels < 0).any():
        raise UqError(
            f"{name}: it has no label in row {train.labels.argmin()}, since -1 and -100 mean "
            "none. Drop such rows, or if they are a class, give it another label."
        )
    parts = {split: samples for split, samples in parts.items() if samples.labels is not None}
    if "test" not in parts and "val" in parts:
        parts["test"] = parts.pop("val")
    if "test" not in parts:
        parts["test"], parts["train"] = _cut(train, round(train.count / 5))
    if val_size is not None and "val" in parts:
        raise UqError(f"{name}: it has a validation split of its own. Leave out --val-size.")
    size = min(round(train.count / 10), _MOST_VAL) if val_size is None else val_size
    if size >= parts["train"].count:
        raise UqError(f"{name}: it has {parts['train'].count:,} training rows. Lower --val-size.")
    if size and "val" not in parts:
        parts["val"], parts["train"] = _cut(parts["train"], size)
    if not parts["test"].count:
        raise UqError(f"{name}: it has too few rows to train and test on. Add more.")
    return {split: replace(samples, split=split) for split, samples in parts.items()}


def check_ids(name: str, train: Samples, others: Iterable[Samples | None]) -> None:
    """Refuse a cut that parts the rows of one id, such as a patient's."""
    for part in others:
        if part is None or not part.is_cut or part.ids is None or train.ids is None:
            continue
        if shared := set(train.ids.tolist()) & set(part.ids.tolist()):
            refuse(
                "training-rows",
                f"{name}: rows share ids, such as {min(shared)}, so a random {part.split} split "
                "would flatter the model. Save splits that keep each id's rows together, as "
                "'x_train', 'x_val' and 'x_test' with their labels.",
            )


def _cut(samples: Samples, size: int) -> tuple[Samples, Samples]:
    """`size` random rows, with each class in proportion, and the rest."""
    assert samples.labels is not None
    # The legacy generator, because NumPy promises that its stream will never change.
    shuffle = np.random.RandomState(0).permutation(samples.count)
    by_class = shuffle[np.argsort(samples.labels[shuffle], kind="stable")]
    chosen = np.zeros(samples.count, bool)
    chosen[by_class[((np.arange(size) + 0.5) * samples.count / max(size, 1)).astype(int)]] = True
    cut, rest = samples.take(np.flatnonzero(chosen)), samples.take(np.flatnonzero(~chosen))
    return replace(cut, is_cut=True), rest
