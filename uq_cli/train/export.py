"""Applies a run's finished networks to a data set, and saves their outputs."""

import dataclasses
import json
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np
import torch

from uq_cli.spec import VERSION, Monitor
from uq_cli.store.write.outputs import Piece, write_outputs
from uq_cli.train import checkpoint
from uq_cli.train.batches import Batches, Device
from uq_cli.train.data.samples import Samples
from uq_cli.train.folder import Folder
from uq_cli.train.network import Network
from uq_cli.train.settings import ENSEMBLE, Settings

KEEPABLE = ("features", "inputs")


@dataclasses.dataclass(frozen=True)
class Exporter:
    folder: Folder
    settings: Settings
    members: Sequence[int]
    device: Device
    monitor: Monitor
    keep: Collection[str] = ()  # Any of `KEEPABLE`.

    def write(self, path: Path, name: str, samples: Samples) -> None:
        settings = self.settings
        sizes = {"g": settings.runs} if settings.runs > 1 else {}
        sizes |= {"m": len(self.members)} if settings.objective.method == ENSEMBLE else {}
        arrays = {
            "class_names": np.array(settings.input_spec.class_names),
            "prior": settings.objective.prior,
            "labels": samples.labels,
            "ids": samples.ids,
            "inputs": samples.array if "inputs" in self.keep else None,
        }
        described = msgspec.to_builtins(settings) | {"intake": settings.input_spec.digest}
        attributes = {
            "axes": "".join(sizes) + "nk",
            "set": name,
            "members": list(self.members),
            "settings": json.dumps(described),
            "uq": VERSION,
        }
        write_outputs(
            path,
            (*sizes.values(), samples.count),
            self._pieces(name, Batches(samples, self.device), "".join(sizes)),
            {key: np.asarray(value) for key, value in arrays.items() if value is not None},
            attributes,
        )

    def _pieces(self, name: str, batches: Batches, axes: str) -> Iterator[Piece]:
        network, done = Network(self.settings, self.device.torch).eval(), 0
        total = self.settings.runs * len(self.members) * batches.count
        for run in range(self.settings.runs):
            for number, member in enumerate(self.members):
                checkpoint.load(self.folder.weights(run, member), network)
                place = tuple({"g": run, "m": number}[axis] for axis in axes)
                for rows, inputs in batches.in_order():
                    with torch.no_grad():
                        features = network.features(inputs)
                        outputs = network.method(features)
                    outputs |= {"features": features} if "features" in self.keep else {}
                    yield place, int(rows[0]), {k: v.cpu().numpy() for k, v in outputs.items()}
                    done += len(rows)
                    self.monitor.progress(f"predicting {name}", done, total)
