"""Rows that would void a promise, and files that disprove one."""

import json
from pathlib import Path

import h5py


def test_the_rows_that_trained_the_model_are_refused(uq, save, draw):
    for split in ("train", "val"):
        with h5py.File(save(f"{split}.h5", **draw(200, 4)), "a") as file:
            file.attrs["split"] = split
    goals = ["--accept-id", 0.9, "-o", "p.json"]
    assert "trained the model" in uq("calibrate", "train.h5", *goals, code=2).stderr
    assert not Path("p.json").exists()
    uq("calibrate", "val.h5", *goals)
    uq("calibrate", "train.h5", *goals, "--allow", "training-rows")
    assert json.loads(Path("p.json").read_text())["allowed"] == ["training-rows"]
