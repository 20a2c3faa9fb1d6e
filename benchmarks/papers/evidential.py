"""The data sets and the models of the VI-EDL scripts, which share their runs."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

from study import SMALL_FASHION, TINY_DIGITS, Study, percent

import uq_cli


@dataclass(frozen=True)
class Task:
    data: str
    ood: tuple[str, ...]
    options: dict[str, Any] = field(default_factory=dict)
    val_ood: tuple[str, str] | None = None  # A set and its split, if no classes are held out.
    norms: tuple[str, ...] = ()  # The sets of the feature-norm plot, if they are not `ood`.
    betas: tuple[float, ...] = (0.002, 0.01, 0.03, 0.1, 0.5, 0.6)


TASKS = {
    "full": [
        Task(
            "cifar10",
            ("svhn", "flowers102", "cifar100"),
            val_ood=("cifar100", "train"),
            norms=("bloodmnist", "pathmnist"),
        ),
        Task(
            "bloodmnist", ("pathmnist", "tissuemnist", "organamnist"), val_ood=("pathmnist", "val")
        ),
    ],
    "small": [
        Task("fashion-mnist", ("digits", "photos"), SMALL_FASHION),
        Task("digits", ("fashion-mnist", "photos"), {"classes": "0-5", "epochs": 30}),
    ],
    "tiny": [Task("digits", ("photos",), TINY_DIGITS, betas=(0.01, 0.5))],
}
NOISE, WEATHER = ("noise:2", "noise:3", "noise:4"), ("rain:3", "fog:3")
PLAIN = {"head": "linear", "beta": 0}  # A softplus head with no KL term.

# Each method's own OOD score.
SCORES = {
    "softmax": "msp",
    "ensemble": "msp",
    "natpn": "neg_log_density",
    "edl": "vacuity",
    "i-edl": "vacuity",
    "r-edl": "vacuity",
    "re-edl": "vacuity",
    "f-edl": "variance",
    "vi-edl": "vacuity",
}


def train(study: Study, task: Task, method: str = "vi-edl", **changes: Any) -> uq_cli.Run:
    """Every method gets VI-EDL's backbone and recipe. `pretrained` starts from the softmax run."""
    name = "_".join([method, *(f"{key}-{value}" for key, value in sorted(changes.items()))])
    shifts = NOISE[-1:] if changes else NOISE + WEATHER
    options = {"data": task.data, "ood": task.ood + shifts, **task.options, **changes}
    if changes.get("pretrained"):
        options["pretrained"] = train(study, task, "softmax").path
    if method in ("softmax", "ensemble"):
        kind, options = "ensemble", options | {"members": 1 if method == "softmax" else 5}
    else:
        kind, options = "edl", options | {"method": method}
    return study.train(f"vi-edl/{task.data}/{name}", kind, recipe="edl", **options)


def own_beta(task: Task) -> float:
    return 0.1 if task.data == "bloodmnist" else 0.5


def with_beta(study: Study, task: Task, beta: float) -> uq_cli.Run:
    return train(study, task) if beta == own_beta(task) else train(study, task, beta=beta)


@cache
def evaluate(run: uq_cli.Run, score: str = "vacuity") -> uq_cli.Report:
    return uq_cli.evaluate(run.id, run.ood, dir=run.path, measure=score)


@cache
def calibration(run: uq_cli.Run) -> list[str]:
    """Its NLL and ECE, each as trained and then with a temperature from the validation rows."""
    report = uq_cli.evaluate(run.id, dir=run.path, measure="msp", temperature_from=run.val)
    found = report.to_dict()["id"]["temperature"]
    return [
        f"{found['nll_before']:.3f}, {found['nll_after']:.3f}",
        f"{100 * found['ece_before']:.1f}, {100 * found['ece_after']:.1f}",
    ]


def cells(run: uq_cli.Run, sets: list[str]) -> list[str]:
    """Its accuracy, then the AUROC of vacuity on each set."""
    report = evaluate(run)
    aurocs = (report.result("vacuity", "auroc", name) for name in sets)
    return [percent(figure) for figure in (report.quality["accuracy"], *aurocs)]


def shifted(task: Task, shifts: tuple[str, ...]) -> list[str]:
    return [f"{task.data}_{shift.replace(':', '')}" for shift in shifts]


def ood_sets(task: Task) -> list[str]:
    return [f"{task.data}_held_out"] * ("classes" in task.options) + list(task.ood)
