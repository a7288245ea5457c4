"""The second sandbox: Landlock and seccomp, for machines that refuse namespaces."""

import errno
import os
from collections.abc import Iterator
from pathlib import Path

import landlockpy
from landlockpy import AccessFS, AccessNet, Ruleset, Scope
from landlockpy.flags import LATEST_ABI, fs_for_abi

from dagqa.project import Deployment, Project
from dagqa.sandbox import linux, syscalls
from dagqa.sandbox.aliases import is_new_temporary
from dagqa.sandbox.changes import Change, Effect
from dagqa.sandbox.monitor import SyscallMonitor
from dagqa.sandbox.paths import SHARED_MEMORY, below, is_new_shared_memory, is_within, remove, resolve
from dagqa.sandbox.project_copy import CopiedWorkspace
from dagqa.sandbox.refusals import Attempt, Refusal, Refused
from dagqa.sandbox.workspace import Journal, Workspace

_OLDEST_ABI = 2  # Before it, no file can be moved to another folder.
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/ptmx", "/dev/pts")
_READING = AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.EXECUTE
_WRITING = fs_for_abi(LATEST_ABI) & ~_READING & ~AccessFS.IOCTL_DEV


def is_available() -> bool:
    return landlockpy.supported() and landlockpy.abi_version() >= _OLDEST_ABI


class LandlockInPlace(Workspace):
    """The project itself, read-only. A job that tries to write to it is run again in a copy."""

    confined = True

    def __init__(self, project: Project, deployment: Deployment, scratch: Path, private: Path) -> None:
        super().__init__(project, deployment, scratch, private)
        if not is_available():
            raise OSError("it needs Linux 5.19 or later, with Landlock enabled and allowed")
        self._monitor = SyscallMonitor(self, shares_machine=True, reads=self.runs_tasks)
        self._writable = [str(scratch)]
        self._project_writes = Journal()
        self._shared_memory: set[str] = set()

    @classmethod
    def prepare(cls) -> None:
        is_available()
        syscalls.compiled_filter(reads=cls.runs_tasks or cls.tracks_reads)

    def restrict(self) -> None:
        super().restrict()
        linux.drop_privileges()
        scoped = Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET
        with Ruleset(handled_fs=_WRITING, handled_net=AccessNet.NONE, scoped=scoped) as rules:
            for folder in filter(os.path.isdir, (*self._writable, SHARED_MEMORY)):
                rules.allow_path(folder, _WRITING)
            for device in filter(os.path.exists, _DEVICES):
                rules.allow_path(device, AccessFS.WRITE_FILE | AccessFS.TRUNCATE)
            rules.restrict()
        self._monitor.install()

    def refusals(self) -> list[Refusal]:
        return [*self._monitor.refusals(), *super().refusals()]

    def needs_copy(self) -> bool:
        return bool(self._project_writes.unread())

    def start_monitor(self) -> None:
        self._monitor.start()

    def close(self) -> None:
        self._monitor.stop()
        for path in self._shared_memory:
            remove(path)
        linux.remove_segments(self._monitor.segment_makers)
        super().close()

    def admits(self, change: Change) -> bool:
        if change.is_void():
            # A program that removes an alias unawares would leave the file that it stands for.
            return self._aliases.actual(change.path) == change.path
        return self._admits(change)

    def _admits(self, change: Change) -> bool:
        paths = list(filter(None, (change.path, change.destination)))
        if all(map(self._is_free, paths)):
            return True
        copied = any(is_within(path, str(self.project.root)) or is_new_temporary(path) for path in paths)
        if copied and not change.is_incidental():
            self._project_writes.add(change.path)
        return False

    def _is_free(self, path: str) -> bool:
        """True where a write is allowed and is not state."""
        if is_within(path, str(self.scratch)):
            return True
        if is_new_shared_memory(path):
            self._shared_memory.add(path)
        return path in self._shared_memory


class Landlock(LandlockInPlace, CopiedWorkspace):
    """A copy of the project, which the monitor fills just before each system call that needs it."""

    def __init__(self, project: Project, deployment: Deployment, scratch: Path, private: Path) -> None:
        super().__init__(project, deployment, scratch, private)
        self._writable.append(self._copy.base)
        self._ways_in = (str(scratch.parent), "/proc/", "/dev/")
        """Only here can there be a link into the copy."""
        self._changes = Journal()
        self._changed: dict[str, None] = {}
        self._noted: set[str] = set()

    def changed(self) -> Iterator[str]:
        if unread := self._changes.unread():
            self._changed = self._changed | dict.fromkeys(unread)
        return iter(self._changed)

    def read_link(self, path: str) -> str | None:
        return self._copy.read_link(path)

    def may_reach_copy(self, name: str) -> bool:
        if not name.startswith("/") or name.startswith(self._ways_in):
            return True
        if self._misses_copy(name):
            raise Refused(errno.EACCES, Refusal(Attempt.OPEN, name, "by a name that takes the namespace sandbox"))
        return "/.." in name

    def look_up(self, path: str, *, opens: bool) -> None:
        (self._copy.fill if opens else self._copy.add)(path)

    def admits(self, change: Change) -> bool:
        if change.destination:
            self._copy.fill_tree(change.path)
            self._copy.fill(change.destination)
        else:
            self.look_up(change.path, opens=change.effect is not Effect.CREATE)
        return super().admits(change)

    def _misses_copy(self, name: str) -> bool:
        """Tell whether a script or a C library is about to find something other than Python does under this name."""
        same_place = self._copy.base + name
        meant = self._aliases.actual(name) if self._aliases.alias_of(name) else same_place
        if meant == same_place:
            return meant in self._noted
        return os.path.lexists(resolve(meant, self.read_link))

    def _admits(self, change: Change) -> bool:
        paths = [change.path]
        if change.destination:
            moved = [change.path, *below(change.path)]
            paths = [*moved, *(change.destination + path.removeprefix(change.path) for path in moved)]
        state = [path for path in paths if is_within(path, self._copy.base)]
        if not all(self._is_free(path) for path in set(paths).difference(state)):
            return False
        self._changes.add(*(path for path in state if path not in self._noted))
        self._noted.update(state)
        return True
