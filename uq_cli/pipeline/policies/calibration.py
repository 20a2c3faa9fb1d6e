"""Reads and scores the rows that a policy is fitted on, within the memory budget."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.measures.registry import Measure, restored, saved_score
from uq_cli.measures.selection import SCORE_DEFAULTS, Selection
from uq_cli.options import Options
from uq_cli.pipeline.detectors import Reference
from uq_cli.pipeline.drawing import (
    draw_rows,
    one_per_id,
    repeats,
    score_some,
    with_selective_labels,
)
from uq_cli.pipeline.ood_rows import SAMPLED, labels_of, ood_rows, with_ood_sample
from uq_cli.pipeline.policies.choice import choose_score, hint_at_auto
from uq_cli.pipeline.policies.columns import signature_with_columns
from uq_cli.pipeline.policies.following import choose_group, model_of
from uq_cli.pipeline.scoring import ScoringPass, check_varies, plan_for
from uq_cli.pipeline.slices import CLASS, SampleSlices, slices_of
from uq_cli.pipeline.temperature import (
    check_held_out,
    fit_temperature,
    log_loss,
    lowest_temperature,
)
from uq_cli.policy import state
from uq_cli.policy.certify import NotCertified, fit_recall
from uq_cli.policy.fields import Calibration, RecallFit, TemperatureFit
from uq_cli.policy.fit import ScoredRows, Slicing, fit_thresholds
from uq_cli.policy.goals import AUTO, Goals
from uq_cli.policy.parts import (
    BUDGET,
    CHOICE,
    OOD,
    RECALL,
    RISK,
    TEMPERATURE,
    check_rows,
    least_rows,
    split_rows,
    without_ood,
)
from uq_cli.policy.record import Policy
from uq_cli.policy.sets import SetScore, per_class
from uq_cli.spec import SAVED, Costs, Monitor, UqError, doubts_so_far, refuse
from uq_cli.stats.temperature import HIGHEST
from uq_cli.store.source.deciding import check_positive
from uq_cli.store.source.source import Source
from uq_cli.text import canonical, count


def fit_policy(
    source: Source, goals: Goals, options: Options, reference: Reference | None
) -> Policy:
    check_held_out(source)
    group = choose_group(source, goals.group)
    header, monitor, rng = source.header, options.monitor, np.random.default_rng(goals.seed)
    goals = _goals_for(source, goals)
    if goals.min_recall:  # Any threshold will do for naming the scores. It is fitted below.
        source = _at_threshold(source, 0.5)
        check_positive(source, RECALL)
    scores = _named_scores(source, goals, reference)
    slices = _slices(source, goals.by) if goals.by else None
    codes = slices.codes if slices and not slices.by_class else None
    if _needing_labels(goals):
        source = _with_fair_labels(source, group, codes)
    rows = _usable_rows(source, goals, rng, monitor)
    is_ood, samples = ood_rows(source, rows), rows // header.rows_per_sample
    numbers = None if codes is None else codes[samples]
    slicing = Slicing(slices.column, slices.values, numbers) if slices else None
    parts = without_ood(goals, source.name, split_rows(goals, len(rows), rng), is_ood)
    temperature, losses = options.measure.temperature, None
    if goals.fit_temperature:
        temperature, losses = _fit_temperature(source, group, samples[parts[TEMPERATURE]], monitor)
    recall = None
    if RECALL in parts:
        threshold, recall = _fit_recall(source, group, rows[parts[RECALL]], temperature, goals)
        source = _at_threshold(source, threshold)
    if CHOICE in parts:
        scores[RISK] = choose_score(source, group, rows[parts[CHOICE]], temperature, monitor)

    columns = dict(scores.values() or [_find_score(source, "msp")])
    scoring = ScoringPass(source, columns, options.at_temperature(temperature), for_policy=True)
    measures = {part: name for part, (name, _) in scores.items()}
    scored = _score_rows(scoring, group, rows, measures, goals, options)
    if RISK in parts and goals.measure is None:
        hint_at_auto(source, group, rows, temperature, measures[RISK], monitor)

    calibration = Calibration(
        source.name,
        signature_with_columns(scoring.signature, source, counts_ood=bool(is_ood.any())),
        header.samples,
        int(goals.seed),
        rows=len(rows),
        abstained=0,
        by_id=bool(goals.promises) and source.units is not None,
        ood_rows=int(is_ood.sum()),
    )
    model = model_of(source, group, options.read, temperature)
    policy = Policy(temperature, losses, None, None, None, calibration, model, recall=recall)
    policy = fit_thresholds(policy, goals, parts, scored, slicing)
    policy, doubts = _with_supplied(policy, columns, group), doubts_so_far()
    return dataclasses.replace(
        policy, warnings=tuple(doubts.warnings), allowed=tuple(doubts.allowed)
    )


def _fit_temperature(
    source: Source, group: int, samples: HostArray, monitor: Monitor
) -> tuple[float, TemperatureFit]:
    """Rows without a mistake ask for T = 0. They are smoothed, as for --temperature-from."""
    temperature, fit = fit_temperature(source, group, samples, monitor)
    if fit:
        return temperature, fit
    assert source.labels is not None
    rows = np.count_nonzero(source.labels.reshape(source.header.samples, -1)[samples] >= 0)
    temperature, fit = fit_temperature(source, group, samples, monitor, 1 / (int(rows) + 2))
    if not fit:
        raise NotCertified(
            f"{source.name}: no temperature between {lowest_temperature(source.header):g} and "
            f"{HIGHEST:g} fits better than those bounds, as when the labels say nothing of the "
            "outputs. Check the labels, or fit it on more rows."
        )
    monitor.note(
        f"{source.name}: {count(fit.rows, 'row')} hold too few mistakes to set a temperature, so "
        f"it allows for one in {rows + 2:,}."
    )
    losses = (log_loss(source, group, samples, each) for each in (1, temperature))
    return temperature, TemperatureFit(fit.rows, *losses)


def _at_threshold(source: Source, threshold: float) -> Source:
    header = dataclasses.replace(source.header, costs=Costs.at(threshold))
    return dataclasses.replace(source, header=header)


def _fit_recall(
    source: Source, group: int, rows: HostArray, temperature: float, goals: Goals
) -> tuple[float, RecallFit]:
    assert source.labels is not None
    rows, chances = np.sort(rows[source.labels[rows] == 1]), np.empty(0)
    if len(rows):
        chance = Measure("", "the probability of class 1", lambda belief: belief.mean.probs[..., 1])
        chances = score_some(source, group, rows, temperature, {"": chance})[1][""]
    if source.failed is not None:
        chances[source.failed[rows]] = np.nan
    return fit_recall(source.name, goals, chances)


def without_folders(policy: Policy, paths: Iterable[Path]) -> Policy:
    """A policy is shipped elsewhere, so it keeps only the names of the files that were read."""
    in_folders = [(str(path), path.name) for path in paths if path.parts[1:]]
    in_folders.sort(key=lambda pair: -len(pair[0]))

    def short(text: str) -> str:
        for path, name in in_folders:
            text = text.replace(path, name)
        return text

    calibration = dataclasses.replace(policy.calibration, source=short(policy.calibration.source))
    warnings = tuple(map(short, policy.warnings))
    return dataclasses.replace(policy, calibration=calibration, warnings=warnings)


def _goals_for(source: Source, goals: Goals) -> Goals:
    """Refuse goals that do not suit the source, and give `auto` its one spelling."""
    header = source.header
    if goals.fit_temperature and header.is_answers:
        raise UqError(
            f"{source.name}: --fit-temperature scales logits, but this holds {header.kind}. "
            "Leave it out."
        )
    if goals.coverage and header.is_answers:
        raise UqError(
            f"{source.name}: --coverage needs every class's probability, but this holds only "
            "answers. Use --max-risk or --accept-id, or save the model's outputs."
        )
    if goals.min_recall and (header.is_answers or header.classes != 2):
        has = "only answers" if header.is_answers else count(header.classes, "class")
        raise UqError(
            f"{source.name}: --min-recall sets a threshold on the outputs of a model with two "
            f"classes, but this holds {has}. Use --max-risk or --budget."
        )
    if not isinstance(goals.measure, str) or canonical(goals.measure) != AUTO:
        return goals
    if goals.max_risk is None:
        raise UqError(
            "--measure auto picks the score that best finds mistakes, for --max-risk. For --budget "
            "or the OOD check, name one that `uq eval` ranks well on your mistakes or OOD data."
        )
    return dataclasses.replace(goals, measure=AUTO)


def _named_scores(
    source: Source, goals: Goals, reference: Reference | None
) -> dict[str, tuple[str, Measure]]:
    """For each check: the name and the measure of its score, unless that is still to be chosen."""
    named = None if goals.measure == AUTO else goals.measure
    if source.header.is_answers and not source.saved_scores:
        raise UqError(
            f"{source.name}: it holds answers, but no score to put a threshold on. Name that "
            "column with --confidence or --uncertainty."
        )
    kind, scores = source.header.traits, {}
    if goals.accept_id is not None:
        scores[OOD] = _find_score(source, goals.ood_measure or named or kind.ood_score, reference)
    if goals.max_risk is not None and goals.measure != AUTO:
        scores[RISK] = _find_score(source, named or kind.mistake_score, reference)
    if goals.budget is not None:
        scores[BUDGET] = _find_score(source, named or kind.mistake_score, reference)
    for name, measure in scores.values():
        check_varies(source, name, measure)
    if reference and not any(measure.fitted for _, measure in scores.values()):
        raise UqError(
            "--reference fits detectors, but the policy uses none. Name one, as in --ood-measure "
            "mahalanobis or --measure knn, or leave it out."
        )
    return scores


def _find_score(
    source: Source, asked: Any, reference: Reference | None = None
) -> tuple[str, Measure]:
    """The name under which a policy keeps a score, and its measure.

    `asked` must come from the user and never from a policy file, since a name may import code.
    """
    if asked in [SAVED + name for name in source.saved_scores]:
        return asked, saved_score(asked.removeprefix(SAVED))
    if isinstance(asked, str) and (canonical(asked) == "all" or "," in asked):
        raise UqError(f"'{asked}' is several measures, but a threshold is for one. Name one.")
    selection = Selection(None, None, asked, SCORE_DEFAULTS)
    columns = selection.columns(source.name, source.header, source.saved_scores, reference)
    (measure,) = columns.values()
    if measure.uses_label:
        raise UqError(
            f"'{asked}' uses the label, which new rows lack, so a policy cannot decide by it. "
            "Choose another score, or --measure auto."
        )
    return canonical(asked) if measure.is_plain else measure.name, measure


def _slices(source: Source, by: str) -> SampleSlices:
    slices = slices_of(source, by)
    if not slices.recurs or (by != CLASS and source.metadata(by).dtype.kind == "M"):
        raise UqError(
            f"{source.name}: --by {by} gives slices that new rows will never fall into. Slice by "
            "class, or by a column whose values recur."
        )
    return slices


def _with_supplied(policy: Policy, columns: Mapping[str, Measure], group: int) -> Policy:
    """Give the policy its plug-ins, and the state of its detectors for this group alone."""
    supplied = {
        name: restored(name, column.fitted.arrays(group)) if column.fitted else column
        for name, column in columns.items()
        if column.fitted or column.is_plugin
    }
    has_state = any(measure.fitted for measure in supplied.values())
    digest = state.state_of(state.packed(supplied)) if has_state else None
    by_name = any(measure.inputs not in ((), ("probs",)) for measure in supplied.values())
    return dataclasses.replace(policy, supplied=supplied, state=digest, by_name=by_name)


def _needing_labels(goals: Goals) -> list[str]:
    return [part for part in least_rows(goals) if part not in (OOD, BUDGET)]


def _with_fair_labels(source: Source, group: int, slices: HostArray | None) -> Source:
    """The labels must be a fair sample of each slice, whose shares of them may differ."""
    slices = np.zeros(source.header.samples, np.int8) if slices is None else slices
    source = with_ood_sample(source, slices)
    if with_selective_labels(source, group, slices):
        refuse(
            "selective-labels",
            f"{source.name}: its labelled and unlabelled rows differ in confidence, so what holds "
            "for the labelled ones need not hold for new rows. Label all rows, or a random part.",
        )
    return source


def _usable_rows(
    source: Source, goals: Goals, rng: np.random.Generator, monitor: Monitor
) -> HostArray:
    """One random row per sample or repeated id, since the rows of one are not independent."""
    need_labels = _needing_labels(goals)

    def is_usable(rows: HostArray) -> HostArray:
        usable = labels_of(source, rows)[1] if need_labels else np.ones(len(rows), bool)
        return usable if goals.max_risk else usable & ~ood_rows(source, rows)

    rows = draw_rows(source, rng, is_usable)
    if need_labels and not (labels_of(source, rows)[0] >= 0).any():
        raise UqError(
            source.labels_advice
            or f"{source.name}: it has no labels, which {need_labels[0]} needs. Save them as "
            "'labels', or give --labels FILE. Only --accept-id and --budget work without."
        )
    left_out = source.header.samples - len(rows)
    if source.is_ood is not None and (ood := int(source.is_ood.sum())):
        matched = f"{count(ood, 'sample')} that --ood-where matches"
        if goals.max_risk is None:
            monitor.note(f"{source.name}: left out {matched}")
        elif SAMPLED in source.columns:
            monitor.note(
                f"{source.name}: of {matched}, it takes as large a share as the others have "
                "labels, and each of those that is accepted counts as wrong"
            )
        else:
            monitor.note(f"{source.name}: of {matched}, each that is accepted counts as wrong")
        left_out -= ood - int(ood_rows(source, rows).sum())
    if left_out and need_labels:
        monitor.note(f"{source.name}: left out {count(left_out, 'sample')} without a label")
    noun = "sample" if source.header.inner else "row"
    if goals.promises and source.units is not None:
        samples = rows // source.header.rows_per_sample
        if len(np.unique(source.units[samples])) <= source.units.max():
            # Some ids have no label, mostly those with few rows. So the draw must ignore labels.
            rows = rows[~repeats(source, rng)[samples]]
        rows, noun = one_per_id(source, rng, rows), "distinct id"
        monitor.note(f"{source.name}: ids repeat, so each id gives one row, drawn at random")
    check_rows(goals, source.name, len(rows), f"labelled {noun}" if need_labels else noun)
    return rows


def _score_rows(
    scoring: ScoringPass,
    group: int,
    rows: HostArray,
    measures: Mapping[str, str],
    goals: Goals,
    options: Options,
) -> ScoredRows:
    labels, _ = labels_of(scoring.source, rows)
    values = {name: np.empty(len(rows)) for name in scoring.columns}
    prediction, label_scores = np.empty(len(rows), np.int32), np.zeros(len(rows))
    set_score = SetScore(goals.set_method, int(goals.seed), drops_masked=True)
    for block, scored in scoring.run(plan_for([scoring], options), signed=True, group=group):
        span = slice(*np.searchsorted(rows, [block.rows.start, block.rows.stop]))
        here = rows[span] - block.rows.start
        prediction[span] = scored.prediction[here]
        for name, column in scored.scores.items():
            values[name][span] = column[here]
        if goals.coverage is not None:
            for some, scores in per_class(scoring.job, block.values[here], set_score.measure):
                known = np.maximum(labels[span][some], 0)  # An OOD row's score is not used.
                label_scores[span][some] = scores[np.arange(len(scores)), known]
    return ScoredRows(measures, values, prediction, labels, label_scores)
