"""What stands in for a DAG's services.

Each package below that has a `KIND` is one stand-in, and `registry` opens it when a task first needs it. Its
`__init__` is always imported, so it must be light. Seeds need a field of the package's name in `Settings`.
"""

import fcntl
import glob
import json
import os
import subprocess
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from dagqa.clock import Clock
from dagqa.errors import UsageError
from dagqa.facts.runs import Item, Message, Obstacle
from dagqa.inputs import Database, MissingFile
from dagqa.project import Project
from dagqa.records.tables import Rows
from dagqa.rerun.obstacles import Blocked
from dagqa.rerun.state import StateBackend, Version
from dagqa.sandbox.addresses import is_local

Fields = dict[str, Any]
"""A Connection in Airflow's JSON form."""

# However its owner ends, the pipe closes, and the server is told to quit.
_UNTIL_STDIN_CLOSES = 'exec 9<&0; (read _ <&9; kill -{signal} $$) >/dev/null 2>&1 & exec "$@" 9<&- </dev/null'


@dataclass(frozen=True)
class ServiceContext:
    """Where the servers run."""

    project: Project
    folder: Path
    shared: int
    """A descriptor of a folder that lasts for the whole of dagqa's run."""
    clock: Clock | None = None
    starting: Callable[[], AbstractContextManager[object]] = nullcontext
    """Entered while a server starts, which may be in the middle of a task."""
    block: Callable[[str, str], BaseException] = lambda what, remedy: Blocked(f"{what}. {remedy}")
    """Takes what a task did that a stand-in cannot handle, and the remedy. Raise the result: it is not verified."""
    note_message: Callable[[Message], object] = lambda _: None
    in_process: bool = False
    """Tasks run in a test's process, which may have servers of its own on loopback."""
    note_made_up: Callable[[str], object] = lambda _: None
    """Call it when a task is given data that dagqa invented, with a phrase such as "made-up rows in orders"."""
    open_other: Callable[[str], "Service | None"] = lambda _: None
    """Return another stand-in by its name, or None if that is turned off."""

    def open_shared(self, name: str, mode: str) -> Any:
        """Open a file in the folder that all sandboxes share."""
        return open(name, mode, opener=lambda path, flags: os.open(path, flags, 0o600, dir_fd=self.shared))

    def is_tests_own(self, address: str | None) -> bool:
        """Whether a host or a URL may be such a server, for which nothing stands in."""
        host = address and (urlsplit(address if "//" in address else f"//{address}").hostname or "localhost")
        return self.in_process and bool(host and is_local(host))


class Service(StateBackend):
    """A server that stands in for a service. What tasks leave in it is state.

    It has no stamps until a task has changed something, and `initial` gives None for another stand-in's item.
    """

    url = ""
    """Where it serves HTTP, if it does."""

    @abstractmethod
    def connection(self, conn_id: str, own: Fields) -> Fields | None:
        """What stands in for a Connection, given what the project has under that id, or else the hook's type."""

    def redirect(self, environment: MutableMapping[str, str]) -> None:
        """Point clients that use no Connection at this service."""

    def intercept(self, client: str, original: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """Make a call to one of its kind's `clients`."""
        return original(*arguments, **options)

    def take_obstacle(self, *, failed: bool) -> Obstacle | None:
        """Return what its server could not do in the try that just ended, even if the task hid the error."""
        return None

    def lacked(self, error: BaseException) -> Obstacle | None:
        """Return what was not seeded, if that is why a task's first try failed. Asked of each error in the chain."""
        return None

    def is_invalid_sql(self, error: BaseException) -> bool:
        """Tell whether the real service would certainly refuse the statement too, which makes it the DAG's fault.

        Asked of each error in the chain. For what the stand-in itself cannot do, raise `ServiceContext.block`.
        """
        return False

    def database(self, item: Item) -> Database | None:
        """Return the way to make up rows in the database that a `Statement` of its own names."""
        return None

    def take_wanted(self) -> Iterator[tuple[Database, MissingFile | str]]:
        """Yield the files that loads have missed, and the DDL that the project has for tables that tasks missed."""
        return iter(())

    def tables(self, captured: Any) -> Iterator[tuple[tuple[str, str], Rows]]:
        """Yield the tables in a capture, each by its database and name, for contracts and tests."""
        return iter(())

    def messages(self, captured: Any) -> Iterable[Message]:
        """Return the messages that it had accepted by a capture."""
        return ()

    @abstractmethod
    def close(self) -> None:
        """Stop its server."""


@dataclass(frozen=True)
class ServiceKind:
    """What makes a stand-in open."""

    open: Callable[[ServiceContext], Service]
    """May be called in the middle of a task. Raises `UsageError`, with the install command, if something is missing."""
    connection_types: tuple[str, ...] = ()
    """Of a Connection that the project declares, or of the hook that asks for one."""
    connection_ids: tuple[str, ...] = ()
    """Globs, for a Connection that is not declared and that no hook of a particular type asks for."""
    clients: tuple[str, ...] = ()
    """Functions of client libraries, as `module:name` or `module:Class.name`. Calls go to `Service.intercept`."""
    wants: Callable[..., bool] = lambda *_, **__: True
    """Takes the arguments of such a call, where other services have the same client."""


def version_of(tables: Mapping[str, Rows]) -> Version:
    """Return the version of a database whose tables each have a digest."""
    return Version(repr(sorted((name, rows.digest) for name, rows in tables.items())), lambda: tables)


def table_in(file: Path, generated: Iterable[str] = ()) -> Rows:
    """Return a table that a server has written as JSON Lines, to a file that is named after its content."""

    def read() -> Iterator[Any]:
        with file.open("rb") as lines:
            yield from map(json.loads, lines)

    return Rows("row", read, generated=tuple(generated), digest=file.name, is_table=True)


def seed_files(root: Path, seeds: Iterable[str]) -> list[Path]:
    """Return the files that names or globs stand for, in order and each once."""
    files = []
    for seed in seeds:
        names = [seed] if (root / seed).is_file() else sorted(glob.glob(seed, root_dir=root, recursive=True))
        if not names:
            raise UsageError(f"Its seed {seed} matches no file.")
        files += [root / name for name in names]
    return list(dict.fromkeys(files))


def start_server(
    command: Sequence[str], environment: Mapping[str, str], signal: str, **options: Any
) -> subprocess.Popen[bytes]:
    """Start a server that gets `signal` when its owner ends. In a session of its own, it survives a task's kill."""
    tied = ["/bin/sh", "-c", _UNTIL_STDIN_CLOSES.format(signal=signal), "sh", *with_only(environment, command)]
    return subprocess.Popen(tied, stdin=subprocess.PIPE, start_new_session=True, **options)


def inheritable(descriptor: int) -> int:
    """A copy to pass to a server, above the numbers that a shell uses."""
    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 10)


def stop_server(server: subprocess.Popen[bytes]) -> None:
    """End a server that `start_server` started, and wait for it."""
    assert server.stdin
    server.stdin.close()
    server.wait()


def with_only(environment: Mapping[str, str], command: Sequence[str]) -> list[str]:
    """Return a command that runs with no other environment. `env=` will not do: in a task, that is added to."""
    return ["env", "-i", *(f"{name}={value}" for name, value in environment.items()), *command]


def fields_of(found: str | Fields | None) -> Fields:
    """Return a Connection that is given as a URI or as fields, with its `extra` decoded."""
    if isinstance(found, str):
        uri = urlsplit(found)
        place = {"host": uri.netloc.rpartition("@")[2], "schema": unquote(uri.path[1:])}
        return {"conn_type": uri.scheme.replace("-", "_"), "extra": dict(parse_qsl(uri.query)), **place}
    extra = (found or {}).get("extra") or {}
    return {**(found or {}), "extra": json.loads(extra) if isinstance(extra, str) else extra}
