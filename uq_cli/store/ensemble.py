"""Joins the parts of a set: as the members of one ensemble, as groups, or as shards."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from uq_cli.backend import HostArray
from uq_cli.spec import MIXTURE, SAVED, UqError, warn
from uq_cli.store.column import Column
from uq_cli.store.join import order_by_ids
from uq_cli.store.member import Member
from uq_cli.store.part import Part
from uq_cli.store.reading import Reading
from uq_cli.store.shards import Shards
from uq_cli.store.verify.agreement import check_agree, first_difference
from uq_cli.store.views import FirstMembers, Samples
from uq_cli.text import count, listed

ADVICE = (
    "Files given together are models' outputs for the same samples in the same order. "
    "For parts of one set give --join samples, and score other sets one at a time."
)


class Ensemble:
    """`groups` has, for each group, the members that make it up and its index in each."""

    def __init__(self, parts: Sequence[Part], reading: Reading) -> None:
        self.parts, self._scratch, options = parts, reading.scratch, reading.options
        self.name = listed([part.name for part in parts], 4, quote="")
        self.join = options.join if parts[1:] or options.join == "groups" else "members"
        self.notes = [note for p in parts for note in (*p.array.container.notes, *p.notes)]
        self._are_logs = all(part.array.container.is_log for part in parts)
        members: list[Member] = [*parts]
        if self.join == "samples":
            members = [Shards(parts, self.name, reading.scratch)]
        elif self._are_logs:
            members[1:] = [self._in_order(part) for part in parts[1:]]
        first = members[0].header
        if first.is_answers and members[1:]:
            raise UqError(
                f"{self.name}: answers have no outputs to combine. For parts of one set give "
                "--join samples, and to compare models use `uq compare`."
            )
        self._are_groups = first.is_dirichlet or (self.join == "groups" and not first.is_answers)
        if options.members:
            members = self._first(members, options.members)
        first, self.members = members[0].header, members
        same = ("prior", "members") if self._are_groups else ("groups",)
        for member in members[1:]:
            check_agree(members[0], member, ("kind", "samples", "classes", "inner", *same), ADVICE)
        self.groups: list[list[tuple[Member, int]]]
        if self._are_groups:
            self.groups = [[(m, g)] for m in members for g in range(m.header.groups)]
            grouped = first.grouped or len(self.groups) > 1
            self.header = replace(first, groups=len(self.groups), grouped=grouped)
        else:
            self.groups = [[(m, g) for m in members] for g in range(first.groups)]
            self.header = replace(first, members=sum(m.header.members for m in members))
        self.columns = dict(self._columns())
        named = [member for member in members if member.class_names is not None]
        self.classes = (_agreed(named, "class_names") if named else members[0]).classes
        named = [member for member in members if member.set_name is not None]
        self.set_name = _agreed(named, "set_name").set_name if named else None

    def predicted(self, start: int, stop: int) -> HostArray:
        """Roughly the class that the first group predicts in each row of these samples."""
        values = np.concatenate([m.read(g, start, stop) for m, g in self.groups[0]], axis=1)
        with np.errstate(all="ignore"):
            total = values[:, 0] if self.header.kind == MIXTURE else values.sum(axis=1)
        return np.asarray(total.argmax(axis=-1))

    def metadata(self, name: str) -> Column | None:
        return next(filter(None, (member.metadata(name) for member in self.members)), None)

    def _in_order(self, part: Part) -> Member:
        """A log with its rows in the order of the first."""
        first = self.parts[0]
        if not all("ids" in each.columns for each in (first, part)):
            return part
        check_agree(first, part, ["samples"], "Logs given together must answer the same requests.")
        ids = part.layout.roles["ids"]
        order = order_by_ids(
            first.columns["ids"],
            part.columns["ids"],
            lambda row: (str(ids), ids.row_name(row)),
            first.name,
            self._scratch,
        )
        if order is None:
            return part
        view = Samples(part, order, self._scratch)
        view.columns = {name: view.picked(column) for name, column in part.columns.items()}
        view.columns["ids"] = first.columns["ids"]
        view.coded = {name: coded.taken(order) for name, coded in part.coded.items()}
        return view

    def _first(self, members: list[Member], wanted: int) -> list[Member]:
        """The first `wanted` models: of all the files, or of each if they are groups."""
        sizes = [member.header.members for member in members]
        held = min(sizes) if self._are_groups else sum(sizes)
        if wanted > held:
            raise UqError(
                f"{self.name}: --members is {wanted:,}, but it has {count(held, 'member')}. "
                "Give fewer, or leave it out."
            )
        found: list[Member] = []
        for member, size in zip(members, sizes, strict=True):
            if wanted > 0:
                found.append(member if size <= wanted else FirstMembers(member, wanted))
            wanted -= 0 if self._are_groups else size
        return found

    def _columns(self) -> Iterator[tuple[str, Column]]:
        for name in dict.fromkeys(name for member in self.members for name in member.columns):
            having = [member for member in self.members if name in member.columns]
            found = [member.columns[name] for member in having]
            together = zip(*(column.pieces() for column in found), strict=True)
            if name == "failed":
                yield name, Column(self._scratch, (np.any(pieces, axis=0) for pieces in together))
            elif not name.startswith(SAVED):
                yield name, _agreed(having, name).columns[name]
            elif self._are_groups and len(found) == len(self.members):
                yield name, Column(self._scratch, (p for column in found for p in column.pieces()))
            elif self._are_groups:
                warn(f"{self.name}: '{name}' is left out, since only some files have it.")
            elif not any(first_difference(found[0], other) for other in found[1:]):
                yield name, found[0]
            elif self._are_logs:
                yield name, Column(self._scratch, (np.mean(pieces, axis=0) for pieces in together))
            else:
                warn(
                    f"{self.name}: '{name}' is left out, since it differs between members. "
                    "Save one value per sample for the whole ensemble."
                )


def _agreed(members: list[Member], field: str) -> Member:
    """The first member, once the others are found to have the same `field`."""
    for member in members[1:]:
        check_agree(members[0], member, [field], ADVICE)
    return members[0]
