"""A policy in plain words. The sentences of `promises` and `limits` are stored in its JSON."""

import math
from decimal import Decimal

from uq_cli.measures.registry import ALIASES
from uq_cli.policy.fields import AnyCheck, PolicyFields, Sets, Slice, Slices
from uq_cli.spec import ANSWERS, SAVED
from uq_cli.text import count, listed

# Scores that equal a constant minus a familiar quantity: that quantity, and the constant.
_REVERSED = {
    ALIASES["msp"]: ("top probability", 1),
    "margin": ("gap between the top two probabilities", 1),
    "max_logit": ("top logit", 0),
}
_REVERSED_IN_ANSWERS = {
    f"{SAVED}msp": ("confidence", 1),
    f"{SAVED}negative_confidence": ("confidence", 0),
}
_MOST_SLICES_SHOWN = 12


def percent(rate: float) -> str:
    """A rate as a percentage, with all the digits that it was given."""
    return f"{(Decimal(str(rate)) * 100).normalize():f}%"


def describe(policy: PolicyFields) -> dict[str, list[str]]:
    sections = {
        "Policy": rules(policy),
        "Promised": promises(policy),
        "Not promised": limits(policy),
        "Fitted despite these warnings": list(policy.warnings),
        "Fitted with --allow": list(policy.allowed),
    }
    return {title: lines for title, lines in sections.items() if lines}


def rules(policy: PolicyFields) -> list[str]:
    lines, calibration = [], policy.calibration
    scaled = "log(alpha)" if policy.model.header.is_dirichlet else "the logits"
    if fit := policy.temperature_fit:
        lines.append(
            f"Divide {scaled} by T = {policy.temperature:.4g}. On {count(fit.rows, 'row')} that "
            f"takes the log loss from {fit.nll_before:.4f} to {fit.nll_after:.4f}."
        )
    elif policy.temperature != 1:
        lines.append(f"Divide {scaled} by T = {policy.temperature:g}, as given.")
    if costs := policy.model.header.costs:
        lines.append(f"Decide {costs}.")
        if (names := policy.model.class_names) and costs.threshold and names[1] != "1":
            lines[-1] += f" Class 1 is '{names[1]}'."
    if recall := policy.recall:
        positives = count(recall.positives, "row")
        lines[-1] += f" Set on {positives} of class 1, of which it finds {recall.found:,}."
    if ood := policy.ood:
        lines.append(f"OOD check: {_abstain_rule(policy, ood)}. Set on {count(ood.rows, 'row')}.")
    if risk := policy.risk:
        lines.append(
            f"Risk check: {_abstain_rule(policy, risk)}. Set on {count(risk.rows, 'row')}: in the "
            f"test it accepted {risk.accepted:,}, with {risk.wrong:,} wrong."
        )
    if budget := policy.budget:
        lines.append(
            f"Budget: {_abstain_rule(policy, budget)}. Set on {count(budget.rows, 'row')}."
        )
    if sets := policy.sets:
        rule = _set_rule(sets, sets.threshold, bool(costs))
        if policy.slices:
            rule = f"the prediction and any class that passes its slice's {sets.method} threshold"
        elif sets.threshold_abstained is not None:
            rule += f"; after abstaining, {_set_rule(sets, sets.threshold_abstained, bool(costs))}"
        lines.append(f"Sets: {rule}. Set on {count(sets.rows, 'row')}.")
    if policy.slices:
        lines += _slice_rules(policy, policy.slices)
    if policy.abstains:
        rate = calibration.abstained / calibration.rows
        lines.append(f"It abstains on {rate:.1%} of the {calibration.rows:,} calibration rows.")
    if policy.state:
        holds = "statistics of the reference, and none of its rows"
        if any(check.measure == "knn" for check in policy.checks.values()):
            holds = "every reference row's features, so guard it as you do that data"
        lines.append(f"The state file beside the policy holds {holds}.")
    return lines


def promises(policy: PolicyFields) -> list[str]:
    in_checks, in_sets = "", ""
    if (slices := policy.slices) and slices.by_class:
        in_checks, in_sets = " in every certified predicted class", " in every true class"
    elif slices:
        in_checks, in_sets = f" in every certified {slices.column}", f" in every {slices.column}"
    made: list[tuple[float | None, str]] = []  # Each promise's delta and words.
    if risk := policy.risk:
        accepted = "rows that pass both checks" if policy.ood else "accepted rows"
        also = ". An accepted OOD row counts as wrong" if policy.calibration.ood_rows else ""
        words = f"at most {percent(risk.max_risk)} of {accepted} are wrong{in_checks}{also}"
        made.append((risk.delta, words))
    if budget := policy.budget:
        words = f"at most {percent(budget.budget)} of rows go to review{in_checks}"
        made.append((budget.delta, words))
    if recall := policy.recall:
        each = ", whether accepted or not" if policy.abstains else ""
        words = f"at least {percent(recall.min_recall)} of class 1 is decided as 1{each}"
        made.append((recall.delta, words))
    if ood := policy.ood:
        passes = "pass the OOD check" if risk or budget else "are accepted"
        words = f"at least {percent(ood.accept_id)} of in-distribution rows {passes}{in_checks}"
        made.append((ood.delta, words))
    if sets := policy.sets:
        each = ", of accepted and of abstained rows alike" if policy.abstains else ""
        words = f"the set holds the true class for at least {percent(sets.coverage)} of rows"
        made.append((sets.delta, f"{words}{in_sets}{each}"))
    if len(made) > 1 and (together := sum(delta or math.inf for delta, _ in made)) < 1:
        made.append((together, "all of these hold together"))
    lines = [f"{_confidence(delta)}, {words}." for delta, words in made]
    if lines and policy.model.labels:
        lines.append("A row here is one label of a new sample, drawn at random.")
    elif lines and policy.model.inner_axes:
        lines.append(
            "A row here is one token or pixel drawn at random from a new sample, so that long and "
            "short samples weigh the same."
        )
    if lines and policy.calibration.by_id:
        lines.append(
            "Each new id counts once, by one of its samples drawn at random, however many it has."
        )
    return lines


def limits(policy: PolicyFields) -> list[str]:
    if not (policy.abstains or policy.sets or policy.recall):
        return [
            "Anything about errors: a temperature only rescales confidence, and never abstains."
        ]
    part = "any other subgroup, or a batch" if policy.slices else "one class, subgroup or batch"
    other = "or more OOD data" if policy.calibration.ood_rows else "or OOD data"
    lines = [
        f"Anything on shifted {other}, or for another model. New samples must be drawn "
        "independently from the same source as the calibration samples.",
        "Anything if those samples trained the model, or were used to choose the score or options.",
        f"Anything for {part}: these are rates over all future rows.",
    ]
    if policy.slices and policy.slices.by_class and policy.risk:
        lines.append("The risk after the classes' shares change.")
    if policy.model.labels:
        lines.append("That all of a sample's labels are right, or anything for one label.")
    elif policy.model.inner_axes:
        lines.append("That a whole sequence or image is right.")
    if policy.ood:
        lines.append("How much OOD data is rejected. `uq eval` measures that.")
    if policy.risk:
        also = ": the risk check also rejects rows that pass the OOD check" if policy.ood else ""
        lines.append(f"How many rows are accepted{also}.")
    elif policy.abstains:
        lines.append("That accepted rows are right. --max-risk promises that.")
    if policy.recall:
        lines.append("How many false alarms there are. `uq apply` counts them, given labels.")
    if policy.sets:
        lines.append("That the sets are small.")
    return lines


def _abstain_rule(policy: PolicyFields, check: AnyCheck) -> str:
    if policy.slices:
        return f"abstain unless {check.measure} passes the threshold of the row's slice"
    if check.threshold == math.inf:
        return f"no threshold is needed, so abstain only if {check.measure} is undefined"
    condition = _condition(policy, check.measure, check.threshold)
    if condition.startswith(f"{check.measure} <="):
        return f"abstain unless {condition}"
    return f"abstain unless {condition} (score: {check.measure})"


def _condition(policy: PolicyFields, measure: str, threshold: float) -> str:
    reversed_scores = _REVERSED_IN_ANSWERS if policy.model.kind == ANSWERS else _REVERSED
    if (found := reversed_scores.get(ALIASES.get(measure, measure))) is None:
        return f"{measure} <= {threshold:.6g}"
    # In decimal, so that a small threshold keeps its digits and 1 - 1e-9 is not shown as 1.
    return f"{found[0]} >= {found[1] - Decimal(f'{threshold:.6g}')}"


def _slice_rules(policy: PolicyFields, slices: Slices) -> list[str]:
    def passes(one: Slice) -> str:
        limits = ((c.measure, getattr(one, part)) for part, c in policy.checks.items())
        conditions = [_condition(policy, *limit) for limit in limits if limit[1] < math.inf]
        return f"accept if {' and '.join(conditions)}" if conditions else "accept every row"

    def name_them(what: str, found: list[Slice]) -> list[str]:
        names = listed([one.value for one in found], _MOST_SLICES_SHOWN, quote="")
        return [f"{what} ({len(found):,} of {len(every):,}): {names}."] if found else []

    every, lines = slices.thresholds, []
    lacking = [one for one in every if any(getattr(one, part) is None for part in policy.checks)]
    if policy.abstains and len(every) - len(lacking) <= _MOST_SLICES_SHOWN:
        left_out = set(lacking)
        lines = [f"{slices.column}={s.value}: {passes(s)}." for s in every if s not in left_out]
    elif policy.abstains:
        lines = [
            f"{len(every) - len(lacking):,} slices are certified; the file has their thresholds."
        ]
    lines += name_them("Not certified, so it always abstains", lacking)
    outcome = "the class joins every set" if slices.by_class else "sets hold every class"
    for part, which in (("sets", "accepted"), ("sets_abstained", "abstained")):
        rows, when = (f"{which} rows", " of such rows") if policy.abstains else ("rows", "")
        unbounded = [one for one in every if getattr(one, part) == math.inf]
        lines += name_them(
            f"Too few {rows}, so {outcome}{when if slices.by_class else ''}", unbounded
        )
    if not (slices.by_class and policy.model.classes):
        outcome = "abstains" if policy.abstains else "gets the full set"
        lines.append(f"A row of any other {slices.column} {outcome}.")
    return lines


def _set_rule(sets: Sets, threshold: float, has_costs: bool) -> str:
    method = sets.method
    if threshold >= 1:
        return "every class that is not masked" if sets.drops_masked else "every class"
    if threshold < 0.5 and method == "lac" and not has_costs:  # Only the top class can pass.
        return "the prediction alone"
    if method == "lac":
        return f"the prediction and any class with a probability of {1 - threshold:.4g} or more"
    rule = f"the prediction and the next likeliest, up to a total probability of {threshold:.8g}"
    return f"{rule}, of which the last counts a random share" if sets.randomised else rule


def _confidence(delta: float | None) -> str:
    if delta is None:
        return "On average over calibration sets"
    # Rounded down, so that it never claims more than was shown.
    digits = max(4, 2 - math.floor(math.log10(delta)))
    confidence = math.floor((1 - delta) * 10**digits + 1e-6) / 10**digits
    return f"With {percent(confidence)} confidence"
