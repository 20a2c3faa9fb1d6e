"""What a policy did on a file, and whether that looks like the data that it was fitted on."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.policy.decide import Decision
from uq_cli.policy.record import Policy
from uq_cli.policy.wording import percent
from uq_cli.spec import PADDING, Header, warn
from uq_cli.stats.thresholds import binomial_cdf, rates_differ
from uq_cli.text import count

_SIGNIFICANCE = 1e-3
# With many rows any difference is significant, so a rate must also change by this share of itself.
_LEAST_CHANGE = 0.2
_REASONS = {"failed": "no answer", "invalid": "invalid outputs", "slice": "no certified slice"}


@dataclass(frozen=True)
class Reached:
    """What a policy achieved. In a rate, every sample or repeated id weighs the same.

    An undefined rate is None. An accepted row that `ood_where` matches is wrong.
    """

    rows: int
    accepted: int
    labelled: int
    coverage: float | None  # The share of rows accepted.
    risk: float | None  # The share of accepted, labelled rows that are wrong.
    error: float | None  # The same without abstaining.
    set_coverage: float | None
    set_size: float | None
    recall: float | None  # Of class 1, accepted or not, if there are costs or a threshold.
    cost: float | None  # With costs: that of the accepted rows, per labelled row.
    cost_without_review: float | None


class Tally:
    """Counts rows, and also weighs them so that each sample, or each repeated id, sums to 1."""

    def __init__(self, source: str, policy: Policy, header: Header, by_id: bool) -> None:
        self._source, self._policy, self._width = source, policy, header.rows_per_sample
        axes = dict(header.inner)
        self._noun = "pixel" if "h" in axes else "token" if axes else "row"
        self._unit = "sample" if axes else None  # What weighs the same, unless rows do.
        if header.is_multilabel:
            self._noun, self._unit = "label", None
        if by_id:
            self._unit = "id"
        self._costs = costs = header.costs
        # The two extra columns are those of the predictions -2 and -1: no answer costs the most.
        table = np.array(costs.table if costs else [[0]])
        self._table = np.c_[table, table.max(axis=1), np.zeros(len(table))]
        self._counts: dict[str, int] = defaultdict(int)
        self._weights: dict[str, float] = defaultdict(float)
        # Promises per column survive a change in the slices' shares, so the tally follows those.
        self._slices = None if not policy.slices or policy.slices.by_class else policy.slices
        size = len(policy.slices.thresholds) + 1 if policy.slices else 0
        self._by_slice: dict[str, HostArray] = defaultdict(lambda: np.zeros(size))

    def add(
        self,
        decision: Decision,
        labels: HostArray | None,
        is_ood: HostArray,
        slices: HostArray | None,
        shares: HostArray | float,
    ) -> None:
        """Count the rows of some whole samples. `shares` is each sample's share of its id."""
        prediction, accepted, sets = decision.prediction, decision.accept, decision.set
        real = prediction != PADDING
        events = {"rows": real, "accepted": accepted}
        events |= {reason: decision.reason == reason for reason in _REASONS}
        events |= {"ood": real & is_ood, "accepted_ood": accepted & is_ood}
        # The rows to compare with calibration. If that had no OOD rows, the user knows of these.
        usual = real if self._policy.calibration.ood_rows else real & ~is_ood
        events |= {"usual": usual, "accepted_usual": accepted & usual}
        if sets is not None:
            events["size"] = sets.sum(axis=1)
        if labels is not None:
            known = (labels >= 0) | events["ood"]
            wrong = known & (prediction != labels)
            events |= {"labelled": known, "accepted_labelled": known & accepted}
            events |= {"wrong": wrong, "accepted_wrong": wrong & accepted}
            events["has_class"] = labels >= 0
            if self._costs and len(self._table) == 2:
                events |= {"positive": labels == 1, "found": (labels == 1) & (prediction == 1)}
                events["false_alarm"] = (labels == 0) & (prediction == 1)
            if self._costs and self._costs.is_reported:
                cost = self._table[np.maximum(labels, 0), prediction] * (labels >= 0)
                events |= {"cost": cost, "accepted_cost": cost * accepted}
            if sets is not None:
                held = sets[np.arange(len(labels)), np.maximum(labels, 0)]
                events["covered"] = (labels >= 0) & held
        lengths = np.maximum(real.reshape(-1, self._width).sum(axis=1), 1)
        weights = (shares / lengths).repeat(self._width)
        if slices is not None:
            events["unseen"] = real & (slices < 0)
            for name in events.keys() & {"usual", "accepted_labelled", "accepted_wrong"}:
                np.add.at(self._by_slice[name], slices, events[name] * weights)
        for name, hits in events.items():
            self._counts[name] += int(hits.sum())
            self._weights[name] += float((hits * weights).sum())

    def _rate(self, part: str, whole: str) -> float | None:
        weights = self._weights
        return weights[part] / weights[whole] if weights[whole] and part in weights else None

    @property
    def reached(self) -> Reached:
        return Reached(
            rows=self._counts["rows"],
            accepted=self._counts["accepted"],
            labelled=self._counts["labelled"],
            coverage=self._rate("accepted", "rows"),
            risk=self._rate("accepted_wrong", "accepted_labelled"),
            error=self._rate("wrong", "labelled"),
            set_coverage=self._rate("covered", "has_class"),
            set_size=self._rate("size", "rows"),
            recall=self._rate("found", "positive"),
            cost=self._rate("accepted_cost", "has_class"),
            cost_without_review=self._rate("cost", "has_class"),
        )

    def lines(self) -> list[str]:
        policy, counts, noun = self._policy, self._counts, self._noun
        lines = [f"Accepted all {count(counts['rows'], noun)}: this policy never abstains."]
        if policy.abstains or counts["accepted"] < counts["rows"]:
            usual, like = 1 - self._in_calibration()[0], " for these slices" if self._slices else ""
            then = f"In calibration it was {usual:.2%}{like}."
            lines = self._rate_lines("Accepted", "accepted", "rows", noun, then)
        for reason, why in _REASONS.items():
            if counts[reason]:
                lines.append(f"It abstained on {count(counts[reason], noun)} with {why}.")
        if counts["unseen"] and self._slices:
            lines.append(
                f"The {self._slices.column} is empty or new to the policy in "
                f"{count(counts['unseen'], noun)}."
            )
        if counts["ood"]:
            line = (
                f"Of {count(counts['ood'], f'OOD {noun}')} it accepted {counts['accepted_ood']:,}"
            )
            lines.append(line + (", which count as wrong." if counts["labelled"] else "."))
        if counts["accepted_labelled"]:
            known = "" if counts["labelled"] == counts["rows"] else "labelled, "
            promise = f"Promised: at most {percent(policy.risk.max_risk)}." if policy.risk else ""
            events = "accepted_wrong", "accepted_labelled"
            lines += self._rate_lines("Risk", *events, f"{known}accepted {noun}", promise, " wrong")
            if policy.abstains:
                lines.append(
                    f"Without abstaining, {counts['wrong'] / counts['labelled']:.2%} of "
                    f"{count(counts['labelled'], noun)} would be wrong."
                )
        if counts["positive"]:
            then = f"False alarms: {counts['false_alarm']:,}."
            if policy.recall:
                then = f"Promised: at least {percent(policy.recall.min_recall)}. {then}"
            lines += self._rate_lines("Recall", "found", "positive", f"class-1 {noun}", then)
        if (reached := self.reached).cost is not None:
            known = "" if counts["has_class"] == counts["rows"] else "labelled "
            each = f", with equal weight per {self._unit}" if self._unit else ""
            lines.append(f"Cost {reached.cost:.4g} per {known}{noun}{each}.")
            if counts["accepted"] < counts["rows"]:
                without = f"{reached.cost_without_review:.4g}"
                lines[-1] += f" Only accepted {noun}s add to it. Without review, {without}."
        if policy.sets:
            lines.append(f"The sets hold {counts['size'] / counts['rows']:.2f} classes on average.")
            if counts["has_class"]:
                promise = f"Promised: at least {percent(policy.sets.coverage)}."
                title = "They hold the label for"
                lines += self._rate_lines(title, "covered", "has_class", noun, promise)
        return lines

    def _rate_lines(
        self, title: str, part: str, whole: str, noun: str, then: str, which: str = ""
    ) -> list[str]:
        """A rate beside its counts. `then` follows the rate that the policy is about."""
        hits, rows = self._counts[part], self._counts[whole]
        lines = [f"{title} {hits / rows:.2%}: {hits:,}{which} of {count(rows, noun)}."]
        if self._unit:
            lines.append(f"  With equal weight per {self._unit}, {self._rate(part, whole):.2%}.")
        return [*lines[:-1], f"{lines[-1]} {then}".rstrip()]

    def _in_calibration(self) -> tuple[float, float]:
        """The abstention rate in calibration for this file's mix of slices, and its sample size."""
        calibration, usual = self._policy.calibration, self._by_slice["usual"]
        if not (self._slices and self._policy.abstains and usual.any()):
            return calibration.abstained / calibration.rows, calibration.rows
        # A slice without rows, like an unseen one, always abstains.
        pairs = [(s.abstained, s.rows) if s.rows else (1, 1) for s in self._slices.thresholds]
        abstained, rows = np.array([*pairs, (1, 1)]).T
        shares = usual / usual.sum()
        rate = min(1.0, float(shares @ (abstained / rows)))
        return rate, 1 / float(np.sum(shares**2 / rows))

    def warn_of_shift(self) -> None:
        if not (rows := self._weights["usual"]):
            return
        then, rows_then = self._in_calibration()
        now = max(0, 1 - self._weights["accepted_usual"] / rows)
        if abs(now - then) > _LEAST_CHANGE * min(then, 1 - then) and rates_differ(
            now * rows, rows, then * rows_then, rows_then
        ):
            warn(
                f"{self._source}: it abstains on {now:.1%} of rows, against {then:.1%} in "
                "calibration. The data seems to have shifted, so the promises may not hold. "
                "Calibrate again on data like this."
            )

    def disproved(self) -> list[str]:
        """The promises that the labels disprove. The tests count samples or ids, and not rows."""
        policy, weights, found = self._policy, self._weights, []
        if risk := policy.risk:
            # Overall, and then in each slice.
            trials, wrong = (
                np.append(weights[name], self._by_slice[name])
                for name in ("accepted_labelled", "accepted_wrong")
            )
            chances = binomial_cdf(trials - wrong, trials, 1 - risk.max_risk)
            if (
                chances[worst := chances.argmin()] * max(1, np.count_nonzero(trials))
                < _SIGNIFICANCE
            ):
                where = ""
                if worst and (slices := policy.slices):
                    where = f" for {slices.column}={slices.thresholds[worst - 1].value}"
                found.append(
                    f"the risk{where} is {wrong[worst] / trials[worst]:.1%}, above the promised "
                    f"{percent(risk.max_risk)}"
                )
        if (goal := policy.recall) and (
            binomial_cdf(weights["found"], weights["positive"], goal.min_recall) < _SIGNIFICANCE
        ):
            recall, promised_recall = self.reached.recall, percent(goal.min_recall)
            found.append(f"the recall is {recall:.1%}, under the promised {promised_recall}")
        if (sets := policy.sets) and (covered := self.reached.set_coverage) is not None:
            promised = sets.coverage * sets.rows, sets.rows
            if covered < sets.coverage and rates_differ(
                weights["covered"], weights["has_class"], *promised
            ):
                found.append(
                    f"{covered:.1%} of the sets hold the label, under the promised "
                    f"{percent(sets.coverage)}"
                )
        return found
