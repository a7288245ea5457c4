"""The first sandbox: Linux namespaces around a copy-on-write view of every file."""

import contextlib
import os
import signal
from collections.abc import Iterator
from pathlib import Path

from dagqa.project import Deployment, Project
from dagqa.sandbox import linux, syscalls
from dagqa.sandbox.changes import Change, Effect
from dagqa.sandbox.monitor import SyscallMonitor
from dagqa.sandbox.overlay import Overlay
from dagqa.sandbox.paths import outbox_of
from dagqa.sandbox.refusals import Attempt, Refusal
from dagqa.sandbox.workspace import Workspace, is_exhausted

_NAMESPACES = linux.CLONE_NEWNS | linux.CLONE_NEWNET | linux.CLONE_NEWPID | linux.CLONE_NEWIPC | linux.CLONE_NEWUTS
_UNMAPPED_ID = 65534
_EVERY_USER = ["0", "0", "4294967295"]
_FAILURE_COUNTERS = {"Ip:": "OutNoRoutes", "Tcp:": "AttemptFails", "Udp:": "NoPorts"}


class Namespaces(Workspace):
    """Making one moves the calling process into new namespaces, under the overlay."""

    confined = True
    runs_tasks = True

    def __init__(self, project: Project, deployment: Deployment, scratch: Path, private: Path) -> None:
        super().__init__(project, deployment, scratch, private)
        self._outbox = os.open(outbox_of(scratch), os.O_PATH)
        self._privileged = _unshare()
        _become_first_process()
        linux.raise_loopback()
        aliases = self._aliases.mounts
        # The nearest folder that exists above each container path, so that the path can be made.
        above = [next(filter(os.path.isdir, Path(alias).parents)) for alias in aliases]
        usual = filter(os.path.isdir, (os.path.expanduser("~"), "/tmp", "/var/tmp"))
        writable = [project.root, deployment.home, *above, *map(Path, usual)]
        overlay = Overlay(private, writable, project.root, project.settings.limits.disk_mb, privileged=self._privileged)
        overlay.enter(aliases)
        self._layers = overlay.layers
        if not self._privileged and project.settings.sandbox == "auto":
            _yield_to_landlock_without_attributes(private)
        os.utime(scratch)  # Copies up the folders above it now, so that no job seems to have changed them.
        self._monitor = SyscallMonitor(self, shares_machine=False)
        self._failures: int | None = None
        """Without a monitor, how many connections the kernel had counted as failed."""

    @classmethod
    def prepare(cls) -> None:
        with contextlib.suppress(OSError):
            syscalls.compiled_filter(reads=cls.tracks_reads)

    def restrict(self) -> None:
        linux.drop_privileges()
        try:
            self._monitor.install()
        except OSError:
            # A process can have one seccomp listener, and WSL has taken the place. The namespaces hold without it.
            self._failures = 0

    def own_prefixes(self) -> tuple[str, ...]:
        return self._layers.prefixes

    def changed(self) -> Iterator[str]:
        return self._layers.changed(skip=str(self.scratch.parent))

    def original(self, path: str) -> str:
        return self._layers.original(path)

    def refusals(self) -> list[Refusal]:
        refused = [*self._monitor.refusals(), *super().refusals()]
        if self._failures is None:
            return refused
        before, self._failures = self._failures, _failed_connections()
        return [*refused, Refusal(Attempt.NETWORK)] if self._failures > before else refused

    def is_full(self) -> bool:
        return is_exhausted(self.private) or is_exhausted(self._outbox)

    def start_monitor(self) -> None:
        self._monitor.start()

    def close(self) -> None:
        """All that was written is in memory, and goes with the namespace."""

    def admits(self, change: Change) -> bool:
        """False where the write would fail here, although it might not where the DAG is deployed."""
        if change.is_void():
            return True
        alters_file = change.effect in (Effect.WRITE, Effect.ALTER) and os.path.lexists(change.path)
        needed = [change.path if alters_file else os.path.dirname(change.path)]
        if change.destination:
            needed.append(os.path.dirname(change.destination))
        if change.destination and not os.path.islink(change.path) and not self._is_known(change.path):
            return False
        return all(map(self._is_writable, needed))

    def _is_writable(self, path: str) -> bool:
        if not os.path.exists(path):
            return True  # It fails in the same way anywhere.
        if not os.access(path, os.W_OK):
            return not os.statvfs(path).f_flag & os.ST_RDONLY and os.stat(path).st_uid == os.geteuid()
        return (
            self._privileged or path.startswith("/dev/") or all(map(self._is_known, [Path(path), *Path(path).parents]))
        )

    def _is_known(self, path: str | Path) -> bool:
        """Overlayfs cannot copy up what belongs to a user or group from outside the user namespace."""
        status = os.stat(path)
        return self._privileged or _UNMAPPED_ID not in {status.st_uid, status.st_gid} - {os.geteuid(), os.getegid()}


def _unshare() -> bool:
    """Enter new namespaces, and say whether this is the root of the whole machine."""
    user, group = os.geteuid(), os.getegid()
    try:
        linux.unshare(_NAMESPACES)
    except PermissionError:
        linux.unshare(_NAMESPACES | linux.CLONE_NEWUSER)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    return Path("/proc/self/uid_map").read_text().split() == _EVERY_USER


def _yield_to_landlock_without_attributes(folder: Path) -> None:
    """Overlayfs marks a folder that was removed and made again with an attribute, which tmpfs long lacked."""
    try:
        os.setxattr(folder, "user.dagqa", b"")
    except OSError:
        from dagqa.sandbox import landlock

        if landlock.is_available():
            raise OSError("before Linux 6.6 it cannot replace a folder for an ordinary user") from None


def _become_first_process() -> None:
    """Return as process 1 of the new namespace: when it ends, the kernel ends all the others."""
    if child := os.fork():
        # Not up to the limit: a container may allow a billion, and some builds of Python would try each.
        os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
        os.waitpid(child, 0)
        os._exit(0)
    linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)


def _failed_connections() -> int:
    """The namespace's own counters see what a shell or a C library tried, even when it hid the error."""
    lines = [line.split() for line in Path("/proc/self/net/snmp").read_text().splitlines()]
    over_ipv6 = 0
    with contextlib.suppress(FileNotFoundError):
        counters = dict(map(str.split, Path("/proc/self/net/snmp6").read_text().splitlines()))
        over_ipv6 = int(counters["Ip6OutNoRoutes"]) + int(counters["Udp6NoPorts"])
    return over_ipv6 + sum(
        int(values[names.index(_FAILURE_COUNTERS[names[0]])])
        for names, values in zip(lines[::2], lines[1::2], strict=True)
        if names[0] in _FAILURE_COUNTERS
    )
