"""Which arrays of a file are the outputs."""

import os
from dataclasses import replace

from uq_cli.spec import FILE_FORMAT, KINDS, MIXTURE, UqError
from uq_cli.store.formats.container import Container, folders
from uq_cli.store.formats.table import TextTable
from uq_cli.store.layout import names, table_outputs
from uq_cli.store.layout.kinds import named_kind
from uq_cli.store.locate import natural_order
from uq_cli.store.reading import OutputArray, Reading
from uq_cli.text import listed


def find_outputs(container: Container, key: str | None, reading: Reading) -> list[OutputArray]:
    """Several keys are the members of one ensemble, or its shards."""
    _check_format(container)
    if isinstance(container, TextTable):
        return [_in_table(container, key, reading)]
    keys = _chosen(container, key, reading) if key else [_likely(container, "", reading)]
    found = []
    for each in keys:
        with container.reading():
            stored = container.array(each)
        if stored is None or stored.dtype.kind not in "iuf":
            holds = "no" if stored is None else stored.dtype
            raise UqError(f"{container.name}: '{each}' holds {holds} values. Save real numbers.")
        container.check_whole(each, stored, outputs=True)
        kind = named_kind(each)
        siblings = {f"{folders(each)[0]}/{name}".lstrip("/") for name in ("q", "tau")}
        if kind == "alpha" and siblings <= set(container.names()):
            kind = MIXTURE
        name = f"{container.name}:{each}" if keys[1:] else container.name
        found.append(OutputArray(container, each, stored, name, kind, bool(key) or each in KINDS))
    return found


def with_distinct_names(outputs: list[OutputArray]) -> list[OutputArray]:
    """Add the key to a name that would otherwise come twice."""
    keys: dict[str, set[str]] = {}
    for array in outputs:
        keys.setdefault(array.name, set()).add(array.key)
    return [replace(a, name=f"{a.name}:{a.key}") if len(keys[a.name]) > 1 else a for a in outputs]


def _check_format(container: Container) -> None:
    found = container.value("uq_format")
    if found is None:
        return
    if found.size != 1 or found.dtype.kind not in "iuf" or not found.item() <= FILE_FORMAT:
        raise UqError(
            f"{container.name}: its uq_format is {found}, but this uq reads up to {FILE_FORMAT}. "
            "Upgrade uq."
        )


def _in_table(table: TextTable, key: str | None, reading: Reading) -> OutputArray:
    titles = (
        table_outputs.chosen(table, key) if key else table_outputs.likely(table, reading.labels_key)
    )
    kind, class_names = table_outputs.describe(table, titles)
    # Not `listed`: this is the field "key" of `uq inspect --format json`.
    shown = ",".join(titles if len(titles) <= 6 else [*titles[:2], "...", titles[-1]])
    stored = table.columns(titles)
    return OutputArray(table, shown, stored, table.name, kind, bool(key), titles, class_names)


def _chosen(container: Container, key: str, reading: Reading) -> list[str]:
    held, keys = sorted(container.names(), key=natural_order), []
    for pattern in [key] if key in held else [part.strip().strip("/") for part in key.split(",")]:
        if found := names.matching(pattern, held):
            keys += found
        elif any(name.startswith(f"{pattern}/") for name in held):
            keys.append(_likely(container, f"{pattern}/", reading))
        else:
            raise UqError(
                f"{container.name}: no array is named '{pattern}'; {container.contents()}. "
                "Check --key."
            )
    return keys


def _likely(container: Container, group: str, reading: Reading) -> str:
    """The one array in `group` that is most likely the outputs."""
    held = [name for name in container.names() if name.startswith(group)]
    free = [name for name in held if not names.has_other_role(name) and name != reading.labels_key]
    kind = reading.options.kind or ""
    for keys in (
        [name for name in held if name == group + kind],
        [name for name in held if name.removeprefix(group) in KINDS],
        [name for name in free if named_kind(name)],
    ):
        if keys:
            return _only(container, keys)
    if container.find("signature") and container.find("uq_format"):
        raise UqError(f"{container.name}: it holds scores that uq wrote. Give the model's outputs.")
    if len(held) == 1 and names.snake_case(held[0]) not in names.LABELS:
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
    wide = [name for name, stored in arrays.items() if stored.size > stored.shape[0]]
    if refusals and not wide:
        raise refusals[0]
    if keys := wide or [name for name, stored in arrays.items() if stored.dtype.kind == "f"]:
        return _only(container, keys)
    raise UqError(
        f"{container.name}: no array looks like a model's outputs; {container.contents()}. "
        "Name them with --key."
    )


def _only(container: Container, keys: list[str]) -> str:
    if len(keys) == 1:
        return keys[0]
    keys = sorted(keys, key=natural_order)
    advice = "Choose one with --key"
    if len(set(map(named_kind, keys))) == 1:
        start = os.path.commonprefix(keys)  # noqa: RUF071
        backwards = [key[len(start) :][::-1] for key in keys]
        end = os.path.commonprefix(backwards)[::-1]  # noqa: RUF071
        is_exact = set(names.matching(f"{start}*{end}", container.names())) == set(keys)
        pattern = f"{start}*{end}" if is_exact else ",".join(keys)
        advice += f", or give --key '{pattern}' for an ensemble, with --join samples for batches"
    holds = " and ".join(keys) if len(keys) == 2 else listed(keys)
    raise UqError(f"{container.name}: it holds {holds}. {advice}.")
