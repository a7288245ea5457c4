"""Runs BigQuery's four kinds of job. Each is done by the time that its request is answered."""

import json
import re
from typing import Any

from dagqa.services.bigquery import files, schemas
from dagqa.services.bigquery.catalog import FAILED_SQL, UNDECLARED, Table, TableId
from dagqa.services.bigquery.queries import Session
from dagqa.services.bigquery.schemas import Field, new_field
from dagqa.services.bigquery.scripts import Script, with_positional
from dagqa.services.bigquery.statements import Outcome
from dagqa.services.bigquery.storage import ROW_NUMBER, Relation, Storage
from dagqa.services.bigquery.syntax import tokenize
from dagqa.services.gcs.rest import ApiError, Resource, Unsupported

_UNKNOWN_QUERY_OPTIONS = ("createSession", "connectionProperties", "tableDefinitions", "continuous")
# What means the same in legacy SQL as in GoogleSQL.
_SAME_IN_LEGACY = re.compile(
    r"\b(COUNT|SUM|MIN|MAX|AVG|IF|IFNULL|COALESCE|DATE|AND|OR|NOT|IN|WHERE|FROM|SELECT)\s*\(", re.I
)


def locate(storage: Storage, reference: Resource, project: str) -> TableId:
    return storage.locate(reference.get("projectId") or project, reference["datasetId"], reference["tableId"])


def read_table(storage: Storage, table_id: TableId, note: str = UNDECLARED) -> tuple[Table, Relation]:
    """Return a table and its rows, or those of the partition that its name ends with."""
    name, _, partition = table_id.name.partition("$")
    table = storage.get(table_id._replace(name=name), note)
    if not table.file:
        raise ApiError(f"{table.id} is not allowed for this operation because it is a {table.resource['type']}.")
    storage.note(table.id, "read")
    storage.note_query(f"SELECT * FROM {table.id.sql}{_partition_filter(table, partition)}")
    return table, storage.scan(table, partition)


def _partition_filter(table: Table, partition: str) -> str:
    if not (partition and "type" in table.partitioning):
        return ""
    column = table.partitioning.get("field") or "_PARTITIONTIME"
    return (
        f" WHERE FORMAT_TIMESTAMP('{'%Y%m%d%H'[: len(partition) - 2]}', CAST(`{column}` AS TIMESTAMP)) = '{partition}'"
    )


def run_query(storage: Storage, project: str, job: Resource) -> Outcome:
    """Run a query job, and write its result to its destination if it has one."""
    for option in filter(job.get, _UNKNOWN_QUERY_OPTIONS):
        raise Unsupported(f"the query option {option}")
    if not isinstance(job["query"], str):
        raise Unsupported("a query that is not one string")
    session = Session(storage, project, has_destination=bool(job.get("destinationTable")))
    if default := job.get("defaultDataset"):
        session.dataset = default.get("projectId") or project, default["datasetId"]
    given = [(each.get("name"), _literal(each)) for each in job.get("queryParameters") or ()]
    session.values = {f"@{name}".lower(): literal for name, literal in given} | {"@@project_id": json.dumps(project)}
    sql = with_positional(job["query"], [literal for name, literal in given if not name])
    sql = sql if _is_standard(job) else _from_legacy(sql)
    try:
        outcome = Script(session).run(sql)
    except ApiError:
        storage.ledger.note(sql, FAILED_SQL)
        raise
    if destination := job.get("destinationTable"):
        if outcome.statement_type != "SELECT" or not outcome.result:
            raise ApiError(f"Cannot set destination table in jobs with {outcome.statement_type} statements")
        storage.write(locate(storage, destination, project), outcome.result, job, "WRITE_EMPTY")
    return outcome


def _is_standard(job: Resource) -> bool:
    return str(job.get("useLegacySql")).lower() == "false" or job["query"].lstrip().lower().startswith("#standardsql")


def _from_legacy(sql: str) -> str:
    """Return the GoogleSQL for a plain query of one table, which is what checks mostly are."""
    standard = re.sub(r"\[([\w:.-]+)]", r"`\1`", sql)
    words = tokenize(standard)
    has_other_functions = re.search(r"\w\s*\(", _SAME_IN_LEGACY.sub("", standard))
    tables = re.findall(r"\bFROM\s+\S+\s*(,?)", standard, re.I)
    if (
        "`" in sql
        or words.keys[:1] != ["SELECT"]
        or has_other_functions
        or any(tables)
        or len(tables) > 1
        or "JOIN" in words.keys
    ):
        raise Unsupported("legacy SQL, which a job has unless useLegacySql is false")
    return standard


def _literal(parameter: Resource) -> str:
    def field_of(name: str, kind: Resource) -> Field:
        if kind["type"] == "ARRAY":
            return field_of(name, kind["arrayType"]) | {"mode": "REPEATED"}
        members = [field_of(each["name"], each["type"]) for each in kind.get("structTypes", ())]
        return new_field(name, kind["type"], fields=members)

    def value_of(given: Resource) -> Any:
        if "structValues" in given:
            return {name: value_of(each) for name, each in given["structValues"].items()}
        return [*map(value_of, given["arrayValues"])] if "arrayValues" in given else given.get("value")

    [field] = schemas.normalized([field_of("parameter", parameter["parameterType"])])
    value = value_of(parameter["parameterValue"])
    return schemas.as_literal(value if field["type"] == "JSON" else schemas.parse_value(value, field), field)


def run_load(storage: Storage, project: str, job: Resource, content: bytes | None) -> Resource:
    """Load uploaded `content`, or else files in GCS, and return the statistics."""
    destination = locate(storage, job["destinationTable"], project)
    old = storage.find(destination._replace(name=destination.name.partition("$")[0]))
    fields = schemas.normalized((job.get("schema") or {}).get("fields") or ())
    # A schema is detected anew only where the table's own may give way to it.
    may_change = job.get("schemaUpdateOptions") or (
        job.get("writeDisposition") == "WRITE_TRUNCATE" and old and old.id == destination
    )
    declared = fields or (old.fields if old else [])
    partitioned = old if old and old.partitioning else Table(destination, job)
    condition = _partition_filter(partitioned, destination.name.partition("$")[2])
    contents = [content] if content is not None else files.fetch(storage, job, declared, destination, condition)
    detects = not fields and may_change and (job.get("autodetect") or job.get("sourceFormat") == "PARQUET")
    rows = files.read(storage, contents, job, [] if detects else declared)
    storage.write(destination, rows, job, "WRITE_APPEND")
    return {"outputRows": str(storage.count(rows.sql)), "inputFiles": str(len(contents)), "badRecords": "0"}


def run_copy(storage: Storage, project: str, job: Resource) -> Resource:
    """Copy tables or partitions, and return the statistics."""
    sources = [
        read_table(storage, locate(storage, each, project)) for each in job.get("sourceTables") or [job["sourceTable"]]
    ]
    destination, (first, scanned) = locate(storage, job["destinationTable"], project), sources[0]
    fields = first.fields if "$" in destination.name else [each for each in scanned.fields if each != ROW_NUMBER]
    rows = Relation(" UNION ALL BY NAME ".join(f"({each.sql})" for _, each in sources), fields)
    is_new = not storage.find(destination._replace(name=destination.name.partition("$")[0]))
    storage.write(destination, rows, (first.resource if is_new else {}) | job, "WRITE_EMPTY")
    return {"copiedRows": str(storage.count(rows.sql))}


def run_extract(storage: Storage, project: str, job: Resource) -> Resource:
    """Export a table to GCS, and return the statistics."""
    if "sourceTable" not in job:
        raise Unsupported("the export of a model")
    table, rows = read_table(storage, locate(storage, job["sourceTable"], project))
    return {"destinationUriFileCounts": files.export(storage, Relation(rows.sql, table.fields), job)}
