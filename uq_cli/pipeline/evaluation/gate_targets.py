"""Which slice, sets and measure of a model a gate names, or why it matches nothing."""

from collections.abc import Collection
from dataclasses import replace

from uq_cli.measures.registry import Measure, find_measure
from uq_cli.pipeline.evaluation.model_sets import ModelSets
from uq_cli.report.gates import Gate, Target
from uq_cli.report.results import CLASS_SLICE, MISTAKES, ood_title
from uq_cli.spec import SAVED, UqError, unknown
from uq_cli.stats.metrics import (
    CLASS_METRICS,
    COST_METRICS,
    CURVE_METRICS,
    MACRO_METRICS,
    MODEL_METRICS,
    SELECTIVE_METRICS,
    TRUTH_METRICS,
)
from uq_cli.text import canonical


def with_targets(gate: Gate, model: ModelSets, columns: dict[str, Measure]) -> Gate:
    """A measure that `columns` lacks is added to it, and a missing slicing to the model's."""
    id, kind = model.names[0], model.id.header.traits
    sets = [*model.names, *model.families, MISTAKES]
    scores = [prefix + name for name in model.id.saved_scores for prefix in ("", SAVED)]
    gate = _with_slice(gate, model, sets, scores)
    if gate.scope in sets and (gate.scope in scores or find_measure(canonical(gate.scope))):
        raise UqError(
            f"--require '{gate.text}' could mean the set '{gate.scope}' or the measure of that "
            f"name. Name both, as in '{gate.scope}/{kind.ood_score}/{gate.metric}'."
        )
    _check_metric(gate, model)
    names, named = _sets_and_measure(gate, model)
    if gate.metric in MODEL_METRICS:
        return replace(gate, targets=(Target(names[0]),))
    targets = []
    for name in names:
        measure = named or (kind.mistake_score if name == id else kind.ood_score)
        targets.append(Target(name, measure, _column(gate, model, measure, columns)))
    return replace(gate, targets=tuple(targets))


def _with_slice(gate: Gate, model: ModelSets, sets: list[str], scores: list[str]) -> Gate:
    """The gate with its slice taken out of its scope, before or after the set."""
    set, rest = _split(gate.scope, sets)
    by, equals, typed = map(str.strip, rest.partition("="))
    if not (by and equals) or _split(rest, scores)[0]:  # A score's name may hold an `=`.
        return gate
    try:
        slices = model.slices.get(by) or model.slice_by(by)
    except UqError as error:
        raise gate.refusal(str(error)) from None
    value, rest = _split(typed, slices.values)
    if not value:
        value, _, rest = typed.partition("/")
    return replace(
        gate, slice=f"{slices.column}={value}", scope="/".join(filter(None, (set, rest)))
    )


def _check_metric(gate: Gate, model: ModelSets) -> None:
    """Refuse a metric that the ID set, or the gate's slice of it, does not have."""
    metric, header, is_class = gate.metric, model.id.header, gate.slice.startswith(CLASS_SLICE)
    if metric in CLASS_METRICS and not (is_class or header.is_binary):
        raise gate.refusal(f"{metric} is per class. Write 'class=*/{metric}'.")
    if metric in MACRO_METRICS + TRUTH_METRICS and gate.slice:
        raise gate.refusal(f"{metric} is for the whole set. Name no slice.")
    if metric in CURVE_METRICS and not header.is_binary:
        raise gate.refusal(
            f"{metric} is for a model of two classes. For how well mistakes are detected, "
            f"write '{MISTAKES}/auroc'."
        )
    if metric in CURVE_METRICS and is_class:
        raise gate.refusal(f"{metric} needs rows of both classes. Name no class.")
    if metric in COST_METRICS and not header.reported_costs:
        raise gate.refusal(f"{metric} needs --costs, as in --costs miss=15,false_alarm=1.")
    if metric in TRUTH_METRICS and not model.true_risks():
        raise gate.refusal(f"{metric} needs true risks, from outputs whose labels are votes.")


def _sets_and_measure(gate: Gate, model: ModelSets) -> tuple[list[str], str]:
    """The sets that the gate tests, and the measure if it names one."""
    (id, *ood), metric, has_labels = model.names, gate.metric, model.labelled[0]
    names = {MISTAKES: id} | {name: name for name in (*model.names, *model.families)}
    for_mistakes = MISTAKES if names[MISTAKES] == id else id  # An OOD set may have that name.
    if for_mistakes != MISTAKES:
        names[ood_title(MISTAKES)] = MISTAKES
    typed, measure = _split(gate.scope, names)
    if has_labels and for_mistakes != MISTAKES and _split(gate.scope, [MISTAKES])[0]:
        raise UqError(
            f"--require '{gate.text}' could mean {id}'s mistakes or the OOD set of that name. "
            f"Start it with '{id}/' for the first, or '{ood_title(MISTAKES)}/' for the second."
        )
    if not typed and "/" in measure.removeprefix(SAVED):
        raise gate.refusal(f"{unknown('set', measure.rpartition('/')[0], model.names)}")
    sets = [names[typed]] if typed else [*ood, id] if has_labels else ood
    on_ood = bool(typed) and sets != [id]
    if metric in MODEL_METRICS and (measure or on_ood):
        members = model.families.get(sets[0], sets[:1])
        if measure or gate.slice or not all(model.labelled[model.names.index(n)] for n in members):
            raise gate.refusal(
                f"{metric} is the model's own, on {id}. Name no other set or measure."
            )
    elif metric in MODEL_METRICS + SELECTIVE_METRICS + TRUTH_METRICS:
        if on_ood:
            about = "the true risks" if metric in TRUTH_METRICS else "mistakes"
            raise gate.refusal(f"{metric} is about {about}, so only {id} has it.")
        sets = [id]
    if id in sets and not has_labels:
        raise gate.refusal(f"{id} has no labels to find its mistakes by. Add --labels FILE.")
    is_named = measure or typed in (MISTAKES, for_mistakes)
    if metric == "auroc" and model.id.header.is_binary and id in sets and not is_named:
        other = f", or '{sets[0]}/auroc' for that OOD set" if sets[1:] else ""
        raise UqError(
            f"--require '{gate.text}': {id} has two classes, so auroc could mean two things. "
            f"Write 'roc_auc' for how well the model tells them apart, or '{for_mistakes}/auroc' "
            f"for how well its mistakes are detected{other}."
        )
    return sets, measure


def _column(gate: Gate, model: ModelSets, measure: str, columns: dict[str, Measure]) -> str:
    """The name that `columns` has for the measure, which may be another of its aliases."""
    try:
        found = model.columns_named(measure)
    except UqError as error:
        hint = f" The sets are {', '.join(model.names)}." if gate.scope == measure else ""
        raise gate.refusal(f"{error}{hint}") from None
    if list(found) != [measure]:
        raise gate.refusal("it needs one measure. Give --require once for each.")
    name = next((name for name, each in columns.items() if each == found[measure]), measure)
    columns[name] = found[measure]
    return name


def _split(scope: str, names: Collection[str]) -> tuple[str, str]:
    """The longest name that starts the scope, if any, and the rest. A name may hold a slash."""
    name = max((n for n in names if f"{scope}/".startswith(f"{n}/")), key=len, default="")
    return name, scope[len(name) + 1 :] if name else scope
