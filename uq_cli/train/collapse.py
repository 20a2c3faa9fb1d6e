"""Warns of a network that has learnt to give no evidence."""

import numpy as np
import torch

from uq_cli.spec import KINDS, warn
from uq_cli.train.data.samples import Samples
from uq_cli.train.methods.evidence import COLLAPSE_LIMIT
from uq_cli.train.methods.method import class_weights, kind_of
from uq_cli.train.run import TrainingRun
from uq_cli.train.settings import ENSEMBLE

_ROWS = 2000  # Enough to measure a share.
# A row has no evidence if no class has this fraction of its prior. At the largest beta that VI-EDL
# does not warn of, a perfect model has 0.15.
_NO_EVIDENCE = 0.05
_MOST_SHARE = 0.2  # A sound model gives none on the rows that it cannot classify, too.


def warn_if_collapsed(run: TrainingRun, train: Samples) -> None:
    objective, runs = run.settings.objective, run.settings.runs
    if objective.method == ENSEMBLE:
        return
    rows = np.unique(np.linspace(0, train.count - 1, _ROWS).astype(int))
    shares = []
    for number in range(runs):
        network, is_empty = run.trained(number, 0), []
        prior = torch.tensor(objective.prior or 1.0, device=run.device)
        for _, inputs in run.inputs(train, number, 0, rows).in_order():
            with torch.no_grad():
                outputs = network(inputs)
            if not KINDS[kind := str(kind_of(outputs))].is_dirichlet:
                return
            evidence = class_weights(outputs) - (prior if kind == "alpha" else 0)
            is_empty.append((evidence < _NO_EVIDENCE * prior).all(1))
        shares.append(float(torch.cat(is_empty).double().mean()))
    if not (collapsed := [share for share in shares if share > _MOST_SHARE]):
        return
    classes = len(run.settings.input_spec.class_names)
    advice = "Train for more --epochs, or try another --method."
    if objective.beta and objective.beta * classes > COLLAPSE_LIMIT:
        advice = f"Try --beta {1 / classes:.2g}."
    elif objective.beta:
        advice = "Train for more --epochs, or lower --beta."
    where = f" in {len(collapsed)} of {runs} runs" if runs > 1 else ""
    warn(
        f"{objective.method}: the evidence has collapsed{where}. {max(shares):.0%} of the training "
        f"rows get next to none, for any class. {advice}"
    )
