"""Seeing the work that a parse does, and refusing what must not happen.

Under a kernel sandbox, files and processes are left alone, since nothing outlives it. Without one, this is the guard.
"""

import errno
import os
import re
import socket
import sqlite3
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any

from dagqa.facts.parsing import Effect, EffectKind
from dagqa.findings import Trace
from dagqa.phrases import program_of
from dagqa.project import Project
from dagqa.sandbox.changes import FILE_EVENTS, PROGRAM_EVENTS, database_file, written_paths
from dagqa.worker.parsing import drivers
from dagqa.worker.parsing.callers import responsible_lines
from dagqa.worker.parsing.inputs import InputLog
from dagqa.worker.placeholders import PREFIX

METADATA_DATABASE = "Airflow's metadata database"
REFUSED = "dagqa does not allow this while a DAG file is parsed"

_PLACEHOLDER = re.compile(rf"\S*{PREFIX}(\w+)\S*")
_LOOKUPS = ("variable-read", "variable-write", "connection")
_NOT_FILES = ("/dev/null", "/dev/stdout", "/dev/stderr", "/dev/tty", "/dev/fd/", "/proc/self/fd/")


@dataclass
class EffectLog:
    """The effects of one parse."""

    project: Project
    confined: bool
    scratch: str
    """dagqa's own folder. It holds Airflow's files, and what `tempfile` makes."""
    inputs: InputLog
    effects: dict[tuple[EffectKind, str, Trace], Effect] = field(default_factory=dict)
    refusals: int = 0

    def record(self, kind: EffectKind, subject: str, seconds: float | None = None, *, minor: bool = False) -> bool:
        if self.confined and kind != "network" and _fills_a_cache():
            return False
        trace = responsible_lines(self.project, sys._getframe(1))
        if trace:
            subject = _PLACEHOLDER.sub(r"what \1 names", subject) if kind not in _LOOKUPS else subject
            self.effects.setdefault((kind, subject, trace), Effect(kind, subject, trace, seconds, minor))
        return bool(trace)

    def refuse(self, kind: EffectKind, subject: str, error: Exception) -> None:
        self.refusals += self.record(kind, subject)
        raise error

    def confine(self, kind: EffectKind, subject: str, *, minor: bool = False) -> None:
        """Record it, and let it happen only where it can do no harm."""
        recorded = self.record(kind, subject, minor=minor)
        if not self.confined:
            self.refusals += recorded
            raise PermissionError(errno.EPERM, REFUSED, subject)


_logs: list[EffectLog] = []
_hooked = False


def current() -> EffectLog | None:
    return _logs[-1] if _logs else None


@contextmanager
def recording_effects(log: EffectLog) -> Iterator[EffectLog]:
    global _hooked
    if not _hooked:
        _hooked = True
        sys.addaudithook(_audit)  # It cannot be removed, so it does nothing outside this block.
    _logs.append(log)
    try:
        yield log
    finally:
        _logs.pop()


def _fills_a_cache() -> bool:
    """Whether Cosmos is listing a dbt project, which a deployment does once and not at each parse."""
    cosmos = sys.modules.get("cosmos.settings")
    stack = traceback.walk_stack(None) if cosmos and cosmos.enable_cache and cosmos.enable_cache_dbt_ls else ()
    return any(frame.f_code.co_name == "load_via_dbt_ls_without_cache" for frame, _ in stack)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if _logs and event in _HANDLERS:
        _HANDLERS[event](_logs[-1], *arguments)


def _open(log: EffectLog, *arguments: Any) -> None:
    if written := next(written_paths("open", arguments), None):
        _change(log, written[0])
    else:
        log.inputs.file(arguments[0])


def _change_files(event: str, log: EffectLog, *arguments: Any) -> None:
    paths = [path for path, _ in written_paths(event, arguments)]
    # What is named through a descriptor could be anywhere, unless `rmtree` or `open` has named it already.
    is_open = isinstance(arguments[0], int)
    if not paths and not (log.confined and (is_open or _is_shutil(sys._getframe(2)))):
        log.confine("file-write", "an open file" if is_open else os.fsdecode(arguments[0]), minor=event == "os.mkdir")
    for path in reversed(paths):
        if event != "os.mkdir" or not os.path.isdir(path):
            _change(log, path, minor=event == "os.mkdir")


def _is_shutil(caller: FrameType) -> bool:
    return caller.f_globals.get("__name__") == "shutil"


def _change(log: EffectLog, path: str, *, minor: bool = False) -> None:
    name = os.path.abspath(path)
    if name.startswith(f"{log.scratch}/") and not name.startswith(f"{log.project.root}/"):
        log.record("file-write", "a temporary file", minor=minor)
    elif not name.startswith(_NOT_FILES):
        log.confine("file-write", name.removeprefix(f"{log.project.root}/"), minor=minor)


def _connect(log: EffectLog, _: Any, address: Any) -> None:
    if address is not None:
        subject = ":".join(map(str, address[:2])) if isinstance(address, tuple) else os.fsdecode(address)
        log.refuse("network", subject, ConnectionRefusedError(errno.ECONNREFUSED, REFUSED))


def _look_up(log: EffectLog, host: Any, port: Any = None, *_: Any) -> None:
    if host:
        name = host.decode(errors="replace") if isinstance(host, bytes) else str(host)
        log.refuse("network", f"{name}:{port}" if port else name, socket.gaierror(socket.EAI_FAIL, REFUSED))


def _start(log: EffectLog, command: Any, *_: Any) -> None:
    """Record the start of a program, without its arguments, which may hold a secret."""
    log.inputs.untracked = True
    log.confine("subprocess", program_of(os.fsdecode(command)))


def _popen(log: EffectLog, executable: Any, arguments: Any, *_: Any) -> None:
    through_shell = isinstance(arguments, list) and arguments[:2] == ["/bin/sh", "-c"]
    _start(log, arguments[2] if through_shell else executable)


def _signal(log: EffectLog, process: int, number: int) -> None:
    if not log.confined and number and process != os.getpid():
        raise PermissionError(errno.EPERM, REFUSED)


def _sqlite(log: EffectLog, database: Any) -> None:
    if (name := database_file(database)) is None:
        return
    if name.startswith(log.scratch) and name.endswith("/airflow.db"):
        log.refuse("database", METADATA_DATABASE, sqlite3.OperationalError(REFUSED))
    log.inputs.untracked = True
    subject = name.removeprefix(f"{log.project.root}/")
    if not log.confined:
        log.refuse("database", subject, sqlite3.OperationalError(REFUSED))
    log.record("database", subject)


def _driver(log: EffectLog, library: str, kind: EffectKind, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if not drivers.opens_file(library, kind):
        # The driver's own class lets the caller's `except` work. Its arguments may hold a password, so go unnamed.
        error = getattr(sys.modules[library], "OperationalError", None)
        refusal = error(REFUSED) if error else ConnectionRefusedError(errno.ECONNREFUSED, REFUSED)
        log.refuse(kind, f"a server, through {library}", refusal)
    elif kind == "file-write":
        log.confine(kind, f"a file, through {library}")
    elif files := drivers.files_named(args, kwargs):
        log.inputs.untracked = True
        log.confine(kind, files[0])


_HANDLERS: dict[str, Callable[..., None]] = {
    "open": _open,
    "os.listdir": lambda log, path: log.inputs.folder(path),
    "os.scandir": lambda log, path: log.inputs.folder(path),
    **{event: partial(_change_files, event) for event in FILE_EVENTS},
    **dict.fromkeys(("socket.connect", "socket.sendto", "socket.sendmsg"), _connect),
    **dict.fromkeys(("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"), _look_up),
    **dict.fromkeys(PROGRAM_EVENTS, _start),
    **dict.fromkeys(("os.fork", "os.forkpty"), lambda log: _start(log, "fork")),
    **dict.fromkeys(("os.kill", "os.killpg"), _signal),
    "subprocess.Popen": _popen,
    "sqlite3.connect": _sqlite,
    drivers.EVENT: _driver,
}
