"""What `calibrate` and `apply` share: one model's outputs, and the scores that decide."""

import dataclasses
import numbers
from collections.abc import Iterator

from uq_cli.backend import Backend, HostArray
from uq_cli.engine.plan import Plan
from uq_cli.measures.compute import Job
from uq_cli.measures.registry import Measure
from uq_cli.measures.selection import SCORE_DEFAULTS, Selection
from uq_cli.policy.record import Model, Policy
from uq_cli.policy.sets import METHODS
from uq_cli.spec import OWN, UqError, short_prior
from uq_cli.store.source import Source
from uq_cli.text import canonical, count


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


def find_score(source: Source, name: str) -> tuple[str, Measure | str]:
    """The name under which a policy keeps a score, and its column for `ScoringPass`."""
    if name.startswith(OWN) and name.removeprefix(OWN) in source.own_scores:
        return name, name.removeprefix(OWN)
    if canonical(name) == "all" or "," in name:
        raise UqError(f"'{name}' is several measures, but a threshold is for one. Name one.")
    selection = Selection(None, None, name, SCORE_DEFAULTS)
    (column,) = selection.columns(source.name, source.header, source.own_scores).values()
    return OWN + column if isinstance(column, str) else canonical(name), column


def class_scores(job: Job, method: str, values: HostArray) -> Iterator[tuple[slice, HostArray]]:
    """The set score of every class, for a few rows of `values` at a time."""
    measure = Measure(method, "", lambda belief: METHODS[method](belief.mean))
    job = dataclasses.replace(job, measures={method: measure})
    step = Plan.for_cpu(1, fused=False).chunk_rows(job.header)
    for start in range(0, len(values), step):
        rows = slice(start, start + step)
        yield rows, job.run(Backend(), values[rows]).scores[method].reshape(-1, job.header.classes)


def model_of(source: Source, group: int) -> Model:
    header, names = source.header, source.class_names
    return Model(
        kind=header.kind,
        classes=header.classes,
        members=header.members,
        group=group if header.groups > 1 else None,
        inner_axes="".join(dict(header.inner)),
        prior=short_prior(header.prior),
        class_names=None if names is None else tuple(names.tolist()),
    )


def check_suits(policy: Policy, source: Source) -> None:
    """Refuse outputs on which the policy's thresholds would mean something else."""
    fitted, found = policy.model, model_of(source, 0)

    def refuse(ours: object, theirs: object, advice: str) -> UqError:
        return UqError(f"{source.name}: it has {ours}, but the policy is for {theirs}. {advice}")

    again = "Give outputs of the model that was calibrated, or calibrate this one."
    if found.kind != fitted.kind:
        raise refuse(found.kind, fitted.kind, again)
    if found.classes != fitted.classes:
        raise refuse(count(found.classes, "class"), f"{fitted.classes:,}", again)
    if found.members != fitted.members:
        raise refuse(count(found.members, "member"), f"{fitted.members:,}", again)
    if len(found.inner_axes) != len(fitted.inner_axes):
        ours, theirs = (f"n{model.inner_axes}" for model in (found, fitted))
        raise refuse(f"the sample axes {ours}", theirs, f"Check --axes. {again}")
    if found.prior != (prior := short_prior(fitted.prior)):
        ours, theirs = (",".join(map(repr, values)) for values in (found.prior, prior))
        raise refuse(
            f"the prior {ours}", theirs, "If it is the same model, give that with --prior."
        )
    if found.class_names and fitted.class_names:
        for n, (ours, theirs) in enumerate(zip(found.class_names, fitted.class_names, strict=True)):
            if ours != theirs:
                raise refuse(f"'{ours}' as class {n}", f"'{theirs}'", again)
    for check in policy.checks.values():
        own = check.measure.removeprefix(OWN)
        if own != check.measure and own not in source.own_scores:
            raise UqError(
                f"{source.name}: the policy decides by '{check.measure}', which this lacks. "
                "Save that score beside the outputs."
            )
