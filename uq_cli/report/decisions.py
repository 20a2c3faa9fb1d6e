"""What a model's decisions cost on one set, and with two classes how well it finds class 1."""

from dataclasses import replace

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.report.scored_set import ScoredSet
from uq_cli.spec import NO_ANSWER, Costs, Header
from uq_cli.stats.costs import best_constant_cost, row_costs
from uq_cli.stats.inference import GroupEstimate, GroupMetrics
from uq_cli.stats.influence import influences
from uq_cli.stats.metrics import BINARY_METRICS, COST_METRICS, CURVE_METRICS
from uq_cli.stats.ranking import Ranking, Sorted
from uq_cli.stats.units import Units


def decision_metrics(header: Header) -> tuple[str, ...]:
    """Those that such a set has."""
    return COST_METRICS * bool(header.reported_costs) + BINARY_METRICS * header.is_binary


def estimate_decisions(scored: ScoredSet, group: int) -> GroupMetrics:
    """The set has labelled rows. Each metric has an interval that needs no bootstrap."""
    header, found = scored.data.header, GroupMetrics()
    if not decision_metrics(header):
        return found
    assert scored.class_labels is not None
    if not (known := scored.class_labels >= 0).any():
        return dict.fromkeys(decision_metrics(header), "every row's votes tie")
    labels, decisions = scored.class_labels[known], scored.prediction[group][known]
    units = scored.units.only(known)
    if costs := header.reported_costs:
        found["cost"] = _cost(costs, row_costs(costs, labels, decisions), units)
        found["constant_cost"] = GroupEstimate(best_constant_cost(costs, labels))
    if header.is_binary:
        found |= _areas(scored, group, units) | _rates(labels == 1, decisions == 1, units)
    return found


def by_class(scored: ScoredSet, group: int) -> tuple[Sorted, Sorted]:
    """The log odds of the answered rows of class 0 and of class 1, numbered among the labelled."""
    assert scored.class_labels is not None
    known = scored.class_labels >= 0
    odds = Sorted.of(scored.outcome["log_odds"][group][known])
    labels = np.where(scored.prediction[group] == NO_ANSWER, -1, scored.class_labels)[known]
    return odds.where(labels == 0), odds.where(labels == 1)


def decision_counts(scored: ScoredSet, group: int) -> HostArray:
    """How many of each class's rows in `by_class` got each decision."""
    assert scored.class_labels is not None
    decisions = scored.prediction[group][scored.class_labels >= 0]
    return np.array([np.bincount(decisions[s.rows], minlength=2) for s in by_class(scored, group)])


def _influence(units: Units, of_rows: HostArray) -> HostArray | None:
    return units.influence(of_rows) if units.count > 1 else None


def _cost(costs: Costs, each: HostArray, units: Units) -> GroupEstimate:
    mean, rows = float(np.sum(each / len(each))), len(each)
    # The rows of a unit can go wrong together, and the next such mistakes may be the dearest.
    dearest = costs.dearest * max(1, int(units.sums(each > 0).max()))
    return GroupEstimate(mean, _influence(units, (each - mean) / rows), step=dearest / rows)


def _areas(scored: ScoredSet, group: int, units: Units) -> GroupMetrics:
    if "log_odds" not in scored.outcome:
        return dict.fromkeys(CURVE_METRICS, "answers do not give each class's probability")
    negatives, positives = by_class(scored, group)
    sides = (negatives.rows, positives.rows)
    for number, side in enumerate(sides):
        if not len(side):
            return dict.fromkeys(CURVE_METRICS, f"no row of {scored.data.class_title(number)}")
    ranking = Ranking.of(negatives, positives)
    values = ranking.ranking_metrics()
    area, precision = GroupEstimate(values["auroc"]), GroupEstimate(values["aupr_out"])
    if (fewer := min(units.only(side).count for side in sides)) > 1:
        of_rows = ranking.influence(*sides, units.rows)
        area = replace(area, influence=units.influence(of_rows), mistakes=fewer)
        effects = influences(ranking, *sides, units.rows, selective=True)
        of_rows = next(each for metric, each in effects if metric == "aupr_out")
        precision = replace(precision, influence=units.influence(of_rows), mistakes=fewer)
    return {"roc_auc": area, "average_precision": precision}


def _rates(is_positive: HostArray, is_flagged: HostArray, units: Units) -> GroupMetrics:
    hits = is_positive & is_flagged

    def rate(worth: int, shares: HostArray, if_none: str) -> GroupEstimate | str:
        """`worth` times the hits, over the sum of `shares`."""
        if not (total := int(shares.sum())):
            return if_none
        value, among = worth * int(hits.sum()) / total, shares > 0
        influence = _influence(units, (worth * hits - value * shares) / total)
        return GroupEstimate(value, influence, trials=units.only(among).trials(hits[among]))

    return {
        "precision": rate(1, is_flagged, "class 1 is never predicted"),
        "recall": rate(1, is_positive, "class 1 is never a label"),
        "f1": rate(2, is_positive.astype(np.int8) + is_flagged, "class 1 never occurs"),
    }
