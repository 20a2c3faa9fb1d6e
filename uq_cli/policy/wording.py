"""A policy in plain words."""

import math
from decimal import Decimal

from uq_cli.policy.record import OodCheck, Policy, RiskCheck
from uq_cli.text import count


def percent(share: float) -> str:
    """A goal, with all the digits that it was given."""
    return f"{(Decimal(str(share)) * 100).normalize():f}%"


def describe(policy: Policy) -> dict[str, list[str]]:
    sections = {
        "Policy": rules(policy),
        "Promised": promises(policy),
        "Not promised": limits(policy),
    }
    return {title: lines for title, lines in sections.items() if lines}


def rules(policy: Policy) -> list[str]:
    lines, calibration = [], policy.calibration
    if fit := policy.temperature_fit:
        lines.append(
            f"Divide the logits by T = {policy.temperature:.4g}. On {count(fit.rows, 'row')} that "
            f"takes the log loss from {fit.nll_before:.4f} to {fit.nll_after:.4f}."
        )
    elif policy.temperature != 1:
        lines.append(f"Divide the logits by T = {policy.temperature:g}, as given.")
    if ood := policy.ood:
        lines.append(f"OOD check: {_abstain(ood)}. Set on {count(ood.rows, 'row')}.")
    if risk := policy.risk:
        lines.append(
            f"Risk check: {_abstain(risk)}. Set on {count(risk.rows, 'row')}: it accepted "
            f"{risk.accepted:,} of those that tested it, with {risk.wrong:,} wrong."
        )
    if sets := policy.sets:
        reach = _reach(sets.method, sets.threshold)
        if sets.threshold_abstained is not None:
            reach += f"; after abstaining, {_reach(sets.method, sets.threshold_abstained)}"
        lines.append(f"Sets: {reach}. Set on {count(sets.rows, 'row')}.")
    if policy.abstains:
        rate = calibration.abstained / calibration.rows
        lines.append(f"It abstains on {rate:.1%} of the {calibration.rows:,} calibration rows.")
    return lines


def promises(policy: Policy) -> list[str]:
    lines, deltas = [], []
    if risk := policy.risk:
        accepted = "rows that pass both checks" if policy.ood else "accepted rows"
        lines.append(
            f"{_how(risk.delta)}, at most {percent(risk.max_risk)} of {accepted} are wrong."
        )
        deltas.append(risk.delta)
    if ood := policy.ood:
        passes = "pass the OOD check" if risk else "are accepted"
        lines.append(
            f"{_how(ood.delta)}, at least {percent(ood.accept_id)} of in-distribution rows "
            f"{passes}."
        )
        deltas.append(ood.delta or math.nan)
    if sets := policy.sets:
        each = ", of accepted and of abstained rows alike" if policy.abstains else ""
        lines.append(
            f"{_how(sets.delta)}, the set holds the true class for at least "
            f"{percent(sets.coverage)} of rows{each}."
        )
        deltas.append(sets.delta or math.nan)
    if len(deltas) > 1 and sum(deltas) < 1:
        lines.append(f"{_how(sum(deltas))}, all of these hold together.")
    if lines and policy.model.inner_axes:
        lines.append(
            "A row here is one token or pixel drawn at random from a new sample, so that long and "
            "short samples weigh the same."
        )
    return lines


def limits(policy: Policy) -> list[str]:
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


def _abstain(check: OodCheck | RiskCheck) -> str:
    if check.threshold == math.inf:
        return f"no threshold is needed, so abstain only if {check.measure} is undefined"
    return f"abstain unless {check.measure} <= {check.threshold:.6g}"


def _reach(method: str, threshold: float) -> str:
    if threshold >= 1:
        return "every class"
    if threshold < 0.5 and method == "lac":
        return "the prediction alone"
    if method == "lac":
        return f"the prediction and any class with a probability of {1 - threshold:.4g} or more"
    return f"the prediction and the next likeliest, up to a total probability of {threshold:.8g}"


def _how(delta: float | None) -> str:
    if delta is None:
        return "On average over calibration sets"
    # Rounded down, so that it never claims more than was shown.
    digits = max(4, 2 - math.floor(math.log10(delta)))
    confidence = math.floor((1 - delta) * 10**digits + 1e-6) / 10**digits
    return f"With {percent(confidence)} confidence"
