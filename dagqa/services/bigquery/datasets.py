"""The tables of the BigQuery stand-in, as state that can be compared and rolled back."""

import hashlib
import json
import os
import re
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, MutableMapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any, get_args
from zipfile import ZipFile

from dagqa.config.settings import BigQuery
from dagqa.facts.runs import AccessKind, Item, Obstacle, table_name
from dagqa.inputs import Database, MissingFile, SqlFailed
from dagqa.records.tables import Rows
from dagqa.rerun.state import Event, Statement, Version, Versions
from dagqa.services import Fields, Service, ServiceContext, seed_files, table_in, version_of
from dagqa.services.bigquery import REQUIREMENTS, catalog
from dagqa.services.bigquery.catalog import SEEDED, TABLE, Table, TableId, visible
from dagqa.services.gcs.buckets import GcsBuckets, anonymous_connection, cannot_handle, default_project
from dagqa.services.hosting import PythonServer, bypass_proxies, unmet
from dagqa.services.ledger import MISSING, UNSUPPORTED, Entry, Ledger

_NAME = "BigQuery "
_INDEX = "index.json"

Capture = dict[str, Entry]
"""What tasks did. The seed is left out, since the server runs it only when a first client comes."""


class Datasets(Service):
    """The BigQuery stand-in. Each project is a database, whose tables are named `dataset.table`."""

    def __init__(self, context: ServiceContext) -> None:
        self._context = context
        self._settings = context.project.settings.bigquery or BigQuery()
        root = context.project.root
        seeds = {os.path.relpath(file, root): str(file) for file in seed_files(root, self._settings.seeds)}
        gcs = context.open_other("gcs")
        self._gcs = gcs if isinstance(gcs, GcsBuckets) else None
        folder = context.folder / "bigquery"
        folder.mkdir(exist_ok=True)
        self._ledger = Ledger(folder)
        self._events: list[Event] = []
        self._wanted: dict[str, str] = {}
        self._notes: dict[str, list[str]] = defaultdict(list)
        """Of the current try, by kind."""
        self._last_try: dict[str, list[str]] = self._notes
        self._seed_archive = _archive_name(seeds, default_project(context))
        seeds = {} if self._unpack_seed() else seeds
        options = {"project": default_project(context), "seeds": seeds, "gcs": self._gcs and str(self._gcs.folder)}
        self._server = PythonServer(context, f"{__package__}.server", folder, **options)
        self.url = self._server.url

    def close(self) -> None:
        self._server.close()
        self._share_seed()

    def _unpack_seed(self) -> bool:
        """Take what the seed made in another sandbox, and say whether there was that."""
        try:
            with self._context.open_shared(self._seed_archive, "rb") as packed, ZipFile(packed) as archive:
                archive.extractall(folder := self._ledger.folder)
        except OSError:
            return False
        entries = json.loads((folder / _INDEX).read_text())
        self._ledger.write({name: Entry(file and str(folder / file), *rest) for name, (file, *rest) in entries.items()})
        return True

    def _share_seed(self) -> None:
        """Pack what the seed made for the sandboxes to come, unless another has."""
        seeded, name = self._seeded(), self._seed_archive
        if name and catalog.SEED_DONE in seeded and name not in os.listdir(self._context.shared):
            files = {Path(entry.file) for entry in seeded.values() if entry.file}
            index = {key: entry._replace(file=Path(entry.file).name) for key, entry in seeded.items()}
            with self._context.open_shared(part := uuid.uuid4().hex, "wb") as packed, ZipFile(packed, "w") as archive:
                archive.writestr(_INDEX, json.dumps(index))
                for file in (file.with_suffix(suffix) for file in files for suffix in (".jsonl", ".parquet")):
                    archive.writestr(file.name, file.read_bytes())
            os.rename(part, name, src_dir_fd=self._context.shared, dst_dir_fd=self._context.shared)

    def connection(self, conn_id: str, own: Fields) -> Fields | None:
        return anonymous_connection(self._context, conn_id, own)

    def redirect(self, environment: MutableMapping[str, str]) -> None:
        environment.update(BIGQUERY_EMULATOR_HOST=self.url, **bypass_proxies())

    def intercept(self, client: str, original: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """Point the clients that do not heed the environment at the server, and keep them from the Storage API."""
        if client.endswith("bqstorage_client"):
            return None
        if client.endswith("init_api_root"):
            return True, f"{self.url}/bigquery/v2"
        if client.endswith("build_from_document"):
            document = json.loads(arguments[0]) if isinstance(arguments[0], str | bytes) else arguments[0]
            own = {"rootUrl": f"{self.url}/"} if document.get("name") == "bigquery" else {}
            return original(document | own, *arguments[1:], **options)
        if self._unmet:
            raise self._context.block(
                f"needs the BigQuery stand-in, which needs {' and '.join(self._unmet)}",
                "Run `dagqa install-servers`, which leaves Airflow's own packages as they are.",
            )
        return original(*arguments, **options)

    @cached_property
    def _unmet(self) -> list[str]:
        return unmet(REQUIREMENTS)

    def take_obstacle(self, *, failed: bool) -> Obstacle | None:
        self._take_notes()
        notes = self._last_try = self._notes
        self._notes = defaultdict(list)
        if failures := notes[catalog.SEED_FAILED]:
            return Obstacle(f"needs BigQuery, whose seed {failures[0]}", "Mend the seed.")
        if obstacle := cannot_handle("BigQuery", self._server, notes[UNSUPPORTED]):
            return obstacle
        if notes[catalog.INVALID] and not failed:
            return Obstacle(f"went on after BigQuery refused its SQL ({notes[catalog.INVALID][0]})", "Mend the SQL.")
        return self._undeclared(notes[catalog.UNDECLARED])

    def lacked(self, error: BaseException) -> Obstacle | None:
        return self._undeclared(self._last_try[MISSING]) if getattr(error, "code", None) == 404 else None

    def is_invalid_sql(self, error: BaseException) -> bool:
        self._take_notes()
        refusals = (*self._notes[catalog.INVALID], *self._last_try[catalog.INVALID])
        return any(refusal in str(error) or repr(refusal) in str(error) for refusal in refusals)

    def database(self, item: Item) -> Database | None:
        return Database("bigquery", self._execute) if item == _item("") else None

    def take_wanted(self) -> Iterator[tuple[Database, MissingFile | str]]:
        self._take_notes()
        wanted, self._wanted = self._wanted, {}
        database = Database("bigquery", self._execute)
        for subject, kind in wanted.items():
            if kind == catalog.LOAD and (load := json.loads(subject))["columns"]:
                query = Statement(_item(""), "bigquery", f"SELECT * FROM {load['table']}{load['where']}")
                write = partial(self._execute, load=load)
                yield database, MissingFile(load["uri"], load["table"], load["columns"], query, write)
            elif kind == catalog.UNDECLARED and not self._unmet:
                from dagqa.services.bigquery.declarations import find_declaration

                if TABLE + subject not in self._ledger.entries and (
                    sql := find_declaration(self._context.project.root, TableId.parse(subject))
                ):
                    yield database, sql

    def _execute(self, sql: str, **more: object) -> Any:
        answer = self._server.ask("input", sql=sql, **more)
        if "error" in answer:
            raise SqlFailed(answer["error"])
        return answer["rows"]

    def _undeclared(self, names: list[str]) -> Obstacle | None:
        """A table that the task went on to make was only looked for."""
        if not (name := next((name for name in names if TABLE + name not in self._ledger.entries), None)):
            return None
        from dagqa.inputs.drafts import offer_draft

        draft = offer_draft(";\n".join(self._last_try[catalog.FAILED_SQL][:1]), "bigquery", name)
        seeds = ", ".join(self._settings.seeds)
        return Obstacle(
            f"needs the table {name}, which is declared nowhere{draft}",
            f"Declare it in {seeds or 'a SQL file, and name that as `seed` under [tool.dagqa.bigquery]'}.",
            setting="" if seeds else 'bigquery.seed = "SCHEMA.sql"',
        )

    def stamps(self) -> dict[Item, tuple[tuple[str, Entry], ...]]:
        by_project = defaultdict(list)
        for name, entry in self.capture().items():
            if name.startswith(TABLE):
                by_project[TableId.parse(name.removeprefix(TABLE)).project].append((name, entry))
        return {_item(project): tuple(entries) for project, entries in by_project.items()}

    def events(self) -> list[Event]:
        self._take_notes()
        events, self._events = self._events, []
        return events

    def capture(self) -> Capture:
        return {name: entry for name, entry in self._ledger.capture().items() if not name.startswith(SEEDED)}

    def restore(self, captured: Capture) -> None:
        self._take_notes()
        self._notes.clear()
        self._ledger.restore(self._seeded() | captured)

    def versions(self, captured: Capture) -> Versions:
        by_project: dict[str, dict[str, Entry]] = defaultdict(dict)
        for name, entry in visible(self._seeded() | captured, TABLE).items():
            by_project[TableId.parse(name).project][name] = entry
        return {_item(project): _version(tables) for project, tables in by_project.items()}

    def initial(self, item: Item) -> Version | None:
        return _version({}) if item.kind == "database" and item.name.startswith(_NAME) else None

    def tables(self, captured: Capture) -> Iterator[tuple[tuple[str, str], Rows]]:
        for name, entry in visible(self._seeded() | captured, TABLE).items():
            project, dataset, table = TableId.parse(name)
            if entry.file:
                yield (project, f"{dataset}.{table}"), _rows(name, entry)

    def _seeded(self) -> Capture:
        return {name: entry for name, entry in self._ledger.capture().items() if name.startswith(SEEDED)}

    def _take_notes(self) -> None:
        for subject, kind in self._ledger.take_notes():
            if kind in get_args(AccessKind):
                project, dataset, name = TableId.parse(subject)
                self._events.append((kind, _item(project, f"{dataset}.{name}")))  # type: ignore[arg-type]
            elif kind == catalog.QUERY:
                self._events.append(Statement(_item(""), "bigquery", subject, is_accounted=True))
            else:
                self._notes[kind].append(subject)
                self._wanted |= {subject: kind} if kind in (catalog.LOAD, catalog.UNDECLARED) else {}


def _archive_name(seeds: dict[str, str], project: str) -> str:
    """Return the name under which sandboxes share what seeds make. It is empty if they may read the clock."""
    texts = [Path(file).read_bytes() for file in seeds.values()]
    is_fixed = texts and not any(re.search(rb"(?i)CURRENT_|_PARTITION(DATE|TIME)", text) for text in texts)
    return f"bigquery-{hashlib.sha256(repr((project, texts)).encode()).hexdigest()}.zip" if is_fixed else ""


def _item(project: str, table: str = "") -> Item:
    return Item(_NAME + project, "database", table_name(table))


def _version(tables: dict[str, Entry]) -> Version:
    return version_of({".".join(TableId.parse(name)[1:]): _rows(name, entry) for name, entry in tables.items()})


def _rows(name: str, entry: Entry) -> Rows:
    """A view or an external table has one row, its definition."""
    if entry.file:
        return table_in(Path(entry.file))
    resource = Table.of(name, entry).resource
    definition = [resource[key] for key in ("view", "externalDataConfiguration") if key in resource]
    return Rows("row", lambda: definition, digest=repr(definition), is_table=True)
