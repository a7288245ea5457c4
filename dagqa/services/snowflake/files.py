"""Reads a staged file into rows, as its FILE_FORMAT says."""

import csv
import gzip
import io
import json
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow.parquet
from pyarrow import types

from dagqa.services.snowflake.syntax import SnowflakeError, Unsupported

Row = list[str | None]

_UNDERSTOOD = {
    "TYPE",
    "FIELD_DELIMITER",
    "SKIP_HEADER",
    "PARSE_HEADER",
    "FIELD_OPTIONALLY_ENCLOSED_BY",
    "ESCAPE_UNENCLOSED_FIELD",
    "NULL_IF",
    "EMPTY_FIELD_AS_NULL",
    "TRIM_SPACE",
    "SKIP_BLANK_LINES",
    "ERROR_ON_COLUMN_COUNT_MISMATCH",
    "STRIP_OUTER_ARRAY",
    "ENCODING",
    "COMPRESSION",
    "SKIP_BYTE_ORDER_MARK",
    "BINARY_AS_TEXT",
    "USE_LOGICAL_TYPE",
    "USE_VECTORIZED_SCANNER",
    "COMMENT",
}
_AS_BY_DEFAULT = ("AUTO", "NONE", "\n", "\r\n", False)
_INFERRED = (
    (types.is_boolean, "BOOLEAN"),
    (types.is_integer, "NUMBER(38, 0)"),
    (types.is_floating, "REAL"),
    (types.is_date, "DATE"),
    (types.is_timestamp, "TIMESTAMP_NTZ"),
    (types.is_nested, "VARIANT"),
)


def is_csv(options: Mapping[str, Any]) -> bool:
    return str(options.get("TYPE", "CSV")).upper() == "CSV" and not options.get("PARSE_HEADER")


def read_rows(content: bytes, options: Mapping[str, Any]) -> list[Row]:
    """Return the fields of each record of a CSV file. Any other record is one field of JSON."""
    for name in sorted(options.keys() - _UNDERSTOOD):
        if options[name] not in _AS_BY_DEFAULT:
            raise Unsupported(f"the file format option {name}")
    content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    kind = str(options.get("TYPE", "CSV")).upper()
    if kind == "PARQUET":
        records = pyarrow.parquet.read_table(io.BytesIO(content)).to_pylist()
    else:
        text = content.decode(options.get("ENCODING", "utf-8")).removeprefix("\ufeff")
        if kind == "JSON":
            records = list(_json_values(text, strips_array=bool(options.get("STRIP_OUTER_ARRAY"))))
        elif kind != "CSV":
            raise Unsupported(f"files of type {kind}")
        elif is_csv(options):
            return _csv_rows(text, options)
        else:
            header, *rows = _csv_rows(text, options) or [[]]
            records = [dict(zip(header, row, strict=False)) for row in rows]
    return [[json.dumps(record, default=str)] for record in records]


def parquet_columns(content: bytes) -> list[tuple[str, str]]:
    """Return each column's name and type, as INFER_SCHEMA does."""

    def inferred(kind: Any) -> str:
        if types.is_decimal(kind):
            return f"NUMBER({kind.precision}, {kind.scale})"
        return next((name for applies, name in _INFERRED if applies(kind)), "TEXT")

    return [(column.name, inferred(column.type)) for column in pyarrow.parquet.read_schema(io.BytesIO(content))]


def _csv_rows(text: str, options: Mapping[str, Any]) -> list[Row]:
    def character(name: str, default: str) -> str | None:
        value = str(options.get(name, default))
        return None if value.upper() == "NONE" else value

    quote, nulls = character("FIELD_OPTIONALLY_ENCLOSED_BY", "NONE"), options.get("NULL_IF", ["\\N"])
    nulls = [*([nulls] if isinstance(nulls, str) else nulls), *[""] * bool(options.get("EMPTY_FIELD_AS_NULL", True))]
    escape = character("ESCAPE_UNENCLOSED_FIELD", "\\")
    delimiter = character("FIELD_DELIMITER", ",") or "\0"
    if escape and any(escape + each in text for each in (delimiter, "\n")):
        raise Unsupported("a CSV file with an escaped delimiter")
    lines = io.StringIO(text, newline="").readlines()[int(options.get("SKIP_HEADER", 0)) :]
    rows = csv.reader(
        lines, delimiter=delimiter, quotechar=quote, quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
    )
    kept = (row or [""] for row in rows if row or not options.get("SKIP_BLANK_LINES"))
    trimmed = ([field.strip() for field in row] if options.get("TRIM_SPACE") else row for row in kept)
    return [[None if field in nulls else field for field in row] for row in trimmed]


def _json_values(text: str, *, strips_array: bool) -> Iterator[Any]:
    decoder, position = json.JSONDecoder(), 0
    while position < len(text):
        if text[position].isspace() or text[position] == ",":
            position += 1
            continue
        try:
            value, position = decoder.raw_decode(text, position)
        except ValueError as error:
            raise SnowflakeError(100069, "22P02", f"Error parsing JSON: {error}") from None
        yield from value if strips_array and isinstance(value, list) else [value]
