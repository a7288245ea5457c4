"""Serves BigQuery's REST API."""

import json
import logging
import time
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any

from dagqa.patching import patched
from dagqa.services.bigquery import files, jobs, schemas
from dagqa.services.bigquery.catalog import (
    DATASET,
    INVALID,
    JOB,
    SEED_DONE,
    SEED_FAILED,
    TABLE,
    UNDECLARED,
    Table,
    TableId,
    entry_of,
)
from dagqa.services.bigquery.queries import Session, read_external
from dagqa.services.bigquery.schemas import Field, by_name
from dagqa.services.bigquery.scripts import Script
from dagqa.services.bigquery.statements import drop_dataset, view_resource
from dagqa.services.bigquery.storage import Relation, Row, Storage
from dagqa.services.bigquery.syntax import Invalid
from dagqa.services.gcs.objects import Objects
from dagqa.services.gcs.rest import Api, ApiError, Request, Resource, Response, Unsupported, merged, page, serve
from dagqa.services.ledger import Entry, Ledger

_PROJECT = "/bigquery/v2/projects/{}"
_DATASET = _PROJECT + "/datasets/{}"
_TABLE = _DATASET + "/tables/{}"
_RESULTS = "_results"
"""The dataset of the anonymous tables that hold the results of queries."""
_PARTITIONS, _PARTITION_FIELDS = "$__PARTITIONS_SUMMARY__", [schemas.new_field("partition_id", "STRING")]
_INSERT_IDS, _REMEMBERED_SECONDS = "inserted:", 60


class Server(Api):
    """BigQuery's API. A dataset that a task uses without making it is taken to exist, as it must in production."""

    def __init__(self, folder: Path, project: str, seeds: dict[str, str], gcs: str | None) -> None:
        """`seeds` has the file of each seed, by the name that it is shown under. `gcs` is that stand-in's folder."""
        logging.getLogger("sqlglot").disabled = True
        ledger = Ledger(folder)
        self._storage = Storage(ledger, Objects(Ledger(Path(gcs))) if gcs else None)
        self._project, self._seeds, self._seed_failure = project, seeds, ""
        self._results: dict[str, tuple[list[Field], list[Row]]] = {}
        routes = {
            f"POST (?:/upload)?{_PROJECT}/jobs": self._insert_job,
            f"GET {_PROJECT}/jobs/{{}}": self._get_job,
            f"POST {_PROJECT}/jobs/{{}}/cancel": lambda *job: {"job": self._get_job(*job)},
            f"POST {_PROJECT}/queries": self._query,
            f"GET {_PROJECT}/queries/{{}}": self._query_results,
            f"GET {_PROJECT}/datasets": self._list_datasets,
            f"POST {_PROJECT}/datasets": self._insert_dataset,
            f"(?:GET|PATCH|PUT) {_DATASET}": self._dataset,
            f"DELETE {_DATASET}": self._delete_dataset,
            f"GET {_DATASET}/tables": self._list_tables,
            f"POST {_DATASET}/tables": self._insert_table,
            f"GET {_TABLE}": self._get_table,
            f"(?:PATCH|PUT) {_TABLE}": self._patch_table,
            f"DELETE {_TABLE}": self._delete_table,
            f"GET {_TABLE}/data": self._list_rows,
            f"POST {_TABLE}/insertAll": self._insert_rows,
            "POST /dagqa/input": self._make_input,
        }
        super().__init__(ledger, routes)  # type: ignore[arg-type]

    def answer(self, request: Request) -> Response:
        while self._seeds:
            name = next(iter(self._seeds))
            try:
                self._seed(Path(self._seeds.pop(name)).read_text(encoding="utf-8-sig"))
                self._ledger.write({} if self._seeds else {SEED_DONE: Entry()})
            except Exception as error:
                self._seeds, self._seed_failure = {}, f"{name} failed: {error}"
        if self._seed_failure:
            self._ledger.note(self._seed_failure, SEED_FAILED)
        try:
            return super().answer(request)
        finally:
            self._storage.forget_results()

    def failure(self, error: Exception) -> ApiError:
        if isinstance(error, Invalid):
            self._ledger.note(str(error), INVALID)
        return super().failure(error)

    def _seed(self, sql: str) -> None:
        with patched([(self._storage, "seeding", True), (self._storage, "quiet", True)]):
            Script(Session(self._storage, self._project)).run(sql)

    def _make_input(self, request: Request) -> Resource:
        """Run SQL for the owner, or write its rows to the file that a load missed. Its errors are no obstacle."""
        asked = request.json()
        try:
            with patched([(self._storage, "quiet", True)]):
                found = Script(Session(self._storage, self._project)).run(asked["sql"]).result
            if found and "load" in asked:
                files.write_for_load(self._storage, found, asked["load"])
        except Exception as error:
            return {"error": str(error)}
        rows = self._storage.rows(found) if found else []
        return {"rows": [[None if value is None else schemas.as_text(value) for value in row.values()] for row in rows]}

    def _insert_job(self, request: Request, project: str) -> Resource | Response:
        if request.path.startswith("/upload"):
            return self.upload(request, lambda job, content: self._run_job(project, job, content))
        return self._run_job(project, request.json())

    def _run_job(self, project: str, asked: Resource, content: bytes | None = None) -> Resource:
        given = {key: value for key, value in (asked.get("jobReference") or {}).items() if value}
        reference = {"jobId": f"job_{uuid.uuid4().hex}", "location": "US"} | given | {"projectId": project}
        name, configuration = f"{project}:{reference['jobId']}", asked["configuration"]
        if self._storage.resource(JOB, name):
            raise ApiError(f"Already Exists: Job {name}", 409, "duplicate")
        times = dict.fromkeys(("creationTime", "startTime", "endTime"), str(time.time_ns() // 10**6))
        job: Resource = {
            "kind": "bigquery#job",
            "id": name,
            "etag": name,
            "jobReference": reference,
            "configuration": configuration,
        }
        job |= {"status": {"state": "DONE"}, "statistics": times}
        try:
            with patched((self._storage, flag, bool(configuration.get("dryRun"))) for flag in ("dry_run", "quiet")):
                job["statistics"] |= self._work(project, configuration, content)
        except Exception as error:
            failure = self.failure(error)
            if configuration.get("dryRun"):
                raise failure from None
            job["status"] |= {"errorResult": failure.detail, "errors": [failure.detail]}
        self._storage.put(JOB, name, entry_of(job))
        return job

    def _work(self, project: str, configuration: Resource, content: bytes | None) -> Resource:
        """Run a job, and return its statistics."""
        kind = next(filter(configuration.get, ("query", "load", "copy", "extract")))
        job, configuration["jobType"] = configuration[kind], kind.upper()
        if kind == "load":
            return {kind: jobs.run_load(self._storage, project, job, content)}
        if kind != "query":
            return {kind: (jobs.run_copy if kind == "copy" else jobs.run_extract)(self._storage, project, job)}
        outcome = jobs.run_query(self._storage, project, job)
        statistics: Resource = {"statementType": outcome.statement_type, "cacheHit": False}
        statistics |= dict.fromkeys(("totalBytesProcessed", "totalBytesBilled", "totalSlotMs"), "0")
        if outcome.counts:
            statistics["numDmlAffectedRows"] = str(sum(outcome.counts.values()))
            statistics["dmlStats"] = {f"{kind}RowCount": str(count) for kind, count in outcome.counts.items()}
        if outcome.result:
            self._results[key := f"anon{len(self._results)}"] = (
                outcome.result.fields,
                self._storage.rows(outcome.result),
            )
            statistics |= {"schema": {"fields": outcome.result.fields}, "results": key}
            job.setdefault("destinationTable", TableId(project, _RESULTS, key).reference)
        return {"query": statistics, "totalBytesProcessed": "0"}

    def _get_job(self, request: Request, project: str, job_id: str) -> Resource:
        if not (job := self._storage.resource(JOB, f"{project}:{job_id}")):
            raise ApiError(f"Not found: Job {project}:{job_id}", 404, "notFound")
        return job

    def _query(self, request: Request, project: str) -> Resource:
        asked = request.json()
        job = self._run_job(project, {"configuration": {"query": asked, "dryRun": asked.get("dryRun")}})
        in_microseconds = json.dumps(asked.get("formatOptions", {}).get("useInt64Timestamp"))
        request.query |= {
            "formatOptions.useInt64Timestamp": in_microseconds,
            **({"maxResults": asked["maxResults"]} if "maxResults" in asked else {}),
        }
        return self._query_results(request, project, job["jobReference"]["jobId"])

    def _query_results(self, request: Request, project: str, job_id: str) -> Resource:
        job = self._get_job(request, project, job_id)
        if error := job["status"].get("errorResult"):
            raise ApiError(
                error["message"], {"notFound": 404, "duplicate": 409}.get(error["reason"], 400), error["reason"]
            )
        statistics = job["statistics"]["query"]
        answer = {"jobReference": job["jobReference"], "jobComplete": True, **statistics}
        if "results" not in statistics:
            return answer
        return answer | _rows_page(request, *self._results[statistics["results"]])

    def _list_datasets(self, request: Request, project: str) -> Resource:
        names = {
            *self._storage.entries(DATASET),
            *(name.rpartition(".")[0] for name in self._storage.entries(TABLE)),
        }
        own = sorted(name.rpartition(".")[2] for name in names if name.rpartition(".")[0] == project)
        return {"datasets": [self._dataset(request, project, name) for name in own]}

    def _insert_dataset(self, request: Request, project: str) -> Resource:
        dataset = request.json()["datasetReference"]["datasetId"]
        name = str(self._storage.locate(project, dataset, ""))[:-1]
        if self._storage.resource(DATASET, name) is not None:
            raise ApiError(f"Already Exists: Dataset {project}:{dataset}", 409, "duplicate")
        self._storage.put(DATASET, name, entry_of(request.json()))
        return self._dataset(request, project, dataset)

    def _dataset(self, request: Request, project: str, dataset: str) -> Resource:
        name = str(self._storage.locate(project, dataset, ""))[:-1]
        if self._storage.was_removed(DATASET, name):
            raise ApiError(f"Not found: Dataset {project}:{dataset}", 404, "notFound")
        resource = merged(self._storage.resource(DATASET, name) or {}, request.json())
        if request.method != "GET":
            self._storage.put(DATASET, name, entry_of(resource))
        own = {"id": f"{project}:{dataset}", "datasetReference": {"projectId": project, "datasetId": dataset}}
        return {"kind": "bigquery#dataset", "location": "US", "etag": name, "access": []} | resource | own

    def _delete_dataset(self, request: Request, project: str, dataset: str) -> None:
        with_tables = request.query.get("deleteContents", "").lower() == "true"
        drop_dataset(self._storage, *self._storage.locate(project, dataset, "")[:2], with_tables=with_tables)

    def _list_tables(self, request: Request, project: str, dataset: str) -> Resource:
        self._dataset(request, project, dataset)
        tables, token = page(self._storage.tables(*self._storage.locate(project, dataset, "")[:2]), request)
        return {
            "tables": [_described(table, project) for table in tables],
            **({"nextPageToken": token} if token else {}),
        }

    def _insert_table(self, request: Request, project: str, dataset: str) -> Resource:
        resource = merged({}, request.json())
        table_id = self._storage.locate(project, dataset, resource["tableReference"]["tableId"])
        if self._storage.find(table_id):
            raise ApiError(f"Already Exists: Table {project}:{dataset}.{table_id.name}", 409, "duplicate")
        return _described(self._define(Table(table_id, {}), resource), project)

    def _patch_table(self, request: Request, project: str, dataset: str, name: str) -> Resource:
        old = self._storage.get(self._storage.locate(project, dataset, name))
        return _described(self._define(old, merged(old.resource, request.json())), project)

    def _define(self, old: Table, resource: Resource) -> Table:
        view, external = (
            resource.get("view") or resource.get("materializedView"),
            resource.get("externalDataConfiguration"),
        )
        fields = schemas.normalized((resource.get("schema") or (external or {}).get("schema") or {}).get("fields", ()))
        if view and not view.get("useLegacySql", "view" in resource):
            defined = view_resource(Session(self._storage, old.id.project), view["query"])
            return self._storage.save(
                Table(old.id, resource | defined | {"view": view | {"useLegacySql": False}}), "replace"
            )
        if view:
            return self._storage.save(
                Table(old.id, resource | {"type": "VIEW", "view": view | {"useLegacySql": True}}), "replace"
            )
        if external:
            fields = fields or read_external(self._storage, external, [], old.id).fields
            return self._storage.save(
                Table(old.id, resource | {"type": "EXTERNAL", "schema": {"fields": fields}}), "replace"
            )
        for name, field in by_name(old.fields).items():
            if by_name(fields).get(name, {}).get("type") != field["type"]:
                raise ApiError(
                    f"Provided Schema does not match Table {old.id}. Field {field['name']} is missing or changed"
                )
        table = Table(old.id, resource | {"schema": {"fields": fields}, "numRows": "0"})
        return self._storage.save(
            self._storage.filled(table, [self._storage.scan(old)] if old.file else []) if fields else table
        )

    def _get_table(self, request: Request, project: str, dataset: str, name: str) -> Resource:
        if dataset == _RESULTS:
            fields, rows = self._results[name]
            return _described(
                Table(TableId(project, dataset, name), {"schema": {"fields": fields}, "numRows": str(len(rows))}),
                project,
            )
        base, _, partition = name.partition("$")
        table = self._storage.get(self._storage.locate(project, dataset, base))
        if name.endswith(_PARTITIONS):
            return _described(Table(table.id._replace(name=name), {"schema": {"fields": _PARTITION_FIELDS}}), project)
        counted = {"numRows": str(self._storage.count(self._storage.scan(table, partition).sql))} if partition else {}
        return _described(replace(table, id=table.id._replace(name=name)), project) | counted

    def _delete_table(self, request: Request, project: str, dataset: str, name: str) -> None:
        table = self._storage.get(self._storage.locate(project, dataset, name.partition("$")[0]))
        if "$" in name:
            nothing = Relation(f"FROM ({self._storage.scan(table).sql}) LIMIT 0", table.fields)
            self._storage.write(table.id._replace(name=name), nothing, {}, "WRITE_TRUNCATE")
        else:
            self._storage.drop(table.id)

    def _list_rows(self, request: Request, project: str, dataset: str, name: str) -> Resource:
        if dataset == _RESULTS:
            fields, rows = self._results[name]
        elif name.endswith(_PARTITIONS):
            table = self._storage.get(self._storage.locate(project, dataset, name.removesuffix(_PARTITIONS)))
            fields, rows = _PARTITION_FIELDS, [{"partition_id": each} for each, _ in self._storage.partitions(table)]
        else:
            table, scanned = jobs.read_table(self._storage, self._storage.locate(project, dataset, name))
            fields, rows = table.fields, self._storage.rows(scanned)
        selected = [*filter(None, request.query.get("selectedFields", "").lower().split(","))]
        if unknown := set(selected) - by_name(fields).keys():
            raise Unsupported(f"the selection of the field {min(unknown)}")
        return _rows_page(request, [each for each in fields if not selected or each["name"].lower() in selected], rows)

    def _insert_rows(self, request: Request, project: str, dataset: str, name: str) -> Resource:
        asked, table_id = request.json(), self._storage.locate(project, dataset, name)
        table = self._storage.get(table_id._replace(name=name.partition("$")[0]), UNDECLARED)
        if not asked.get("rows"):
            raise ApiError("No rows present in the request.")
        if asked.get("templateSuffix"):
            table_id = table_id._replace(name=name + asked["templateSuffix"])
        now, seen = time.time(), self._storage.resource(_INSERT_IDS, table_id) or {}
        seen = {key: moment for key, moment in seen.items() if 0 <= now - moment < _REMEMBERED_SECONDS}
        rows, errors = [], []
        for index, row in enumerate(asked["rows"]):
            try:
                if row.get("insertId") not in seen:
                    rows.append(
                        schemas.parse_record(
                            _with_json(row["json"], table),
                            table.fields,
                            ignore_unknown=bool(asked.get("ignoreUnknownValues")),
                        )
                    )
                    seen |= {row["insertId"]: now} if row.get("insertId") else {}
            except ValueError as problem:
                errors.append({"index": index, "errors": [{"reason": "invalid", "message": str(problem)}]})
        self._storage.note(table.id, "append")
        if not errors or asked.get("skipInvalidRows"):
            self._storage.write(table_id, self._storage.relation_of(rows, table.fields), {}, "WRITE_APPEND")
            self._storage.put(_INSERT_IDS, table_id, entry_of(seen))
        return {"insertErrors": errors} if errors else {}


def _with_json(row: Row, table: Table) -> Row:
    """A streamed row has the value of a JSON column as text."""
    columns = {field["name"] for field in table.fields if field["type"] == "JSON"}
    return {
        key: json.loads(value) if key in columns and isinstance(value, str) else value for key, value in row.items()
    }


def _described(table: Table, project: str) -> Resource:
    own = {
        "id": f"{project}:{table.id.dataset}.{table.id.name}",
        "tableReference": table.id._replace(project=project).reference,
    }
    return {"kind": "bigquery#table", "location": "US", "etag": Path(table.file).stem or "0"} | table.resource | own


def _rows_page(request: Request, fields: list[Field], rows: list[Row]) -> Resource:
    shown, token = page(rows, request)
    exact = request.query.get("formatOptions.useInt64Timestamp", "").lower() == "true"
    cells = [
        schemas.as_cell(row, schemas.new_field("", "RECORD", fields=fields), in_microseconds=exact) for row in shown
    ]
    answer = {"totalRows": str(len(rows)), "rows": cells, "pageToken": token}
    return {key: value for key, value in answer.items() if value}


def main(listener: int, folder: str, **options: Any) -> None:
    serve(listener, Server(Path(folder), **options))
