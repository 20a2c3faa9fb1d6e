"""The VI-EDL paper's comparison on a frozen pretrained backbone. Validation rows choose beta.

It needs the `hf` extra, and fetches DINOv2 once. `tiny` takes the pixels as features.
"""

from typing import Any

import h5py
import numpy as np
from evidential import PLAIN, SCORES, calibration
from study import Study, percent

import uq_cli

DINO = "hf:facebook/dinov2-small"
# The data, the backbone, and the most rows of each set.
SIZES: dict[str, tuple[str, dict[str, Any], dict[str, int]]] = {
    "full": ("fashion-mnist", {"model": DINO}, {}),
    "small": (
        "fashion-mnist",
        {"model": DINO, "image_size": 112},
        {"train": 1800, "val": 360, "test": 900, "near_val": 240, "near": 500}
        | {"digits": 200, "photos": 200},
    ),
    "tiny": ("digits", {"model": "linear"}, {"digits": 20}),
}
BETAS = (0.01, 0.03, 0.05, 0.1, 0.3, 0.5, 1)  # From both of the paper's grids.
SHOWN = ("near", "digits", "photos")


def read(run: uq_cli.Run, key: str, most: dict[str, int]) -> dict[str, Any]:
    """`fit`'s `data` and `ood`, from an array that the run kept."""
    data, ood = {}, {}
    files = {"train": run.reference, "val": run.val, "test": run.id}
    files |= {name: name for name in ("near", "near_val", "digits", "photos")}
    if run.id != "data":
        files |= {"near": f"{run.id}_held_out", "near_val": f"{run.id}_held_out_val"}
    for name, stem in files.items():
        with h5py.File(run.path / f"{stem}.h5") as file:
            values = file[key][()]
            values = values[0] if key == "features" else values  # Those of its one member.
            rows = np.random.RandomState(0).permutation(len(values))[: most.get(name)]
            if name in ("train", "val", "test"):
                data |= {f"x_{name}": values[rows], f"y_{name}": file["labels"][()][rows]}
            else:
                ood[name] = values[rows]
    return {"data": data, "ood": ood}


def features(study: Study) -> dict[str, Any]:
    """Computed once for all methods, where `--freeze` would compute them once for each."""
    data, backbone, most = SIZES[study.size]
    one = {"members": 1, "runs": 1, "epochs": 1}
    named = {"data": data, "classes": "0-5", "ood": ["digits", "photos"], "model": "linear"}
    images = study.train("frozen/images", "ensemble", keep="inputs,features", **named, **one)
    sets = read(images, "inputs", most)
    run = study.train(
        "frozen/features", "ensemble", keep="features", freeze=True, **sets, **backbone, **one
    )
    return read(run, "features", {})


def main(study: Study) -> None:
    sets = features(study) | {"model": "linear"} | ({"epochs": 1} if study.size == "tiny" else {})

    def train(name: str, kind: str = "edl", **options: Any) -> uq_cli.Run:
        return study.train(f"frozen/{name}", kind, **sets, **options)

    softmax = train("softmax", "ensemble", members=1, keep="features")
    runs = {"softmax": softmax, "ensemble": train("ensemble", "ensemble", members=5)}
    runs |= {name: train(name, method=name) for name in list(SCORES)[2:-1]}
    rows = {name: (run, SCORES[name]) for name, run in runs.items()}
    rows["ensemble, `epkl`"] = runs["ensemble"], "epkl"
    rows |= {f"softmax, `{name}`": (softmax, name) for name in ("mahalanobis_unit", "knn")}
    rows["plain head"] = train("plain", **PLAIN), "vacuity"
    for beta in BETAS[-2:] if study.size == "tiny" else BETAS:
        rows[f"vi-edl, beta {beta}"] = train(f"vi-edl_{beta}", beta=beta), "vacuity"

    validated, cells = {}, {}
    for title, (run, score) in rows.items():
        options = {"dir": run.path, "measure": score}
        options |= {"reference": run.reference} if title.startswith("softmax,") else {}
        validated[title] = uq_cli.evaluate(run.val, "near_val", **options).value(
            score, set="near_val"
        )
        report = uq_cli.evaluate(run.id, SHOWN, **options)
        figures = [report.quality["accuracy"], *(report.result(score, set=name) for name in SHOWN)]
        cells[title] = [f"{100 * validated[title]:.1f}", *map(percent, figures), *calibration(run)]
    chosen = max((title for title in rows if title.startswith("vi-edl")), key=validated.__getitem__)
    study.table(
        "frozen",
        ["", "validation", "accuracy", *SHOWN, "NLL", "ECE"],
        [[f"**{title}**" if title == chosen else title, *row] for title, row in cells.items()],
    )


if __name__ == "__main__":
    main(Study.parse(__doc__))
