"""Reads the TOML file that `--config` names, as defaults for one command's options."""

import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from uq_cli.cli.options import value_type
from uq_cli.spec import UqError, unknown
from uq_cli.text import canonical

Words: TypeAlias = tuple[str, ...]  # The name of a command or of its table, as in train edl.

_COMMAND_LINE_ONLY = {
    "config": "one file cannot name another",
    "help_all": "it sets nothing",
    "scheduler": "a cluster can make uq run code",
}


def read_config(path: str, program: Any, wanted: Words) -> dict[str, Any]:
    """The values of the `wanted` command's options. The other commands' keys are checked too."""
    try:
        table = tomllib.loads(Path(path).expanduser().read_text("utf-8-sig"))
    except OSError as error:
        raise UqError(f"{path}: {error.strerror}. Give --config a TOML file.") from error
    except ValueError as error:
        advice = 'Write lines such as labels = "truth", with text in quotes.'
        raise UqError(f"{path}: cannot be read as TOML ({error}). {advice}") from error
    try:
        settings = _settings(table, (), dict(_commands(program, ())))
        given = {name: value for words, name, value in settings if words == wanted}
    except UqError as error:
        raise UqError(f"{path}: {error}") from None
    return {name: value for name, value in given.items() if value is not None}


def _commands(command: Any, words: Words) -> Iterator[tuple[Words, Any]]:
    yield words, command
    for word, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, (*words, word))


def _is_shared(words: Words, name: str) -> bool:
    """Whether a key at the top of the file reaches this command.

    It does not where the name means something else: the margin of `train` is not that of `compare`,
    and the reference of `monitor` is not the training set.
    """
    own = {"monitor": ("reference", "measure"), "apply": ("measure",)}.get(words[0], ())
    return words[0] not in ("train", "predict") and name not in ("out", *own)


def _settings(
    table: Mapping[str, Any], place: Words, commands: Mapping[Words, Any]
) -> Iterator[tuple[Words, str, Any]]:
    """Each command, option and value that a table sets. Inner tables come last, and so win."""
    options = [
        (words, option)
        for words, command in commands.items()
        if words[: len(place)] == place and not hasattr(command, "commands")
        for option in command.params
        if option.param_type_name == "option"
    ]
    reached = [(words, o) for words, o in options if place or _is_shared(words, o.name)]
    inner = [words[-1] for words in commands if words and words[:-1] == place]
    keys = [key for key in table if key not in inner]
    for key in keys:
        if [*map(canonical, keys)].count(name := canonical(key)) > 1:
            raise UqError(f"'{key}' is there in two spellings. Leave one out.")
        if reason := _COMMAND_LINE_ONLY.get(name):
            raise UqError(f"'{key}' is only for the command line, since {reason}. Give it there.")
        if takers := [(words, option) for words, option in reached if option.name == name]:
            for words, option in takers:
                kind = value_type(commands[words], name)
                yield words, name, _as_typed(key, table[key], kind, option.multiple)
        elif owners := {f"[{words[0]}]": 0 for words, option in options if option.name == name}:
            raise UqError(f"'{key}' cannot be shared. Put it under {' or '.join(owners)}.")
        else:
            known = [*inner, *(option.name.replace("_", "-") for _, option in reached)]
            advice = f"`uq {' '.join(place) or 'COMMAND'} --help-all` lists the options."
            raise unknown(f"[{'.'.join(place)}] key" if place else "key", key, known, advice)
    for word in (word for word in inner if word in table):
        words = (*place, word)
        if not isinstance(table[word], dict):
            raise UqError(f"'{word}' is a command. Write its options under [{'.'.join(words)}].")
        yield from _settings(table[word], words, commands)


def _as_typed(key: str, value: Any, kind: type, is_repeatable: bool) -> Any:
    """A TOML value as the command line would have it. An empty list takes a shared value back."""
    if value == []:
        return None
    if kind is not str:
        if type(value) is not kind and (kind, type(value)) != (float, int):
            wanted = {bool: "true or false", int: "a whole number"}.get(kind, "a number")
            raise UqError(f"'{key}' is {value!r}. Give {wanted}, without quotes.")
        return value
    if isinstance(value, dict):
        items = [f"{name}={_text(key, item)}" for name, item in value.items()]
    else:
        items = value if isinstance(value, list) else [value]
    if is_repeatable:
        return [_text(key, item) for item in items]
    return _text(key, items if isinstance(value, dict | list) else value)


def _text(key: str, value: Any) -> str:
    if isinstance(value, bool | dict):
        raise UqError(f"'{key}' holds {str(value).lower()}. Give text in quotes, or a number.")
    if not isinstance(value, list):
        return str(value)
    items = [_text(key, item) for item in value]
    if len(items) > 1 and (joined := [item for item in items if "," in item]):
        raise UqError(
            f"'{key}' has the item '{joined[0]}', but its items are parted by commas. "
            "Give one text, as on the command line."
        )
    return ",".join(items)
