"""Keeps BigQuery's tables as files that never change, so that a rollback only has to name the earlier ones."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from dagqa.facts.runs import AccessKind
from dagqa.records.tables import quoted
from dagqa.services.bigquery import schemas
from dagqa.services.bigquery.catalog import DATASET, QUERY, SEEDED, TABLE, UNDECLARED, Table, TableId, entry_of, visible
from dagqa.services.bigquery.schemas import Field, by_name, duckdb_type, new_field
from dagqa.services.gcs.objects import Objects
from dagqa.services.gcs.rest import DEFAULT_PROJECT, GONE, ApiError, Resource, Unsupported
from dagqa.services.ledger import MISSING, Entry, Ledger

ROW_NUMBER = new_field("_dagqa_row", "INTEGER")
INGESTED = new_field("_dagqa_partitiontime", "TIMESTAMP")
REFUSAL = "BigQuery: "
"""Starts the message of each `error()` in a translated query, where BigQuery would fail too."""

MOST_ROWS = 200_000
_PARTITION_FORMATS = {"YEAR": "%Y", "MONTH": "%Y%m", "DAY": "%Y%m%d", "HOUR": "%Y%m%d%H"}
_GRAINS = {4: "YEAR", 6: "MONTH", 8: "DAY", 10: "HOUR"}
_LAYOUT = ("timePartitioning", "rangePartitioning", "clustering")

Row = dict[str, Any]


class Relation(NamedTuple):
    """A query for DuckDB, and the fields that it gives."""

    sql: str
    fields: list[Field]


def text(value: object) -> str:
    """Return a string literal for DuckDB."""
    return "'" + str(value).replace("'", "''") + "'"


class Storage:
    """The tables, datasets, routines and jobs in the ledger, and the DuckDB that works on them."""

    def __init__(self, ledger: Ledger, objects: Objects | None) -> None:
        self.ledger = ledger
        self._objects = objects
        self.seeding = self.dry_run = False
        self.quiet = False
        """What runs is not a task's, so its reads and writes are not reported."""
        self.transaction: dict[str, Entry] | None = None
        """What is written but not yet committed."""
        offline = dict.fromkeys(("autoinstall_known_extensions", "autoload_known_extensions"), "false")
        self._database = duckdb.connect(config={"threads": "1", "memory_limit": "1GB", "temp_directory": "", **offline})
        self._database.execute(f"SET TimeZone = 'UTC'; SET allowed_directories = [{text(ledger.folder)}]")
        self._database.execute("SET lambda_syntax = 'ENABLE_SINGLE_ARROW'; SET enable_external_access = false")
        self._temporary: list[str] = []
        self._has_fingerprint = False

    @property
    def objects(self) -> Objects:
        if not self._objects:
            raise Unsupported("files in GCS, whose stand-in is turned off")
        return self._objects

    def execute(self, sql: str) -> Any:
        """Run SQL on DuckDB. An error of its own may come from the translation, so it is not the DAG's.

        Values are written into the SQL, since a parameter would make DuckDB import pandas.
        """
        try:
            if "farm_fingerprint(" in sql and not self._has_fingerprint:  # DuckDB imports NumPy for a Python function.
                from farmhash import fingerprint64

                self._database.create_function(
                    "farm_fingerprint", lambda value: (fingerprint64(value) ^ 2**63) - 2**63, ["BLOB"], "BIGINT"
                )
                self._has_fingerprint = True
            return self._database.execute(sql)
        except duckdb.Error as error:
            message = str(error).partition("\n")[0]
            if REFUSAL in message:
                raise ApiError(message.partition(REFUSAL)[2], reason="invalidQuery") from None
            raise Unsupported(f"this SQL, of which DuckDB says: {message}") from None

    def materialize(self, sql: str, spell: Callable[[str], str] = str) -> Relation:
        """Run a query once, and keep its result until `forget_results`."""
        name = f"result_{len(self._temporary)}"
        self.execute(f"CREATE OR REPLACE TABLE {name} AS {sql}")
        self._temporary.append(name)
        columns = self.execute(f"FROM {name} LIMIT 0").description
        return Relation(f"FROM {name}", [schemas.field_from_duckdb(column[0], column[1], spell) for column in columns])

    def forget_results(self) -> None:
        while self._temporary:
            self.execute(f"DROP TABLE {self._temporary.pop()}")

    def rows(self, relation: Relation) -> list[Row]:
        names, fields = [field["name"] for field in relation.fields], relation.fields
        columns = (f"CAST({quoted(field['name'])} AS {duckdb_type(field, as_text=True)})" for field in fields)
        found = self.execute(f"SELECT {', '.join(columns) or 1} FROM ({relation.sql}) LIMIT {MOST_ROWS + 1}").fetchall()
        if len(found) > MOST_ROWS:
            raise Unsupported(f"a table or a result of over {MOST_ROWS:,} rows")
        return [dict(zip(names, map(schemas.from_duckdb, row, fields), strict=False)) for row in found]

    def count(self, sql: str) -> int:
        return int(self.execute(f"SELECT count(*) FROM ({sql})").fetchone()[0])

    def relation_of(self, rows: Iterable[Row], fields: list[Field]) -> Relation:
        record = new_field("row", "RECORD", "REPEATED", fields=fields)
        given = json.dumps(schemas.to_duckdb([[row[field["name"]] for field in fields] for row in rows], record))
        typed = f"CAST(CAST({text(given)}::JSON AS {duckdb_type(record, as_text=True)}) AS {duckdb_type(record)})"
        return Relation(self.materialize(f"SELECT row.* FROM (SELECT unnest({typed}) AS row)").sql, fields)

    def entries(self, kind: str) -> dict[str, Entry]:
        return visible(self.ledger.entries | (self.transaction or {}), kind)

    def resource(self, kind: str, name: object) -> Resource | None:
        entry = self.entries(kind).get(str(name))
        return json.loads(entry.metadata[0][1]) if entry else None

    def was_removed(self, kind: str, name: object) -> bool:
        return self.ledger.entries.get(f"{kind}{name}") == GONE

    def put(self, kind: str, name: object, entry: Entry) -> None:
        if self.dry_run:
            return
        if self.transaction is None:
            self.ledger.write({f"{SEEDED * self.seeding}{kind}{name}": entry})
        else:
            self.transaction[f"{SEEDED * self.seeding}{kind}{name}"] = entry

    def locate(self, project: str, dataset: str, name: str) -> TableId:
        """Return the id of a table. A dataset whose project was left out is the one that is named with it elsewhere."""
        datasets = [*self.entries(DATASET), *(each.rpartition(".")[0] for each in self.entries(TABLE))]
        projects = {each.rpartition(".")[0] for each in datasets if each.endswith(f".{dataset}")}
        if len(projects) == 1 and DEFAULT_PROJECT in (project, *projects) and not self.seeding:
            return TableId(projects.pop(), dataset, name)
        return TableId(project, dataset, name)

    def find(self, table_id: TableId) -> Table | None:
        entry = self.entries(TABLE).get(str(table_id))
        return Table.of(str(table_id), entry) if entry else None

    def tables(self, project: str, dataset: str) -> list[Table]:
        found = sorted(self.entries(TABLE).items())
        return [Table.of(name, entry) for name, entry in found if TableId.parse(name)[:2] == (project, dataset)]

    def get(self, table_id: TableId, note: str = MISSING) -> Table:
        """Return a table, or raise that it is not found. If it was never there, leave a `note` of this kind."""
        if table := self.find(table_id):
            return table
        if not self.was_removed(TABLE, table_id) and (self.dry_run or not self.quiet):
            self.ledger.note(str(table_id), note)
        raise ApiError(f"Not found: Table {table_id.project}:{table_id.dataset}.{table_id.name}", 404, "notFound")

    def note(self, table_id: TableId, *kinds: AccessKind) -> None:
        for kind in kinds if table_id.dataset and not self.quiet else ():
            self.ledger.note(str(table_id), kind)

    def note_query(self, sql: str) -> None:
        """Tell the owner of a query, with full names and no variables, for which it may make up input."""
        if not self.quiet:
            self.ledger.note(sql, QUERY)

    def save(self, table: Table, *kinds: AccessKind) -> Table:
        if self.was_removed(DATASET, f"{table.id.project}.{table.id.dataset}"):
            raise ApiError(f"Not found: Dataset {table.id.project}:{table.id.dataset}", 404, "notFound")
        now = str(time.time_ns() // 10**6)
        table = replace(
            table, resource={"creationTime": now, "type": "TABLE"} | table.resource | {"lastModifiedTime": now}
        )
        self.put(TABLE, table.id, entry_of(table.resource, table.file))
        self.note(table.id, *kinds)
        return table

    def drop(self, table_id: TableId) -> None:
        self.put(TABLE, table_id, GONE)
        self.note(table_id, "replace")

    def scan(self, table: Table, partition: str = "") -> Relation:
        """Return a table's rows, with its hidden columns."""
        fields = [*stored_fields(table), ROW_NUMBER]
        file = text(Path(table.file).with_suffix(".parquet"))
        sql = f"SELECT *, file_row_number AS {ROW_NUMBER['name']} FROM read_parquet({file})"
        return Relation(f"FROM ({sql}) WHERE {partition_id(table)} = {text(partition)}" if partition else sql, fields)

    def partitions(self, table: Table) -> list[Any]:
        """Return the id of each partition, with its number of rows."""
        if not table.file:
            return []
        found = partition_id(table) if table.partitioning else "NULL"
        return list(
            self.execute(f"SELECT {found}, count(*) FROM ({self.scan(table).sql}) GROUP BY 1 ORDER BY 1").fetchall()
        )

    def filled(self, table: Table, sources: Sequence[Relation], ingested: str = "now()") -> Table:
        """Return a table with these rows in place of its own. A column that a source lacks is null."""
        fields = stored_fields(table)
        if not table.fields:
            raise Unsupported(f"a table without a schema ({table.id})")
        lacking = {INGESTED["name"]: f"date_trunc({text(table.partitioning.get('type', 'DAY'))}, {ingested})"}
        selects = [
            f"SELECT {', '.join(_columns(fields, by_name(source.fields), lacking))} FROM ({source.sql})"
            for source in sources
        ]
        empty = f"SELECT {', '.join(_columns(fields, {}, lacking))} WHERE false"
        # In an order that depends only on the content, so that sums of floats and ties come out the same.
        result = self.materialize(f"FROM ({' UNION ALL '.join(selects or [empty])}) ORDER BY ALL")
        rows = self.rows(Relation(result.sql, fields))
        for field in fields:
            _check_column(field, (row[field["name"]] for row in rows))
        record = new_field("row", "RECORD", fields=table.fields)
        shown = (schemas.as_json([row[field["name"]] for field in table.fields], record) for row in rows)
        lines = "".join(f"{json.dumps(row)}\n" for row in shown)
        file = self.ledger.folder / f"{hashlib.sha256(repr((fields, rows)).encode()).hexdigest()}.jsonl"
        if not file.exists():
            self.execute(f"COPY ({result.sql}) TO {text(file.with_suffix('.parquet'))}")
            file.write_text(lines)
        return Table(table.id, table.resource | {"numRows": str(len(rows)), "numBytes": str(len(lines))}, str(file))

    def write(self, destination: TableId, source: Relation, job: Resource, usual: str) -> None:
        """Write as a job does, given its configuration and the write disposition that its kind has by default."""
        name, _, partition = destination.name.partition("$")
        table_id, disposition = destination._replace(name=name), job.get("writeDisposition") or usual
        old = self.get(table_id, UNDECLARED) if job.get("createDisposition") == "CREATE_NEVER" else self.find(table_id)
        if old and not old.file and old.resource["type"] != "TABLE":
            raise ApiError(
                f"{table_id} is not allowed for this operation because it is currently a {old.resource['type']}."
            )
        table = Table(table_id, _resource_for(old, job, partition))
        truncates = disposition in ("WRITE_TRUNCATE", "WRITE_TRUNCATE_DATA")
        given = [field for field in source.fields if field not in (INGESTED, ROW_NUMBER)]
        keeps_schema = old and old.fields and (partition or disposition != "WRITE_TRUNCATE")
        table.resource["schema"] = {"fields": _merged_fields(table.fields, given, job) if keeps_schema else given}
        ingested = self._check_partition(table, source, partition)
        kept = []
        if old and old.file and (partition or not truncates):
            old = (
                replace(old, resource=table.resource | {"schema": old.resource["schema"]})
                if not old.has_ingestion_time and table.partitioning.get("field")
                else old
            )
            if disposition == "WRITE_EMPTY" and self.count(self.scan(old, partition).sql):
                raise ApiError(f"Already Exists: Table {table_id.project}:{table_id.dataset}.{name}", 409, "duplicate")
            rows = self.scan(old)
            others = f"FROM ({rows.sql}) WHERE {partition_id(old)} <> {text(partition)}" if truncates else rows.sql
            kept = [Relation(others, rows.fields)]
        kinds: tuple[AccessKind, ...] = ("remove", "append") if partition else ("replace",)
        self.save(self.filled(table, [*kept, source], ingested), *(kinds if truncates else ("append",)))

    def _check_partition(self, table: Table, source: Relation, partition: str) -> str:
        """Return the ingestion time of the new rows."""
        column, grain = table.partitioning.get("field"), table.partitioning.get("type")
        if column and column.lower() not in by_name(table.fields):
            raise ApiError(f"The field specified for partitioning cannot be found in the schema: {column}")
        if not partition:
            return "now()"
        if (grain and partition.isdigit() and _GRAINS.get(len(partition)) != grain) or not partition.strip(
            "-_"
        ).isalnum():
            raise ApiError(f'Invalid partition key "{partition}" for a table that is partitioned by {grain}')
        if column and self.count(f"FROM ({source.sql}) WHERE {partition_id(table)} <> {text(partition)}"):
            raise ApiError(f"Some rows belong to different partitions rather than destination partition {partition}")
        return f"strptime({text(partition)}, {text(_PARTITION_FORMATS.get(grain or ''))})::TIMESTAMPTZ"


def _check_column(field: Field, values: Iterable[Any]) -> None:
    name, most = field["name"], field.get("maxLength")
    if field["mode"] != "REQUIRED" and (not most or field["mode"] == "REPEATED"):
        return
    for value in values:
        if value is None and field["mode"] == "REQUIRED":
            raise ApiError(f"Required field {name} cannot be null", reason="invalidQuery")
        if most and value and len(value) > int(most):
            problem = f"has maximum length {most} but got a value with length {len(value)}"
            raise ApiError(f"Field {name}: {schemas.declared_type(field)} {problem}", reason="invalidQuery")


def stored_fields(table: Table) -> list[Field]:
    """Return a table's fields, and the hidden one for its ingestion time if it has that."""
    return [*table.fields, *[INGESTED] * table.has_ingestion_time]


def partition_id(table: Table) -> str:
    """Return DuckDB's expression for the partition of a row."""
    if not (partitioning := table.partitioning):
        raise Unsupported(f"a partition of {table.id}, which is declared without PARTITION BY")
    column = quoted(partitioning.get("field") or INGESTED["name"])
    if "range" in partitioning:
        start, end, step = (int(partitioning["range"][key]) for key in ("start", "end", "interval"))
        inside = f"CAST({start} + ({column} - {start}) // {step} * {step} AS VARCHAR)"
        found = f"CASE WHEN {column} < {start} OR {column} >= {end} THEN '__UNPARTITIONED__' ELSE {inside} END"
    else:
        found = f"strftime({column}, {text(_PARTITION_FORMATS[partitioning.get('type', 'DAY')])})"
    return f"coalesce({found}, '__NULL__')"


def _resource_for(old: Table | None, job: Resource, partition: str) -> Resource:
    """Return what a job's destination will be, apart from its schema."""
    layout = {key: job[key] for key in _LAYOUT if job.get(key)}
    if "timePartitioning" in layout:
        layout["timePartitioning"] = {"type": "DAY"} | layout["timePartitioning"]
    if old and old.partitioning:
        asked, actual = (
            (str(each.get("field") or "").lower(), each.get("type"))
            for each in (Table(old.id, layout).partitioning, old.partitioning)
        )
        # Airflow adds a type without a field to each load into a partition.
        if asked not in (("", None), actual) and (asked[0] or not partition):
            raise ApiError(f"Incompatible table partitioning specification for {old.id}.")
        return dict(old.resource)
    if not old and partition and not layout.keys() - {"clustering"}:
        layout["timePartitioning"] = {"type": _GRAINS.get(len(partition), "DAY")}
    return (old.resource if old else job.get("destinationTableProperties", {})) | layout


def _merged_fields(old: list[Field], new: list[Field], job: Resource) -> list[Field]:
    """Return the schema after an append. Numbers may differ in type, since DuckDB types them its own way."""
    known, added, fields = by_name(old), by_name(new), []
    for name, field in known.items():
        other = added.pop(name, field)
        kinds = {field["type"], other["type"]}
        if (len(kinds) > 1 and kinds - {*schemas.NUMBERS}) or [field["mode"], other["mode"]].count("REPEATED") == 1:
            change = f"has changed type from {schemas.googlesql_type(field)} to {schemas.googlesql_type(other)}"
            raise ApiError(f"Provided Schema does not match the table. Field {field['name']} {change}")
        relaxes = other["mode"] == "NULLABLE" and "ALLOW_FIELD_RELAXATION" in (job.get("schemaUpdateOptions") or ())
        inner = {"fields": _merged_fields(field["fields"], other["fields"], job)} if "fields" in field else {}
        fields.append(field | inner | ({"mode": "NULLABLE"} if relaxes else {}))
    if added and "ALLOW_FIELD_ADDITION" not in (job.get("schemaUpdateOptions") or ()):
        raise ApiError(f"Provided Schema does not match the table. Cannot add fields (field: {min(added)})")
    return [*fields, *added.values()]


def _columns(fields: list[Field], given: dict[str, Field], lacking: dict[str, str]) -> Iterator[str]:
    for field in fields:
        name = field["name"]
        value = quoted(name) if name.lower() in given else lacking.get(name, "NULL")
        value = f"round({value}, {int(field['scale'])})" if "scale" in field and field["mode"] != "REPEATED" else value
        value = f"CAST({value} AS {duckdb_type(field)})"
        yield f"{f'coalesce({value}, [])' if field['mode'] == 'REPEATED' else value} AS {quoted(name)}"
