"""Keeps project code that runs in the test's process from the services and files that the test did not name.

The kernel does that where it can. Python's audit events cover threads that are older than the call, and all threads
where the kernel cannot. Importing this does not import Airflow.
"""

import contextlib
import errno
import io
import os
import pickle
import re
import socket
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING, Any, TypeVar
from urllib.parse import unquote, urlsplit

import psutil

from dagqa.errors import UsageError
from dagqa.patching import patched
from dagqa.sandbox.addresses import DNS_PORT, Address, is_local, server_name
from dagqa.sandbox.changes import FILE_EVENTS, PROGRAM_EVENTS, Change, Effect, database_file, written_paths
from dagqa.sandbox.paths import is_new_shared_memory, is_within, link_target, resolve
from dagqa.sandbox.refusals import Attempt, Refusal
from dagqa.worker.parsing import drivers

if TYPE_CHECKING:
    from dagqa.sandbox.thread import ThreadSandbox

T = TypeVar("T")

PROGRAMS = "subprocess"
"""In `allow`, lets a task start programs where the kernel cannot confine them."""

_DEFAULT_PORTS = {"http": 80, "https": 443, "postgres": 5432, "postgresql": 5432, "mysql": 3306, "mssql": 1433}
_DEFAULT_PORTS |= {"redis": 6379, "mongo": 27017, "ftp": 21, "ssh": 22, "sftp": 22, "oracle": 1521}
# A terminal, and what /dev/stdout leads to while pytest captures it.
_OUTPUT = re.compile(r"^/dev/(tty\w*|pts/\d+)$| \(deleted\)$")
_SQLITE_SIDECAR = re.compile(r"-(journal|wal|shm)$")
_DSN_FIELD = re.compile(r"\b(host|port)\s*=\s*'?([^\s';]+)")
_SOCKET_EVENTS = ("socket.connect", "socket.sendto", "socket.sendmsg")
_LOOK_UP_EVENTS = ("socket.getaddrinfo", "socket.gethostbyname")
_EVENTS = {"open", "sqlite3.connect", drivers.EVENT, *FILE_EVENTS, *PROGRAM_EVENTS, *_SOCKET_EVENTS, *_LOOK_UP_EVENTS}


@dataclass
class Permissions:
    """What one call may change and reach."""

    paths: list[str]
    servers: list[tuple[str, int]] = field(default_factory=list)
    """Port 0 stands for every port."""
    programs: bool = False
    coverage_file: str | None = None
    """How the names begin of the files in which coverage.py measures a task's child processes."""
    shadowed: set[str] = field(default_factory=set)
    """The project's files for which the test gave others. To read one would be to ignore the test's input."""
    _made: set[str] = field(default_factory=set)
    _resolved: dict[str, set[str]] = field(default_factory=dict)

    def allow(self, address: Address) -> None:
        if isinstance(address, str):
            self.paths.append(os.path.realpath(address))
        else:
            self.servers.append(address)

    def may_change(self, change: Change) -> bool:
        path = change.path
        if is_within(_SQLITE_SIDECAR.sub("", path), *self.paths) or _OUTPUT.search(path) or change.is_void():
            return True
        if is_new_shared_memory(path):
            self._made.add(path)
        is_coverage = self.coverage_file and re.match(rf"{re.escape(self.coverage_file)}\b", os.path.basename(path))
        return path in self._made or bool(is_coverage)

    def may_reach(self, address: Address) -> bool:
        if isinstance(address, str):
            return is_within(address, *self.paths)
        host, port = address[0].removeprefix("::ffff:"), address[1]
        if port == DNS_PORT and not all(is_local(name) for name, _ in self.servers):
            return True
        return any(
            self._is_at(name, host) for name, allowed in self.servers if not (allowed and port) or allowed == port
        )

    def _is_at(self, name: str, host: str) -> bool:
        if name.lower() == host.lower() or (is_local(name) and is_local(host)):
            return True
        known = self._resolved.setdefault(name, set())
        if host not in known and not is_local(name):  # The addresses behind a name may change.
            with contextlib.suppress(OSError):
                known.update(str(found[4][0]) for found in socket.getaddrinfo(name, None))
        return host in known


def address_in(text: str) -> Address:
    """Read `host`, `host:port`, a URL or a path."""
    return text if text.startswith(("/", ".")) else _server_in(text)


def _server_in(text: str) -> tuple[str, int]:
    try:
        url = urlsplit(text if "//" in text else f"//{text}")
        if url.hostname:
            return url.hostname, url.port or _DEFAULT_PORTS.get(url.scheme, 0)
    except ValueError:
        pass
    raise UsageError(f"allow takes Connection ids, hosts with or without a port, and paths. {text!r} is none of them.")


def address_of(connection: str | dict[str, Any]) -> Address | None:
    """Return where a Connection leads, if it says so. That is never every port of this machine."""
    if isinstance(connection, str):
        # Airflow writes a host that has a scheme of its own as `http://https://host`.
        uri = urlsplit(re.sub(r"^[\w+-]+://(?=\w+://)", "", connection))
        place = uri.netloc.rpartition("@")[2] + (uri.path if uri.scheme == "sqlite" else "")
        connection = {"conn_type": uri.scheme, "host": unquote(place)}
    host = str(connection.get("host") or "")
    if host.startswith("/"):
        return "/" + re.sub(r"^/+|:\d+$", "", host)
    try:
        name, port = _server_in(host)
        port = int(connection.get("port") or port or _DEFAULT_PORTS.get(connection.get("conn_type") or "", 0))
    except (UsageError, ValueError):
        return None
    return (name, port) if port or not is_local(name) else None


def remedy_for(refusal: Refusal) -> str:
    """Return the advice for a refusal, which names the opt-in."""
    if refusal.kind in (Attempt.WRITE, Attempt.REMOVE, Attempt.MOVE):
        return (
            "A test may change only pytest's temporary folders. Point the task at `tmp_path`, as "
            f'`monkeypatch.chdir(tmp_path)` does, use `run_dag`, or pass `allow=["{refusal.target}"]`.'
        )
    if refusal.kind is Attempt.READ:
        return "The test's `files` are in the working folder. Read it by a relative path, or use `run_dag`."
    if refusal.kind is Attempt.PROGRAM:
        return f'It cannot be confined here. Patch the call, or pass `allow=["{PROGRAMS}"]` to let it do anything.'
    if refusal.is_network:
        return (
            "A test may reach only the services that it names. Patch the call, give the service a stand-in (for HTTP: "
            f'`dagqa record`), or pass `allow=["{refusal.target or "host:port"}"]`.'
        )
    return "Patch the call."


@dataclass
class _Call:
    permissions: Permissions
    refuse: Callable[[Refusal], BaseException]
    log: IO[bytes]
    older_threads: set[int | None]
    position: int = 0
    exempt: set[int] = field(default_factory=set)
    """The threads that are doing dagqa's own work just now."""


class Guard:
    """Calls functions in this process, and holds each to its `Permissions`."""

    def __init__(self, lifetime: contextlib.ExitStack) -> None:
        self._sandbox: ThreadSandbox | None = None
        self._call: _Call | None = None
        if sys.platform == "linux":
            from dagqa.sandbox import thread

            with contextlib.suppress(OSError):
                self._sandbox = lifetime.enter_context(contextlib.closing(thread.ThreadSandbox()))
        sys.addaudithook(self._audit)  # It cannot be removed, so it does nothing between calls.

    @property
    def confines(self) -> bool:
        """Whether the kernel holds shells and C libraries to the permissions."""
        return self._sandbox is not None

    def call(self, function: Callable[[], T], allowed: Permissions, refuse: Callable[[Refusal], BaseException]) -> T:
        """Call the function. `refuse` hears of each refusal, even a hidden one, and gives what ends a task."""
        if not self._sandbox:
            drivers.import_installed()
        if measuring := "coverage" in sys.modules and sys.modules["coverage"].Coverage.current():
            allowed.coverage_file = os.path.basename(measuring.get_option("run:data_file"))
        older = {thread.ident for thread in threading.enumerate()} - {threading.get_ident()}
        temporary = [(tempfile, "tempdir", os.environ["TMPDIR"])]
        with (
            tempfile.TemporaryFile() as log,
            patched([*temporary, (self, "_call", _Call(allowed, refuse, log, older))]),
        ):
            try:
                return self._sandbox.call(function, allowed, log) if self._sandbox else function()
            finally:
                for refusal in self._logged():
                    refuse(refusal)

    @contextlib.contextmanager
    def excusing(self) -> Iterator[None]:
        """Ignore what is tried within the block, which is not the task's doing, as when a stand-in starts."""
        call = self._call
        if call is None:
            yield
            return
        for refusal in self._logged():
            call.refuse(refusal)
        with _exempt(call):
            try:
                yield
            finally:
                self._logged()

    def _logged(self) -> list[Refusal]:
        """Return what the kernel has refused since the last look."""
        assert self._call
        size = os.fstat(self._call.log.fileno()).st_size - self._call.position
        unread = io.BytesIO(os.pread(self._call.log.fileno(), size, self._call.position))
        self._call.position += size
        return [pickle.load(unread) for _ in iter(lambda: unread.tell() < size, False)]

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        call = self._call
        if call is None or event not in _EVENTS or threading.get_ident() in call.exempt:
            return
        with _exempt(call):
            unconfined = not self._sandbox or threading.get_ident() in call.older_threads
            refusal = _refused_connection(call.permissions, event, arguments, unconfined)
            if refusal is None and unconfined:
                refusal = _refused_change(call.permissions, event, arguments)
            if refusal is None and event == "open" and call.permissions.shadowed and not isinstance(arguments[0], int):
                path = os.path.realpath(os.fsdecode(arguments[0]))
                refusal = Refusal(Attempt.READ, path) if path in call.permissions.shadowed else None
            if refusal is None or _is_pool_thread():
                return
            ending = call.refuse(refusal)
        # A client library would retry for minutes, so a refused connection ends the task at once.
        raise ending if refusal.is_network else PermissionError(errno.EACCES, f"dagqa does not let a test {refusal}")


@contextlib.contextmanager
def _exempt(call: _Call) -> Iterator[None]:
    call.exempt.add(threading.get_ident())
    try:
        yield
    finally:
        call.exempt.discard(threading.get_ident())


def _is_pool_thread() -> bool:
    """Whether this thread is the pool's, which prepares its next worker in the background."""
    return any(frame.f_globals.get("__package__") == "dagqa.pool" for frame, _ in traceback.walk_stack(None))


def _refused_connection(allowed: Permissions, event: str, arguments: tuple[Any, ...], local: bool) -> Refusal | None:
    """Judge an event. Connections within this machine are left to the kernel unless `local` is set."""
    address: Any = None
    if event in _SOCKET_EVENTS:
        address = arguments[1]
    elif event in _LOOK_UP_EVENTS and arguments[0] and not is_local(os.fsdecode(arguments[0])):
        address = (arguments[0], arguments[1] if arguments[1:] and isinstance(arguments[1], int) else 0)
    elif event == drivers.EVENT and local and not drivers.opens_file(*arguments[:2]):
        address = _server_of_driver(arguments[0], *arguments[2:])
    if isinstance(address, str | bytes):
        path = os.path.realpath(os.fsdecode(address).replace("\0", "@"))
        return Refusal(Attempt.CONNECT, path) if local and not allowed.may_reach(path) else None
    if not (address and isinstance(address[0], str | bytes)):
        return None
    host, port = os.fsdecode(address[0]) or "localhost", address[1]
    if allowed.may_reach((host, port)) or (is_local(host) and (not local or _is_own_port(port))):
        return None
    return Refusal(Attempt.CONNECT, server_name(host, port))


def _server_of_driver(library: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Address:
    """Read the server from a driver's arguments. Where they do not tell, the library's name stands for it."""
    text = str(args[0]) if args else ""
    fields = dict(_DSN_FIELD.findall(text)) | kwargs
    address = address_of(text if "://" in text else fields)
    return address if isinstance(address, str) or (address and address[1]) else (library, 0)


def _is_own_port(port: int) -> bool:
    """Whether a mock server or a stand-in has it."""
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            sockets = (getattr(process, "net_connections", None) or process.connections)()
            if any(each.laddr and each.laddr[1] == port and not each.raddr for each in sockets):
                return True
    return False


def _refused_change(allowed: Permissions, event: str, arguments: tuple[Any, ...]) -> Refusal | None:
    if event in PROGRAM_EVENTS:
        return None if allowed.programs else Refusal(Attempt.PROGRAM)
    written = list(written_paths(event, arguments))
    if event == drivers.EVENT and drivers.opens_file(*arguments[:2]):
        written = [(name, Effect.WRITE) for name in drivers.files_named(*arguments[2:])]
    elif event == "sqlite3.connect" and "mode=ro" not in str(arguments[0]) and (file := database_file(arguments[0])):
        written = [(file, Effect.WRITE)]
    for name, effect in written:
        follow = effect in (Effect.WRITE, Effect.ALTER)
        change = Change(resolve(os.path.join(os.getcwd(), name), link_target, follow=follow), effect)
        if not (Change(name, effect).is_void() or allowed.may_change(change) or _is_pool_thread()):
            if change.is_incidental():
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), name)
            return change.refused(str)
    return None
