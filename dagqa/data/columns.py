"""Columns of records by dotted name."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any, Literal

from dagqa.config.bounds import as_moment, as_number

_FLATTENED_DEPTH = 8
_ABSENT = object()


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


def scale_of(values: Sequence[Any]) -> Literal["number", "moment"] | None:
    """What all of these values are, none of them null."""
    if values and all(as_number(value) is not None for value in values):
        return "number"
    return "moment" if values and all(map(as_moment, values)) else None
