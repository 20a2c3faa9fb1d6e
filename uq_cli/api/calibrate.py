"""Fits a policy on held-out outputs."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from uq_cli.options import Options, PathLike, fields_of, takes
from uq_cli.pipeline.detectors import open_reference
from uq_cli.pipeline.inputs import Inputs, Outputs
from uq_cli.pipeline.policies.calibration import fit_policy, without_folders
from uq_cli.pipeline.policies.saving import save_policy
from uq_cli.policy import state
from uq_cli.policy.goals import CALIBRATE_OPTIONS, Goals
from uq_cli.policy.record import Policy
from uq_cli.spec import UqError
from uq_cli.store.write.atomic import check_output
from uq_cli.store.write.earlier import check_replaceable


def _options(given: Mapping[str, Any]) -> tuple[Goals, Options]:
    goals = Goals(**{n: given[n] for n in fields_of(Goals) if given.get(n) is not None})
    options = Options.of(given)
    if goals.fit_temperature and options.measure.temperature != 1:
        raise UqError("--temperature gives T and --fit-temperature finds it. Leave one out.")
    if goals.min_recall and (options.read.costs or options.read.threshold):
        other = "--costs" if options.read.costs else "--threshold"
        raise UqError(f"--min-recall and {other} each set the threshold. Give one of the two.")
    return goals, options


@takes(CALIBRATE_OPTIONS, _options)
def calibrate(
    source: Outputs, *, out: PathLike | None = None, options: tuple[Goals, Options]
) -> Policy:
    """A policy for `apply`, fitted on held-out outputs as `uq calibrate` fits it.

    Give one or more of `max_risk`, `budget`, `min_recall`, `accept_id`, `coverage` and
    `fit_temperature`. `source` is as for `score`, and `out` saves the policy as JSON, with a
    detector's fitted state beside it. If the rows do not support a promise or a temperature,
    this raises `NotCertified`.

        >>> policy = uq_cli.calibrate("val.h5", max_risk=0.02, out="policy.json")
        >>> print(policy)
    """
    goals, shared = options
    with ExitStack() as resources:
        inputs = Inputs([source], shared, resources)
        if out is not None:
            check_output(Path(out), [".json"], inputs.paths)
            check_replaceable(Path(out), "a policy", shared.overwrite)
        opened = inputs.open(source, replace(inputs.reading(), purpose="basis"))
        reference = open_reference(opened, shared, resources)
        paths = [*inputs.paths, *(reference.paths if reference else ())]
        if out is not None:
            check_output(Path(out), [".json"], paths)
            check_output(state.state_path(Path(out)), [".safetensors"], paths)
        policy = without_folders(fit_policy(opened, goals, shared, reference), paths)
    if out is not None:
        save_policy(policy, Path(out))
    return policy
