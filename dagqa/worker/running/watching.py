"""Follows a task line by line, to learn which lines change state and to kill it at one of them."""

import contextlib
import re
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

from dagqa.findings import Place, Trace
from dagqa.project import Project
from dagqa.sandbox.state.holders import Holder
from dagqa.worker.frames import project_paths, project_trace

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


class Mark(NamedTuple):
    """State was seen to have changed."""

    names: frozenset[str]
    trace: Trace
    """The line that had just run."""
    point: Point | None
    """None at the end of the try."""


@dataclass
class Watch:
    """What one try was seen to do."""

    marks: list[Mark] = field(default_factory=list)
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


class Watcher:
    """Looking at state costs more the more there is, so one run has an allowance of things to look at."""

    def __init__(self, project: Project, holders: Sequence[Holder], allowance: int = 100_000) -> None:
        self._project = project
        self._holders = holders
        self.allowance = allowance

    @contextlib.contextmanager
    def watching(self, watch: Watch) -> Iterator[None]:
        stamps = self._stamps()
        just_ran: Trace = ()

        def look(point: Point | None) -> None:
            nonlocal stamps
            for sql in (sql for holder in self._holders for sql in holder.statements()):
                watch.note_statement(sql, just_ran)
            before, stamps = stamps, self._stamps()
            if before != stamps:
                names = frozenset(name for name, _ in before.items() ^ stamps.items())
                watch.marks.append(Mark(names, just_ran, point))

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
        stamps = {name: stamp for holder in self._holders for name, stamp in holder.stamps().items()}
        self.allowance -= len(stamps)
        return stamps
