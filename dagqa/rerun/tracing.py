"""Follows a task line by line, to learn what it does to the state and where."""

import contextlib
import logging
import os
import re
import sqlite3
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

from dagqa.findings import Place, Trace
from dagqa.frames import project_paths, project_trace
from dagqa.patching import Patch
from dagqa.project import Project
from dagqa.rerun.files import Files
from dagqa.rerun.obstacles import SandboxObstacles
from dagqa.rerun.state import StateBackend

# State is looked at on the first few visits to each line, so a loop costs no more than its body.
_VISITS = 3
_MOST_EVENTS = 200_000
_MOST_STATEMENTS = 200
_WRITING_SQL = re.compile(
    r"\s*(with\b.*?\b)?(insert|replace|update|delete|create|drop|alter)\b[^(']{0,200}", re.I | re.S
)


class Point(NamedTuple):
    """A moment in a try: the nth time that a line is about to run, or its function returns from it."""

    place: Place
    event: str
    visit: int


class StateChange(NamedTuple):
    """State was seen to have changed."""

    names: frozenset[str]
    trace: Trace
    """The line that had just run."""
    point: Point | None
    """None at the end of the try."""


@dataclass
class TryTrace:
    """What one try was seen to do."""

    changes: list[StateChange] = field(default_factory=list)
    statements: dict[tuple[str, Trace], None] = field(default_factory=dict)
    """SQL, in order of first use."""
    lines: dict[Place, Trace] = field(default_factory=dict)
    """The project's lines that ran, and how each was first reached."""
    commands: list[tuple[str, int]] = field(default_factory=list)
    """Bash's, each with which visit to it that was."""

    def note_statement(self, sql: str, trace: Trace) -> None:
        if len(self.statements) < _MOST_STATEMENTS and (start := _WRITING_SQL.match(sql)):
            self.statements[start[0].strip(), trace] = None


@contextlib.contextmanager
def following(project: Project, on_point: Callable[[Point, FrameType], None]) -> Iterator[None]:
    paths = project_paths(project)
    visits: Counter[tuple[Any, int, str]] = Counter()
    events = 0

    def in_project(frame: FrameType, event: str, _: object) -> Any:
        nonlocal events
        events += 1
        if events > _MOST_EVENTS:
            sys.settrace(None)
            return None
        if event in ("line", "return"):
            key = (frame.f_code.co_filename, frame.f_lineno or 1, event)
            visits[key] += 1
            if visits[key] <= _VISITS:
                on_point(Point(Place(paths[key[0]] or "", key[1]), event, visits[key]), frame)
        return in_project

    previous = sys.gettrace()
    sys.settrace(lambda frame, *_: in_project if paths[frame.f_code.co_filename] else None)
    try:
        yield
    finally:
        sys.settrace(previous)


class Tracer:
    """Looking at state costs more the more there is, so one run has an allowance of things to look at."""

    def __init__(self, project: Project, backends: Sequence[StateBackend], allowance: int = 100_000) -> None:
        self._project = project
        self._holders = backends
        self.allowance = allowance

    @contextlib.contextmanager
    def watching(self, watch: TryTrace) -> Iterator[None]:
        stamps = self._stamps()
        just_ran: Trace = ()

        def look(point: Point | None) -> None:
            nonlocal stamps
            for sql in (sql for backend in self._holders for sql in backend.statements()):
                watch.note_statement(sql, just_ran)
            before, stamps = stamps, self._stamps()
            if before != stamps:
                names = frozenset(name for name, _ in before.items() ^ stamps.items())
                watch.changes.append(StateChange(names, just_ran, point))

        def on_point(point: Point, frame: FrameType) -> None:
            nonlocal just_ran
            if self.allowance > 0:
                look(point)
                trace = project_trace(self._project, frame)
                watch.lines.setdefault(point.place, trace)
                # After a return, whatever changes next is the caller's doing.
                just_ran = trace[:-1] or trace if point.event == "return" else trace

        with following(self._project, on_point):
            yield
        look(None)

    def _stamps(self) -> dict[str, Hashable]:
        stamps = {name: stamp for backend in self._holders for name, stamp in backend.stamps().items()}
        self.allowance -= len(stamps)
        return stamps


Posts = dict[tuple[str, str | None], Trace]
"""By address and idempotency key."""


class Listener:
    def __init__(self, project: Project, files: Files, obstacles: SandboxObstacles) -> None:
        self.used_sqlite = False
        self._project = project
        self._files = files
        self._obstacles = obstacles
        self._active = False
        self._watch: TryTrace | None = None
        self._posts: Posts = {}
        sys.addaudithook(self._hear)

    @contextmanager
    def listening(self, watch: TryTrace | None = None) -> Iterator[None]:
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
