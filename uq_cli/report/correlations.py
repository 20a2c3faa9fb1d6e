"""Rank correlations: of Bayes with Excess risk, and of each measure with the true risks."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.report.estimator import Estimates, Estimator
from uq_cli.report.results import CORRELATION, TRUTH
from uq_cli.stats.inference import ByMetric, Observed, in_one_group, over_groups
from uq_cli.stats.metrics import MEAN, SPEARMAN, TRUTH_METRICS
from uq_cli.stats.ranking import spearman


def between_risks(run: Estimator, measures: Sequence[str]) -> Iterator[Estimates]:
    """On each set, for one Excess risk in `measures` and its Bayes risk. Indices 12 come first."""
    columns = {run.definition(name): name for name in measures}
    for excess in sorted(columns.values(), key=lambda name: run.measures[name].pair != (1, 2)):
        risk = run.measures[excess]
        if not (risk.rule and risk.pair) or risk.is_constant(run.id.data.header):
            continue
        if bayes := columns.get(f"{risk.rule.name}_bayes_{risk.pair[0]}"):
            for scored in (run.id, *run.ood):
                values = map(spearman, scored.scores[bayes], scored.scores[excess])
                found = _defined(SPEARMAN, values, "a risk is constant or undefined")
                both = f"{bayes},{excess}"
                yield Estimates(found, task=CORRELATION, set=scored.data.name, measure=both)
            return


def against_truth(run: Estimator, measures: Sequence[str]) -> Iterator[Estimates]:
    """If the ID set's labels are votes: each measure's correlations, and each true risk's mean.

    A risk of a selected rule is held against that rule's, and all else against the first's.
    """

    def estimates(name: str, found: ByMetric) -> Estimates:
        set, definition = run.id.data.name, run.definition(name)
        return Estimates(found, task=TRUTH, set=set, measure=name, definition=definition)

    truths = {name: m.rule.name for name, m in run.measures.items() if m.uses_label and m.rule}
    if not (rules := list(truths.values())):
        return
    for measure in measures:
        own = run.measures[measure].rule
        rule = own.name if own and own.name in rules else rules[0]
        names = measure, f"{rule}_true_bayes", f"{rule}_true_excess"
        groups = zip(*(run.id.scores[name][:, run.id.scores_known] for name in names), strict=True)
        yield estimates(measure, over_groups(_with_truth(run, *group) for group in groups))
    for name in truths:
        risks = run.id.scores[name][:, run.id.scores_known]
        with np.errstate(all="ignore"):
            means = [float(np.sum(x / len(x))) if len(x) else math.nan for x in risks]
        yield estimates(name, _defined(MEAN, means, "it is undefined"))


def _defined(metric: str, groups: Iterable[float], reason: str) -> ByMetric:
    return over_groups({metric: reason if math.isnan(x) else Observed([x])} for x in groups)


def _with_truth(run: Estimator, scores: HostArray, bayes: HostArray, excess: HostArray) -> ByMetric:
    # The same votes for other classes are summed in another order. Rounding makes them tie again.
    truths = dict(zip(TRUTH_METRICS, (bayes.astype(np.float32), excess), strict=True))

    def metrics(pick: HostArray | slice = slice(None)) -> dict[str, float]:
        found = {metric: spearman(scores[pick], truth[pick]) for metric, truth in truths.items()}
        return {metric: value for metric, value in found.items() if not math.isnan(value)}

    found: ByMetric = dict.fromkeys(truths, "the score or the true risk is constant or undefined")
    if len(scores):
        found |= in_one_group(metrics(), map(metrics, run.bootstrap.picks(run.labelled_units)), {})
    return found
