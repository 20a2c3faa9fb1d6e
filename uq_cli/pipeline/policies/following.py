"""Opens a policy, and reads new outputs in the way that its calibration data was read."""

import dataclasses
import numbers
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeAlias

from uq_cli.measures.registry import Measure
from uq_cli.options import Options, PathLike, ReadOptions
from uq_cli.pipeline.inputs import Inputs, Outputs
from uq_cli.pipeline.policies.columns import check_same_columns
from uq_cli.pipeline.raw_logits import check_raw_logits
from uq_cli.policy.document import from_document, read_json
from uq_cli.policy.fields import Model
from uq_cli.policy.record import Policy, complete
from uq_cli.policy.state import state_path
from uq_cli.spec import SAVED, UqError, refuse, short_prior
from uq_cli.store.files.locate import STDIN
from uq_cli.store.source.source import Source
from uq_cli.text import count

PolicyLike: TypeAlias = Policy | PathLike | Mapping[str, Any]
_REPEATED = ("confidence", "answer_field", "answer_after", "length_norm")


def read_policy(given: PolicyLike, measure: Any = None) -> tuple[Policy, list[Path]]:
    """The policy, and its files, which no output may replace. `measure` is as for `Policy.load`."""
    if isinstance(given, Policy):
        return given, []
    if isinstance(given, Mapping):
        return complete(from_document(given, "policy"), "policy", measure), []
    if given != STDIN:
        path = Path(given).expanduser()
        return Policy.load(given, measure=measure), [path, state_path(path)]
    fields = read_json(lambda: nullcontext(sys.stdin.buffer), "stdin")
    return complete(fields, "stdin", measure), [Path(STDIN)]


def as_fitted(policy: Policy, options: Options) -> Options:
    """`options`, with the policy's way of reading where the user gave none. Use it for `Inputs`."""
    read, model = options.read, policy.model
    if read.length_norm and not model.length_norm:
        raise UqError(
            "--length-norm changes every score, and the policy was fitted without it. "
            "Leave it out, or calibrate with it."
        )
    repeated = {name: getattr(model, name) for name in _REPEATED}
    if read.answer_field or read.answer_after:  # They are two ways to find the same thing.
        del repeated["answer_field"], repeated["answer_after"]
    repeated = {name: getattr(read, name) or value for name, value in repeated.items()}
    return dataclasses.replace(options, read=dataclasses.replace(read, **repeated))


def open_for(
    policy: Policy, inputs: Inputs, outputs: Outputs, options: Options, *, growing: bool = False
) -> Source:
    """The outputs, with their classes in the policy's order. Another model's are refused."""
    model, scores = policy.model, [check.measure for check in policy.checks.values()]
    how = dataclasses.replace(
        inputs.reading(),
        classes=tuple(model.class_names or ()),
        kind=model.kind,
        # If the calibrated confidence was not in [0, 1], this file's is not a probability either.
        score="negative_confidence" if f"{SAVED}negative_confidence" in scores else None,
        multilabel=options.read.multilabel or bool(model.labels),
        decides_like=model.header,
        is_tolerant=True,
        is_growing=growing,
    )
    source = inputs.open(outputs, how)
    _check_same_model(policy, source, options)
    check_same_columns(policy, source)
    return source


def measure_for(policy: Policy, name: str, source: Source) -> Measure:
    """The policy's measure of that name. A detector's one fitted state serves every group."""
    measure = policy.measure_named(name)
    check_raw_logits(source, name, measure)
    if not (fitted := measure.fitted):
        return measure
    states = [*fitted.states] * source.header.groups
    compute = dataclasses.replace(fitted, states=states, digest="")
    return dataclasses.replace(measure, compute=compute)


def choose_group(source: Source, group: int | None) -> int:
    groups = source.header.groups
    if group is None and groups > 1:
        raise UqError(
            f"{source.name}: it holds {groups} groups, and a policy is for one model. "
            f"Choose it with --group, from 0 to {groups - 1}."
        )
    if group is not None and not (isinstance(group, numbers.Integral) and 0 <= group < groups):
        advice = f"Choose from 0 to {groups - 1}." if groups > 1 else "Leave it out."
        raise UqError(
            f"{source.name}: --group is {group}, but this holds {count(groups, 'group')}. {advice}"
        )
    return int(group or 0)


def group_for(policy: Policy, source: Source, asked: int | None) -> int:
    fitted, groups = policy.model.group, source.header.groups
    if asked is None and fitted is not None and groups > max(fitted, 1):
        return fitted
    group = choose_group(source, asked)
    if groups > 1 and fitted not in (None, group):
        refuse(
            "other-group",
            f"{source.name}: the policy was fitted on group {fitted}, and promises nothing for "
            f"group {group} unless that is the same model. Calibrate with --group {group}.",
        )
    return group


def model_of(source: Source, group: int, read: ReadOptions, temperature: float = 1) -> Model:
    header = source.header.at_temperature(temperature)
    costs = header.costs
    # The classes of answers are merely those that occur in a file, so a policy does not keep them.
    names = None if header.is_answers else source.class_names
    return Model(
        kind=header.kind,
        classes=0 if header.is_answers else header.classes,
        members=header.members,
        group=group if header.groups > 1 else None,
        inner_axes="".join(dict(header.inner)),
        prior=short_prior(header.prior),
        class_names=read.class_names if names is None else tuple(names.tolist()),
        labels=header.rows_per_sample if header.is_multilabel else None,
        confidence=read.confidence if header.is_answers else None,
        answer_field=read.answer_field,
        answer_after=read.answer_after,
        length_norm=read.length_norm,
        costs=costs.table if costs and costs.is_reported else None,
        threshold=costs.threshold if costs and not costs.is_reported else None,
    )


def _check_same_model(policy: Policy, source: Source, options: Options) -> None:
    """Refuse outputs on which the policy's thresholds would mean something else."""
    fitted, found = policy.model, model_of(source, 0, options.read)

    def mismatch(ours: object, theirs: object, advice: str) -> UqError:
        return UqError(f"{source.name}: it has {ours}, but the policy is for {theirs}. {advice}")

    again = "Give outputs of the model that was calibrated, or calibrate this one."
    if found.kind != fitted.kind:
        raise mismatch(found.kind, fitted.kind, again)
    if found.labels != fitted.labels:
        ours, theirs = (count(m.labels or 1, "label") + " per sample" for m in (found, fitted))
        raise mismatch(ours, theirs, again)
    by_class = policy.slices and policy.slices.by_class
    may_vary = source.parts[0].file.classes_vary and not (fitted.class_names or by_class)
    if found.classes != fitted.classes and not may_vary:
        raise mismatch(count(found.classes, "class"), f"{fitted.classes:,}", again)
    if found.members != fitted.members:
        raise mismatch(count(found.members, "member"), f"{fitted.members:,}", again)
    if len(found.inner_axes) != len(fitted.inner_axes):
        ours, theirs = (f"n{model.inner_axes}" for model in (found, fitted))
        raise mismatch(f"the sample axes {ours}", theirs, f"Check --axes. {again}")
    if found.prior != (prior := short_prior(fitted.prior)):
        ours, theirs = (",".join(map(repr, values)) for values in (found.prior, prior))
        raise mismatch(
            f"the prior {ours}", theirs, "If it is the same model, give that with --prior."
        )
    if fitted.classes and found.class_names and fitted.class_names:
        for n, (ours, theirs) in enumerate(zip(found.class_names, fitted.class_names, strict=True)):
            if ours != theirs:
                raise mismatch(f"'{ours}' as class {n}", f"'{theirs}'", again)
    for check in policy.checks.values():
        measure = policy.measure_named(check.measure)
        if measure.is_saved and measure.saved_name not in source.saved_scores:
            if measure.saved_name == "msp" and "negative_confidence" in source.saved_scores:
                advice = "Save it on the scale that was calibrated."
                raise mismatch("a confidence outside [0, 1]", "one within it", advice)
            raise UqError(
                f"{source.name}: the policy decides by '{check.measure}', which this lacks. "
                "Save that score beside the outputs, or name its column with --uncertainty."
            )
