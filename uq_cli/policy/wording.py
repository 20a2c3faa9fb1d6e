"""A policy in plain words. The sentences of `promises` and `limits` are stored in its JSON."""

import math
from decimal import Decimal

from uq_cli.measures.registry import ALIASES
from uq_cli.policy.fields import OodCheck, PolicyFields, RiskCheck
from uq_cli.text import count

# Scores that equal a constant minus a familiar quantity: that quantity, and the constant.
_REVERSED = {
    ALIASES["msp"]: ("top probability", 1),
    "margin": ("gap between the top two probabilities", 1),
    "max_logit": ("top logit", 0),
}


def percent(rate: float) -> str:
    """A rate as a percentage, with all the digits that it was given."""
    return f"{(Decimal(str(rate)) * 100).normalize():f}%"


def describe(policy: PolicyFields) -> dict[str, list[str]]:
    sections = {
        "Policy": rules(policy),
        "Promised": promises(policy),
        "Not promised": limits(policy),
    }
    return {title: lines for title, lines in sections.items() if lines}


def rules(policy: PolicyFields) -> list[str]:
    lines, calibration = [], policy.calibration
    if fit := policy.temperature_fit:
        lines.append(
            f"Divide the logits by T = {policy.temperature:.4g}. On {count(fit.rows, 'row')} that "
            f"takes the log loss from {fit.nll_before:.4f} to {fit.nll_after:.4f}."
        )
    elif policy.temperature != 1:
        lines.append(f"Divide the logits by T = {policy.temperature:g}, as given.")
    if ood := policy.ood:
        lines.append(f"OOD check: {_abstain_rule(ood)}. Set on {count(ood.rows, 'row')}.")
    if risk := policy.risk:
        lines.append(
            f"Risk check: {_abstain_rule(risk)}. Set on {count(risk.rows, 'row')}: in the test "
            f"it accepted {risk.accepted:,}, with {risk.wrong:,} wrong."
        )
    if sets := policy.sets:
        rule = _set_rule(sets.method, sets.threshold)
        if sets.threshold_abstained is not None:
            rule += f"; after abstaining, {_set_rule(sets.method, sets.threshold_abstained)}"
        lines.append(f"Sets: {rule}. Set on {count(sets.rows, 'row')}.")
    if policy.abstains:
        rate = calibration.abstained / calibration.rows
        lines.append(f"It abstains on {rate:.1%} of the {calibration.rows:,} calibration rows.")
    return lines


def promises(policy: PolicyFields) -> list[str]:
    lines, deltas = [], []
    if risk := policy.risk:
        accepted = "rows that pass both checks" if policy.ood else "accepted rows"
        lines.append(
            f"{_confidence(risk.delta)}, at most {percent(risk.max_risk)} of {accepted} are wrong."
        )
        deltas.append(risk.delta)
    if ood := policy.ood:
        passes = "pass the OOD check" if risk else "are accepted"
        lines.append(
            f"{_confidence(ood.delta)}, at least {percent(ood.accept_id)} of in-distribution rows "
            f"{passes}."
        )
        deltas.append(ood.delta or math.nan)
    if sets := policy.sets:
        each = ", of accepted and of abstained rows alike" if policy.abstains else ""
        lines.append(
            f"{_confidence(sets.delta)}, the set holds the true class for at least "
            f"{percent(sets.coverage)} of rows{each}."
        )
        deltas.append(sets.delta or math.nan)
    if len(deltas) > 1 and sum(deltas) < 1:
        lines.append(f"{_confidence(sum(deltas))}, all of these hold together.")
    if lines and policy.model.inner_axes:
        lines.append(
            "A row here is one token or pixel drawn at random from a new sample, so that long and "
            "short samples weigh the same."
        )
    return lines


def limits(policy: PolicyFields) -> list[str]:
    if not policy.abstains and not policy.sets:
        return [
            "Anything about errors: a temperature only rescales confidence, and never abstains."
        ]
    lines = [
        "Anything on shifted or OOD data, or for another model. New samples must be drawn "
        "independently from the same source as the calibration samples.",
        "Anything if those samples trained the model, or were used to choose the score or options.",
        "Anything for one class, subgroup or batch: these are rates over all future rows.",
    ]
    if policy.model.inner_axes:
        lines.append("That a whole sequence or image is right.")
    if policy.ood:
        lines.append("How much OOD data is rejected. `uq eval` measures that.")
    if policy.risk:
        also = ": the risk check also rejects rows that pass the OOD check" if policy.ood else ""
        lines.append(f"How many rows are accepted{also}.")
    elif policy.ood:
        lines.append("That accepted rows are right. --max-risk promises that.")
    if policy.sets:
        lines.append("That the sets are small.")
    return lines


def _abstain_rule(check: OodCheck | RiskCheck) -> str:
    if check.threshold == math.inf:
        return f"no threshold is needed, so abstain only if {check.measure} is undefined"
    measure, threshold = ALIASES.get(check.measure, check.measure), f"{check.threshold:.6g}"
    if measure not in _REVERSED:
        return f"abstain unless {check.measure} <= {threshold}"
    quantity, constant = _REVERSED[measure]
    # In decimal, so that a small threshold keeps its digits and 1 - 1e-9 is not shown as 1.
    return f"abstain unless {quantity} >= {constant - Decimal(threshold)} (score: {check.measure})"


def _set_rule(method: str, threshold: float) -> str:
    if threshold >= 1:
        return "every class"
    if threshold < 0.5 and method == "lac":
        return "the prediction alone"
    if method == "lac":
        return f"the prediction and any class with a probability of {1 - threshold:.4g} or more"
    return f"the prediction and the next likeliest, up to a total probability of {threshold:.8g}"


def _confidence(delta: float | None) -> str:
    if delta is None:
        return "On average over calibration sets"
    # Rounded down, so that it never claims more than was shown.
    digits = max(4, 2 - math.floor(math.log10(delta)))
    confidence = math.floor((1 - delta) * 10**digits + 1e-6) / 10**digits
    return f"With {percent(confidence)} confidence"
