"""Hears what a task reaches for: hosts, temporary files, log files and SQL statements."""

import ipaddress
import logging
import re
import socket
import sqlite3
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dagqa.findings import Trace
from dagqa.sandbox.state.files import Files
from dagqa.worker.frames import project_trace
from dagqa.worker.host.execution import Unknown
from dagqa.worker.job import Job
from dagqa.worker.patching import Patch
from dagqa.worker.running.watching import Watch

_WRITING_SQL = re.compile(
    r"\s*(with\b.*?\b)?(insert|replace|update|delete|create|drop|alter)\b[^(']{0,200}", re.I | re.S
)
_MOST_STATEMENTS = 200


@dataclass(frozen=True)
class Obstacle:
    """What keeps a run from proving anything."""

    what: str
    """The rest of a sentence about the task: "tried to reach api.example.com"."""
    remedy: str = ""
    trace: Trace = ()


class Listener:
    def __init__(self, job: Job, files: Files) -> None:
        self._job = job
        self._files = files
        self.active = False
        self.watch: Watch | None = None
        self.obstacle: Obstacle | None = None
        self.last_address: Obstacle | None = None
        """The latest connection on loopback: a server of the sandbox's own, unless the kernel says that it failed."""
        self.used_sql = False
        self.posts: dict[tuple[str, str | None], Trace] = {}
        sys.addaudithook(self._hear)

    def block(self, what: str, remedy: str = "") -> Unknown:
        """Note an obstacle at the calling line, whatever the task does next. Raise the result to stop the task."""
        self.obstacle = self.obstacle or Obstacle(what, remedy, self._trace())
        return Unknown(what)

    def note_post(self, url: str, idempotency_key: str | None) -> None:
        self.posts.setdefault((url, idempotency_key), self._trace())

    def note_statement(self, sql: str, trace: Trace | None = None) -> None:
        if self.watch and len(self.watch.statements) < _MOST_STATEMENTS and (start := _WRITING_SQL.match(sql)):
            self.watch.statements[start[0].strip(), self._trace() if trace is None else trace] = None

    def patches(self) -> Iterator[Patch]:
        connect, open_log = sqlite3.connect, logging.FileHandler._open

        def connect_and_listen(*arguments: Any, **options: Any) -> sqlite3.Connection:
            connection: sqlite3.Connection = connect(*arguments, **options)
            if self.active:
                self.used_sql = True
                if self.watch:
                    connection.set_trace_callback(self.note_statement)
            return connection

        def open_and_mark(handler: logging.FileHandler) -> Any:
            self._files.mark_incidental(handler.baseFilename)
            return open_log(handler)

        yield sqlite3, "connect", connect_and_listen
        yield sqlite3.dbapi2, "connect", connect_and_listen
        yield logging.FileHandler, "_open", open_and_mark

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self.active or not event.startswith(("socket.", "tempfile.")):
            return
        if event.startswith("tempfile."):
            self._files.mark_incidental(str(arguments[0]))
        elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
            self._reaching(arguments[0], arguments[1] if len(arguments) > 1 else None)
        elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
            self._reaching(*arguments[1][:2])

    def _reaching(self, host: str | bytes | None, port: object) -> None:
        name = host.decode() if isinstance(host, bytes) else host or "localhost"
        what = f"tried to reach {name}:{port}" if port else f"tried to reach {name}"
        if is_local(name):
            self.last_address = Obstacle(what, trace=self._trace())
        elif self._job.confined:
            raise self.block(what)  # At once: a client library would retry for minutes.

    def _trace(self) -> Trace:
        return project_trace(self._job.project, sys._getframe())


def is_local(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host in ("localhost", socket.gethostname())
    return address.is_loopback or address.is_unspecified
