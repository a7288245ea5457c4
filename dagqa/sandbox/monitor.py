"""Allows or refuses each write, connection and signal of a worker, through seccomp, and records the refusals.

That is how a refusal is known even when a shell or a C library hides the error.
"""

import contextlib
import errno
import glob
import json
import os
import re
import select
import socket
import threading
from collections.abc import Callable, Iterator

import psutil
from seccompy.notify import FdFlag, Listener, Notification, RespFlag

from dagqa.sandbox import linux, syscalls
from dagqa.sandbox.addresses import DNS_PORT, Address, is_local, is_loopback, server_name
from dagqa.sandbox.changes import Change, Effect
from dagqa.sandbox.paths import link_target
from dagqa.sandbox.reads import ReadLog
from dagqa.sandbox.refusals import Attempt, Refusal, Refused
from dagqa.sandbox.syscalls import Caller
from dagqa.sandbox.workspace import Journal, Workspace

_LISTENING = "0A"
# The C library asks these about users and hosts, then falls back on files and DNS. The others take log lines.
_INCIDENTAL = re.compile(r"/run/(\.?nscd|systemd|avahi-daemon|samba)[/_]|^/var/lib/sss/|^/dev/log$")

_servers: dict[int, dict[str, str]] = {}
"""The sockets found on each port, and where in /proc each is held. Reading the kernel's tables takes 10 ms."""


class SyscallMonitor:
    """Answers a worker's system calls from a thread of its watchdog.

    It is built in the watchdog. After the fork, the worker calls `install` and the watchdog `start`.
    """

    def __init__(self, workspace: Workspace, *, shares_machine: bool, reads: bool = False) -> None:
        self._looks_up = reads
        self._log = ReadLog(workspace) if workspace.tracks_reads else None
        self._refusals = Journal()
        self.segment_makers: set[int] = set()
        """The processes that asked for System V shared memory, which outlives them."""
        self._workspace = workspace
        self._shares_machine = shares_machine
        self._own_sockets: set[str] = set()
        self._watchdog_end, self._worker_end = socket.socketpair()
        self._answering = threading.Lock()

    def refusals(self) -> list[Refusal]:
        return [Refusal(Attempt[kind], *rest) for kind, *rest in map(json.loads, self._refusals.unread())]

    def install(self) -> None:
        listeners: list[int] = []
        loaded = threading.Event()

        def hand_over() -> None:
            loaded.wait()
            socket.send_fds(self._worker_end, [b"+"], listeners)

        # Sending is itself monitored, so it is left to a thread that is older than the filter.
        sender = threading.Thread(target=hand_over)
        sender.start()
        with self._watchdog_end, self._worker_end, contextlib.ExitStack() as held:
            try:
                listener = syscalls.compiled_filter(reads=self._looks_up or bool(self._log)).load()
                assert listener
                listeners.append(held.enter_context(contextlib.closing(listener)).fileno())
            finally:
                loaded.set()
                sender.join()
        if self._log:
            self._log.install()
            self._workspace.read_log = self._log

    def start(self) -> None:
        self._worker_end.close()
        threading.Thread(target=self._serve, daemon=True).start()

    def stop(self) -> None:
        """Wait for the answer that is under way, and give no other."""
        self._answering.acquire()

    def _serve(self) -> None:
        for descriptor in socket.recv_fds(self._watchdog_end, 1, 1)[1]:
            answer_calls(descriptor, self._judge, self._report, self._answering)

    def _report(self, refusal: Refusal) -> None:
        self._refusals.add(json.dumps([refusal.kind.name, self._workspace.shown(refusal.target), refusal.remark]))

    def _judge(self, listener: Listener, request: Notification) -> None:
        if self._log:
            self._log.note(listener, request)
        caller = Caller(request, self._workspace.read_link)
        if operand := caller.lookup():
            if self._looks_up:
                self._look_up(caller, operand)
            return
        for change in caller.changes():
            self._change(change)
        for address in caller.addresses():
            (self._bind if caller.call == "bind" else self._connect)(address)
        if self._shares_machine and (target := caller.signalled()) and not descends_from(os.getpid(), target):
            raise Refused(errno.EPERM, Refusal(Attempt.SIGNAL))
        if caller.call == "shmget":
            self.segment_makers.add(caller.process)

    def _look_up(self, caller: Caller, operand: syscalls.Operand) -> None:
        try:
            name = caller.name(operand)
        except PermissionError:
            if caller.call == "execve":
                return  # Between a change of user and its exec, a process cannot be looked into.
            raise
        if name and self._workspace.may_reach_copy(name):
            self._workspace.look_up(caller.real_path(operand, name), opens=operand.effect is Effect.READ)

    def _change(self, change: Change) -> None:
        if not self._workspace.admits(change):
            raise refused_change(change, self._workspace.shown)

    def _bind(self, address: Address) -> None:
        if isinstance(address, str):
            if not address.startswith("@"):
                self._change(Change(address, Effect.CREATE))
                if os.path.lexists(address):
                    return  # The call will fail, and the socket that is there is not thereby ours.
            self._own_sockets.add(address)
        elif self._shares_machine and address[1] != 0 and not is_loopback(address[0]):
            # Nobody else can reach loopback, or knows a port that the kernel chooses.
            raise Refused(errno.EACCES, Refusal(Attempt.LISTEN, str(address[1])))

    def _connect(self, address: Address) -> None:
        if not (address in self._own_sockets if isinstance(address, str) else _is_own_server(*address)):
            raise refused_connection(address)


def answer_calls(
    descriptor: int,
    judge: Callable[[Listener, Notification], None],
    report: Callable[[Refusal], object],
    lock: contextlib.AbstractContextManager[object],
) -> None:
    """Answer each call that a filter holds up, until no thread has the filter. `judge` refuses by raising `Refused`."""
    with Listener(descriptor) as listener:
        with contextlib.suppress(OSError):  # Only a matter of speed, since Linux 6.6.
            listener.set_flags(FdFlag.SYNC_WAKE_UP)
        waiting = select.poll()
        waiting.register(descriptor, select.POLLIN)
        while not waiting.poll()[0][1] & select.POLLHUP:
            with lock, contextlib.suppress(OSError):  # The caller may be killed at any time.
                request = listener.recv()
                number, refusal = _answer_to(listener, request, judge)
                if refusal:
                    report(refusal)
                listener.respond(request.id, error=number, flags=RespFlag.NONE if number else RespFlag.CONTINUE)


def _answer_to(
    listener: Listener, request: Notification, judge: Callable[[Listener, Notification], None]
) -> tuple[int, Refusal | None]:
    """Return the error number to answer with, or 0, and the refusal if it is worth reporting."""
    try:
        judge(listener, request)
    except Refused as refused:
        return refused.error_number, refused.refusal
    except Exception as error:
        call, why = syscalls.names()[request.nr], f"in a way that could not be checked ({error})"
        return errno.EPERM, Refusal(Attempt.SYSTEM_CALL, call, why) if listener.valid(request.id) else None
    return 0, None


def refused_change(change: Change, shown: Callable[[str], str]) -> Refused:
    return Refused(errno.EACCES, None if change.is_incidental() else change.refused(shown))


def refused_connection(address: Address) -> Refused:
    return Refused(errno.ECONNREFUSED, _attempt_at(address))


def _is_own_server(host: str, port: int) -> bool:
    """True when something on this machine has that port, and all that do are this process's descendants."""
    if not is_local(host):
        return False
    known = _servers.get(port)
    if known and all(link_target(descriptor) == server for server, descriptor in known.items()):
        return True
    servers = set(sockets_on(port))
    own = _own_files() if servers else {}
    if not servers or not servers <= own.keys():
        return False
    _servers[port] = {server: own[server] for server in servers}
    return True


def _attempt_at(address: Address) -> Refusal | None:
    """Describe a refused connection, or return None when it says nothing about a DAG."""
    if isinstance(address, str):
        return None if _INCIDENTAL.search(address) else Refusal(Attempt.CONNECT, address)
    host, port = address
    if port == DNS_PORT:
        return Refusal(Attempt.LOOK_UP)
    # getaddrinfo sorts its answers by connecting to port 0 of each, and sends nothing.
    return Refusal(Attempt.CONNECT, server_name(host, port)) if port else None


def sockets_on(port: int) -> Iterator[str]:
    """Yield the sockets that serve a port, as /proc names them."""
    for table in ("tcp", "tcp6", "udp", "udp6"):
        with contextlib.suppress(FileNotFoundError), open(f"/proc/self/net/{table}") as rows:
            for _, local, _, state, *_, inode in (row.split()[:10] for row in rows):
                if local.endswith(f":{port:04X}") and (state == _LISTENING or table.startswith("udp")):
                    yield f"socket:[{inode}]"


def _own_files() -> dict[str | None, str]:
    found: dict[str | None, str] = {}
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(OSError), linux.acting_for(process.pid):
            for descriptor in glob.iglob(f"/proc/{process.pid}/fd/*"):
                found.setdefault(link_target(descriptor), descriptor)
    return found


def descends_from(ancestor: int, target: int) -> bool:
    """Tell whether a signal stays among a process's descendants. A negative `target` is a process group."""
    try:
        # A group is taken to be where its leader is: a worker has a session of its own.
        return any(parent.pid == ancestor for parent in psutil.Process(abs(target)).parents())
    except psutil.NoSuchProcess:
        return target > 0 or not _outside_group_exists(ancestor, -target)


def _outside_group_exists(ancestor: int, group: int) -> bool:
    """Look for a member outside the sandbox of a process group whose leader has ended."""
    own = {process.pid for process in psutil.Process(ancestor).children(recursive=True)}
    for process in set(psutil.pids()) - own:
        with contextlib.suppress(ProcessLookupError):
            if os.getpgid(process) == group:
                return True
    return False
