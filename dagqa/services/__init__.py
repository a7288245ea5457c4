"""Servers that stand in for a DAG's services. Each package below is one, named after its table in the settings."""

import fcntl
import importlib
import json
import subprocess
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from dagqa.clock import Clock
from dagqa.project import Project
from dagqa.records.tables import Rows
from dagqa.rerun.state import State, StateBackend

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


class Service(StateBackend):
    """A server that stands in for a service. What tasks leave in it is state."""

    url = ""
    """Where it serves HTTP, if it does."""

    @abstractmethod
    def connection(self, conn_id: str, own: Fields) -> Fields | None:
        """What stands in for a Connection, given what the project has under that id."""

    def redirect(self, environment: MutableMapping[str, str]) -> None:
        """Point clients that use no Connection at this service."""

    def tables(self, captured: Any) -> Iterator[tuple[tuple[str, str], Rows]]:
        return iter(())

    @abstractmethod
    def close(self) -> None: ...


@contextmanager
def open_services(context: ServiceContext) -> Iterator[list[Service]]:
    """Open each stand-in that the settings name, through its package's `open_service`. None costs much until used."""
    with ExitStack() as stack:
        packages = (importlib.import_module(f"{__name__}.{name}") for name in context.project.settings.stand_ins())
        yield [stack.enter_context(closing(package.open_service(context))) for package in packages]


def tables_in(state: State) -> dict[tuple[str, str], Rows]:
    """By database and name."""
    served = ((backend, captured) for backend, captured in state.captures if isinstance(backend, Service))
    return {key: rows for service, captured in served for key, rows in service.tables(captured)}


def start_server(
    command: Sequence[str], environment: Mapping[str, str], signal: str, **options: Any
) -> subprocess.Popen[bytes]:
    """In a session of its own, so that it survives the kill of a task."""
    tied = ["/bin/sh", "-c", _UNTIL_STDIN_CLOSES.format(signal=signal), "sh", *with_only(environment, command)]
    return subprocess.Popen(tied, stdin=subprocess.PIPE, start_new_session=True, **options)


def inheritable(descriptor: int) -> int:
    """A copy to pass to a server, above the numbers that a shell uses."""
    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 10)


def stop_server(server: subprocess.Popen[bytes]) -> None:
    assert server.stdin
    server.stdin.close()
    server.wait()


def with_only(environment: Mapping[str, str], command: Sequence[str]) -> list[str]:
    """Through `env`, since what a task starts has its environment added to."""
    return ["env", "-i", *(f"{name}={value}" for name, value in environment.items()), *command]


def fields_of(found: str | Fields | None) -> Fields:
    if isinstance(found, str):
        uri = urlsplit(found)
        return {"conn_type": uri.scheme, "extra": dict(parse_qsl(uri.query))}
    extra = (found or {}).get("extra") or {}
    return {**(found or {}), "extra": json.loads(extra) if isinstance(extra, str) else extra}
