"""How well each measure follows the true risks, where the ID set's labels are votes."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.measures.registry import Measure
from uq_cli.report.estimator import Estimates, Estimator
from uq_cli.report.results import TRUTH
from uq_cli.stats.inference import GroupEstimate, GroupMetrics, by_metric, group_metrics
from uq_cli.stats.metrics import MEAN, TRUTH_METRICS
from uq_cli.stats.ranking import spearman


def _true_risks(run: Estimator) -> dict[str, Measure]:
    return {name: measure for name, measure in run.measures.items() if measure.needs == "votes"}


def mean_true_risks(run: Estimator) -> Iterator[Estimates]:
    def mean(risks: HostArray) -> GroupEstimate | str:
        with np.errstate(all="ignore"):
            value = float(np.sum(risks / len(risks)))
        return GroupEstimate(value) if len(risks) and not math.isnan(value) else "it is undefined"

    for name in _true_risks(run):
        each = enumerate(run.id.scores[name])
        groups = [mean(risks[run.id.scores_labelled(group)[0]]) for group, risks in each]
        yield Estimates(TRUTH, run.id.data.name, {MEAN: groups}, name, name)


def against_truth(run: Estimator, measures: Sequence[str]) -> Iterator[Estimates]:
    """A risk of a selected rule is held against that rule's, and all else against the first's."""
    rules = [measure.rule.name for measure in _true_risks(run).values() if measure.rule]
    for measure in measures if rules else ():
        own = run.measures[measure].rule
        rule = own.name if own and own.name in rules else rules[0]
        groups = (_correlations(run, measure, rule, group) for group in range(run.groups))
        yield Estimates(
            TRUTH, run.id.data.name, by_metric(groups), measure, run.definition(measure)
        )


def _correlations(run: Estimator, measure: str, rule: str, group: int) -> GroupMetrics:
    known, columns = run.id.scores_labelled(group)[0], run.id.scores
    scores = columns[measure][group][known]
    bayes, excess = (columns[f"{rule}_true_{part}"][group][known] for part in ("bayes", "excess"))
    # The same votes for other classes are summed in another order. Rounding makes them tie again.
    truths = dict(zip(TRUTH_METRICS, (bayes.astype(np.float32), excess), strict=True))

    def metrics(pick: HostArray | slice = slice(None)) -> dict[str, float]:
        found = {metric: spearman(scores[pick], truth[pick]) for metric, truth in truths.items()}
        return {metric: value for metric, value in found.items() if not math.isnan(value)}

    undefined: GroupMetrics = dict.fromkeys(
        TRUTH_METRICS, "the score or the true risk is constant or undefined"
    )
    if not len(scores):
        return undefined
    picks = run.bootstrap.picks(run.id.score_units.only(known)) if run.resamples else ()
    return undefined | group_metrics(metrics(), map(metrics, picks), {})
