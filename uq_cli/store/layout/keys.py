"""Which arrays of a file are the outputs."""

import os
from collections.abc import Collection

from uq_cli.spec import MIXTURE, OUTPUT_KINDS, UqError
from uq_cli.store.formats.container import folders
from uq_cli.store.layout import names
from uq_cli.store.layout.contents import Contents, NoOutputsError
from uq_cli.store.layout.kinds import named_kind, one_reading
from uq_cli.store.layout.table_outputs import in_table, is_scores
from uq_cli.store.locate import natural_order
from uq_cli.store.reading import OutputArray
from uq_cli.text import listed

_CORNER = 16  # How much of each axis but the last is compared between two arrays.


def find_outputs(
    contents: Contents, key: str | None, kind: str | None, taken: Collection[str]
) -> list[OutputArray]:
    """Several keys are members or shards. `taken` are those that options gave another role."""
    if contents.table:
        return [in_table(contents, contents.table, key, kind, taken)]
    keys = []
    for each in chosen(contents, key, "--key") if key else [""]:
        is_array = each in contents.names
        keys.append(each if is_array else _likely(contents, each and f"{each}/", kind, taken))
    return [outputs_at(contents, each, is_chosen=bool(key), alone=not keys[1:]) for each in keys]


def outputs_at(contents: Contents, key: str, *, is_chosen: bool, alone: bool = True) -> OutputArray:
    container = contents.container
    with container.reading():
        stored = container.array(key)
    if stored is None or stored.dtype.kind not in "iuf":
        holds = "no" if stored is None else stored.dtype
        raise UqError(f"{container.name}: '{key}' holds {holds} values. Save real numbers.")
    container.check_whole(key, stored, outputs=True)
    kind = named_kind(key)
    siblings = (f"{folders(key)[0]}/{name}".lstrip("/") for name in ("q", "tau"))
    if kind == "alpha" and all(sibling in contents.names for sibling in siblings):
        kind = MIXTURE
    name = container.name if alone else f"{container.name}:{key}"
    return OutputArray(container, key, stored, name, kind, is_chosen or key in OUTPUT_KINDS)


def chosen(contents: Contents, key: str, option: str) -> list[str]:
    """The arrays and groups that a list of names, globs or ranges picks."""
    if key in contents.names:
        return [key]
    held, keys = dict.fromkeys(sorted(contents.names, key=natural_order)), []
    for pattern in (part.strip().strip("/") for part in key.split(",")):
        if found := names.matching(pattern, held):
            keys += [name for name in found if name not in contents.predictions] or found
        elif pattern in contents.groups:
            keys.append(pattern)
        else:
            raise contents.missing(pattern, f"Check {option}.")
    return keys


def _likely(contents: Contents, group: str, kind: str | None, taken: Collection[str]) -> str:
    """The one array in `group` that is most likely the outputs."""
    container = contents.container
    held = [name for name in contents.names if name.startswith(group) and name not in taken]
    free = [name for name in held if not names.has_other_role(name)]
    for keys in (
        [name for name in held if name == f"{group}{kind}"],
        [name for name in held if name.removeprefix(group) in OUTPUT_KINDS],
        [name for name in free if named_kind(name)],
    ):
        if keys:
            return _only(contents, keys)
    if is_scores(contents):
        raise NoOutputsError(
            f"{container.name}: it holds scores that uq wrote. Give the model's outputs.", free
        )
    if len(held) == 1 and not taken and _may_be_outputs(contents, held[0], kind):
        return held[0]
    arrays, refusals = {}, []
    for name in free:
        try:
            with container.reading():
                stored = container.array(name)
        except UqError as refusal:  # Such as the settings of a run, pickled beside its outputs.
            refusals.append(refusal)
            continue
        if stored is not None and stored.dtype.kind in "iuf" and stored.shape:
            arrays[name] = stored
    if wide := [name for name, stored in arrays.items() if stored.size > stored.shape[0]]:
        return _only(contents, wide)
    if refusals:
        raise NoOutputsError(str(refusals[0]), free)
    floats = [name for name, stored in arrays.items() if stored.dtype.kind == "f"]
    if keys := [name for name in floats if name not in contents.predictions]:
        return _only(contents, keys)
    raise NoOutputsError(
        f"{container.name}: no array looks like a model's outputs; {container.contents()}. "
        "Name them with --key."
    )


def _may_be_outputs(contents: Contents, key: str, kind: str | None) -> bool:
    """For a file's only array, which needs no suitable name."""
    is_score = contents.own_scores(key) or any(
        contents.find(role, key, words=words)
        for role, words in (("confidence", names.TOP_PROBABILITY), ("uncertainty", ()))
    )
    stored = contents.readable(key)
    is_wide = stored is not None and stored.size > max(stored.shape, default=1)
    return names.snake_case(key) not in contents.roles["labels"] and bool(
        kind or is_wide or not is_score
    )


def _only(contents: Contents, keys: list[str]) -> str:
    if len(keys) == 1:
        return keys[0]
    keys = sorted(keys, key=natural_order)
    kinds = list(map(named_kind, keys))
    arrays = [s for s in map(contents.readable, keys) if s is not None and s.dtype.kind in "iuf"]
    shapes = {stored.shape for stored in arrays}
    if len(set(kinds)) == len(arrays) == len(keys) and len(shapes) == 1:
        corner = (slice(_CORNER),) * max(1, len(arrays[0].shape) - 1)
        with contents.container.reading():
            if (best := one_reading(kinds, [stored[corner] for stored in arrays])) is not None:
                return keys[best]
    advice = "Choose one with --key"
    if len(set(kinds)) == 1 and len({(len(shape), shape[1:][-1:]) for shape in shapes}) <= 1:
        start = os.path.commonprefix(keys)  # noqa: RUF071
        backwards = [key[len(start) :][::-1] for key in keys]
        end = os.path.commonprefix(backwards)[::-1]  # noqa: RUF071
        is_exact = set(names.matching(f"{start}*{end}", contents.names)) == set(keys)
        pattern = f"{start}*{end}" if is_exact else ",".join(keys)
        how = "for an ensemble, with --join samples" if len(shapes) == 1 else "--join samples"
        advice += f", or give --key '{pattern}' {how} for batches"
    holds = " and ".join(keys) if len(keys) == 2 else listed(keys)
    message = f"{contents.name}: it holds {holds}. {advice}."
    is_flat = all(len(shape) == 1 for shape in shapes)
    raise NoOutputsError(message, keys) if is_flat else UqError(message)
