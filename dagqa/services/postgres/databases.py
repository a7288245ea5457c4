"""The databases that stand in for Connections, as state that can be compared and rolled back."""

import itertools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cached_property, partial
from typing import Any

from sqlalchemy import event, exc
from sqlalchemy.pool import Pool

from dagqa.errors import UsageError
from dagqa.facts.runs import Item, Obstacle
from dagqa.inputs import Database, SqlFailed
from dagqa.phrases import toml_key
from dagqa.records.tables import Rows, quoted
from dagqa.rerun.state import Statement, Version, Versions
from dagqa.services import Fields, Service, ServiceContext, seed_files, version_of
from dagqa.services.postgres import dbt, sqlstate
from dagqa.services.postgres.cluster import USER
from dagqa.services.postgres.server import HOST, Server, query

_TABLES = """
    SELECT format('%I.%I', nspname, relname), CASE nspname WHEN 'public' THEN '' ELSE nspname || '.' END || relname,
        ARRAY(
            SELECT attname::text FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
            WHERE attrelid = pg_class.oid AND (attidentity <> '' OR pg_get_expr(adbin, adrelid) LIKE 'nextval(%')
        )
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'm') AND relispopulated AND NOT relispartition
        AND nspname <> 'information_schema' AND nspname NOT LIKE 'pg\\_%'
    ORDER BY 1
"""
_BATCH = 4096
_SYNTAX_ERROR = "42601"


class Snapshot:
    """A copy of a database. Once nothing refers to it, its name joins `unused`, for the server's owner to drop."""

    def __init__(self, server: Server, name: str, unused: list[str]) -> None:
        self.name = name
        self._server = server
        self._unused = unused

    def __del__(self) -> None:
        self._unused.append(self.name)

    @property
    def version(self) -> Version:
        content = {
            shown: Rows("row", partial(self._rows, table), generated=tuple(numbered), digest=digest, is_table=True)
            for table, shown, numbered, digest in self._tables
        }
        return version_of(content)

    @cached_property
    def _tables(self) -> list[tuple[str, str, list[str], str]]:
        """The server sums up each table, which spares reading the rows of two equal ones."""
        with closing(self._server.connect(self.name)) as connection:
            summing = "SELECT count(*), sum(hashtextextended(to_json(t.*)::text, 0)) FROM {} t"
            return [
                (table, shown, numbered, repr(query(connection, summing.format(table))))
                for table, shown, numbered in query(connection, _TABLES)
            ]

    def _rows(self, table: str) -> Iterator[Any]:
        with closing(self._server.connect(self.name)) as connection:
            query(connection, f"BEGIN; DECLARE every CURSOR FOR SELECT to_json(t.*) FROM {table} t")
            while batch := query(connection, f"FETCH {_BATCH} FROM every"):
                yield from (row for (row,) in batch)


# Dropping a database costs as much as copying one, so it is put off.
_MOST_UNUSED_BYTES = 128 * 2**20
_ARE_LARGE = "SELECT sum(pg_database_size(name)) > %s FROM unnest(%s::name[]) name"
_KEPT_EXTRAS = ("cursor", "options")
_OF_THE_SERVER = (
    "conninfo",
    "host",
    "hostaddr",
    "port",
    "user",
    "password",
    "dbname",
    "options",
    "sslmode",
    "sslrootcert",
)
# The SQLSTATEs of a table, a schema, a function, and a role or type that does not exist.
_UNDEFINED = ("42P01", "3F000", "42883", "42704")

Capture = dict[str, Snapshot]
"""By database. One that is left out is as its seed made it."""


class Databases(Service):
    """The Postgres stand-in. The server starts, and a database is seeded, when a task first asks for it."""

    def __init__(self, context: ServiceContext) -> None:
        self._context = context
        self._settings = context.project.settings.postgres
        self._owner = os.getpid()
        self._lock = threading.RLock()
        self._server: Server | None = None
        self._failures: dict[str | None, str] = {}
        """By database, or None for the server's own."""
        self._admin: Any = None
        self._stands_for_another = False
        """It answers for a Connection of another type, whose SQL is another dialect."""
        self._seeded: Capture = {}
        self._current: Capture = {}
        """The databases that are known to equal a snapshot."""
        self._by_place: dict[tuple[str, ...], str] = {}
        self._unused: list[str] = []
        self._numbers = itertools.count()
        self._transactions = self._strategy = ""
        self._changes = self._disconnections = 0
        self._listeners = {"connect": self._mark_pooled, "checkout": self._refuse_stale}
        for name, listener in self._listeners.items():
            event.listen(Pool, name, listener)

    def connection(self, conn_id: str, own: Fields) -> Fields | None:
        self._stands_for_another |= not (own.get("conn_type") or "postgres").startswith("postgres")
        database = self._database_of(conn_id) if conn_id in self._settings else self._database_like(conn_id, own)
        server = self._serve(f"The Connection {conn_id}", database)
        extra = {name: value for name, value in own["extra"].items() if name in _KEPT_EXTRAS}
        address = {"host": HOST, "port": server.port, "login": USER, "password": server.password}
        return {"conn_type": "postgres", "schema": database, "extra": extra, **address}

    def intercept(self, client: str, original: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """Connect to the database of the same name here, whichever server is asked for."""
        if client.startswith("subprocess"):
            return original(*arguments, **options | self._for_dbt(options.get("env")))
        if client.startswith("psycopg2"):
            given = sys.modules["psycopg2"].extensions.parse_dsn(arguments[0])
        else:
            given = (
                sys.modules["psycopg"].conninfo.conninfo_to_dict(*arguments or [options.get("conninfo", "")]) | options
            )
        database = given.get("dbname") or given.get("user") or USER
        if (self._server and self._server.is_own(given)) or self._context.is_tests_own(given.get("host")):
            return original(*arguments, **options)
        server = self._serve(f"The database {database}", database)
        options = {name: value for name, value in options.items() if name not in _OF_THE_SERVER}
        return original(server.address_of(database, given.get("options")), *arguments[1:], **options)

    def lacked(self, error: BaseException) -> Obstacle | None:
        unseeded = [database for database in self._seeded if not self._seeds_of(database)]
        if sqlstate(error) not in _UNDEFINED or not unseeded:
            return None
        conn_id = next((each for each in self._settings if self._database_of(each) in unseeded), unseeded[-1])
        table = f"postgres.{toml_key(conn_id)}"
        return Obstacle(
            f"needs what Postgres was not seeded with: {str(error).splitlines()[0]}{_draft_for(error)}",
            f'Put the schema and a few rows in an SQL file, and name it as `seed = "..."` under [tool.dagqa.{table}].',
            setting=f'{table}.seed = "SCHEMA_AND_ROWS.sql"',
        )

    def database(self, item: Item) -> Database | None:
        names = (name for name in self._seeded if _item(name) == item)
        return next((Database("postgres", partial(self._execute, name)) for name in names), None)

    def _execute(self, database: str, sql: str) -> list[Any]:
        assert self._server
        with closing(self._server.connect(database)) as connection:
            try:
                query(connection, "SET session_replication_role = replica")  # Neither foreign keys nor triggers.
                return query(connection, sql)
            except connection.Error as error:
                raise SqlFailed(str(error)) from None

    def is_invalid_sql(self, error: BaseException) -> bool:
        return sqlstate(error) == _SYNTAX_ERROR and not self._stands_for_another

    def close(self) -> None:
        for name, listener in self._listeners.items():
            event.remove(Pool, name, listener)
        if self._admin:
            self._admin.close()
        if self._server:
            self._server.stop()

    def stamps(self) -> dict[Item, int]:
        """It reads no table, since the task may hold a lock on one."""
        with self._lock:
            self._notice_changes()
            return {_item(database): self._changes for database in self._seeded if self._changes}

    def events(self) -> list[Statement]:
        logged = self._server.take_statements() if self._server else []
        return [Statement(_item(database), "postgres", text) for database, text in logged]

    def capture(self) -> Capture:
        if self._seeded:
            with self._administering():
                for database in self._seeded.keys() - self._current.keys():
                    self._current[database] = self._snapshot(database)
        return dict(self._current)

    def restore(self, captured: Capture) -> None:
        if self._seeded:
            with self._administering():
                for database, seeded in self._seeded.items():
                    wanted = captured.get(database, seeded)
                    if self._current.get(database) is not wanted:
                        self._replace(database, wanted)

    def versions(self, captured: Capture) -> Versions:
        return {_item(database): snapshot.version for database, snapshot in captured.items()}

    def initial(self, item: Item) -> Version | None:
        return next((seeded.version for database, seeded in self._seeded.items() if _item(database) == item), None)

    def tables(self, captured: Capture) -> Iterator[tuple[tuple[str, str], Rows]]:
        for database, snapshot in captured.items():
            yield from (((database, part), rows) for part, rows in snapshot.version.read().items())

    def _database_of(self, conn_id: str) -> str:
        return self._settings[conn_id].database or conn_id

    def _for_dbt(self, given: Mapping[Any, Any] | None) -> dict[str, Any]:
        """Return options of `Popen`. dbt shares the database that the settings name, or that a task has used."""
        if not dbt.has_postgres_profile(self._context.project.root):
            return {}
        databases = sorted({*map(self._database_of, self._settings), *self._seeded}) or ["dbt"]
        server, *_ = [self._serve(f"The database {database}", database) for database in databases]
        served = {"host": HOST, "port": server.port, "user": USER, "password": server.password, "databases": databases}
        return {"env": dbt.environment(given, self._context.folder / "dbt", served)}

    def _database_like(self, conn_id: str, own: Fields) -> str:
        """Connections that the project declares for the same database share one."""
        return self._by_place.setdefault(_place(own), conn_id) if own.get("host") else conn_id

    def _seeds_of(self, database: str) -> list[str]:
        sharing = (each for conn_id, each in self._settings.items() if self._database_of(conn_id) == database)
        return [seed for each in sharing for seed in each.seeds]

    def _serve(self, subject: str, database: str) -> Server:
        with self._lock:
            if database not in self._seeded:
                with self._context.starting():
                    self._prepare(subject, database)
        assert self._server
        return self._server

    def _prepare(self, subject: str, database: str) -> None:
        """What failed once is not tried again."""
        if os.getpid() != self._owner:
            raise UsageError(f"{subject} was first asked for by a child process. Use it in the task beforehand.")
        if not (self._failures.keys() & {None, database}):
            try:
                self._start()
                self._seed(database)
                return
            except UsageError as failure:
                self._failures[database if self._admin else None] = str(failure)
        raise UsageError(f"{subject} is not served. {self._failures.get(None) or self._failures[database]}")

    def _start(self) -> None:
        if not self._server:
            self._server = Server(self._context)
            self._server.start()
            self._admin = self._server.connect("template1")
            self._do("ALTER DATABASE postgres RENAME TO dagqa_first")  # A Connection may want the name.
            is_recent = self._do("SELECT current_setting('server_version_num')::int >= 150000")[0][0]
            self._strategy = "STRATEGY file_copy" if is_recent else ""  # It opens a fifth of the files.

    def _seed(self, database: str) -> None:
        scripts = seed_files(self._context.project.root, self._seeds_of(database))
        assert self._server
        self._notice_changes()
        self._copy("template0", database)
        for script in scripts:
            if complaint := self._server.run_script(database, script):
                raise UsageError(f"Its seed failed: {complaint.removeprefix('psql:')}")
        self._disconnect([database])
        self._seeded[database] = self._current[database] = self._snapshot(database)
        self._transactions = self._ended_transactions()

    def _notice_changes(self) -> None:
        if self._seeded and (transactions := self._ended_transactions()) != self._transactions:
            self._transactions = transactions
            self._changes += 1
            self._current.clear()

    def _ended_transactions(self) -> str:
        """It differs once any transaction that wrote has ended."""
        return str(self._do("SELECT txid_current_snapshot()::text"))

    @contextmanager
    def _administering(self) -> Iterator[None]:
        self._disconnect(list(self._seeded))
        self._notice_changes()
        self.events()
        yield
        while self._unused and self._do(_ARE_LARGE, _MOST_UNUSED_BYTES, self._unused[:])[0][0]:
            self._disconnect([name := self._unused.pop()])
            self._do(f"DROP DATABASE {name}")
        self._transactions = self._ended_transactions()

    def _disconnect(self, databases: list[str]) -> None:
        """As the end of a task's process would. Postgres copies no database that is in use."""
        while self._do("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = ANY(%s)", databases):
            self._disconnections += 1
            time.sleep(0.001)

    def _snapshot(self, database: str) -> Snapshot:
        assert self._server
        self._copy(database, name := f"dagqa_{next(self._numbers)}")
        return Snapshot(self._server, name, self._unused)

    def _replace(self, database: str, snapshot: Snapshot) -> None:
        self._disconnect([snapshot.name])
        self._copy(snapshot.name, "dagqa_next")
        # A copy lacks what ALTER DATABASE has set, such as the search path.
        number = "(SELECT oid FROM pg_database WHERE datname = %s)"
        self._do(
            f"UPDATE pg_db_role_setting SET setdatabase = {number} WHERE setdatabase = {number}", "dagqa_next", database
        )
        old = f"dagqa_{next(self._numbers)}"
        self._do(f"ALTER DATABASE {quoted(database)} RENAME TO {old}")
        self._unused.append(old)
        self._do(f"ALTER DATABASE dagqa_next RENAME TO {quoted(database)}")
        self._current[database] = snapshot

    def _copy(self, source: str, target: str) -> None:
        self._do(f"CREATE DATABASE {quoted(target)} TEMPLATE {quoted(source)} {self._strategy}")

    def _do(self, sql: str, *parameters: object) -> list[Any]:
        return query(self._admin, sql, parameters or None)

    def _mark_pooled(self, connection: Any, record: Any) -> None:
        if type(connection).__module__.startswith("psycopg"):
            record.info["dagqa"] = (os.getpid(), self._disconnections)

    def _refuse_stale(self, connection: Any, record: Any, proxy: Any) -> None:
        """In Airflow each task has its own process, so an engine that tasks share never holds a dead connection."""
        if record.info.get("dagqa") not in (None, (os.getpid(), self._disconnections)):
            if record.info["dagqa"][0] != os.getpid():
                record.dbapi_connection = proxy.dbapi_connection = None  # Closing it would end the parent's.
            raise exc.DisconnectionError


def _item(database: str) -> Item:
    return Item(f"Postgres {database}", "database")


def _place(own: Fields) -> tuple[str, ...]:
    host, _, port = str(own["host"]).partition(":")
    return host, str(port or own.get("port") or 5432), own.get("schema") or ""


def _draft_for(error: BaseException) -> str:
    """Only psycopg2 keeps the statement with its error."""
    from dagqa.inputs.drafts import offer_draft

    sql = getattr(getattr(error, "cursor", None), "query", None) or b""
    return offer_draft(sql.decode(errors="replace"), "postgres", [*str(error).split('"'), ""][1])
