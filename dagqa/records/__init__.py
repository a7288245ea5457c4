"""Reads files and tables as records, with one reader for each format.

This module has what the readers share: their interface, refusing a file, and looking up a column by its dotted name.
"""

import codecs
import io
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from datetime import date, time
from decimal import Decimal
from itertools import repeat
from json import detect_encoding
from typing import IO, Any, TextIO

import msgspec

from dagqa.facts.data import Format, Refusal

TYPE_NAMES = {
    str: "string",
    int: "number",
    float: "number",
    bool: "boolean",
    list: "list",
    dict: "object",
    type(None): "null",
}

_SCALARS = {str, int, float, bool, type(None)}
_FLATTENED_DEPTH = 8
_ABSENT = object()


class Refused(Exception):
    """Why a dataset cannot be read or judged. The message continues a sentence that starts with its name."""

    def __init__(self, kind: Refusal, message: str, line: int | None = None, format: Format | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.line = line
        self.format = format


class NotPlain(Exception):
    """A fast reader has met something that the exact one might read differently, so that one takes over."""


def kind_of(value: Any) -> str:
    """Name a value's type for a message: "a string", "an object", "null"."""
    name = TYPE_NAMES[type(value)]
    return name if value is None else f"an {name}" if name == "object" else f"a {name}"


class Batch:
    """Consecutive records of a dataset."""

    def __init__(self, records: list[Any]) -> None:
        self._records = records

    def __len__(self) -> int:
        return len(self._records)

    def records(self, most: int | None = None) -> list[Any]:
        return self._records[:most]

    def column(self, name: str) -> Any:
        """A list of its values, or an Arrow array."""
        return values_of(self._records, name)

    def has(self, name: str) -> bool:
        return has_column(self._records, name)

    def require_objects(self, before: int) -> None:
        if set(map(type, self._records)) - {dict}:
            number, value = next(each for each in enumerate(self._records, before + 1) if type(each[1]) is not dict)
            raise Refused("ambiguous", f"has {kind_of(value)} as record {number:,}, where an object should be")


class Reader(ABC):
    """Streams the records of one dataset in constant memory."""

    format: Format
    bytes_read = 0
    """About how much of the records has been given so far."""
    stored: IO[bytes] | None = None
    """The file as it lies on the disk, whose position tells how far the reading is."""
    _keys: Collection[str] | None = None

    @abstractmethod
    def batches(self) -> Iterator[Batch]: ...

    def keep_only(self, keys: Collection[str] | None) -> None:
        """From the next batch on, records may lack every other key. None keeps them whole."""
        self._keys = keys

    def is_text(self, column: str) -> bool:
        """Whether the format gives the column no type, so that `1` may be a number or a string."""
        return False

    def __iter__(self) -> Iterator[Any]:
        for batch in self.batches():
            yield from batch.records()


@contextmanager
def refusing() -> Iterator[None]:
    """Turn what goes wrong while a file's records are used into `Refused`.

    That includes deep nesting, since a value that only just parses overflows whatever looks at it next.
    """
    try:
        yield
    except RecursionError:
        raise Refused("too-large", "is nested more deeply than the limit of about 1,000 levels") from None
    except OSError as error:
        raise Refused("unreadable", f"cannot be read: {error.strerror or error}") from None


@contextmanager
def decoded(file: IO[bytes], encoding: str | None = None, **options: Any) -> Iterator[TextIO]:
    """The file's text from its start, leaving the file open. Without an encoding it is UTF-8, UTF-16 or UTF-32."""
    codec = codecs.lookup(encoding or detect_encoding(head_of(file, 4))).name
    text = io.TextIOWrapper(file, "utf-8-sig" if encoding and codec == "utf-8" else codec, **options)
    try:
        text.seek(0)
        yield text
    except UnicodeError as error:
        cause = f"byte 0x{error.object[error.start]:02x}" if isinstance(error, UnicodeDecodeError) else error
        raise Refused("malformed", f"is not {encoding or 'UTF-8, UTF-16 or UTF-32'} text ({cause})") from None
    finally:
        if not file.closed:
            text.detach()


def head_of(file: IO[bytes], size: int = 512) -> bytes:
    """Return a file's first bytes, and leave it at its start."""
    file.seek(0)
    head = file.read(size)
    file.seek(0)
    return head


def plain(value: Any) -> Any:
    """Return a value of a database, of Arrow or of a task as JSON would have it. NaN and infinity stay floats."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, Mapping):
        return {key if type(key) is str else str(plain(key)): plain(inner) for key, inner in value.items()}
    if isinstance(value, Decimal):
        exponent = value.as_tuple().exponent
        return int(value) if isinstance(exponent, int) and exponent >= 0 else float(value)
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes | bytearray | memoryview):
        return msgspec.to_builtins(bytes(value))
    if hasattr(value, "columns") and hasattr(value, "to_dict"):
        return plain(value.to_dict("records"))
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(map(plain, value))
    return msgspec.to_builtins(value, enc_hook=lambda other: float(other) if isinstance(other, float) else str(other))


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
    """Yield each value of a record under its dotted name."""
    for key, value in record.items():
        if type(value) is dict and value and depth < _FLATTENED_DEPTH:
            yield from flattened(value, f"{prefix}{key}.", depth + 1)
        else:
            yield prefix + key, value


def is_null(value: Any) -> bool:
    return value is None or value != value
