"""Applies a run's finished networks to a data set, and saves their outputs and curves."""

import itertools
import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import msgspec
import numpy as np
import torch

from uq_cli.backend import HostArray, to_host
from uq_cli.spec import VERSION
from uq_cli.store.write.atomic import replacing
from uq_cli.store.write.outputs import Piece, write_outputs
from uq_cli.train import checkpoint
from uq_cli.train.data.samples import Samples
from uq_cli.train.run import TrainingRun
from uq_cli.train.settings import ENSEMBLE


@dataclass(frozen=True)
class Exporter:
    run: TrainingRun
    members: Sequence[int]
    keep: Collection[str] = ()  # Any of features and inputs.
    mc_samples: int | None = None  # Passes per network with dropout on. Each becomes a member.
    seed: int = 0

    def save(self, path: Path, name: str, samples: Samples) -> None:
        settings = self.run.settings
        arrays = {
            "class_names": np.array(settings.input_spec.class_names),
            "prior": settings.objective.prior,
            "labels": samples.labels,
            "ids": samples.ids,
            "inputs": samples.array if "inputs" in self.keep else None,
            **(self._heads() if "features" in self.keep else {}),
        }
        described = msgspec.to_builtins(settings) | {"intake": settings.input_spec.digest}
        attributes: dict[str, object] = {
            "axes": "".join(self._sizes) + "nk",
            "set": name,
            "members": list(self.members),
            "settings": json.dumps(described),
            "uq": VERSION,
        }
        if self.mc_samples:
            attributes |= {"mc_samples": self.mc_samples, "seed": self.seed}
        if samples.split:
            attributes["split"] = samples.split
        if samples.shift:
            attributes["shift"], attributes["strength"] = samples.shift
        present = {key: np.asarray(value) for key, value in arrays.items() if value is not None}
        shape = (*self._sizes.values(), samples.count)
        write_outputs(path, shape, self._pieces(name, samples), present, attributes)

    def save_curves(self) -> None:
        lines = ["run,member,epoch,loss,accuracy,val_accuracy"]
        for place in itertools.product(range(self.run.settings.runs), self.members):
            curve = checkpoint.read_curve(self.run.folder.weights(*place))
            for number, epoch in enumerate(curve, 1):
                fields = (*place, number, *astuple(epoch))
                lines.append(",".join("" if field is None else repr(field) for field in fields))
        with replacing(self.run.folder.curves) as temporary:
            temporary.write_text("\n".join(lines) + "\n")

    @property
    def _passes(self) -> int:
        return self.mc_samples or 1

    @property
    def _sizes(self) -> dict[str, int]:
        """The length of each axis that comes before the samples."""
        settings = self.run.settings
        sizes = {"g": settings.runs} if settings.runs > 1 else {}
        if settings.objective.method == ENSEMBLE or self.mc_samples:
            sizes["m"] = len(self.members) * self._passes
        return sizes

    @torch.no_grad()
    def _pieces(self, name: str, samples: Samples) -> Iterator[Piece]:
        run, runs = self.run, self.run.settings.runs
        done, total = 0, runs * len(self.members) * self._passes * samples.count
        for group, (number, member) in itertools.product(range(runs), enumerate(self.members)):
            batches = run.inputs(samples, group, member)
            network = run.trained(group, member)
            if self.mc_samples:
                network.enable_dropout()
            for draw in range(self._passes):
                run.seed(self.seed, group, member, draw)
                indices = {"g": group, "m": number * self._passes + draw}
                place = tuple(indices[axis] for axis in self._sizes)
                for rows, inputs in batches.in_order():
                    features = network.features(inputs)
                    outputs = network.outputs(features)
                    if "features" in self.keep:
                        outputs = {**outputs, "features": features}
                    yield place, int(rows[0]), {k: to_host(v.detach()) for k, v in outputs.items()}
                    done += len(rows)
                    run.monitor.progress(f"predicting {name}", done, total)

    def _heads(self) -> dict[str, HostArray]:
        """The networks' last layers, if they are linear, with the outputs' leading axes."""
        heads = []
        for group, member in itertools.product(range(self.run.settings.runs), self.members):
            if (head := self.run.trained(group, member).linear_head) is None:
                return {}
            heads += [head.state_dict()] * self._passes
        arrays = {}
        for key in ("weight", "bias"):
            stacked = np.stack([to_host(head[key]) for head in heads])
            arrays[f"head/{key}"] = stacked.reshape(*self._sizes.values(), *stacked.shape[1:])
        return arrays
