"""What a policy did on a file, and whether that looks like the data that it was fitted on."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.policy.decide import Decision
from uq_cli.policy.record import Policy
from uq_cli.policy.wording import percent
from uq_cli.spec import PADDING, warn
from uq_cli.stats.thresholds import binomial_cdf, rates_differ
from uq_cli.text import count

_SIGNIFICANCE = 1e-3
# With many rows any difference is significant, so a rate must also change by this share of itself.
_LEAST_CHANGE = 0.2


@dataclass(frozen=True)
class Reached:
    """What a policy achieved. Every sample weighs the same, and an undefined rate is None."""

    rows: int
    accepted: int
    labelled: int
    coverage: float | None  # The share of rows accepted.
    risk: float | None  # The share of accepted, labelled rows that are wrong.
    error: float | None  # The same without abstaining.
    set_coverage: float | None
    set_size: float | None


class Tally:
    def __init__(self, source: str, policy: Policy, rows_per_sample: int) -> None:
        self._source, self._policy, self._width = source, policy, rows_per_sample
        self._counts: dict[str, int] = defaultdict(int)
        self._weights: dict[str, float] = defaultdict(float)
        # Promises per column survive a change in the slices' shares, so the tally follows those.
        self._slices = None if not policy.slices or policy.slices.by_class else policy.slices
        self._by_slice = np.zeros(len(self._slices.thresholds) + 1 if self._slices else 0)

    def add(
        self,
        decision: Decision,
        labels: HostArray | None,
        is_ood: HostArray | None,
        slices: HostArray | None,
    ) -> None:
        """Count the rows of some whole samples. Those marked as OOD have no label."""
        prediction, accepted, sets = decision.prediction, decision.accept, decision.set
        real = prediction != PADDING
        events = {"rows": real, "accepted": accepted}
        events |= {reason: decision.reason == reason for reason in ("slice", "failed")}
        if is_ood is not None:
            events |= {"ood": real & is_ood, "accepted_ood": accepted & is_ood}
        if sets is not None:
            events["size"] = sets.sum(axis=1)
        if labels is not None:
            known = labels >= 0
            wrong = known & (prediction != labels)
            events |= {"labelled": known, "accepted_labelled": known & accepted}
            events |= {"wrong": wrong, "accepted_wrong": wrong & accepted}
            if sets is not None:
                events["covered"] = known & sets[np.arange(len(labels)), np.maximum(labels, 0)]
        lengths = np.maximum(real.reshape(-1, self._width).sum(axis=1), 1)
        if self._slices and slices is not None:
            events["unseen"] = real & (slices < 0)
            usual = real if is_ood is None else real & ~is_ood
            np.add.at(self._by_slice, slices, usual / lengths.repeat(self._width))
        for name, hits in events.items():
            by_sample = hits.reshape(-1, self._width).sum(axis=1)
            self._counts[name] += int(by_sample.sum())
            self._weights[name] += float((by_sample / lengths).sum())

    @property
    def reached(self) -> Reached:
        counts, weights = self._counts, self._weights

        def rate(part: str, whole: str) -> float | None:
            return weights[part] / weights[whole] if weights[whole] and part in weights else None

        return Reached(
            rows=counts["rows"],
            accepted=counts["accepted"],
            labelled=counts["labelled"],
            coverage=rate("accepted", "rows"),
            risk=rate("accepted_wrong", "accepted_labelled"),
            error=rate("wrong", "labelled"),
            set_coverage=rate("covered", "labelled"),
            set_size=rate("size", "rows"),
        )

    def lines(self) -> list[str]:
        policy, reached, counts = self._policy, self.reached, self._counts
        lines = [f"Accepted all {count(reached.rows, 'row')}: this policy never abstains."]
        if (policy.abstains or counts["failed"]) and reached.coverage is not None:
            usual, like = 1 - self._in_calibration()[0], " for these slices" if self._slices else ""
            lines = [
                f"Accepted {reached.coverage:.2%}: {reached.accepted:,} of "
                f"{count(reached.rows, 'row')}. In calibration it was {usual:.2%}{like}."
            ]
        for reason, why in (("failed", "no answer"), ("slice", "no certified slice")):
            if counts[reason]:
                lines.append(f"It abstained on {count(counts[reason], 'row')} with {why}.")
        if counts["unseen"] and policy.slices:
            lines.append(
                f"The {policy.slices.column} is empty or new to the policy in "
                f"{count(counts['unseen'], 'row')}."
            )
        if reached.risk is not None:
            noun = "accepted row" if reached.labelled == reached.rows else "labelled, accepted row"
            line = f"Risk {reached.risk:.2%}: {counts['accepted_wrong']:,} wrong of "
            line += f"{count(counts['accepted_labelled'], noun)}."
            if policy.risk:
                line += f" Promised: at most {percent(policy.risk.max_risk)}."
            lines.append(line)
            if policy.abstains:
                lines.append(f"Without abstaining, the risk would be {reached.error:.2%}.")
        if counts["ood"]:
            line = f"Of {count(counts['ood'], 'OOD row')} it accepted {counts['accepted_ood']:,}."
            if reached.risk is not None:
                weights, more = self._weights, self._weights["accepted_ood"]
                risk = (weights["accepted_wrong"] + more) / (weights["accepted_labelled"] + more)
                line += f" With those as mistakes, the risk is {risk:.2%}."
            lines.append(line)
        if policy.sets and reached.set_size is not None:
            lines.append(f"The sets hold {reached.set_size:.2f} classes on average.")
            if reached.set_coverage is not None:
                lines.append(
                    f"They hold the label for {reached.set_coverage:.2%} of rows. "
                    f"Promised: at least {percent(policy.sets.coverage)}."
                )
        if policy.model.inner_axes and not policy.model.labels:
            lines.append("In these rates every sample weighs the same, whatever its length.")
        return lines

    def _in_calibration(self) -> tuple[float, float]:
        """The abstention rate in calibration for this file's mix of slices, and its sample size."""
        calibration = self._policy.calibration
        if not (self._slices and self._policy.abstains and self._by_slice.any()):
            return calibration.abstained / calibration.rows, calibration.rows
        # A slice without rows, like an unseen one, always abstains.
        pairs = [(s.abstained, s.rows) if s.rows else (1, 1) for s in self._slices.thresholds]
        abstained, rows = np.array([*pairs, (1, 1)]).T
        shares = self._by_slice / self._by_slice.sum()
        rate = min(1.0, float(shares @ (abstained / rows)))
        return rate, 1 / float(np.sum(shares**2 / rows))

    def warn_of_shift(self) -> None:
        """The tests count samples, not tokens, since only samples are independent."""
        policy, reached, weights = self._policy, self.reached, self._weights
        symptoms = []
        if self._counts["rows"] > self._counts["ood"]:  # The user knows of the rows marked OOD.
            rows, (then, rows_then) = weights["rows"] - weights["ood"], self._in_calibration()
            now = max(0, 1 - (weights["accepted"] - weights["accepted_ood"]) / rows)
            if abs(now - then) > _LEAST_CHANGE * min(then, 1 - then) and rates_differ(
                now * rows, rows, then * rows_then, rows_then
            ):
                symptoms.append(
                    f"it abstains on {now:.1%} of rows, against {then:.1%} in calibration"
                )
        if (risk := policy.risk) and reached.risk is not None:
            trials, wrong = weights["accepted_labelled"], weights["accepted_wrong"]
            if binomial_cdf(trials - wrong, trials, 1 - risk.max_risk) < _SIGNIFICANCE:
                symptoms.append(f"the risk is {reached.risk:.1%}, above {percent(risk.max_risk)}")
        if (sets := policy.sets) and (covered := reached.set_coverage) is not None:
            promised = sets.coverage * sets.rows, sets.rows
            if covered < sets.coverage and rates_differ(
                weights["covered"], weights["labelled"], *promised
            ):
                symptoms.append(f"only {covered:.1%} of the sets hold the label")
        if symptoms:
            warn(
                f"{self._source}: {'; '.join(symptoms)}. The data seems to have shifted, so "
                "the promises may not hold. Calibrate again on data like this."
            )
