"""Checks that an OOD set comes from the same model as the ID set, and was saved in the same way."""

import numpy as np

from uq_cli.spec import UqError, warn
from uq_cli.store.checks.outputs import shuffled, some_agree
from uq_cli.store.checks.sample import Sample
from uq_cli.store.source.agreement import check_agree, differences
from uq_cli.store.source.opening import sample_of
from uq_cli.store.source.source import Source
from uq_cli.text import count
from uq_cli.values import sums_to_one

_ROWS_TRIED = 256
_LEAST_SHUFFLED = 200
_ADVICE = "Export the ID and OOD sets from the same model, in the same way."


def check_sets(id: Source, ood: Source) -> None:
    check_agree(ood, id, ["kind", "groups"], _ADVICE)
    if id.header.is_answers:  # Their classes are only those that happen to occur.
        return
    check_agree(ood, id, ["classes"], _ADVICE)
    _check_members(id, ood)
    for found in differences(ood, id, ["members", "prior", "class_names"]):
        warn(f"{found}. Unless both come from one model, the report measures that difference too.")
    with np.errstate(all="ignore"):
        ours, theirs = sample_of(id, most=_ROWS_TRIED), sample_of(ood, most=_ROWS_TRIED)
        for check in (_one_is_normalised, _shuffled) if len(ours) and len(theirs) else ():
            if finding := check(ours, theirs):
                warn(finding)


def _one_is_normalised(id: Sample, ood: Sample) -> str | None:
    if id.header.kind != "logits" or id.is_binary or id.is_from_tool:
        return None
    ours, theirs = (
        s.members.max() <= 0 and sums_to_one("log_probs", s.members).all() for s in (id, ood)
    )
    if ours == theirs:
        return None
    normalised, raw = (id, ood) if ours else (ood, id)
    return (
        f"{normalised.name} holds log-probabilities, but {raw.name} holds raw logits, so that "
        f"energy and max_logit tell them apart by that alone. {_ADVICE}"
    )


def _shuffled(id: Sample, ood: Sample) -> str | None:
    """The case that looks like random numbers, until the ID set shows a real ensemble."""
    finding = shuffled(ood, is_model=True) if len(ood) >= _LEAST_SHUFFLED else None
    return finding if finding and some_agree(id) and not shuffled(ood) else None


def _check_members(id: Source, ood: Source) -> None:
    ours, theirs = id.header.members, ood.header.members
    if ours > 1 and theirs == 1:
        raise UqError(
            f"{ood.name} holds one model but {id.name} holds {ours} members. "
            "Export both from the same ensemble; a quoted glob joins one file per member."
        )
    if ours != theirs and ood.members_by_file[1:]:
        raise UqError(
            f"{ood.name} are read as one set with {count(theirs, 'member')}, but {id.name} has "
            f"{ours}. If they are different sets, repeat --ood for each; if they are parts of "
            "one set, give --join samples."
        )
