"""What `calibrate` and `apply` share: choosing one model's outputs, and finding its scores."""

import numbers

from uq_cli.measures.registry import Measure
from uq_cli.measures.selection import SCORE_DEFAULTS, Selection
from uq_cli.policy.fields import Model
from uq_cli.spec import OWN, UqError, short_prior
from uq_cli.store.source import Source
from uq_cli.text import canonical, count

# A file's own score may have one of these short names, so a policy stores the long one.
_STORED_AS = {"mi": "mutual_information", "mls": "max_logit"}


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
    if isinstance(column, str):
        return OWN + column, column
    return _STORED_AS.get(canonical(name), canonical(name)), column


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
