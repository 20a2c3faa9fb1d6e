"""Checks that an OOD set comes from the same model as the ID set, and was saved in the same way."""

import numpy as np

from uq_cli.spec import SAVED, UqError, refuse
from uq_cli.store.checks.outputs import shuffled, some_agree
from uq_cli.store.checks.sample import FIRST_ROWS, LEAST_ROWS, Sample
from uq_cli.store.source.agreement import check_agree, differences
from uq_cli.store.source.source import Source
from uq_cli.text import count

_LEAST_SHUFFLED = 200
_ADVICE = "Export the ID and OOD sets from the same model, in the same way."


def check_sets(id: Source, ood: Source) -> None:
    are_logs = {id.header.kind, ood.header.kind} == {"logits", "log_probs"}
    check_agree(ood, id, ["groups"] if are_logs else ["kind", "groups"], _ADVICE)
    if id.header.is_answers:  # Their classes are only those that happen to occur.
        return _check_scales(id, ood)
    check_agree(ood, id, ["classes"], _ADVICE)
    _check_members(id, ood)
    fewest = min(id.header.members, ood.header.members)
    for field, advice in {
        "members": f"If the first {fewest} are the same networks, give --members {fewest}.",
        "prior": "If they are one model's, give its prior with --prior.",
        "class_names": "If they are one model's, name its classes with --class-names.",
    }.items():
        for found in differences(ood, id, [field]):
            refuse("different-sets", f"{found}, so the report would compare two models. {advice}")
    with np.errstate(all="ignore"):
        ours, theirs = Sample(id, most=FIRST_ROWS), Sample(ood)
        if len(ours) and (finding := _shuffled(ours, theirs)):
            refuse("shuffled-members", finding)


def _check_scales(id: Source, ood: Source) -> None:
    """The opposite case, an ID set of probabilities, is refused as the OOD set is read."""
    ours, theirs = (Sample(each).column(f"{SAVED}negative_confidence") for each in (id, ood))
    if ours is None or theirs is None or len(theirs) < LEAST_ROWS:
        return
    if np.mean(np.abs(ours + 0.5) > 0.5) > 0.9 and np.all(np.abs(theirs + 0.5) <= 0.5):
        refuse(
            "different-sets",
            f"{ood.name}: its confidence lies between 0 and 1, but that of {id.name} does not. "
            "Save both on one scale.",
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
