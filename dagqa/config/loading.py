"""Finds the project's settings, reads them, and explains a mistake by the key as the user wrote it."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import msgspec

from dagqa.config.settings import Settings
from dagqa.errors import UsageError
from dagqa.phrases import did_you_mean

OWN_FILE = "dagqa.toml"
PYPROJECT = "pyproject.toml"

TOML_WORDS = {"object": "a table", "array": "a list", "str": "a string", "int": "an integer", "float": "a number"}
TOML_WORDS |= {"bool": "true or false"}


def load_settings(start: Path) -> tuple[Path, Settings, str | None]:
    """The project's root, its settings and the name of their file.

    The root is the nearest folder with settings, looking up from `start` as far as the top of the repository.
    Without settings it is the nearest with a `pyproject.toml`, else the top of the repository, else `start`.
    """
    start = start.resolve()
    fallback = None
    for folder in (start, *start.parents):
        for name in (OWN_FILE, PYPROJECT):
            if (table := _read_table(folder / name)) is not None:
                return folder, _convert(table, folder / name), name
        is_top = (folder / ".git").exists()
        if fallback is None and (is_top or (folder / PYPROJECT).is_file()):
            fallback = folder
        if is_top:
            break
    return fallback or start, Settings(), None


def repository_top(folder: Path) -> Path:
    """The folder itself when it is in no repository."""
    return next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), folder)


def _read_table(path: Path) -> Any:
    """The dagqa table of a TOML file, or None when there is none."""
    if not path.is_file():
        return None
    document = _read_toml(path)
    tools = document.pop("tool", {})
    table = tools.get("dagqa") if isinstance(tools, dict) else None
    if path.name == PYPROJECT:
        return table
    if table is not None and document:
        raise UsageError(f"{path} has settings both under [tool.dagqa] and outside it. Keep them in one place.")
    return document if table is None else table


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise UsageError(f"{path} cannot be read: {error}") from None


def _convert(table: Any, path: Path) -> Settings:
    try:
        return msgspec.convert(table, Settings)
    except msgspec.ValidationError as error:
        raise UsageError(f"{path}: {_describe_mistake(table, Settings, table_prefix(path)) or error}") from None


def table_prefix(path: Path) -> tuple[str, ...]:
    """The keys under which the settings of this file lie. A dagqa.toml may have them either way."""
    is_nested = path.name == PYPROJECT or (path.is_file() and "tool" in _read_toml(path))
    return ("tool", "dagqa") if is_nested else ()


def line_of(path: Path, text: str) -> int:
    """The first line of a settings file that has `text` as a whole key or value."""
    lines = path.read_text(encoding="utf-8-sig").split("\n")
    first = next((number for number, line in enumerate(lines) if "tool.dagqa" in line), 0)
    whole = re.compile(rf"(?<![\w-]){re.escape(text)}(?![\w-])")
    return next((number for number in range(first, len(lines)) if whole.search(lines[number])), first) + 1


def _describe_mistake(value: Any, expected: Any, where: tuple[str, ...], is_named: bool = False) -> str | None:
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
            if mistake := _describe_mistake(part, part_type, (*where, key), is_named=get_origin(option) is dict):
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
