"""Gives every array of a file its role: by options first, then standard keys, then names."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from uq_cli.spec import ANSWERS, FILE_FORMAT, OUTPUT_KINDS, SAVED, UqError
from uq_cli.store.layout import names
from uq_cli.store.layout.answers import Answers
from uq_cli.store.layout.contents import Contents, NoOutputsError
from uq_cli.store.layout.keys import find_outputs, outputs_at
from uq_cli.store.layout.label_files import named_labels
from uq_cli.store.layout.record import Layout
from uq_cli.store.reading import NamedArray, OutputArray, Reading

Roles = dict[str, NamedArray]


def assign(contents: Contents, key: str | None, reading: Reading) -> list[Layout]:
    """One layout per array that `key` picks: they are members or shards."""
    _check_format(contents)
    options, group = reading.options, (key or "").strip("/")
    is_group = group in contents.groups and group not in contents.names
    near, key_is_array = f"{group}/" if is_group else "", bool(key) and not is_group
    given = {} if key_is_array else _given(contents, near, reading)
    taken = {name for found in given.values() for name in found.keys}
    found: list[OutputArray] | NoOutputsError
    try:
        if contents.container.is_log and not key:
            found = _in_log(contents)
        else:
            found = find_outputs(contents, key, options.kind, taken)
    except NoOutputsError as error:
        found = error
    is_open = options.kind == ANSWERS or not (key_is_array or options.kind)
    if is_open and (isinstance(found, NoOutputsError) or len(found) == 1):
        outputs = found if isinstance(found, NoOutputsError) else found[0]
        near = near if isinstance(outputs, NoOutputsError) else outputs.near
        array, roles, notes = Answers(contents, near, given, reading).settle(outputs)
        return [_layout(contents, array, roles, reading, notes)]
    if isinstance(found, NoOutputsError):
        raise found
    named = (replace(array, why="--key") if key_is_array else array for array in found)
    return [_layout(contents, a, _given(contents, a.near, reading), reading) for a in named]


def _check_format(contents: Contents) -> None:
    found = contents.container.value("uq_format")
    if found is None:
        return
    if found.size != 1 or found.dtype.kind not in "iuf" or not found.item() <= FILE_FORMAT:
        raise UqError(
            f"{contents.name}: its uq_format is {found}, but this uq reads up to {FILE_FORMAT}. "
            "Upgrade uq."
        )


def _in_log(contents: Contents) -> list[OutputArray]:
    for kind in OUTPUT_KINDS:
        if kind in contents.names:
            return [outputs_at(contents, kind, is_chosen=True)]
    raise NoOutputsError(f"{contents.name}: the log has no probabilities. Leave out --kind.")


def _given(contents: Contents, near: str, reading: Reading) -> Roles:
    """The roles that options give."""
    options, roles = reading.options, {}
    wanted = {
        # A log's reader has applied --ids already.
        "ids": None if contents.container.is_log else options.ids,
        "prediction": options.prediction,
        "confidence": options.confidence,
        "correct": options.correct,
    } | {SAVED + key.removeprefix(SAVED): key for key in options.uncertainty}
    for role, key in wanted.items():
        option = "--uncertainty" if role.startswith(SAVED) else f"--{role}"
        if key is None:
            continue
        if found := contents.named(key, near, option):
            roles[role] = found
            continue
        is_elsewhere = role == "correct" and reading.label_files
        if not (
            is_elsewhere or (reading.is_secondary and role in ("ids", "prediction", "correct"))
        ):
            raise contents.missing(key, f"Check {option}.")
    key = None if reading.label_files else reading.labels_key
    if key and (labels := named_labels(contents, key, near)):
        roles["labels"] = labels
    for role, found in roles.items():
        if (first := next(r for r, a in roles.items() if a.key == found.key)) != role:
            raise UqError(f"{found} is named by {roles[first].why} and {found.why}. Give one.")
    return roles


def _layout(
    contents: Contents,
    array: OutputArray,
    roles: Roles,
    reading: Reading,
    notes: Collection[str] = (),
) -> Layout:
    """Add the roles that outputs and answers have in common."""
    roles, near, is_answers = dict(roles), array.near, array.kind == ANSWERS
    if "correct" in roles and not is_answers:
        raise UqError(
            f"{array.name}: --correct is for answers, but this has outputs ('{array.key}'). "
            "Give their labels with --labels, or leave them out with --kind answers."
        )
    taken = {
        key for found in (*roles.values(), *([] if is_answers else [array])) for key in found.keys
    }

    def add(role: str, words: tuple[str, ...] = ()) -> None:
        if role not in roles and (found := contents.find(role, near, taken, words)):
            roles[role] = found
            taken.update(found.keys)

    if not reading.own_labels:
        roles.pop("labels", None)
    elif reading.id_header and not (reading.labels_key or reading.is_labelled):
        with suppress(UqError):  # An OOD set needs none, so it may have several.
            add("labels")
    elif not reading.labels_key:
        add("labels")
        if is_answers:
            add("labels", names.GOLD)
    elif "labels" not in roles:
        if labels := named_labels(contents, reading.labels_key, near):
            roles["labels"] = labels
        elif not reading.is_secondary:
            raise UqError(
                f"{array.container.name}: no file, array or column is named "
                f"'{reading.labels_key}'; {array.container.contents()}. "
                "Name the labels with --labels KEY, FILE or FILE:KEY."
            )
    add("ids")
    if (table := contents.table) and "" in contents.names and "" not in table.numeric:
        add("ids", ("",))  # An index that pandas or R wrote, unless it only numbers the rows.
    add("prediction")
    if not is_answers:
        may_have_tokens = (
            array.stored.shape[2:] or reading.options.axes or contents.get("axes", near)
        )
        add("mask", () if may_have_tokens else ("mask",))
    # In other files `failed` is as likely to be what the model predicts.
    if contents.container.is_log or ("failed" in contents.names and contents.get("uq_format")):
        add("failed", ("failed",))
    scores = contents.own_scores(near)
    if is_answers or not any(found.key == array.key for found in scores.values()):
        roles |= {name: found for name, found in scores.items() if found.key not in taken}
    return Layout(contents, array, roles, tuple(notes))
