"""`sandbox = "off"`: tasks run in the copy of the project, and nothing stops them from leaving it."""

import contextlib
import errno
import functools
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dagqa.project import Deployment, Project
from dagqa.sandbox.audit import PROGRAM_EVENTS, database_file, written_paths
from dagqa.sandbox.changes import Change, Effect
from dagqa.sandbox.copied import Copied
from dagqa.sandbox.paths import is_within, resolve
from dagqa.sandbox.refusals import Attempt, Refusal

_UNWATCHED = "which only a sandbox can watch"
_NETWORK_EVENTS = ("socket.connect", "socket.sendto", "socket.getaddrinfo")
# These open files and connections in C or Rust, where no audit event shows it.
_UNWATCHED_MODULES = (
    *("psycopg2", "psycopg", "MySQLdb", "pyodbc", "pymssql", "oracledb", "cx_Oracle", "confluent_kafka", "pycurl"),
    *("duckdb", "polars", "pyarrow.parquet", "pyarrow.csv", "deltalake", "h5py", "netCDF4", "cv2"),
    "multiprocessing.pool",
)


class Unconfined(Copied):
    """Its `refusals` were not refused: they are what left the copy, or may have."""

    def __init__(self, project: Project, deployment: Deployment, scratch: Path, private: Path) -> None:
        super().__init__(project, deployment, scratch, private)
        self._untouched = dict(self._survey(self._mirror.base))
        self._unwatched = [name for name in _UNWATCHED_MODULES if name not in sys.modules]
        self._escapes: dict[Refusal, None] = {}
        self._noting = False
        self._audited = False
        self._changed: list[str] | None = None
        """Kept until something may have written, since a survey takes as long as the copy is large."""

    def restrict(self) -> None:
        super().restrict()
        self._audited = True
        sys.addaudithook(self._audit)

    def changed(self) -> Iterator[str]:
        if self._changed is None or not self._audited:
            now = dict(self._survey(self._mirror.base))
            differing = {path for path, _ in now.items() ^ self._untouched.items()}
            self._changed = sorted(path for path in differing if not self._mirror.lends(path))
        return iter(self._changed)

    def refusals(self) -> list[Refusal]:
        self._changed = None  # A piece of work has ended, in which a library may have written unseen.
        escapes, self._escapes = self._escapes, {}
        unwatched = [Refusal(Attempt.LIBRARY, name, _UNWATCHED) for name in self._unwatched if name in sys.modules]
        return [*escapes, *unwatched, *super().refusals()]

    def _survey(self, folder: str) -> Iterator[tuple[str, tuple[int, ...]]]:
        with contextlib.suppress(OSError):
            for entry in list(os.scandir(folder)):
                with contextlib.suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(status.st_mode):
                        yield entry.path, (status.st_mode,)
                        yield from self._survey(entry.path)
                    else:
                        yield entry.path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in PROGRAM_EVENTS or event == "os.fork":
            self._changed = None
        for name, effect in written_paths(event, arguments):
            self._note(name, effect)
        if event in _NETWORK_EVENTS:
            self._escapes[Refusal(Attempt.NETWORK, remark=_UNWATCHED)] = None
        elif event in PROGRAM_EVENTS:
            self._escapes[Refusal(Attempt.PROGRAM, remark=_UNWATCHED)] = None
            self._protect_project()
        elif event == "import" and arguments[0] in self._unwatched:
            self._protect_project()
        elif (
            event == "sqlite3.connect" and "mode=ro" not in str(arguments[0]) and (file := database_file(arguments[0]))
        ):
            self._note(file, Effect.WRITE)

    def _protect_project(self) -> None:
        if not self._is_whole:
            raise PermissionError(errno.EACCES, "The project is too large to copy, and this could change the original")

    @functools.cached_property
    def _is_whole(self) -> bool:
        return self._mirror.copy_all_data()

    def _note(self, name: str, effect: Effect) -> None:
        if self._noting:
            return
        self._changed = None
        self._noting = True  # Copying a lent file raises events of its own.
        try:
            path = os.path.join(os.getcwd(), name)
            if Change(path, effect).is_void():
                return
            change = Change(resolve(path, self._mirror.read_link, follow=effect is not Effect.REMOVE), effect)
        finally:
            self._noting = False
        if not (is_within(change.path, self._mirror.base, str(self.scratch)) or change.is_incidental()):
            self._escapes[change.refused(str)._replace(remark="outside the copy of the project")] = None
            if is_within(change.path, self._mirror.original(str(self.project.root))):
                raise PermissionError(errno.EACCES, "dagqa does not change the project itself", change.path)
