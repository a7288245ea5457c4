"""Says what is wrong with a table of settings, by the key as the user wrote it."""

import re
from collections.abc import Iterator
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import msgspec

from dagqa.phrases import did_you_mean

TOML_WORDS = {"object": "a table", "array": "a list", "str": "a string", "int": "an integer", "float": "a number"}
TOML_WORDS |= {"bool": "true or false"}


def describe(value: Any, expected: Any, where: tuple[str, ...], is_named: bool = False) -> str | None:
    """The innermost mistake in `value`. msgspec's own message hides the keys of tables such as `dag`.

    `is_named` says that the user chose its key, as for a DAG or a column.
    """
    try:
        msgspec.convert(value, expected)
    except msgspec.ValidationError as error:
        problem = str(error).partition(" - at `$")[0]
    else:
        return None
    for option in get_args(expected) if get_origin(expected) in (Union, UnionType) else (expected,):
        for key, part, part_type in _parts(value, option):
            if part_type is None:
                known = sorted(field.encode_name for field in msgspec.structs.fields(option))
                hint = did_you_mean(key, known, "`") or f" The keys here are: {', '.join(known)}."
                if is_named and isinstance(part, dict):
                    hint += f' A name with a dot needs quotes: "{where[-1]}.{key}".'
                return f"unknown key `{_spell((*where, key))}`.{hint}"
            if mistake := describe(part, part_type, (*where, key), is_named=get_origin(option) is dict):
                return mistake
    if get_origin(expected) is Literal:
        return f"`{_spell(where)}` is {value!r}, but must be one of: {', '.join(get_args(expected))}."
    problem = re.sub(r"`([a-z |]+)`", _in_toml_words, problem).rstrip(".")
    return f"`{_spell(where)}`: {problem}." if where else f"{problem}."


def _parts(value: Any, expected: Any) -> Iterator[tuple[str, Any, Any]]:
    if get_origin(expected) is list and isinstance(value, list):
        yield from ((f"[{index}]", item, get_args(expected)[0]) for index, item in enumerate(value))
    elif get_origin(expected) is dict and isinstance(value, dict):
        yield from ((key, item, get_args(expected)[1]) for key, item in value.items())
    elif isinstance(expected, type) and issubclass(expected, msgspec.Struct) and isinstance(value, dict):
        types = {field.encode_name: field.type for field in msgspec.structs.fields(expected)}
        yield from ((key, item, types.get(key)) for key, item in value.items())


def _spell(keys: tuple[str, ...]) -> str:
    quoted = (key if re.fullmatch(r"[\w-]+|\[\d+\]", key) else f'"{key}"' for key in keys)
    return ".".join(quoted).replace(".[", "[")


def _in_toml_words(match: re.Match[str]) -> str:
    names = [name for name in match[1].split(" | ") if name != "null"]
    return " or ".join(TOML_WORDS[name] for name in names) if set(names) <= TOML_WORDS.keys() else match[0]
