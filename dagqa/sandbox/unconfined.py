"""`sandbox = "off"`: tasks run in the copy of the project, and nothing stops them from leaving it."""

import contextlib
import errno
import json
import os
import posix
import stat
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dagqa.project import Deployment, Project
from dagqa.sandbox.changes import PROGRAM_EVENTS, Change, Effect, database_file, written_paths
from dagqa.sandbox.paths import below, is_folder, is_within, resolve
from dagqa.sandbox.project_copy import CopiedWorkspace, ProjectCopy
from dagqa.sandbox.refusals import Attempt, Refusal, Refused
from dagqa.sandbox.workspace import Journal

_ENTRIES_AHEAD = 2000
_BYTES_AHEAD = 32 * 2**20
_UNWATCHED = "which only a sandbox can watch"
_NETWORK_EVENTS = ("socket.connect", "socket.sendto", "socket.getaddrinfo")
# These open files and connections in C or Rust, where no audit event shows it.
_UNWATCHED_MODULES = (
    *("psycopg2", "psycopg", "MySQLdb", "pyodbc", "pymssql", "oracledb", "cx_Oracle", "confluent_kafka", "pycurl"),
    *("duckdb", "polars", "pyarrow.parquet", "pyarrow.csv", "deltalake", "h5py", "netCDF4", "cv2"),
    "multiprocessing.pool",
)


class _SurveyedCopy(ProjectCopy):
    """A copy that the worker and its forks fill themselves, and whose changes are found by walking it."""

    def __init__(self, base: str, most_bytes: int) -> None:
        self._journal = Journal()
        self._stamps: dict[str, list[int] | None] = {}
        """How each path was when it was made or filled. None while that is under way."""
        super().__init__(base, most_bytes)

    def catch_up(self) -> set[str]:
        """Learn what other processes have made or filled, and return those paths."""
        news = [json.loads(text) for text in self._journal.unread()]
        for path, stamp, is_placeholder in news:
            self._stamps[path] = stamp
            if stamp is not None:
                self._is_placeholder[path] = is_placeholder
        return {path for path, *_ in news}

    def changed(self) -> list[str]:
        self.catch_up()
        now = {path: _stamp(path) for path in below(self.base)}
        unsettled = self.catch_up() | {self.base} | {path for path, stamp in self._stamps.items() if stamp is None}
        return sorted(path for path in {*now, *self._stamps} - unsettled if now.get(path) != self._stamps.get(path))

    def _make(self, path: str, status: os.stat_result) -> bool:
        self._journal.add(json.dumps([path, None, True]))
        return super()._make(path, status)

    def _record(self, path: str, *, is_placeholder: bool) -> None:
        super()._record(path, is_placeholder=is_placeholder)
        self._journal.add(json.dumps([path, _stamp(path), is_placeholder]))


class Unconfined(CopiedWorkspace):
    """Watches tasks through audit events. Its `refusals` are what left the copy or may have, mostly unhindered."""

    _copy_class = _SurveyedCopy
    _copy: _SurveyedCopy

    def __init__(self, project: Project, deployment: Deployment, scratch: Path, private: Path) -> None:
        super().__init__(project, deployment, scratch, private)
        self._unwatched = [name for name in _UNWATCHED_MODULES if name not in sys.modules]
        self._escapes: dict[Refusal, None] = {}
        self._lock = threading.RLock()
        self._busy = False
        self._audited = False
        self._changed: list[str] | None = None
        """Kept until something may have written, since a survey takes as long as the copy is large."""

    def restrict(self) -> None:
        self._aliases.on_path = self._look_up
        self._aliases.install()
        posix.stat = os.stat  # For the import system.
        self._audited = True
        sys.addaudithook(self._audit)
        os.register_at_fork(
            before=self._lock.acquire, after_in_parent=self._lock.release, after_in_child=self._lock.release
        )

    def begin_job(self) -> None:
        """Fill what is near, for C libraries that read without Python's knowing."""
        with self._own_work():
            self._fill_project(_ENTRIES_AHEAD, min(_BYTES_AHEAD, self._copy.bytes_left))

    def changed(self) -> Iterator[str]:
        if self._changed is None or not self._audited:
            with self._own_work():
                self._changed = self._copy.changed()
        return iter(self._changed)

    def refusals(self) -> list[Refusal]:
        self._changed = None  # A piece of work has ended, in which a library may have written unseen.
        escapes, self._escapes = self._escapes, {}
        unwatched = [Refusal(Attempt.LIBRARY, name, _UNWATCHED) for name in self._unwatched if name in sys.modules]
        return [*escapes, *unwatched, *super().refusals()]

    @contextlib.contextmanager
    def _own_work(self) -> Iterator[bool]:
        """Filling the copy raises events of its own. Yields False for those."""
        with self._lock:
            was_busy, self._busy = self._busy, True
            try:
                if not was_busy:
                    self._copy.catch_up()
                yield not was_busy
            except Refused as refused:
                assert refused.refusal
                self._escapes[refusal := refused.refusal._replace(target=self.shown(refused.refusal.target))] = None
                raise PermissionError(refused.error_number, f"dagqa cannot {refusal}") from None
            finally:
                self._busy = was_busy

    def _look_up(self, name: str) -> None:
        with self._own_work() as is_tasks:
            if is_tasks:
                self._real_path(name)

    def _real_path(self, name: str, *, follow: bool = True) -> str:
        with contextlib.suppress(OSError, ValueError):  # The call that follows fails in its own words.
            name = name if os.path.isabs(name) else os.path.join(os.getcwd(), name)
            self._copy.add(name := resolve(name, self._copy.read_link, follow=follow))
        return name

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _NETWORK_EVENTS:
            self._escapes[Refusal(Attempt.NETWORK, remark=_UNWATCHED)] = None
        elif event.startswith(("open", "os.", "shutil.", "sqlite3.connect", "subprocess.", "import")):
            with self._own_work() as is_tasks:
                if is_tasks:
                    self._prepare_for(event, arguments)

    def _prepare_for(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in PROGRAM_EVENTS or event == "os.fork":
            self._changed = None
        if event in PROGRAM_EVENTS:
            self._escapes[Refusal(Attempt.PROGRAM, remark=_UNWATCHED)] = None
        if event in PROGRAM_EVENTS or (event == "import" and arguments[0] in self._unwatched):
            if not self._fill_project(sys.maxsize, self._copy.bytes_left):
                raise PermissionError(errno.EACCES, "The project is too large to copy, and this may read any of it")
        elif event in ("os.listdir", "os.scandir") and not isinstance(arguments[0], int):
            self._copy.fill(self._real_path(os.fsdecode(arguments[0] or ".")))
        elif event in ("open", "os.rename") and not isinstance(arguments[0], int):
            # What is done below an open folder is not reported by path.
            self._copy.fill_tree(self._real_path(os.fsdecode(arguments[0]), follow=event == "open"))
        elif event == "sqlite3.connect" and (file := database_file(arguments[0])):
            self._copy.fill(self._real_path(file))
            for suffix in ("-wal", "-shm", "-journal"):
                self._copy.fill(self._real_path(file) + suffix)
            if "mode=ro" not in str(arguments[0]):
                self._note_write(file, Effect.WRITE)
        for name, effect in written_paths(event, arguments):
            self._note_write(name, effect)

    def _note_write(self, name: str, effect: Effect) -> None:
        self._changed = None
        change = Change(self._real_path(name, follow=effect is not Effect.REMOVE), effect)
        if change.is_void() or Change(name, Effect.WRITE).is_void():
            return
        self._copy.fill(change.path)
        if not (is_within(change.path, self._copy.base, str(self.scratch)) or change.is_incidental()):
            self._escapes[change.refused(str)._replace(remark="outside the copy of the project")] = None
            if is_within(self._copy.base + change.path, str(self.project.root)):
                raise PermissionError(errno.EACCES, "dagqa does not change the project itself", change.path)

    def _fill_project(self, entries: int, size: int) -> bool:
        """Fill the project but for its tools, nearest first. Return whether all of it fitted in these bounds."""
        tops = (self.deployment.dags, self.deployment.home, self.project.root)
        pending, is_whole = list(dict.fromkeys(self._real_path(str(top)) for top in tops)), True
        seen = set()
        for path in pending:
            if path in seen:
                continue
            seen.add(path)
            original = self._copy.original(path)
            if is_folder(original) and not _holds_tools(original):
                names = sorted(os.listdir(original)) if os.access(original, os.R_OK) else []
                is_whole &= (fits := len(names) <= entries)
                if fits and names:
                    entries -= len(names)
                    self._copy.fill(path)
                    pending += (f"{path}/{name}" for name in names)
            elif os.path.isfile(original) and os.access(original, os.R_OK):
                is_whole &= (fits := os.path.getsize(original) <= size)
                if fits:
                    size -= os.path.getsize(original)
                    self._copy.fill(path)
        return is_whole


def _holds_tools(folder: str) -> bool:
    """Tell installed packages, caches and git's own folder by what is in them."""
    marks = ("pyvenv.cfg", "conda-meta", ".package-lock.json", "CACHEDIR.TAG", "HEAD")
    return any(os.path.lexists(f"{folder}/{mark}") for mark in marks)


def _stamp(path: str) -> list[int]:
    try:
        status = os.lstat(path)
    except OSError:
        return []
    if stat.S_ISDIR(status.st_mode):
        return [status.st_mode]
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
