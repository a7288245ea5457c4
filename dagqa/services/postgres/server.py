"""Starts and stops one server, on loopback, with a password that only its sandbox knows."""

import importlib
import importlib.util
import os
import re
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from dagqa.errors import UsageError
from dagqa.services import ServiceContext, start_server, stop_server, with_only
from dagqa.services.postgres.cluster import INSTALL, USER, Cluster, complaint_of, find_programs

HOST = "127.0.0.1"

_SETTINGS = {
    "listen_addresses": HOST,
    "unix_socket_directories": "",
    "dynamic_shared_memory_type": "mmap",
    "shared_buffers": "32MB",
    "timezone": "UTC",
    "log_statement": "all",
    "log_line_prefix": "%d|",
    "log_min_error_statement": "panic",
    "wal_level": "minimal",
    "max_wal_senders": "0",
    "max_wal_size": "64MB",
    **dict.fromkeys(("fsync", "full_page_writes", "autovacuum", "jit"), "off"),
}
_STATEMENT = re.compile(r"^([^|\n]*)\|LOG:  (?:statement|execute \S+): (.*(?:\n\t.*)*)", re.MULTILINE)
_QUIET = "-c log_statement=none -c statement_timeout=0 -c idle_in_transaction_session_timeout=0"
_MOST_LOG_READ = 2**18
_PORT_TRIES = 5
_CLOCK_TOLERANCE = 30


class Server:
    """One `postgres` process, and the ways to reach it."""

    def __init__(self, context: ServiceContext) -> None:
        programs = find_programs()
        if programs is None:
            raise UsageError(f"Its stand-in needs `initdb`, which is not on this machine. {INSTALL}")
        driver = next(filter(importlib.util.find_spec, ("psycopg2", "psycopg")), None)
        if driver is None:
            raise UsageError("Its stand-in needs a driver. Install apache-airflow-providers-postgres.")
        self._context, self._programs, self._driver = context, programs, importlib.import_module(driver)
        self._cluster = Cluster(context, programs)
        self._log = os.open(self._cluster.folder / "log", os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        self._process: subprocess.Popen[bytes] | None = None
        self.port, self.password = 0, ""

    def start(self) -> None:
        self.password = self._cluster.make()
        clock = self._context.clock
        environment = clock.follower_environment(self._cluster.folder, self._cluster.home) if clock else {}
        self._cluster.hand_over()
        # Another program may take the port between its choice and its use.
        if not any(self._try_to_start(environment) for _ in range(_PORT_TRIES)):
            raise UsageError(f"Its stand-in did not start: {self._take_log().strip().splitlines()[-2:]}")
        if clock and clock.reaches_everything and not self._keeps_our_time():
            raise UsageError("The clock of its stand-in could not be moved, as `now()` would need.")

    def stop(self) -> None:
        if self._process:
            stop_server(self._process)
        os.close(self._log)
        self._cluster.close()

    def connect(self, database: str) -> Any:
        place = {"host": HOST, "hostaddr": HOST, "port": self.port, "sslmode": "disable", "gssencmode": "disable"}
        connection = self._driver.connect(dbname=database, user=USER, password=self.password, options=_QUIET, **place)
        connection.autocommit = True
        return connection

    def is_own(self, parameters: Mapping[str, Any]) -> bool:
        """Whether these are the parameters of a connection that `connect` makes."""
        return parameters.get("options") == _QUIET

    def address_of(self, database: str, options: str | None) -> str:
        """Return the URI by which a task's client reaches a database."""
        query = f"hostaddr={HOST}&sslmode=disable&gssencmode=disable&options={quote(options or '', safe='')}"
        return f"postgresql://{USER}:{self.password}@{HOST}:{self.port}/{quote(database, safe='')}?{query}"

    def run_script(self, database: str, script: Path) -> str | None:
        """What psql complained of, if it failed. Only psql reads all that pg_dump writes."""
        environment = {"PGHOST": HOST, "PGPORT": str(self.port), "PGUSER": USER, "PGPASSWORD": self.password}
        environment |= {"PGDATABASE": database, "PGCLIENTENCODING": "UTF8", "PGOPTIONS": "-c log_statement=none"}
        name = os.path.relpath(script, self._context.project.root)
        command = [str(self._programs / "psql"), "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", f"--file={name}"]
        return complaint_of(with_only(environment, command), cwd=self._context.project.root)

    def take_statements(self) -> list[tuple[str, str]]:
        """Return the SQL that clients have sent since the last call, each with its database."""
        return _STATEMENT.findall(self._take_log())

    def _try_to_start(self, environment: dict[str, str]) -> bool:
        with socket.create_server((HOST, 0)) as probe:
            self.port = probe.getsockname()[1]
        settings = [f"--{name}={value}" for name, value in {**_SETTINGS, "port": self.port}.items()]
        command = [str(self._programs / "postgres"), "-D", f"{self._cluster.home}/data", *settings]
        options = {"stdout": self._log, "stderr": self._log, "cwd": "/", **self._cluster.as_owner}
        self._process = start_server(command, {"LC_ALL": "C", **environment}, "QUIT", **options)
        # Not by connecting: a sandbox counts each connection that fails against the task.
        while self._process.poll() is None:
            with suppress(FileNotFoundError):
                if "\nready" in (self._cluster.folder / "data" / "postmaster.pid").read_text():
                    return True
            time.sleep(0.002)
        stop_server(self._process)
        return False

    def _keeps_our_time(self) -> bool:
        connection = self.connect("postgres")
        before = time.time()
        [(now,)] = query(connection, "SELECT extract(epoch FROM now())")
        connection.close()
        return before - _CLOCK_TOLERANCE < float(now) < time.time() + _CLOCK_TOLERANCE

    def _take_log(self) -> str:
        if text := os.pread(self._log, _MOST_LOG_READ, 0):
            os.ftruncate(self._log, 0)
        return text.decode(errors="replace")


def query(connection: Any, sql: str, parameters: Sequence[object] | None = None) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return list(cursor.fetchall()) if cursor.description else []
