"""Fits a policy on held-out outputs."""

from contextlib import ExitStack
from pathlib import Path

from uq_cli.options import CALIBRATING, Options, PathLike, takes
from uq_cli.pipeline.calibration import fit_policy
from uq_cli.pipeline.inputs import Inputs, Outputs
from uq_cli.pipeline.policies import choose_group
from uq_cli.policy.goals import OOD, RISK, SETS, Goals, parse_rate
from uq_cli.policy.record import Policy
from uq_cli.spec import UqError
from uq_cli.store.write.atomic import check_output, replacing
from uq_cli.text import Names, split


@takes(CALIBRATING)
def calibrate(
    source: Outputs,
    *,
    max_risk: float | str | None = None,
    accept_id: float | str | None = None,
    coverage: float | str | None = None,
    fit_temperature: bool = False,
    delta: float | str | None = None,
    measure: Names = None,
    ood_measure: str | None = None,
    set_method: str | None = None,
    group: int | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    options: Options,
) -> Policy:
    """A policy for `apply`, fitted on held-out outputs as `uq calibrate` fits it.

    `max_risk` bounds the error rate of accepted rows, `accept_id` is the share of in-distribution
    rows that pass an OOD check, and `coverage` the share whose prediction set holds the label.
    They combine, with each other and with `fit_temperature`. `out` saves the policy as JSON. If
    the rows do not support a promise, this raises `NotCertified`. `source`, and the keywords for
    reading it and for the device, are those of `score`.

        >>> policy = uq_cli.calibrate("val.h5", max_risk=0.02, out="policy.json")
        >>> print(policy)
    """
    goals = Goals(
        max_risk=parse_rate(RISK, max_risk, "0.02"),
        accept_id=parse_rate(OOD, accept_id, "0.95"),
        coverage=parse_rate(SETS, coverage, "0.9"),
        fit_temperature=fit_temperature,
        delta=parse_rate("--delta", delta, "0.05"),
        measures=split(measure),
        ood_measure=ood_measure,
        set_method=set_method,
        seed=seed,
    )
    if options.measure.temperature != 1 and fit_temperature:
        raise UqError("--temperature gives T and --fit-temperature finds it. Leave one out.")
    with ExitStack() as resources:
        inputs = Inputs([source], options, resources)
        if out is not None:
            check_output(Path(out), [".json"], inputs.paths)
        opened = inputs.open(source)
        policy = fit_policy(opened, choose_group(opened, group), goals, options)
    if out is not None:
        with replacing(Path(out)) as temporary:
            temporary.write_bytes(policy.to_json().encode())
    return policy
