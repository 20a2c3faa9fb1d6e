"""What `calibrate` and `apply` share: choosing one model's outputs, and finding its scores."""

import numbers
from typing import Any

from uq_cli.measures.registry import Measure, saved_score
from uq_cli.measures.selection import SCORE_DEFAULTS, Selection
from uq_cli.options import ReadOptions
from uq_cli.pipeline.detectors import Reference
from uq_cli.policy.fields import Model
from uq_cli.spec import SAVED, UqError, short_prior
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


def find_score(
    source: Source, asked: Any, reference: Reference | None = None
) -> tuple[str, Measure]:
    """The name under which a policy keeps a score, and its measure.

    `asked` must come from the user and never from a policy file, since a name may import code.
    """
    if asked in [SAVED + name for name in source.saved_scores]:
        return asked, saved_score(asked.removeprefix(SAVED))
    if isinstance(asked, str) and (canonical(asked) == "all" or "," in asked):
        raise UqError(f"'{asked}' is several measures, but a threshold is for one. Name one.")
    selection = Selection(None, None, asked, SCORE_DEFAULTS)
    columns = selection.columns(source.name, source.header, source.saved_scores, reference)
    (measure,) = columns.values()
    if measure.uses_label:
        raise UqError(
            f"'{asked}' uses the label, which new rows lack, so a policy cannot decide by it. "
            "Choose another score, or --measure auto."
        )
    return canonical(asked) if measure.is_plain else measure.name, measure


def model_of(source: Source, group: int, read: ReadOptions) -> Model:
    header, names = source.header, source.class_names
    # The classes of answers are merely those that occur in a file, so a policy does not keep them.
    return Model(
        kind=header.kind,
        classes=0 if header.is_answers else header.classes,
        members=header.members,
        group=group if header.groups > 1 else None,
        inner_axes="".join(dict(header.inner)),
        prior=short_prior(header.prior),
        class_names=read.class_names
        if header.is_answers or names is None
        else tuple(names.tolist()),
        labels=header.rows_per_sample if header.is_multilabel else None,
        confidence=read.confidence if header.is_answers else None,
        answer_field=read.answer_field,
        answer_after=read.answer_after,
        length_norm=read.length_norm,
    )
