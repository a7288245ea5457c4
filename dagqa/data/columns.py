"""Columns of records by dotted name, and how their values are shown."""

import json
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from itertools import repeat
from typing import Any, Literal

from dagqa.config.bounds import as_moment, as_number

_LONGEST_SHOWN = 200
_FLATTENED_DEPTH = 8
_ABSENT = object()

TYPE_NAMES = {
    str: "string",
    int: "number",
    float: "number",
    bool: "boolean",
    list: "list",
    dict: "object",
    type(None): "null",
}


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


def kind_of(value: Any) -> str:
    name = TYPE_NAMES[type(value)]
    return name if value is None else f"an {name}" if name == "object" else f"a {name}"


def printable(text: str) -> str:
    """JSON can spell half a surrogate pair, which no report can hold."""
    return text.encode(errors="backslashreplace").decode()


def reportable(value: Any) -> Any:
    """A copy that is strict JSON."""
    text = json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace")
    return json.loads(text, parse_constant=lambda _: None)


def shown(value: Any) -> str:
    """As JSON. A long value is described and not cut, because masking would miss a part of a secret."""
    text = printable(json.dumps(value, ensure_ascii=False))
    if len(text) <= _LONGEST_SHOWN:
        return text
    if isinstance(value, list) and len(value) > 5:
        return f"[{', '.join(map(shown, value[:5]))} and {len(value) - 5:,} more]"
    return f"({kind_of(value)} of {len(value if isinstance(value, str) else text):,} characters)"


def brief(value: Any) -> Any:
    """The value itself if it is short enough to be shown, or else its description."""
    return value if len(json.dumps(value, ensure_ascii=False)) <= _LONGEST_SHOWN else shown(value)


def nearest(name: str, names: Iterable[str]) -> str:
    """A suggestion to append to a message, or ""."""
    known = {other.casefold(): other for other in names if other != name}
    leaf = name.casefold().rpartition(".")[2]
    close = get_close_matches(name.casefold(), known, n=1, cutoff=0.75)
    close = close or [other for other in known if other.rpartition(".")[2] == leaf]
    return f" (did you mean {printable(known[close[0]])}?)" if close else ""
