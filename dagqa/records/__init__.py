"""Reads files and tables as records, with one reader for each format.

This module has what the readers share: opening a file, refusing it, and looking up a column by its dotted name.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from typing import IO, Any

from dagqa.facts.data import Refusal

TYPE_NAMES = {
    str: "string",
    int: "number",
    float: "number",
    bool: "boolean",
    list: "list",
    dict: "object",
    type(None): "null",
}

_FLATTENED_DEPTH = 8
_ABSENT = object()


class Refused(Exception):
    """Why a dataset cannot be read or judged. The message continues a sentence that starts with its name."""

    def __init__(self, kind: Refusal, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.line = line


def kind_of(value: Any) -> str:
    name = TYPE_NAMES[type(value)]
    return name if value is None else f"an {name}" if name == "object" else f"a {name}"


@contextmanager
def opened(source: Path | IO[bytes]) -> Iterator[IO[bytes]]:
    """Open a file, and turn what goes wrong while its records are used into `Refused`.

    That includes deep nesting, since a value that only just parses overflows whatever looks at it next.
    """
    try:
        if isinstance(source, Path) and source.exists() and not source.is_file():
            raise Refused("unreadable", "is not a regular file")
        with source.open("rb") if isinstance(source, Path) else source as file:
            yield file
    except RecursionError:
        raise Refused("too-large", "is nested more deeply than the limit of about 1,000 levels") from None
    except OSError as error:
        raise Refused("unreadable", f"cannot be read: {error.strerror or error}") from None


def require_objects(batch: list[Any], before: int) -> None:
    if set(map(type, batch)) != {dict}:
        number, value = next((n, value) for n, value in enumerate(batch, before + 1) if type(value) is not dict)
        raise Refused("ambiguous", f"has {kind_of(value)} as record {number:,}, where an object should be")


def keys_of(column: str) -> list[str]:
    """The top-level keys under which a column may lie: a key can itself hold dots."""
    parts = column.split(".")
    return [".".join(parts[:end]) for end in range(1, len(parts) + 1)]


def values_of(records: Sequence[dict[str, Any]], column: str) -> list[Any]:
    """The column's value in each record, with None for a missing key. NaN is left as it is."""
    first, *rest = column.split(".")
    values = list(map(dict.get, records, repeat(first)))
    for key in rest:
        values = [value.get(key) if type(value) is dict else None for value in values]
    if rest and None in values:
        keys = keys_of(column)
        return [
            _look_up(record, column, None) if value is None and not record.keys().isdisjoint(keys) else value
            for record, value in zip(records, values, strict=True)
        ]
    return values


def has_column(records: Iterable[Any], column: str) -> bool:
    return any(_look_up(record, column, _ABSENT) is not _ABSENT for record in records)


def _look_up(value: Any, name: str, default: Any) -> Any:
    if type(value) is not dict:
        return default
    if name in value:
        return value[name]
    dot = name.find(".")
    while dot >= 0:
        if name[:dot] in value and (found := _look_up(value[name[:dot]], name[dot + 1 :], _ABSENT)) is not _ABSENT:
            return found
        dot = name.find(".", dot + 1)
    return default


def flattened(record: dict[str, Any], prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if type(value) is dict and value and depth < _FLATTENED_DEPTH:
            yield from flattened(value, f"{prefix}{key}.", depth + 1)
        else:
            yield prefix + key, value


def is_null(value: Any) -> bool:
    return value is None or value != value
