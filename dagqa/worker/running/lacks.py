"""Notes what a task found missing or empty in the sandbox, since a failure that follows may not be the DAG's fault."""

import os
import pathlib
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from types import FrameType
from typing import Any, NamedTuple

from dagqa.frames import project_paths
from dagqa.patching import Patch, patched
from dagqa.project import Project

DATA_LIBRARIES = frozenset({"pandas", "numpy", "pyarrow", "polars", "pendulum", "dateutil", "yaml", "jinja2"})
"""Like the standard library, they do what their arguments say and depend on no setting or service."""

_LISTINGS = frozenset({"os.listdir", "os.scandir", "os.walk", "glob.glob", "pathlib.Path.glob", "pathlib.Path.rglob"})
_OUTSIDE = {
    "sqlite3.connect": "a database that may lack rows",
    "socket.connect": "a stand-in that may lack data",
    "subprocess.Popen": "a program that may have lacked its input",
    "os.system": "a program that may have lacked its input",
}
# Such a default works as it is. Any other may only hold the place of a value, as "changeme" and "{}" do.
_PATH_OR_NUMBER = re.compile(r"/|^[1-9][\d.]*$")
_FOR_THEMSELVES = frozenset({"importlib", "linecache", "zoneinfo", "tempfile", "shutil", "logging"})


class Grade(IntEnum):
    """How far an input may be from production's. Each grade also explains the errors that those below it do."""

    SAMPLE = 1
    """Real in form, but it may hold nothing for this run."""
    ABSENT = 2
    MADE_UP = 3


class Lack(NamedTuple):
    """An input that was not production's."""

    grade: Grade
    what: str


@dataclass
class Inputs:
    """The worst that one task, or one parse, met."""

    given: Lack | None = None
    fetched: Lack | None = None
    """From a database, a server or a program. The task's own command was written before that."""


def worst(*lacks: Lack | None) -> Lack | None:
    return max(filter(None, lacks), key=lambda lack: lack.grade, default=None)


class Lacks:
    """Hears what the project's code asks for and does not get."""

    def __init__(self, project: Project, started: float) -> None:
        """A file that was last changed before `started`, by the real clock, is not the work of a task."""
        self._paths = project_paths(project)
        self._started = started
        self._current: Inputs | None = None
        sys.addaudithook(self._hear)

    @contextmanager
    def watching(self, inputs: Inputs | None) -> Iterator[None]:
        outer, self._current = self._current, inputs
        try:
            yield
        finally:
            self._current = outer

    def note(self, what: str, grade: Grade = Grade.ABSENT) -> None:
        """`what` ends the sentence "It ran with ...", as in "made-up rows in orders"."""
        if self._current:
            self._current.given = worst(self._current.given, Lack(grade, what))

    def note_fetch(self, what: str) -> None:
        if self._current:
            self._current.fetched = self._current.fetched or Lack(Grade.ABSENT, what)

    @contextmanager
    def installed(self) -> Iterator[None]:
        with patched([*self._patches(), (sys, "meta_path", [*sys.meta_path, self])]):
            yield

    def find_spec(self, name: str, *_: object) -> None:
        """As the last finder, it is asked only for modules that are not there."""
        frame: FrameType | None = sys._getframe(1)
        while frame and package_of(frame) == "importlib":
            frame = frame.f_back
        if frame and self._is_project(frame) and not name.startswith("airflow."):  # Code for two releases tries both.
            self.note(f"no module {name}")

    def _patches(self) -> Iterator[Patch]:
        look_up, names_in = os._Environ.__getitem__, os._Environ.__iter__

        def names_and_note(environment: Any) -> Iterator[Any]:
            if self._current and self._for_project(sys._getframe(1), through=frozenset()):
                self.note("an environment that is not production's")
            return names_in(environment)

        def look_up_and_note(environment: Any, name: Any) -> Any:
            try:
                return look_up(environment, name)
            except KeyError:
                caller = sys._getframe(1)
                is_through_mapping = caller.f_globals["__name__"] == "collections.abc"
                if is_through_mapping and package_of(sys._getframe(2)) == "airflow":
                    raise  # Airflow asks for dozens of its settings in each try.
                default = caller.f_locals.get("default") if is_through_mapping else None
                if not _PATH_OR_NUMBER.search(str(default)) and self._for_project(caller, through=frozenset()):
                    self.note(f"no environment variable {name}")
                raise

        def noting(probe: Callable[..., bool]) -> Callable[..., bool]:
            def probe_and_note(path: Any, *arguments: Any, **options: Any) -> bool:
                found = probe(path, *arguments, **options)
                if not found and self._current and self._is_project(sys._getframe(1)):
                    self.note(f"no file {path}")
                return found

            return probe_and_note

        yield os._Environ, "__getitem__", look_up_and_note
        yield os._Environ, "__iter__", names_and_note
        for owner, names in (os.path, ("exists", "isfile", "isdir")), (pathlib.Path, ("exists", "is_file", "is_dir")):
            yield from ((owner, name, noting(getattr(owner, name))) for name in names)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._current:
            return
        if event == "open":
            path, _, flags = arguments
            if not flags & os.O_CREAT and not isinstance(path, int) and self._for_project(sys._getframe(1)):
                self._note_read(os.fsdecode(path))
        elif event in _LISTINGS:
            if self._for_project(sys._getframe(1)):
                self.note("a folder that may lack files")
        elif event in _OUTSIDE:
            self.note_fetch(_OUTSIDE[event])

    def _note_read(self, path: str) -> None:
        if path.startswith(("/proc/", "/sys/")):  # A library counts the processors.
            return
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            self.note(f"no file {path}")
            return
        if status.st_mtime < self._started:
            self.note(f"the project's copy of {path}", Grade.SAMPLE if status.st_size else Grade.ABSENT)

    def _for_project(self, frame: FrameType | None, through: frozenset[str] = DATA_LIBRARIES) -> bool:
        """Tell whether the project's code asked for it, and not a library that looks for its own settings."""
        while frame and not self._is_project(frame):
            package = package_of(frame)
            if package in _FOR_THEMSELVES or not (package in sys.stdlib_module_names or package in through):
                return False
            frame = frame.f_back
        return frame is not None

    def _is_project(self, frame: FrameType) -> bool:
        file = frame.f_globals.get("__file__")
        return isinstance(file, str) and bool(self._paths[file])


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
