"""Applies a run's finished networks to a data set, and saves their outputs."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
import torch

from uq_cli.spec import VERSION
from uq_cli.store.write.outputs import Piece, write_outputs
from uq_cli.train import checkpoint
from uq_cli.train.data.samples import Samples
from uq_cli.train.network import Network
from uq_cli.train.run import TrainingRun
from uq_cli.train.settings import ENSEMBLE

KEEPABLE = ("features", "inputs")


def export(
    run: TrainingRun, members: list[int], path: Path, name: str, samples: Samples, *keep: str
) -> None:
    """Save the outputs of these members, and the arrays of `KEEPABLE` that `keep` names."""
    settings = run.settings
    sizes = {"g": settings.runs} if settings.runs > 1 else {}
    sizes |= {"m": len(members)} if settings.objective.method == ENSEMBLE else {}
    arrays = {
        "class_names": np.array(settings.input_spec.class_names),
        "prior": settings.objective.prior,
        "labels": samples.labels,
        "ids": samples.ids,
        "inputs": samples.array if "inputs" in keep else None,
    }
    described = msgspec.to_builtins(settings) | {"intake": settings.input_spec.digest}
    attributes = {
        "axes": "".join(sizes) + "nk",
        "set": name,
        "members": members,
        "settings": json.dumps(described),
        "uq": VERSION,
    }

    def pieces() -> Iterator[Piece]:
        network, batches = Network(settings, run.device).eval(), run.batches(samples)
        done, total = 0, settings.runs * len(members) * samples.count
        for group, (number, member) in itertools.product(range(settings.runs), enumerate(members)):
            checkpoint.load(run.folder.weights(group, member), network)
            place = tuple({"g": group, "m": number}[axis] for axis in sizes)
            for rows, inputs in batches.in_order():
                with torch.no_grad():
                    features = network.features(inputs)
                    outputs = network.method(features)
                outputs |= {"features": features} if "features" in keep else {}
                yield place, int(rows[0]), {k: v.cpu().numpy() for k, v in outputs.items()}
                done += len(rows)
                run.monitor.progress(f"predicting {name}", done, total)

    present = {key: np.asarray(value) for key, value in arrays.items() if value is not None}
    write_outputs(path, (*sizes.values(), samples.count), pieces(), present, attributes)
