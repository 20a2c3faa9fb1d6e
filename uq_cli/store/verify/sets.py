"""Checks that an OOD set comes from the same model as the ID set, and was saved in the same way."""

from typing import TYPE_CHECKING

from uq_cli.spec import UqError, warn
from uq_cli.store.verify.agreement import check_agree, differences
from uq_cli.text import count

if TYPE_CHECKING:
    from uq_cli.store.source import Source


def check_sets(id: "Source", ood: "Source") -> None:
    advice = "Export the ID and OOD sets from the same model, in the same way."
    check_agree(ood, id, ["kind", "classes", "groups"], advice)
    _check_members(id, ood)
    for found in differences(ood, id, ["members", "prior", "class_names"]):
        warn(f"{found}. Unless both come from one model, the report measures that difference too.")


def _check_members(id: "Source", ood: "Source") -> None:
    ours, theirs = id.header.members, ood.header.members
    if ours > 1 and theirs == 1:
        raise UqError(
            f"{ood.name} holds one model but {id.name} holds {ours} members. "
            "Export both from the same ensemble; a quoted glob joins one file per member."
        )
    if ours != theirs and ood.groups[0][1:]:
        raise UqError(
            f"{ood.name} are read as one set with {count(theirs, 'member')}, but {id.name} has "
            f"{ours}. If they are different sets, repeat --ood for each; if they are parts of "
            "one set, give --join samples."
        )
