"""Reads and scores the rows that a policy is fitted on, within the memory budget."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from uq_cli.backend import HostArray, widened
from uq_cli.measures.selection import default_score
from uq_cli.options import Options
from uq_cli.pipeline.policies import choose_group, find_score, model_of
from uq_cli.pipeline.scoring import ScoringPass, check_varies, plan_for
from uq_cli.policy import fit
from uq_cli.policy.decide import class_scores
from uq_cli.policy.fields import Calibration, TemperatureFit
from uq_cli.policy.goals import Goals
from uq_cli.policy.record import Policy
from uq_cli.spec import Monitor, UqError, warn
from uq_cli.stats.temperature import HIGHEST, LOWEST, Batch, best_temperature, expected_trials
from uq_cli.store import budget
from uq_cli.store.source import Source
from uq_cli.text import count

_LABEL_ROWS = 1 << 20  # Labels read at a time.
_BATCH = 1 << 15  # Values in a batch for the temperature, few enough to stay in the cache.
_BATCHES_IN_BLOCK = 16


def fit_policy(source: Source, goals: Goals, options: Options) -> Policy:
    group = choose_group(source, goals.group)
    header, rng = source.header, np.random.default_rng(goals.seed)
    measures, columns = {}, {}
    for part, asked in ((fit.OOD, goals.ood_measure or goals.measure), (fit.RISK, goals.measure)):
        if part in fit.least_rows(goals):
            name, column = find_score(source, asked or default_score(header, ood=part == fit.OOD))
            check_varies(source, name, column)
            measures[part], columns[name] = name, column
    if goals.fit_temperature and header.is_dirichlet:
        raise UqError(
            f"{source.name}: --fit-temperature scales logits, but this holds {header.kind}. "
            "Leave it out."
        )
    rows = _usable_rows(source, goals, rng)
    parts = fit.split_rows(goals, len(rows), rng)
    scoring = ScoringPass(source, columns or dict([find_score(source, "msp")]), options)
    losses = None
    if goals.fit_temperature:
        samples = rows[parts[fit.TEMPERATURE]] // header.rows_per_sample
        temperature, losses = _fit_temperature(source, group, samples, scoring.monitor)
        scoring.job = dataclasses.replace(scoring.job, temperature=temperature)
    scored = fit.ScoredRows(measures, *_score_rows(scoring, group, rows, goals, options))
    calibration = Calibration(
        source.name, str(scoring.signature), header.samples, int(goals.seed), len(rows), 0
    )
    model = model_of(source, group)
    policy = Policy(scoring.job.temperature, losses, None, None, None, calibration, model)
    return fit.fit_thresholds(policy, goals, parts, scored)


def _usable_rows(source: Source, goals: Goals, rng: np.random.Generator) -> HostArray:
    """One random row per sample, since the tokens or pixels of a sample are not independent."""
    header, width = source.header, source.header.rows_per_sample
    need_labels = [part for part in fit.least_rows(goals) if part != fit.OOD]
    labels = source.labels if need_labels else None
    found, step = [], max(1, _LABEL_ROWS // width) * width
    for start in range(0, header.rows, step):
        span = slice(start, min(start + step, header.rows))
        usable = np.ones(span.stop - start, bool) if source.mask is None else source.mask[span]
        usable = (usable if labels is None else labels[span] >= 0).reshape(-1, width)
        samples = np.flatnonzero(usable.any(axis=1))
        drawn = np.where(usable, rng.random(usable.shape), -1).argmax(axis=1) if width > 1 else 0
        found.append(start + (np.arange(len(usable)) * width + drawn)[samples])
    rows = np.concatenate(found)
    if need_labels and (labels is None or not len(rows)):
        raise UqError(
            f"{source.name}: it has no labels, which {need_labels[0]} needs. Save them as "
            "'labels', or give --labels FILE. Only --accept-id works without."
        )
    noun = ("labelled " if labels is not None else "") + ("sample" if header.inner else "row")
    fit.check_rows(goals, source.name, len(rows), noun)
    if labels is not None and (unlabelled := header.samples - len(rows)):
        warn(
            f"{source.name}: left out {count(unlabelled, 'sample')} without a label. "
            "The policy is for data like the labelled ones."
        )
    if source.ids is not None and goals.promises:
        ids = source.ids[:][rows // width]
        if repeats := len(ids) - len(np.unique(ids)):
            warn(
                f"{source.name}: {count(repeats, 'sample')} with a repeated id. If these "
                "are copies or views of one sample they are not independent, and the promises "
                "do not hold. Keep one of each."
            )
    return rows


def _score_rows(
    scoring: ScoringPass, group: int, rows: HostArray, goals: Goals, options: Options
) -> tuple[dict[str, HostArray], HostArray, HostArray]:
    """For each of `rows`: its scores, whether it is wrong, and the set score of its label."""
    source = scoring.source
    values = {name: np.empty(len(rows)) for name in scoring.columns}
    wrong, label_scores = np.zeros(len(rows), bool), np.zeros(len(rows))
    for block, scored in scoring.run(plan_for([scoring], options), signed=True, group=group):
        span = slice(*np.searchsorted(rows, [block.rows.start, block.rows.stop]))
        here = rows[span] - block.rows.start
        for name, column in scored.scores.items():
            values[name][span] = column[here]
        if source.labels is not None:
            labels = source.labels[block.rows][here]
            wrong[span] = scored.prediction[here] != labels
            if goals.coverage is not None:
                for some, scores in class_scores(scoring.job, goals.set_method, block.values[here]):
                    label_scores[span][some] = scores[np.arange(len(scores)), labels[some]]
    return values, wrong, label_scores


def _fit_temperature(
    source: Source, group: int, samples: HostArray, monitor: Monitor
) -> tuple[float, TemperatureFit]:
    """Fit T on the labelled rows of `samples`, reading them once per pass if memory is short."""
    header = source.header
    chosen = np.zeros(header.samples, bool)
    chosen[samples] = True
    size = 8 * len(samples) * header.rows_per_sample * header.members * (header.classes + 1)
    kept: list[Batch] = []
    rows = impossible = 0
    for batch, left_out in _logit_batches(source, group, chosen):
        rows, impossible = rows + len(batch), impossible + left_out
        if size <= budget.for_temperature(source.memory):
            kept.append(batch)
    if not rows:
        raise UqError(
            f"{source.name}: every label has a probability of 0, which no temperature changes. "
            "Check that the labels belong to these outputs."
        )
    if impossible:
        warn(
            f"{source.name}: the temperature leaves out {count(impossible, 'row')} whose label "
            "has a probability of 0, which no temperature changes."
        )
    done, total = 0, rows * expected_trials(header.members)

    def batches(trials: int) -> Iterator[Batch]:
        nonlocal done
        for batch in kept or (batch for batch, _ in _logit_batches(source, group, chosen)):
            yield batch
            done += trials * len(batch)
            monitor.progress("temperature", min(done, total - 1), total)

    temperature, before, after = best_temperature(batches, header.members)
    monitor.progress("temperature", total, total)
    if temperature in (LOWEST, HIGHEST):
        cause = "every row is right" if temperature == LOWEST else "the labels do not fit"
        warn(
            f"{source.name}: the best temperature is at its bound of {temperature:g}, as when "
            f"{cause}. Check the labels, or fit it on more rows."
        )
    return temperature, TemperatureFit(rows, before, after)


def _logit_batches(source: Source, group: int, chosen: HostArray) -> Iterator[tuple[Batch, int]]:
    """Batches, each with the number of rows left out because their label has a probability of 0.

    The loss of such a row is infinite at every temperature, and would hide that of the others.
    """
    header = source.header
    assert source.labels is not None
    step = max(1, _BATCH // (header.members * header.classes))
    for block in source.blocks(step * _BATCHES_IN_BLOCK):
        if block.group != group:
            continue
        values, labels = widened(block.values), source.labels[block.rows]
        source.check(values, group, block.rows.start)
        own = np.flatnonzero(chosen[block.samples].repeat(header.rows_per_sample) & (labels >= 0))
        for start in range(0, len(own), step):
            rows = own[start : start + step]
            logits = values[rows].astype(np.float64, order="C")
            if header.kind == "probs":
                with np.errstate(divide="ignore"):
                    logits = np.log(logits)
            possible = (logits[np.arange(len(rows)), :, labels[rows]] > -np.inf).any(axis=1)
            yield Batch(logits[possible], labels[rows][possible]), int((~possible).sum())
