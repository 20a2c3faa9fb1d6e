"""What a model's decisions cost on one set, and with two classes how well it finds class 1."""

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.report.scored_set import ScoredSet
from uq_cli.spec import NO_ANSWER, Header
from uq_cli.stats.costs import best_constant_cost, row_costs
from uq_cli.stats.inference import ByMetric, Observed
from uq_cli.stats.influence import influences
from uq_cli.stats.metrics import BINARY_METRICS, COST_METRICS, CURVE_METRICS
from uq_cli.stats.ranking import Ranking, Sorted
from uq_cli.stats.units import Units


def decision_metrics(header: Header) -> tuple[str, ...]:
    """Those that such a set has."""
    return COST_METRICS * bool(header.reported_costs) + BINARY_METRICS * header.is_binary


def estimate_decisions(scored: ScoredSet, group: int) -> ByMetric:
    """The set has labelled rows. Each metric has an interval that needs no bootstrap."""
    header, found = scored.data.header, ByMetric()
    if not decision_metrics(header):
        return found
    assert scored.labels is not None
    labels = scored.labels if header.is_multilabel else scored.as_classes(scored.labels)
    if not (known := labels >= 0).any():
        return dict.fromkeys(decision_metrics(header), "every row's votes tie")
    labels, decisions = labels[known], scored.prediction[group][known]
    units = scored.units.only(known)
    if costs := header.reported_costs:
        each, rows = row_costs(costs, labels, decisions), units.rows
        mean = float(np.sum(each / rows))
        # The rows of a unit can go wrong together, and the next such mistakes may be the dearest.
        step = costs.dearest * max(1, int(units.sums(each > 0).max())) / rows
        found["cost"] = Observed([mean], _influence(units, (each - mean) / rows), step=step)
        found["constant_cost"] = Observed([best_constant_cost(costs, labels)])
    if header.is_binary:
        found |= _areas(scored, group, units) | _rates(labels == 1, decisions == 1, units)
    return found


def by_class(scored: ScoredSet, group: int) -> tuple[Sorted, Sorted]:
    """The log odds of the answered rows of class 0 and of class 1, numbered among the labelled."""
    labels = scored.as_classes(scored.labels)
    odds = Sorted.of(scored.outcome["log_odds"][group][labels >= 0])
    labels = np.where(scored.prediction[group] == NO_ANSWER, -1, labels)[labels >= 0]
    return odds.where(labels == 0), odds.where(labels == 1)


def _influence(units: Units, of_rows: HostArray) -> HostArray | None:
    return units.influence(of_rows) if units.count > 1 else None


def _areas(scored: ScoredSet, group: int, units: Units) -> ByMetric:
    if "log_odds" not in scored.outcome:
        return dict.fromkeys(CURVE_METRICS, "answers do not give each class's probability")
    negatives, positives = by_class(scored, group)
    sides = (negatives.rows, positives.rows)
    for number, side in enumerate(sides):
        if not len(side):
            return dict.fromkeys(CURVE_METRICS, f"no row of {scored.data.class_title(number)}")
    ranking = Ranking.of(negatives, positives)
    values = ranking.ranking_metrics()
    area, precision = [values["auroc"]], [values["aupr_out"]]
    if (fewer := min(units.only(side).count for side in sides)) < 2:
        return {"roc_auc": Observed(area), "average_precision": Observed(precision)}
    on_area = ranking.influence(*sides, units.rows)
    effects = influences(ranking, *sides, units.rows, selective=True)
    on_precision = next(each for metric, each in effects if metric == "aupr_out")
    return {
        "roc_auc": Observed(area, units.influence(on_area), mistakes=fewer),
        "average_precision": Observed(precision, units.influence(on_precision), mistakes=fewer),
    }


def _rates(is_positive: HostArray, is_flagged: HostArray, units: Units) -> ByMetric:
    hits = is_positive & is_flagged

    def rate(worth: int, shares: HostArray, if_none: str) -> Observed | str:
        """`worth` times the hits, over the sum of `shares`."""
        if not (total := int(shares.sum())):
            return if_none
        value, among = worth * int(hits.sum()) / total, shares > 0
        influence = _influence(units, (worth * hits - value * shares) / total)
        return Observed([value], influence, trials=units.only(among).trials(hits[among]))

    return {
        "precision": rate(1, is_flagged, "class 1 is never predicted"),
        "recall": rate(1, is_positive, "class 1 is never a label"),
        "f1": rate(2, is_positive.astype(np.int8) + is_flagged, "class 1 never occurs"),
    }
