"""The first sandbox: Linux namespaces around a copy-on-write view of every file."""

import os
import signal
from collections.abc import Iterator
from pathlib import Path

from dagqa.project import Deployment, Project
from dagqa.sandbox import linux
from dagqa.sandbox.overlay import Overlay
from dagqa.sandbox.workspace import Workspace

_NAMESPACES = linux.CLONE_NEWNS | linux.CLONE_NEWNET | linux.CLONE_NEWPID | linux.CLONE_NEWIPC | linux.CLONE_NEWUTS
_FAILURE_COUNTERS = {"Ip:": "OutNoRoutes", "Tcp:": "AttemptFails", "Udp:": "NoPorts"}


class Namespaces(Workspace):
    confined = True
    runs_tasks = True

    def __init__(self, project: Project, deployment: Deployment, scratch: Path, private: Path) -> None:
        super().__init__(project, deployment, scratch, private)
        privileged = _unshare()
        _become_first_process()
        linux.raise_loopback()
        aliases = deployment.mounts
        # The nearest folder that exists above each container path, so that the path can be made.
        above = [next(filter(Path.is_dir, Path(alias).parents)) for alias in aliases]
        usual = filter(os.path.isdir, (os.path.expanduser("~"), "/tmp", "/var/tmp"))
        writable = [project.root, deployment.home, *above, *map(Path, usual)]
        self._overlay = Overlay(private, writable, project.settings.limits.disk_mb, privileged=privileged)
        self._overlay.enter(aliases)
        self._failures = 0

    def restrict(self) -> None:
        linux.drop_privileges()

    def changed(self) -> Iterator[str]:
        return self._overlay.changed(skip=str(self.scratch))

    def original(self, path: str) -> str:
        return self._overlay.original(path)

    def refusals(self) -> list[str]:
        before, self._failures = self._failures, _failed_connections()
        return ["reach the network"] if self._failures > before else []


def _unshare() -> bool:
    """Enter new namespaces, and say whether it took no user namespace to do so."""
    user, group = os.geteuid(), os.getegid()
    try:
        linux.unshare(_NAMESPACES)
    except PermissionError:
        linux.unshare(_NAMESPACES | linux.CLONE_NEWUSER)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
        return False
    return True


def _become_first_process() -> None:
    """Return as process 1 of the new namespace: when it ends, the kernel ends all the others."""
    if child := os.fork():
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        os.waitpid(child, 0)
        os._exit(0)
    linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)


def _failed_connections() -> int:
    """The namespace's own counters see what a shell or a C library tried, even when it hid the error."""
    lines = [line.split() for line in Path("/proc/self/net/snmp").read_text().splitlines()]
    return sum(
        int(values[names.index(_FAILURE_COUNTERS[names[0]])])
        for names, values in zip(lines[::2], lines[1::2], strict=True)
        if names[0] in _FAILURE_COUNTERS
    )
