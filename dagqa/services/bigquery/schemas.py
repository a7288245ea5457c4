"""BigQuery's types and values, in the forms that its API, its files, GoogleSQL and DuckDB give them."""

import base64
import json
import math
import re
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from sqlglot import exp

from dagqa.records.tables import quoted
from dagqa.services.gcs.rest import ApiError, Unsupported

Field = dict[str, Any]
"""As in the API, always with a `mode`, and with the legacy name of its `type`."""

NUMBERS = ("INTEGER", "NUMERIC", "BIGNUMERIC", "FLOAT")
_IN_DUCKDB = {
    "STRING": "VARCHAR",
    "BYTES": "BLOB",
    "INTEGER": "BIGINT",
    "FLOAT": "DOUBLE",
    "NUMERIC": "DECIMAL(38,9)",
    "BIGNUMERIC": "DECIMAL(38,18)",
    "BOOLEAN": "BOOLEAN",
    "TIMESTAMP": "TIMESTAMP WITH TIME ZONE",
    "DATE": "DATE",
    "TIME": "TIME",
    "DATETIME": "TIMESTAMP",
    "JSON": "JSON",
    "GEOGRAPHY": "VARCHAR",
}
_FROM_DUCKDB = {there: here for here, there in reversed(_IN_DUCKDB.items())} | {"VARCHAR": "STRING", "UUID": "STRING"}
_FROM_DUCKDB |= {"FLOAT": "FLOAT", "TIMESTAMP_NS": "DATETIME", '"NULL"': "INTEGER", "TIME WITH TIME ZONE": "TIME"}
_IN_GOOGLESQL = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "BOOLEAN": "BOOL", "RECORD": "STRUCT"}
_SYNONYMS = {new: old for old, new in _IN_GOOGLESQL.items()} | {"DECIMAL": "NUMERIC", "BIGDECIMAL": "BIGNUMERIC"}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MOMENT = re.compile(r"(\d{4})[-/](\d\d?)[-/](\d\d?)(?:[ T](\d\d?):(\d\d?)(?::(\d\d?)(?:\.(\d+))?)?)? ?(.*)")
_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0"), False)


def new_field(name: str, kind: str, mode: str = "NULLABLE", **more: Any) -> Field:
    return {"name": name, "type": kind, "mode": mode, **more}


def normalized(fields: Iterable[Field]) -> list[Field]:
    """Check the fields that a client gave, and spell them as the API answers."""
    result: dict[str, Field] = {}
    for field in fields:
        given, name = str(field.get("type")).upper(), field["name"]
        kind = _SYNONYMS.get(given, given)
        if kind not in (*_IN_DUCKDB, "RECORD"):
            raise Unsupported(f"the type {given} of the column {name}")
        if name.lower() in result:
            raise ApiError(f"Field {name} already exists in schema")
        inner = {"fields": normalized(field.get("fields", ()))} if kind == "RECORD" else {}
        kept = {key: value for key, value in field.items() if value is not None and key != "fields"}
        result[name.lower()] = kept | new_field(name, kind, (field.get("mode") or "NULLABLE").upper(), **inner)
    return list(result.values())


def by_name(fields: Iterable[Field]) -> dict[str, Field]:
    """Return fields by their names in lower case."""
    return {field["name"].lower(): field for field in fields}


def element(field: Field) -> Field:
    return field | {"mode": "NULLABLE"}


def duckdb_type(field: Field, *, as_text: bool = False) -> str:
    """With `as_text`, the type of the same shape whose leaves are all text."""
    if field["type"] == "RECORD":
        members = (f"{quoted(each['name'])} {duckdb_type(each, as_text=as_text)}" for each in field["fields"])
        kind = f"STRUCT({', '.join(members)})"
    else:
        kind = "VARCHAR" if as_text else _IN_DUCKDB[field["type"]]
    return f"{kind}[]" if field["mode"] == "REPEATED" else kind


def googlesql_type(field: Field) -> str:
    kind: str = _IN_GOOGLESQL.get(field["type"]) or field["type"]
    if field["type"] == "RECORD":
        kind += f"<{', '.join(f'''`{each['name']}` {googlesql_type(each)}''' for each in field['fields'])}>"
    return f"ARRAY<{kind}>" if field["mode"] == "REPEATED" else kind


def declared_type(field: Field) -> str:
    """Return a column's type in GoogleSQL, with its length if it has one."""
    is_limited = "maxLength" in field and field["mode"] != "REPEATED"
    return f"{googlesql_type(field)}({field['maxLength']})" if is_limited else googlesql_type(field)


def field_from_duckdb(name: str, kind: Any, spell: Callable[[str], str] = str) -> Field:
    if kind.id == "list" and kind.children[0][1].id != "list":
        return field_from_duckdb(name, kind.children[0][1], spell) | {"mode": "REPEATED"}
    if kind.id in ("struct", "tuple"):
        members = enumerate(kind.children, 1)
        fields = [field_from_duckdb(key or f"_field_{number}", inner, spell) for number, (key, inner) in members]
        return new_field(spell(name), "RECORD", fields=fields)
    found = "NUMERIC" if kind.id == "decimal" else "INTEGER" if re.search("int(eger)?$", kind.id) else None
    if not (found := _FROM_DUCKDB.get(str(kind), found)):
        raise Unsupported(f"a result of DuckDB's type {kind}")
    return new_field(spell(name), found)


def has_type(node: Any, *names: str) -> bool:
    """Tell whether a type, or a value's, has one of sqlglot's names. Its own `is_type` parses each name anew."""
    kind = node if isinstance(node, exp.DataType) else node.type
    return getattr(kind and kind.this, "name", None) in names


def field_from_sql(name: str, kind: Any, constraints: Iterable[Any] = ()) -> Field:
    """Return the field for a type that sqlglot has parsed."""
    if has_type(kind, "ARRAY") and kind.expressions:
        return field_from_sql(name, kind.expressions[0]) | {"mode": "REPEATED"}
    field = new_field(name, kind.sql("bigquery").partition("(")[0].partition("<")[0])
    if has_type(kind, "STRUCT"):
        field["fields"] = [
            field_from_sql(each.name, each.kind, each.constraints)
            if isinstance(each, exp.ColumnDef)
            else field_from_sql(f"_field_{number}", each)
            for number, each in enumerate(kind.expressions, 1)
        ]
    elif has_type(kind, "DECIMAL", "BIGDECIMAL") and kind.expressions:
        field |= dict(zip(("precision", "scale"), (*(each.name for each in kind.expressions), "0"), strict=False))
    elif field["type"] in ("STRING", "BYTES") and kind.expressions:
        field["maxLength"] = kind.expressions[0].name
    for constraint in (each.kind for each in constraints):
        if isinstance(constraint, exp.NotNullColumnConstraint):
            field["mode"] = "REQUIRED"
        elif isinstance(constraint, exp.DefaultColumnConstraint):
            field["defaultValueExpression"] = constraint.this.sql("bigquery")
    return normalized([field])[0]


def _map(value: Any, field: Field, leaf: Callable[[Any, Field], Any]) -> Any:
    if value is None:
        return None
    if field["mode"] == "REPEATED":
        return [_map(each, element(field), leaf) for each in value]
    if field["type"] == "RECORD":
        members = zip(field["fields"], value.values() if isinstance(value, dict) else value, strict=True)
        return {each["name"]: _map(inner, each, leaf) for each, inner in members}
    return leaf(value, field)


def from_duckdb(text: Any, field: Field) -> Any:
    """Return the value of what DuckDB gave as `duckdb_type(field, as_text=True)`."""

    def leaf(text: str, field: Field) -> Any:
        if field["type"] == "BYTES":
            return text.encode().decode("unicode_escape").encode("latin-1")
        return text if field["type"] == "JSON" else _parse_leaf(text, field["type"])

    return _map(text, field, leaf)


def to_duckdb(value: Any, field: Field) -> Any:
    """The reverse of `from_duckdb`."""
    return _map(value, field, lambda v, _: "".join(f"\\x{b:02x}" for b in v) if isinstance(v, bytes) else str(v))


def parse_value(given: Any, field: Field, *, ignore_unknown: bool = False) -> Any:
    """Return the value of a cell of CSV or of a piece of JSON. Raises `ValueError` where BigQuery refuses it."""
    name = field["name"]
    if given is None:
        if field["mode"] == "REQUIRED":
            raise ValueError(f"Missing required field: {name}.")
        return [] if field["mode"] == "REPEATED" else None
    if field["type"] != "JSON" and isinstance(given, list) != (field["mode"] == "REPEATED"):
        raise ValueError(f"Field {name} is {'not ' * isinstance(given, list)}an array.")
    if field["mode"] == "REPEATED":
        return [parse_value(each, field | {"mode": "REQUIRED"}, ignore_unknown=ignore_unknown) for each in given]
    if field["type"] == "JSON":
        return json.dumps(given, default=float, separators=(",", ":"))
    if isinstance(given, dict) != (field["type"] == "RECORD"):
        raise ValueError(f"Field {name} is {'not ' * isinstance(given, dict)}a record.")
    if isinstance(given, dict):
        return parse_record(given, field["fields"], ignore_unknown=ignore_unknown)
    try:
        return _parse_leaf(json.dumps(given) if isinstance(given, bool) else str(given), field["type"])
    except (ValueError, ArithmeticError, KeyError):
        raise ValueError(f"Could not parse {str(given)[:80]!r} as {googlesql_type(field)} for field {name}.") from None


def parse_record(given: dict[str, Any], fields: list[Field], *, ignore_unknown: bool = False) -> dict[str, Any]:
    values = {key.lower(): value for key, value in given.items()}
    if not ignore_unknown and (unknown := values.keys() - by_name(fields).keys()):
        raise ValueError(f"No such field: {min(unknown)}.")
    return {
        field["name"]: parse_value(values.get(field["name"].lower()), field, ignore_unknown=ignore_unknown)
        for field in fields
    }


def _parse_leaf(text: str, kind: str) -> Any:
    parse = _PARSERS.get(kind)
    return parse(text.strip()) if parse else text


def _integer(text: str) -> int:
    if (number := Decimal(text)) != int(number) or not -(2**63) <= number < 2**63:
        raise ValueError(text)
    return int(number)


def _moment(text: str) -> datetime:
    if not (found := _MOMENT.fullmatch(text)):
        raise ValueError(text)
    *parts, fraction, zone = found.groups("0")
    moment = datetime(*map(int, parts), int(fraction.ljust(6, "0")[:6]))  # type: ignore[call-arg, arg-type]
    if zone[:1] in ("+", "-", "Z"):
        return moment.replace(tzinfo=time.fromisoformat(f"00{zone}").tzinfo)
    return moment.replace(tzinfo=(UTC if zone == "UTC" else ZoneInfo(zone)) if zone else None)


def _timestamp(text: str) -> datetime:
    if not _MOMENT.match(text):
        return _EPOCH + timedelta(seconds=float(text))
    moment = _moment(text)
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _datetime(text: str) -> datetime:
    if (moment := _moment(text)).tzinfo:
        raise ValueError(text)
    return moment


def _date(text: str) -> date:
    if ":" in text:
        raise ValueError(text)
    return _datetime(text).date()


_PARSERS: dict[str, Callable[[str], Any]] = {
    "INTEGER": _integer,
    "FLOAT": float,
    "NUMERIC": Decimal,
    "BIGNUMERIC": Decimal,
    "BOOLEAN": lambda text: _TRUTHS[text.lower()],
    "BYTES": lambda text: base64.b64decode(text, validate=True),
    "TIMESTAMP": _timestamp,
    "DATETIME": _datetime,
    "DATE": _date,
    "TIME": time.fromisoformat,
}


def as_text(value: Any) -> str:
    """Return a value that is no array or record, as an export writes it."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, Decimal):
        return f"{value:f}".rstrip("0").removesuffix(".") if "." in f"{value:f}" else f"{value:f}"
    if isinstance(value, datetime):
        return f"{value.replace(tzinfo=None)} UTC" if value.tzinfo else value.isoformat()
    return json.dumps(value) if isinstance(value, bool | float) else str(value)


def as_json(value: Any, field: Field, *, exported: bool = False) -> Any:
    """Return a value for JSON. An export has exact numbers as text, and a comparison has them as numbers."""

    def leaf(value: Any, field: Field) -> Any:
        if field["type"] == "JSON":
            return json.loads(value)
        if isinstance(value, bool) or (isinstance(value, float) and math.isfinite(value)):
            return value
        if not exported and isinstance(value, int | Decimal) and (value == int(value) or len(as_text(value)) < 16):
            return json.loads(as_text(value))
        return value.isoformat() if isinstance(value, datetime) and not exported else as_text(value)

    return _map(value, field, leaf)


def as_cell(value: Any, field: Field, *, in_microseconds: bool) -> Any:
    """Return a value as the API gives it."""
    if field["mode"] == "REPEATED":
        return [{"v": as_cell(each, element(field), in_microseconds=in_microseconds)} for each in value or ()]
    if value is None:
        return None
    if field["type"] == "RECORD":
        members = field["fields"]
        return {"f": [{"v": as_cell(value[each["name"]], each, in_microseconds=in_microseconds)} for each in members]}
    if field["type"] == "TIMESTAMP":
        return str((value - _EPOCH) // timedelta(microseconds=1) if in_microseconds else value.timestamp())
    return as_text(value)


def as_literal(value: Any, field: Field) -> str:
    """Return a value as an expression of GoogleSQL that has its type."""
    kind = googlesql_type(field)
    if value is None:
        return f"CAST(NULL AS {kind})"
    if field["mode"] == "REPEATED":
        return f"CAST([{', '.join(as_literal(each, element(field)) for each in value)}] AS {kind})"
    if field["type"] == "RECORD":
        members = (f"{as_literal(value[each['name']], each)} AS `{each['name']}`" for each in field["fields"])
        return f"STRUCT({', '.join(members)})"
    text = exp.Literal.string(str(value) if isinstance(value, datetime) else as_text(value)).sql("bigquery")
    forms = {"STRING": text, "GEOGRAPHY": text, "BYTES": f"FROM_BASE64({text})", "JSON": f"PARSE_JSON({text})"}
    return forms.get(field["type"], str(value) if field["type"] == "INTEGER" else f"CAST({text} AS {kind})")
