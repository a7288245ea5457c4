"""Hears what checked code does: the hosts that it reaches for, its temporary files and logs, its SQL and its POSTs."""

import logging
import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dagqa.findings import Trace
from dagqa.project import Project
from dagqa.sandbox.state.files import Files
from dagqa.worker.frames import project_trace
from dagqa.worker.patching import Patch
from dagqa.worker.running.obstacles import SandboxObstacles
from dagqa.worker.running.watching import Watch

Posts = dict[tuple[str, str | None], Trace]
"""By address and idempotency key."""


class Listener:
    def __init__(self, project: Project, files: Files, obstacles: SandboxObstacles) -> None:
        self.used_sqlite = False
        self._project = project
        self._files = files
        self._obstacles = obstacles
        self._active = False
        self._watch: Watch | None = None
        self._posts: Posts = {}
        sys.addaudithook(self._hear)

    @contextmanager
    def listening(self, watch: Watch | None = None) -> Iterator[None]:
        """Outside this, it is dagqa's own code that runs."""
        self._active, self._watch = True, watch
        try:
            yield
        finally:
            self._active, self._watch = False, None

    def note_post(self, url: str, idempotency_key: str | None) -> None:
        self._posts.setdefault((url, idempotency_key), project_trace(self._project, sys._getframe()))

    def take_posts(self) -> Posts:
        posts, self._posts = self._posts, {}
        return posts

    def patches(self) -> Iterator[Patch]:
        connect, open_log = sqlite3.connect, logging.FileHandler._open

        def connect_and_listen(*arguments: Any, **options: Any) -> sqlite3.Connection:
            connection: sqlite3.Connection = connect(*arguments, **options)
            self.used_sqlite |= self._active
            if self._watch:
                connection.set_trace_callback(self._note_statement)
            return connection

        def open_and_mark(handler: logging.FileHandler) -> Any:
            self._files.mark_incidental(handler.baseFilename)
            return open_log(handler)

        yield sqlite3, "connect", connect_and_listen
        yield sqlite3.dbapi2, "connect", connect_and_listen
        yield logging.FileHandler, "_open", open_and_mark

    def _note_statement(self, sql: str) -> None:
        if self._watch:
            self._watch.note_statement(sql, project_trace(self._project, sys._getframe()))

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._active or not event.startswith(("socket.", "tempfile.")):
            return
        if event.startswith("tempfile."):
            self._files.mark_incidental(str(arguments[0]))
        elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
            self._reaching(*arguments[:2])
        elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
            self._reaching(*arguments[1][:2])

    def _reaching(self, host: str | bytes | None, port: object = None) -> None:
        self._obstacles.note_reaching(os.fsdecode(host or "localhost"), port)
