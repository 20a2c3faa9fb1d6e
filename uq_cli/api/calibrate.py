"""Fits a policy on held-out outputs."""

import dataclasses
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.measures.registry import Measure
from uq_cli.measures.selection import default_score
from uq_cli.options import CALIBRATING, Options, PathLike, takes
from uq_cli.pipeline.inputs import Inputs, Outputs
from uq_cli.pipeline.policies import (
    choose_group,
    class_scores,
    find_score,
    model_of,
)
from uq_cli.pipeline.scoring import ScoringPass, plan_for
from uq_cli.policy.fit import Fitter
from uq_cli.policy.goals import OOD, RISK, SETS, TEMPERATURE, Goals, share
from uq_cli.policy.record import Calibration, Policy
from uq_cli.policy.sets import METHODS
from uq_cli.spec import UqError, unknown, warn
from uq_cli.store.source import Source
from uq_cli.store.write.atomic import check_output, replacing
from uq_cli.text import Names, canonical, count, split

_ROWS = 1 << 20  # Labels read at a time.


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
        max_risk=share(RISK, max_risk, "0.02"),
        accept_id=share(OOD, accept_id, "0.95"),
        coverage=share(SETS, coverage, "0.9"),
        fit_temperature=fit_temperature,
        delta=share("--delta", delta, "0.05"),
        method=_method(set_method, coverage is not None),
        seed=seed,
    )
    if options.measure.temperature != 1 and fit_temperature:
        raise UqError("--temperature gives T and --fit-temperature finds it. Leave one out.")
    measure = _one_measure(goals, measure, ood_measure)
    with ExitStack() as resources:
        inputs = Inputs([source], options, resources)
        if out is not None:
            check_output(Path(out), [".json"], inputs.paths)
        opened = inputs.open(source)
        group = choose_group(opened, group)
        wanted = {OOD: ood_measure or measure, RISK: measure}
        scores = {
            part: find_score(opened, name or default_score(opened.header, ood=part == OOD))
            for part, name in wanted.items()
            if part in goals.least_rows()
        }
        policy = _fit(opened, group, goals, scores, options)
    if out is not None:
        with replacing(Path(out)) as temporary:
            temporary.write_bytes(policy.to_json().encode())
    return policy


def _method(name: str | None, has_sets: bool) -> str:
    if name is None:
        return Goals.method
    if not has_sets:
        raise UqError("--set-method is for prediction sets. Add --coverage 0.9, or leave it out.")
    if canonical(name) not in METHODS:
        raise unknown("set method", name, METHODS)
    return canonical(name)


def _one_measure(goals: Goals, measure: Names, ood_measure: str | None) -> str | None:
    names = split(measure)
    if len(names) > 1:
        raise UqError(
            f"--measure names {len(names)} measures, but a threshold is for one. Choose it with "
            "`uq eval` on other data; --ood-measure gives the OOD check a second."
        )
    if ood_measure and goals.accept_id is None:
        raise UqError("--ood-measure is for the OOD check. Add --accept-id 0.95, or leave it out.")
    if names and goals.max_risk is None and (goals.accept_id is None or ood_measure):
        raise UqError("--measure has no threshold to serve here. Add --max-risk, or leave it out.")
    return names[0] if names else None


def _fit(
    source: Source,
    group: int,
    goals: Goals,
    scores: dict[str, tuple[str, Measure | str]],
    options: Options,
) -> Policy:
    header, rng = source.header, np.random.default_rng(goals.seed)
    if goals.fit_temperature and header.is_dirichlet:
        raise UqError(
            f"{source.name}: --fit-temperature scales logits, but this holds {header.kind}. "
            "Leave it out."
        )
    rows = _usable_rows(source, goals, rng)
    parts = goals.split(len(rows), rng)
    columns = dict(scores.values()) or dict([find_score(source, "msp")])
    scoring, fit = ScoringPass(source, columns, options), None
    if goals.fit_temperature:
        from uq_cli.pipeline.temperature import (
            fit_temperature_on,  # scipy.optimize is slow to load.
        )

        samples = rows[parts[TEMPERATURE]] // header.rows_per_sample
        temperature, fit = fit_temperature_on(source, group, samples, scoring.monitor)
        scoring.job = dataclasses.replace(scoring.job, temperature=temperature)

    values, wrong, true_class = _gather(scoring, group, rows, goals, options)
    calibration = Calibration(
        source.name, str(scoring.signature), header.samples, int(goals.seed), len(rows), 0
    )
    model = model_of(source, group)
    policy = Policy(scoring.job.temperature, fit, None, None, None, calibration, model)
    fitter = Fitter(source.name, goals)
    if OOD in parts:
        name = scores[OOD][0]
        policy = dataclasses.replace(policy, ood=fitter.ood(name, values[name][parts[OOD]]))
    if RISK in parts:
        name, own = scores[RISK][0], parts[RISK]
        passed = np.where(policy.failed(values, len(rows)), np.nan, values[name])
        policy = dataclasses.replace(policy, risk=fitter.risk(name, passed[own], wrong[own]))
    accepted = policy.failed(values, len(rows)) == 0
    if SETS in parts:
        own = parts[SETS]
        policy = dataclasses.replace(policy, sets=fitter.sets(true_class[own], accepted[own]))
    calibration = dataclasses.replace(calibration, abstained=int((~accepted).sum()))
    return dataclasses.replace(policy, calibration=calibration)


def _usable_rows(source: Source, goals: Goals, rng: np.random.Generator) -> HostArray:
    """One row of each sample, in order. Tokens and pixels of one sample are not independent."""
    header, width = source.header, source.header.rows_per_sample
    labels = source.labels if goals.needs_labels else None
    found, step = [], max(1, _ROWS // width) * width
    for start in range(0, header.rows, step):
        span = slice(start, min(start + step, header.rows))
        usable = np.ones(span.stop - start, bool) if source.mask is None else source.mask[span]
        usable = (usable if labels is None else labels[span] >= 0).reshape(-1, width)
        samples = np.flatnonzero(usable.any(axis=1))
        drawn = np.where(usable, rng.random(usable.shape), -1).argmax(axis=1) if width > 1 else 0
        found.append(start + (np.arange(len(usable)) * width + drawn)[samples])
    rows = np.concatenate(found)
    if goals.needs_labels and (labels is None or not len(rows)):
        raise UqError(
            f"{source.name}: it has no labels, which {goals.needs_labels[0]} needs. Save them as "
            "'labels', or give --labels FILE. Only --accept-id works without."
        )
    noun = ("labelled " if labels is not None else "") + ("sample" if header.inner else "row")
    goals.check_rows(source.name, len(rows), noun)
    if labels is not None and (unlabelled := header.samples - len(rows)):
        warn(
            f"{source.name}: left out {count(unlabelled, 'sample')} without a label. "
            "The policy is for data like the labelled ones."
        )
    if source.ids is not None and goals.promises:
        ids = source.ids[:][rows // width]
        if repeats := len(ids) - len(np.unique(ids)):
            warn(
                f"{source.name}: an earlier id comes again in {count(repeats, 'sample')}. If these "
                "are copies or views of one sample they are not independent, and the promises "
                "do not hold. Keep one of each."
            )
    return rows


def _gather(
    scoring: ScoringPass, group: int, rows: HostArray, goals: Goals, options: Options
) -> tuple[dict[str, HostArray], HostArray, HostArray]:
    """For each of `rows`: its scores, whether it is wrong, and the set score of its label."""
    source = scoring.source
    values = {name: np.empty(len(rows)) for name in scoring.columns}
    wrong, true_class = np.zeros(len(rows), bool), np.zeros(len(rows))
    for block, scored in scoring.run(plan_for([scoring], options), signed=True):
        if block.group != group:
            continue
        span = slice(*np.searchsorted(rows, [block.rows.start, block.rows.stop]))
        here = rows[span] - block.rows.start
        for name, column in scored.scores.items():
            values[name][span] = column[here]
        if source.labels is not None and goals.needs_labels:
            labels = source.labels[block.rows][here]
            wrong[span] = scored.prediction[here] != labels
            if goals.coverage is not None:
                for some, scores in class_scores(scoring.job, goals.method, block.values[here]):
                    true_class[span][some] = scores[np.arange(len(scores)), labels[some]]
    return values, wrong, true_class
