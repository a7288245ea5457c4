"""Reads the files of a load or an external table, and writes those of an export."""

import csv
import gzip
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any

from dagqa.records.tables import quoted
from dagqa.services.bigquery import schemas
from dagqa.services.bigquery.catalog import LOAD, TableId
from dagqa.services.bigquery.schemas import Field, by_name, new_field
from dagqa.services.bigquery.storage import Relation, Row, Storage, text
from dagqa.services.gcs.rest import ApiError, Resource, Unsupported
from dagqa.services.ledger import MISSING

_JSON = ("NEWLINE_DELIMITED_JSON", "JSON")
_UNKNOWN_OPTIONS = (
    "hivePartitioningOptions", "jsonExtension", "timeZone", "dateFormat", "datetimeFormat", "timeFormat",
    "timestampFormat", "sourceColumnMatch", "referenceFileSchemaUri",
)  # fmt: skip
_DETECTED = {
    "INTEGER": r"[-+]?\d+",
    "FLOAT": r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?",
    "BOOLEAN": "true|false|t|f|yes|no|y|n",
    "DATE": r"\d{4}-\d\d?-\d\d?",
    "TIME": r"\d\d?:\d\d:\d\d(\.\d+)?",
    "TIMESTAMP": r"\d{4}[-/]\d\d?[-/]\d\d?([ T]\d\d?:\d\d(:\d\d(\.\d+)?)? ?(Z|UTC|[-+]\d\d(:?\d\d)?)?)?",
}
csv.field_size_limit(2**27)


def fetch(storage: Storage, options: Resource, fields: list[Field], table: TableId, where: str = "") -> list[bytes]:
    """Return the content of each object that a load into a table names."""
    contents: list[bytes] = []
    uris = options["sourceUris"]
    for uri in [uris] if isinstance(uris, str) else uris:
        if not uri.startswith("gs://"):
            raise Unsupported(f"a load from {uri}")
        prefix, star, suffix = uri.partition("*")
        matches = (name for name in storage.objects.names(prefix) if name.endswith(suffix) if star or name == uri)
        if not (names := [name for name in matches if not name.endswith("/")]):
            known = storage.objects.ledger.entries
            if not any(name.startswith(prefix) if star else name == uri for name in known):
                storage.objects.ledger.note(uri, MISSING)
                columns = [(field["name"], schemas.declared_type(field)) for field in fields]
                load = {"uri": uri, "table": table.sql, "columns": columns, "where": where, "options": options}
                storage.ledger.note(json.dumps(load), LOAD)
            raise ApiError(f"Not found: {'Uris' if star else 'URI'} {uri}", 404, "notFound")
        contents += map(storage.objects.read, names)
    return contents


def read(storage: Storage, contents: list[bytes], options: Resource, fields: list[Field]) -> Relation:
    """Return the rows of files. Without fields, the schema is detected."""
    kind = options.get("sourceFormat", "CSV").upper()
    for option in filter(options.get, _UNKNOWN_OPTIONS):
        raise Unsupported(f"the load option {option}")
    if kind == "PARQUET":
        return _read_parquet(storage, contents, fields)
    if kind not in ("CSV", *_JSON):
        raise Unsupported(f"files of the format {kind}")
    if not (fields or options.get("autodetect")):
        raise Unsupported("a load without a schema into a table that is declared nowhere")
    encoding = {"UTF-8": "utf-8-sig"}.get(name := (options.get("encoding") or "UTF-8").upper(), name)
    unpacked = (gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content for content in contents)
    texts = [content.decode(encoding, errors="replace") for content in unpacked]
    records, parse, fields = (_csv_records if kind == "CSV" else _json_records)(texts, options, fields)
    rows, problems = [], []
    for record in records:
        try:
            rows.append(parse(record))
        except ValueError as problem:
            problems.append(problem)
    if len(problems) > int(options.get("maxBadRecords") or 0):
        raise ApiError(f"Error while reading data, error message: {problems[0]}")
    if not fields:
        raise Unsupported("the detection of a schema in a file without rows")
    return storage.relation_of(rows, fields)


_Records = tuple[Iterable[Any], Callable[[Any], Row], list[Field]]
"""The records of files, what parses one, and the schema."""


def _csv_records(texts: list[str], options: Resource, fields: list[Field]) -> _Records:
    quote, skipped = options.get("quote", '"'), options.get("skipLeadingRows")
    form: dict[str, Any] = {"quoting": csv.QUOTE_NONE} if quote == "" else {"quotechar": quote or '"'}
    files = [
        [*filter(None, csv.reader(io.StringIO(each, newline=""), delimiter=_delimiter(options), **form))]
        for each in texts
    ]
    if options.get("autodetect") and not int(skipped or 0) and _has_header(files[0], fields):
        skipped = 1
    records = [record for rows in files for record in rows[int(skipped or 0) :]]
    if not fields and records:
        header = files[0][int(skipped) - 1] if skipped and int(skipped) else []
        columns = [*zip(*(record for record in records if len(record) == len(records[0])), strict=True)]
        kinds = [_detect(filter(None, column)) for column in columns]
        numbered = [f"{schemas.googlesql_type(new_field('', kind)).lower()}_field_{n}" for n, kind in enumerate(kinds)]
        names = [re.sub(r"\W", "_", name.strip()) or numbered[n] for n, name in enumerate(header[: len(kinds)])]
        fields = [*map(new_field, names + numbered[len(names) :], kinds)]
    nulls = options.get("nullMarkers") or [options.get("nullMarker") or ""]

    def parse(cells: list[str]) -> Row:
        if len(cells) > len(fields) and not options.get("ignoreUnknownValues"):
            raise ValueError(f"Too many values in line. Found {len(cells)} column(s) when expecting {len(fields)}.")
        if len(cells) < len(fields) and not options.get("allowJaggedRows"):
            raise ValueError(
                f"CSV table references column position {len(fields) - 1}, but line has {len(cells)} columns."
            )
        if not options.get("allowQuotedNewlines") and any("\n" in cell for cell in cells):
            raise ValueError("Missing close quote character, and quoted newlines are not allowed.")
        present = ((field, cell) for field, cell in zip(fields, cells, strict=False) if cell not in nulls)
        given = {field["name"]: json.loads(cell) if field["type"] == "JSON" else cell for field, cell in present}
        return schemas.parse_record(given, fields)

    return records, parse, fields


def _has_header(rows: list[list[str]], fields: list[Field]) -> bool:
    """The first row is a header if it holds only text and the others do not."""
    kinds = [field["type"] for field in fields] or [
        _detect(filter(None, cells)) for cells in zip(*rows[1:], strict=False)
    ]
    return (
        bool(rows) and all(_detect([cell]) == "STRING" for cell in rows[0]) and any(kind != "STRING" for kind in kinds)
    )


def _json_records(texts: list[str], options: Resource, fields: list[Field]) -> _Records:
    lines = [line for each in texts for line in each.split("\n") if line.strip()]

    def load(line: str) -> dict[str, Any]:
        if not isinstance(record := json.loads(line, parse_float=Decimal), dict):
            raise ValueError("Failed to parse JSON: each line must be an object.")
        return record

    try:
        fields = fields or _detect_record([*map(load, lines)])
    except ValueError as problem:
        raise ApiError(f"Error while reading data, error message: {problem}") from None
    lenient = bool(options.get("ignoreUnknownValues"))
    return lines, lambda line: schemas.parse_record(load(line), fields, ignore_unknown=lenient), fields


def _detect_record(records: list[dict[str, Any]]) -> list[Field]:
    fields = []
    for name in dict.fromkeys(key for record in records for key in record):
        given = [record[name] for record in records if record.get(name) is not None]
        values = [each for value in given for each in (value if isinstance(value, list) else [value])]
        mode = "REPEATED" if any(isinstance(value, list) for value in given) else "NULLABLE"
        if inner := [value for value in values if isinstance(value, dict)]:
            fields.append(new_field(name, "RECORD", mode, fields=_detect_record(inner)))
        else:
            fields.append(new_field(name, _detect(map(str, values)), mode))
    return fields


def _detect(cells: Iterable[str]) -> str:
    values = {cell.strip() for cell in cells}
    fitting = (kind for kind, pattern in _DETECTED.items() if all(re.fullmatch(pattern, each, re.I) for each in values))
    return next(fitting, "STRING") if values else "STRING"


def _read_parquet(storage: Storage, contents: list[bytes], fields: list[Field]) -> Relation:
    files = [storage.ledger.folder / f"load_{number}.parquet" for number in range(len(contents))]
    for file, content in zip(files, contents, strict=True):
        file.write_bytes(content)
    found = storage.materialize(f"FROM read_parquet([{', '.join(map(text, files))}], union_by_name = true)")
    declared = by_name(fields)
    # BigQuery takes Parquet's timestamps for TIMESTAMP unless it is told otherwise.
    usual = (field | {"type": "TIMESTAMP"} if field["type"] == "DATETIME" else field for field in found.fields)
    return Relation(found.sql, [declared.get(field["name"].lower(), field) for field in usual])


def export(storage: Storage, relation: Relation, options: Resource) -> list[str]:
    """Write rows to GCS, given the configuration of an extract job. Returns the count of files for each address."""
    uris = options.get("destinationUris") or [options["destinationUri"]]
    if len(uris) > 1 or not uris[0].startswith("gs://"):
        raise Unsupported(f"an export to {', '.join(uris)}")
    storage.objects.write(uris[0].replace("*", "0" * 12), encode(storage, relation, options), {})
    return ["1"]


def write_for_load(storage: Storage, relation: Relation, load: Resource) -> None:
    """Write the file that `fetch` missed, in the form that its load expects."""
    options = load["options"]
    form = {"destinationFormat": options.get("sourceFormat"), "fieldDelimiter": options.get("fieldDelimiter")}
    skipped = int(options.get("skipLeadingRows") or 0) if options.get("sourceFormat", "CSV").upper() == "CSV" else 0
    content = b"#\n" * (skipped - 1) + encode(storage, relation, form | {"printHeader": bool(skipped)})
    storage.objects.write(load["uri"].replace("*", "made-up"), content, {})


def encode(storage: Storage, relation: Relation, options: Resource) -> bytes:
    kind = (options.get("destinationFormat") or "CSV").upper()
    if kind == "PARQUET":
        columns = ", ".join(quoted(field["name"]) for field in relation.fields)
        storage.execute(
            f"COPY (SELECT {columns} FROM ({relation.sql})) TO {text(file := storage.ledger.folder / 'export.parquet')}"
        )
        return file.read_bytes()
    if kind not in ("CSV", *_JSON):
        raise Unsupported(f"files of the format {kind}")
    lines = (_csv_lines if kind == "CSV" else _json_lines)(storage.rows(relation), relation.fields, options)
    content = "".join(lines).encode()
    return gzip.compress(content, mtime=0) if str(options.get("compression")).upper() == "GZIP" else content


def _csv_lines(rows: list[Row], fields: list[Field], options: Resource) -> Iterator[str]:
    if any(field["type"] == "RECORD" or field["mode"] == "REPEATED" for field in fields):
        raise ApiError(f"Operation cannot be performed on a nested schema. Field: {fields[0]['name']}")
    writer = csv.writer(written := io.StringIO(), delimiter=_delimiter(options), lineterminator="\n")
    writer.writerows([[field["name"] for field in fields]] * bool(options.get("printHeader", True)))
    writer.writerows(["" if value is None else schemas.as_text(value) for value in row.values()] for row in rows)
    yield written.getvalue()


def _json_lines(rows: list[Row], fields: list[Field], options: Resource) -> Iterator[str]:
    for row in rows:
        record = schemas.as_json(row, new_field("row", "RECORD", fields=fields), exported=True)
        present = {name: value for name, value in record.items() if value is not None}
        yield json.dumps(present, ensure_ascii=False, separators=(",", ":")) + "\n"


def _delimiter(options: Resource) -> str:
    delimiter = options.get("fieldDelimiter") or ","
    return "\t" if delimiter in ("tab", "\\t") else delimiter
