"""Follows a task line by line, to learn what it does to the state and where, and to kill it at one of those lines."""

import contextlib
import logging
import os
import re
import site
import sqlite3
import sys
import tempfile
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

import dagqa
from dagqa.facts.runs import Access, Item
from dagqa.findings import Place, Trace
from dagqa.frames import project_paths, project_trace
from dagqa.patching import Patch, patched
from dagqa.project import Project
from dagqa.rerun.files import Files
from dagqa.rerun.obstacles import SandboxObstacles
from dagqa.rerun.state import Event, StateBackend, Statement

# State is looked at on the first few visits to each line, so a loop costs no more than its body.
VISITS = 3
# While the run has allowance to spare, later ones too: a loop may write its marker on any pass.
_LATE_VISITS = 40
# How many items a run may look at, over all its looks. Once that is spent, each of the next tasks gets a share.
_ALLOWANCE = 100_000
_SHARE = 10_000
_MOST_SHARES = 20
_MOST_READS = 200
_MOST_LINE_EVENTS = 200_000
_MOST_STATEMENTS = 200
_LITERALS = re.compile(r"'[^']*'|\b\d[\d.]*")
_INSTALLED = (*site.getsitepackages(), os.path.dirname(os.__file__), os.path.dirname(dagqa.__file__), "/proc/", "/sys/")
_RUNS_DUCKDB_SQL = ("execute", "executemany", "sql", "query")

Posts = dict[tuple[str, str | None], Trace]
"""By address and idempotency key."""


class Point(NamedTuple):
    """A moment in a try: the nth time that a line is about to run, or its function returns from it."""

    place: Place
    event: str
    visit: int


class StateChange(NamedTuple):
    """Items that changed between two looks at the state."""

    items: frozenset[Item]
    trace: Trace
    """The line that had just run."""
    point: Point | None
    """When it was noticed. None at the end of the try."""


@dataclass
class TryTrace:
    """What one try was seen to do."""

    changes: list[StateChange] = field(default_factory=list)
    events: dict[Hashable, tuple[Event, Trace]] = field(default_factory=dict)
    """In order of first occurrence. What is done to a table again is listed once more, where it was last done."""
    accesses: list[Access] = field(default_factory=list)
    lines: dict[Place, Trace] = field(default_factory=dict)
    """The project's lines that ran, and how each was first reached."""
    completions: Counter[Place] = field(default_factory=Counter)
    """Above zero for a line that ran without raising."""
    raised: dict[Place, str] = field(default_factory=dict)
    is_whole: bool = True
    """False when it ran too many lines to be followed to its end."""
    openers: dict[Item, Trace] = field(default_factory=dict)
    """The line that last opened each file for writing."""
    locks: list[Access] = field(default_factory=list)
    commands: list[tuple[str, int]] = field(default_factory=list)
    """Bash's, each with which visit to it that was."""
    statements: int = 0
    missed_sql: bool = False
    """There were too many statements to keep, or some went to a database in memory."""

    def note(self, event: Event, trace: Trace) -> None:
        key: Hashable = event
        if isinstance(event, Statement):  # Those that differ only in their values are one.
            key = event.database, _LITERALS.sub("", event.text[:2000].upper().partition("VALUES")[0]), trace
            if key not in self.events and self.statements == _MOST_STATEMENTS:
                self.missed_sql = True
                return
            self.statements += key not in self.events
        if key in self.events and (isinstance(event, Statement) or event[1].table):
            self.events.pop(key := (key, "again"), None)
        self.events.setdefault(key, (event, trace))


@contextlib.contextmanager
def following(project: Project, on_point: Callable[[Point, FrameType], None], traced: TryTrace) -> Iterator[None]:
    """Call `on_point` at the first visits to each of the project's lines, in any thread, and note which ones raise."""
    paths = project_paths(project)
    visits: dict[tuple[str, int, str], int] = defaultdict(int)
    events, process, active = 0, os.getpid(), True
    one_at_a_time = threading.Lock()

    def in_project(frame: FrameType, event: str, argument: Any) -> Any:
        nonlocal events
        events += 1
        if events > _MOST_LINE_EVENTS or not active:
            traced.is_whole &= not active
            sys.settrace(None)
            return None
        key = (frame.f_code.co_filename, frame.f_lineno or 1, event)
        visit = visits[key] = visits[key] + 1  # Another thread may come to the line while this one waits.
        # A thread that holds a lock which looking at state needs must not wait for ever.
        if visit <= _LATE_VISITS and os.getpid() == process and one_at_a_time.acquire(timeout=5):
            try:
                place = Place(paths[key[0]] or "", key[1])
                if event != "exception":
                    traced.completions[place] += event == "line"
                    on_point(Point(place, event, visit), frame)
                elif not issubclass(argument[0], StopIteration | GeneratorExit):
                    traced.completions[place] -= 1
                    traced.raised[place] = argument[0].__name__
            finally:
                one_at_a_time.release()
        return in_project

    def on_call(frame: FrameType, *_: Any) -> Any:
        return in_project if paths[frame.f_code.co_filename] else None

    previous, of_threads = sys.gettrace(), threading.gettrace()
    sys.settrace(on_call)
    threading.settrace(on_call)
    try:
        yield
    finally:
        active = False
        sys.settrace(previous)
        threading.settrace(of_threads)


class Listener:
    """Hears what checked code does through Python: the hosts it reaches for, its temporary files, logs and SQL."""

    def __init__(self, project: Project, files: Files, obstacles: SandboxObstacles) -> None:
        self.used_sqlite = False
        self._project = project
        self._files = files
        self._obstacles = obstacles
        self._active = False
        self._traced: TryTrace | None = None
        self._posts: Posts = {}
        self._databases: dict[int, Item] = {}
        """The file of each DuckDB connection, by its id."""
        sys.addaudithook(self._hear)

    @contextlib.contextmanager
    def listening(self, traced: TryTrace | None = None) -> Iterator[None]:
        """Outside this block, it is dagqa's own code that runs."""
        self._active, self._traced = True, traced
        try:
            yield
        finally:
            self._active, self._traced = False, None

    def untraced(self) -> contextlib.AbstractContextManager[None]:
        """What is read within the block is not the task's reading."""
        return patched([(self, "_traced", None)])

    def note_post(self, url: str, idempotency_key: str | None) -> None:
        self._posts.setdefault((url, idempotency_key), self._here())

    def take_posts(self) -> Posts:
        posts, self._posts = self._posts, {}
        return posts

    @contextlib.contextmanager
    def ignoring_posts(self) -> Iterator[None]:
        with patched([(self, "_posts", {})]):
            yield

    def patches(self) -> Iterator[Patch]:
        connect, open_log = sqlite3.connect, logging.FileHandler._open

        def connect_and_listen(*arguments: Any, **options: Any) -> sqlite3.Connection:
            connection: sqlite3.Connection = connect(*arguments, **options)
            self.used_sqlite |= self._active
            if self._traced and (path := _main_file(connection)):
                database = self._files.item_at(path)
                self._note(("read", database))  # Opening it may show as a change, which replaces nothing.
                connection.set_trace_callback(lambda sql: self._note(Statement(database, "sqlite", sql)))
            elif self._traced:
                self._traced.missed_sql = True
            return connection

        def open_and_mark(handler: logging.FileHandler) -> Any:
            self._files.mark_incidental(handler.baseFilename, "log")
            return open_log(handler)

        yield sqlite3, "connect", connect_and_listen
        yield sqlite3.dbapi2, "connect", connect_and_listen
        yield logging.FileHandler, "_open", open_and_mark
        # So that `general_name` knows such a name for a random one.
        yield vars(tempfile)["_RandomNameSequence"], "characters", "0123456789abcdef"

    def duckdb_patches(self, duckdb: Any) -> Iterator[Patch]:
        """DuckDB has no trace callback, so its methods are wrapped."""
        kind = duckdb.DuckDBPyConnection

        def remembering(make: Any, database_of: Callable[..., Item | None]) -> Any:
            def made(*arguments: Any, **options: Any) -> Any:
                connection = make(*arguments, **options)
                self._databases.pop(id(connection), None)
                if database := database_of(*arguments, **options):
                    self._databases[id(connection)] = database
                return connection

            return made

        def opened(database: object = "", read_only: bool = False, *_: Any, **__: Any) -> Item | None:
            item = self._files.item_at(str(database)) if os.path.isfile(str(database)) else None
            if item and self._traced:
                self._note(("read", item))
                self._traced.locks.append(Access("read" if read_only else "update", item, self._here()))
            return item

        def noting(run: Any) -> Any:
            def run_and_note(connection: Any, *arguments: Any, **options: Any) -> Any:
                if arguments and (database := self._databases.get(id(connection))):
                    self._note(Statement(database, "duckdb", str(arguments[0])))
                elif self._traced:
                    self._traced.missed_sql = True
                return _called_from(sys._getframe(1), run, connection, *arguments, **options)

            return run_and_note

        yield duckdb, "connect", remembering(duckdb.connect, opened)
        yield kind, "cursor", remembering(kind.cursor, lambda parent: self._databases.get(id(parent)))
        yield from ((kind, name, noting(getattr(kind, name))) for name in _RUNS_DUCKDB_SQL)

    def _note(self, event: Event) -> None:
        if self._traced:
            self._traced.note(event, self._here())

    def _here(self) -> Trace:
        return project_trace(self._project, sys._getframe())

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._active:
            return
        if event == "open":
            if self._traced and not isinstance(arguments[0], int):
                self._note_opening(self._traced, os.fsdecode(arguments[0]), arguments[2])
        elif event.startswith("tempfile."):
            self._files.mark_incidental(str(arguments[0]), "temporary")
        elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
            self._reaching(*arguments[:2])
        elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
            self._reaching(*arguments[1][:2])

    def _note_opening(self, traced: TryTrace, path: str, flags: int) -> None:
        """Reads are noted here too, since a file that is not there yet cannot be watched."""
        if flags & os.O_DIRECTORY or path.startswith(_INSTALLED):
            return
        if flags & (os.O_WRONLY | os.O_RDWR):
            item = self._files.item_at(path)
            traced.openers[item] = self._here()
            if flags & os.O_APPEND:
                traced.note(("append", item), traced.openers[item])
        elif len(traced.events) < _MOST_READS and (trace := self._here()):
            traced.note(("read", self._files.item_at(path)), trace)

    def _reaching(self, host: str | bytes | None, port: object = None) -> None:
        self._obstacles.note_reaching(os.fsdecode(host or "localhost"), port)


def _main_file(connection: sqlite3.Connection) -> str:
    """Empty for a database in memory, or a file that is none."""
    try:
        return str(sqlite3.Connection.execute(connection, "PRAGMA database_list").fetchone()[2])
    except sqlite3.Error:
        return ""


def _called_from(frame: FrameType, function: Any, *arguments: Any, **options: Any) -> Any:
    """Call a function among a frame's variables, where DuckDB looks for the data frames that a query names."""
    names = {**frame.f_locals, "__f": function, "__a": arguments, "__o": options}
    return eval("__f(*__a, **__o)", frame.f_globals, names)


class Tracer:
    """Traces the tries of one run. Looking at state costs more the more there is, so the run has an allowance."""

    def __init__(self, project: Project, backends: Sequence[StateBackend], listener: Listener) -> None:
        self._project = project
        self._backends = backends
        self._listener = listener
        self._allowance = _ALLOWANCE
        self._given_a_share: set[str] = set()

    def admits(self, task_id: str) -> bool:
        """Tell whether a try can be traced. One task that writes many files does not hide those after it."""
        if self._allowance < _SHARE and task_id not in self._given_a_share and len(self._given_a_share) < _MOST_SHARES:
            self._given_a_share.add(task_id)
            self._allowance = _SHARE
        return self._allowance > 0

    @contextlib.contextmanager
    def tracing(self, traced: TryTrace) -> Iterator[None]:
        stamps = self._stamps()
        self._watch(stamps)
        self._events()  # Those of dagqa's own reading.
        threads: dict[int, tuple[Trace, int]] = {}
        """For each, the line that it has just run, and how many changes had been noted before that."""
        latest: dict[int, Place] = {}
        """Where each thread last looked."""
        hears_duckdb = False

        def look(point: Point | None) -> None:
            nonlocal stamps
            just_ran, known = threads.get(threading.get_ident(), ((), len(traced.changes)))
            for event in self._events():
                traced.note(event, just_ran)
            before, stamps = stamps, self._stamps()
            if before != stamps:
                items = frozenset(item for item, _ in before.items() ^ stamps.items())
                self._watch(items - before.keys())
                for item in sorted(items):
                    traced.note(("replace", item), writer_of([item], just_ran))
            elif point and known < len(traced.changes):  # Another thread looked first, but this one may have made it.
                items = traced.changes[-1].items
            else:
                return
            traced.changes.append(StateChange(items, writer_of(items, just_ran), point))

        def writer_of(items: Collection[Item], just_ran: Trace) -> Trace:
            """Among threads, the first to notice a change need not be the one that made it."""
            opened = traced.openers.keys() & items if threads.keys() - {threading.get_ident()} else ()
            return (traced.openers[min(opened)] if opened else ()) or just_ran

        def on_point(point: Point, frame: FrameType) -> None:
            nonlocal hears_duckdb
            if not hears_duckdb and hasattr(duckdb := sys.modules.get("duckdb"), "connect"):
                hears_duckdb = True
                stack.enter_context(patched(self._listener.duckdb_patches(duckdb)))
            is_look = self._allowance > 0 if point.visit <= VISITS else is_worth_a_late_look(point)
            if not is_look and point.place in traced.lines:
                return
            trace = project_trace(self._project, frame)
            traced.lines.setdefault(point.place, trace)
            if is_look:
                look(point)
                # After a return, whatever changes next is the caller's doing.
                just_ran = trace[:-1] or trace if point.event == "return" else trace
                threads[threading.get_ident()] = just_ran, len(traced.changes)
                latest[threading.get_ident()] = point.place

        def is_worth_a_late_look(point: Point) -> bool:
            """A loop within one line, such as a comprehension, is not if its first passes changed nothing."""
            writes = any(point.place in change.trace for change in traced.changes[-1:])
            return self._allowance > _ALLOWANCE // 2 and (writes or latest.get(threading.get_ident()) != point.place)

        with contextlib.ExitStack() as stack, following(self._project, on_point, traced):
            yield
        look(None)

    def _stamps(self) -> dict[Item, Hashable]:
        stamps = {item: stamp for backend in self._backends for item, stamp in backend.stamps().items()}
        self._allowance -= len(stamps)
        return stamps

    def _events(self) -> list[Event]:
        return [event for backend in self._backends for event in backend.events()]

    def _watch(self, items: Collection[Item]) -> None:
        for backend in self._backends:
            backend.watch(items)
