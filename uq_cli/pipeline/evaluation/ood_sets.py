"""What `--ood` names: single sets, families of them, and every strength of a shift."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from uq_cli.options import ReadOptions
from uq_cli.pipeline.inputs import Outputs, names_in
from uq_cli.spec import KINDS, OUTPUT_KINDS, SAVED, UqError
from uq_cli.store.files.locate import exists
from uq_cli.store.names import has_other_role

OodSets: TypeAlias = Outputs | Sequence[Outputs] | Mapping[str, Outputs] | None

_OUTPUT_KEYS = {key for kind in KINDS.values() for key in kind.arrays}


@dataclass(frozen=True)
class OodSet:
    outputs: Outputs
    name: str | None = None
    families: tuple[str, ...] = ()
    labelled: bool = False  # --shifted says that its labels are of the ID set's classes.
    shift: tuple[str, int] | None = None  # From its file's name, which the file may overrule.


def ood_sets(ood: OodSets, shifted: OodSets, id: Outputs, options: ReadOptions) -> list[OodSet]:
    """The sets of --ood and then those of --shifted. One that is in several families comes once."""
    found: list[OodSet] = []
    for given, labelled in ((ood, False), (shifted, True)):
        for name, outputs in _as_listed(given, options):
            sets = [OodSet(outputs, name)]
            if isinstance(outputs, str) and name is None:
                sets = _parsed(outputs, id, options)
            for each in sets:
                _add(found, replace(each, labelled=True) if labelled else each)
    return found


def _as_listed(ood: OodSets, options: ReadOptions) -> list[tuple[str | None, Outputs]]:
    """Each set as it was given, with its name if it has one."""
    if isinstance(ood, Mapping):
        if not any(kind in ood for kind in OUTPUT_KINDS):
            return [(str(name), outputs) for name, outputs in ood.items()]
        if not options.key:
            _check_one_set(ood)
    sets = ood if isinstance(ood, list | tuple) else [] if ood is None else [ood]
    return [(None, outputs) for outputs in sets]


def is_input(name: str, folder: str | os.PathLike[str] | None) -> bool:
    """Whether this is an input's name, with or without :KEY."""
    return any(exists(file, folder) for file in (name, name.rpartition(":")[0]) if file)


def _check_one_set(arrays: Mapping[str, Outputs]) -> None:
    """{"logits": a, "far": b} could be one set with a column of metadata, or two sets."""
    kind = next(kind for kind in OUTPUT_KINDS if kind in arrays)
    for key, value in arrays.items():
        if key in _OUTPUT_KEYS or has_other_role(str(key)) or str(key).startswith((SAVED, "head/")):
            continue
        if names_in(arrays[kind]) or _could_be_set(value, arrays[kind]):
            raise UqError(
                f"ood has the key '{kind}', so it is one set's arrays, but '{key}' looks like "
                f"another set. For two sets, rename '{kind}'; for one, leave '{key}' out."
            )


def _could_be_set(value: Outputs, outputs: Outputs) -> bool:
    if isinstance(value, Mapping | str | os.PathLike) or isinstance(outputs, Mapping):
        return True
    ours, theirs = np.shape(value), np.shape(outputs)
    if len(ours) == len(theirs) == 1:
        return "float" in str(getattr(value, "dtype", type(value[0]) if len(value) else ""))
    return len(ours) == len(theirs) and ours[-1:] == theirs[-1:]


def _parsed(text: str, id: Outputs, options: ReadOptions) -> list[OodSet]:
    """SET, SHIFT or FAMILY=SET,SET. A file's name is never split."""
    if is_input(text, options.dir):
        return [OodSet(text)]
    family, equals, members = text.partition("=")
    if not equals:
        sets = _strengths(text, id, options)
        return [replace(each, families=(text,)) for each in sets] if sets[1:] else sets
    if not (family.strip() and all(member.strip() for member in members.split(","))):
        raise UqError(
            f"--ood '{text}' is neither a file nor a family. Write it as in near=cifar100,svhn."
        )
    pieces, names = members.split(","), []
    while pieces:  # The longest run of pieces that is a file's name, or else one piece.
        joined = (",".join(pieces[:size]) for size in range(len(pieces), 1, -1))
        whole = (name for name in joined if ":" not in name and is_input(name, options.dir))
        names.append(next(whole, pieces[0]))
        del pieces[: names[-1].count(",") + 1]
    sets = [each for name in names for each in _strengths(name.strip(), id, options)]
    return [replace(each, families=(family.strip(),)) for each in sets]


def _strengths(text: str, id: Outputs, options: ReadOptions) -> list[OodSet]:
    """The files that `uq train --ood [SET+]SHIFT[:STRENGTH]` writes beside the ID set's.

    A name that is a file's, or that is no such shift, stays as it is.
    """
    match = re.fullmatch(r"(?:([\w-]+)\+)?([\w-]+)(?::([0-9]))?", text)
    if not match or is_input(text, options.dir) or not (typed := names_in(id)):
        return [OodSet(text)]
    base, shift, strength = match.groups()
    folder, id_name = Path(typed[0]).parent, Path(typed[0]).name.partition(".")[0]
    for stem in (f"{base or id_name}_{shift}", *([] if base else [f"{shift}_"])):  # As cifar10-c_3.
        names = {n: str(folder / f"{stem}{n}") for n in map(int, strength or "123456789")}
        if found := {n: name for n, name in names.items() if is_input(name, options.dir)}:
            return [OodSet(name, shift=(shift, n)) for n, name in found.items()]
    plain = str(folder / f"{base or id_name}_{shift}")
    return [OodSet(plain if not strength and is_input(plain, options.dir) else text)]


def _add(found: list[OodSet], new: OodSet) -> None:
    for place, old in enumerate(found):
        is_typed = isinstance(old.outputs, str) and isinstance(new.outputs, str)
        if is_typed and old.outputs == new.outputs and (old.families or new.families):
            families = tuple(dict.fromkeys(old.families + new.families))
            found[place] = replace(old, families=families, labelled=old.labelled or new.labelled)
            return
    found.append(new)
