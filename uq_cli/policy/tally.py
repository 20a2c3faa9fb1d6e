"""What a policy did on a file, and whether that looks like the data that it was fitted on."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.policy.decide import Decision
from uq_cli.policy.record import Policy
from uq_cli.policy.wording import percent
from uq_cli.spec import PADDING, Header, warn
from uq_cli.stats.costs import row_costs
from uq_cli.stats.thresholds import binomial_cdf, rates_differ
from uq_cli.text import count

_SIGNIFICANCE = 1e-3
# With many rows any difference is significant, so a rate must also change by this share of itself.
_LEAST_CHANGE = 0.2
_REASONS = {"failed": "no answer", "invalid": "invalid outputs", "slice": "no certified slice"}
_REACHED = ["coverage", "risk", "error", "set_coverage", "set_size", "recall"]
_REACHED += ["cost", "cost_without_review"]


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
    """Each rate is a sum of values over a number of rows.

    Both are kept as counts, and with weights by which each sample, or each repeated id, sums to 1.
    """

    def __init__(self, source: str, policy: Policy, header: Header, by_id: bool) -> None:
        self._source, self._policy, self._header = source, policy, header
        axes = dict(header.inner)
        self._noun = "pixel" if "h" in axes else "token" if axes else "row"
        self._unit = "sample" if axes else None  # What weighs the same, unless rows do.
        if header.is_multilabel:
            self._noun, self._unit = "label", None
        if by_id:
            self._unit = "id"
        self._counts: dict[str, HostArray] = defaultdict(lambda: np.zeros(2, int))
        self._weights: dict[str, HostArray] = defaultdict(lambda: np.zeros(2))
        # Promises per column survive a change in the slices' shares, so the tally follows those.
        self._slices = None if not policy.slices or policy.slices.by_class else policy.slices
        size = len(policy.slices.thresholds) + 1 if policy.slices else 0
        self._by_slice = {name: np.zeros((2, size)) for name in ("usual", "risk")}

    def add(
        self,
        decision: Decision,
        labels: HostArray,
        judged: HostArray,
        is_ood: HostArray,
        slices: HostArray | None,
        shares: HostArray | float,
    ) -> None:
        """Count the rows of some whole samples. `shares` is each sample's share of its id."""
        prediction, accepted, costs = decision.prediction, decision.accept, self._header.costs
        real, wrong, has_class = prediction != PADDING, prediction != labels, labels >= 0
        rates = {reason: (decision.reason == reason, real) for reason in _REASONS} | {
            "coverage": (accepted, real),
            # To compare with calibration. If that had no OOD rows, the user knows of these.
            "usual": (accepted, real if self._policy.calibration.ood_rows else real & ~is_ood),
            "ood": (accepted, real & is_ood),
            "judged_ood": (judged, accepted & is_ood),
            "risk": (wrong, judged & accepted),
            "error": (wrong, judged & real),
        }
        if costs and len(costs.table) == 2:
            rates["recall"] = prediction == 1, labels == 1
            rates["false_alarms"] = prediction == 1, labels == 0
        if costs and costs.is_reported:
            cost = row_costs(costs, labels, prediction)
            rates |= {
                "cost": (cost * accepted, has_class),
                "cost_without_review": (cost, has_class),
            }
        if (sets := decision.set) is not None:
            rates["set_size"] = sets.sum(axis=1), real
            rates["set_coverage"] = sets[np.arange(len(sets)), np.maximum(labels, 0)], has_class
        width = self._header.rows_per_sample
        weights = (shares / np.maximum(real.reshape(-1, width).sum(axis=1), 1)).repeat(width)
        if slices is not None:
            rates["unseen"] = slices < 0, real
        for name, (values, among) in rates.items():
            for side, each in enumerate((values * among, among)):
                self._counts[name][side] += int(each.sum())
                self._weights[name][side] += (each * weights).sum()
                if slices is not None and name in self._by_slice:
                    np.add.at(self._by_slice[name][side], slices, each * weights)

    def _rate(self, name: str) -> float | None:
        total, rows = self._weights[name].tolist()
        return total / rows if rows else None

    @property
    def reached(self) -> Reached:
        accepted, rows = self._counts["coverage"].tolist()
        rates = {name: self._rate(name) for name in _REACHED}
        return Reached(rows, accepted, labelled=int(self._counts["error"][1]), **rates)

    def lines(self) -> list[str]:
        policy, counts, noun, reached = self._policy, self._counts, self._noun, self.reached
        lines = [f"Accepted all {count(reached.rows, noun)}: this policy never abstains."]
        if policy.abstains or reached.accepted < reached.rows:
            usual, like = 1 - self._in_calibration()[0], " for these slices" if self._slices else ""
            then = f"In calibration it was {usual:.2%}{like}."
            lines = self._rate_lines("Accepted", "coverage", noun, then)
        for reason, why in _REASONS.items():
            if rows := counts[reason][0]:
                lines.append(f"It abstained on {count(rows, noun)} with {why}.")
        if self._slices and (rows := counts["unseen"][0]):
            column = self._slices.column
            lines.append(f"The {column} is empty or new to the policy in {count(rows, noun)}.")
        if rows := counts["ood"][1]:
            judged, accepted = counts["judged_ood"]
            then = ", which count as wrong"
            if judged < accepted:
                then = f". As only some rows have labels, a random {judged:,} count as wrong"
            line = f"Of {count(rows, f'OOD {noun}')} it accepted {accepted:,}"
            lines.append(f"{line}{then if reached.labelled else ''}.")
        if reached.risk is not None:
            known = "" if reached.labelled == reached.rows else "labelled, "
            promise = f"Promised: at most {percent(policy.risk.max_risk)}." if policy.risk else ""
            lines += self._rate_lines("Risk", "risk", f"{known}accepted {noun}", promise, " wrong")
            if policy.abstains:
                wrong, rows = counts["error"]
                lines.append(
                    f"Without abstaining, {wrong / rows:.2%} of {count(rows, noun)} would be wrong."
                )
        if reached.recall is not None:
            then = f"False alarms: {counts['false_alarms'][0]:,}."
            if policy.recall:
                then = f"Promised: at least {percent(policy.recall.min_recall)}. {then}"
            lines += self._rate_lines("Recall", "recall", f"class-1 {noun}", then)
        if reached.cost is not None:
            known = "" if counts["cost"][1] == reached.rows else "labelled "
            each = f", with equal weight per {self._unit}" if self._unit else ""
            lines.append(f"Cost {reached.cost:.4g} per {known}{noun}{each}.")
            if reached.accepted < reached.rows:
                without = f"{reached.cost_without_review:.4g}"
                lines[-1] += f" Only accepted {noun}s add to it. Without review, {without}."
        if policy.sets:
            size = counts["set_size"][0] / reached.rows
            lines.append(f"The sets hold {size:.2f} classes on average.")
            if reached.set_coverage is not None:
                promise = f"Promised: at least {percent(policy.sets.coverage)}."
                lines += self._rate_lines("They hold the label for", "set_coverage", noun, promise)
        return lines

    def _rate_lines(
        self, title: str, name: str, noun: str, then: str, which: str = ""
    ) -> list[str]:
        """A rate beside its counts. `then` follows the rate that the policy is about."""
        hits, rows = self._counts[name]
        lines = [f"{title} {hits / rows:.2%}: {hits:,}{which} of {count(rows, noun)}."]
        if self._unit:
            lines.append(f"  With equal weight per {self._unit}, {self._rate(name):.2%}.")
        return [*lines[:-1], f"{lines[-1]} {then}".rstrip()]

    def _in_calibration(self) -> tuple[float, float]:
        """The abstention rate in calibration for this file's mix of slices, and its sample size."""
        calibration, (_, usual) = self._policy.calibration, self._by_slice["usual"]
        if not (self._slices and self._policy.abstains and usual.any()):
            return calibration.abstained / calibration.rows, calibration.rows
        # A slice without rows, like an unseen one, always abstains.
        pairs = [(s.abstained, s.rows) if s.rows else (1, 1) for s in self._slices.thresholds]
        abstained, rows = np.array([*pairs, (1, 1)]).T
        shares = usual / usual.sum()
        rate = min(1.0, float(shares @ (abstained / rows)))
        return rate, 1 / float(np.sum(shares**2 / rows))

    def warn_of_shift(self) -> None:
        accepted, rows = self._weights["usual"]
        if not rows:
            return
        (then, rows_then), now = self._in_calibration(), max(0, 1 - accepted / rows)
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
            wrong, trials = np.column_stack([weights["risk"], self._by_slice["risk"]])
            chances = binomial_cdf(trials - wrong, trials, 1 - risk.max_risk)
            worst, tests = chances.argmin(), max(1, np.count_nonzero(trials))
            if chances[worst] * tests < _SIGNIFICANCE:
                where = ""
                if worst and (slices := policy.slices):
                    where = f" for {slices.column}={slices.thresholds[worst - 1].value}"
                found.append(
                    f"the risk{where} is {wrong[worst] / trials[worst]:.1%}, above the promised "
                    f"{percent(risk.max_risk)}"
                )
        hits, rows = weights["recall"]
        if (goal := policy.recall) and binomial_cdf(hits, rows, goal.min_recall) < _SIGNIFICANCE:
            promised = percent(goal.min_recall)
            found.append(f"the recall is {hits / rows:.1%}, under the promised {promised}")
        hits, rows = weights["set_coverage"]
        if (
            (sets := policy.sets)
            and hits < sets.coverage * rows
            and rates_differ(hits, rows, sets.coverage * sets.rows, sets.rows)
        ):
            promised = percent(sets.coverage)
            found.append(
                f"{hits / rows:.1%} of the sets hold the label, under the promised {promised}"
            )
        return found
