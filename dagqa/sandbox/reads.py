"""Lists every path that a job's system calls name, whether Python, a shell or a C library made them.

A result may be cached for as long as none of those paths changes.
"""

import json
import mmap
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import FileFinder

from seccompy.notify import Listener, Notification

import dagqa
from dagqa.phrases import encodable
from dagqa.project import Read
from dagqa.sandbox import linux
from dagqa.sandbox.changes import Effect
from dagqa.sandbox.paths import KERNEL_FOLDERS, exists_unwatched, inode_of, is_within
from dagqa.sandbox.syscalls import AT_FDCWD, Caller, Operand, names
from dagqa.sandbox.workspace import Journal, Workspace

_RELINKING = ("symlink", "symlinkat", "rename", "renameat", "renameat2")
_UNKNOWN = "?"
_NAME_POSITIONS = {"openat": 1, "newfstatat": 1, "open": 0, "stat": 0, "lstat": 0, "unlink": 0}
_PLAIN_NAME = re.compile(rb"\w+(/\w+)*\0")
_MOST_SERVERS = 64
_MOST_NOTED = 100_000


def _installed_folders() -> tuple[str, ...]:
    """The cache knows what is in these by the versions of Python and its packages."""
    folders = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), *dagqa.__path__)
    return tuple({f"{spelling}/" for folder in folders for spelling in (folder, os.path.realpath(folder))})


_INSTALLED = _installed_folders()


class ReadLog:
    """The paths that the current job has named. The watchdog builds it and calls `note`; the worker calls the rest."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._skipped = (*_INSTALLED, *workspace.own_prefixes(), "/dev/shm/faketime_", "/dev/shm/sem.")
        self._journal = Journal()
        self._job = mmap.mmap(-1, 8)
        """Changes with each job. Both processes see it."""
        self._omits_listings = mmap.mmap(-1, 1)
        self._noting_for = b""
        self._names: set[tuple[str, Operand]] = set()
        self._noted: set[tuple[str, str]] = set()
        self._servers: dict[int, int] = {}
        """The memory of each process of a stand-in."""
        self._taken: dict[str, None] = {}
        self._probed: set[str] = set()
        """What imports have looked for in this job."""

    def note(self, listener: Listener, request: Notification) -> None:
        """Called before the system call is let through."""
        if self._stays_in_own_folder(request):
            return
        if self._noting_for != self._job[:]:
            self._noting_for, self._names, self._noted = self._job[:], set(), set()
        if len(self._noted) > _MOST_NOTED:
            return
        caller = Caller(request, self._step)
        try:
            for operand in caller.operands():
                self._note_operand(caller, operand)
        except OSError:
            # Between a change of user and its exec, a process cannot be looked into. Only stand-ins do that.
            if caller.call != "execve" and listener.valid(request.id):
                self._journal.add(_UNKNOWN)
        if caller.call in _RELINKING:
            self._names.clear()
        elif caller.call == "chdir" and caller.process in self._servers:
            os.close(self._servers.pop(caller.process))

    def begin_job(self) -> None:
        self._job[:] = os.urandom(8)
        self._journal.unread()
        self._taken.clear()
        self._probed.clear()

    @contextmanager
    def without_listings(self) -> Iterator[None]:
        self._omits_listings[0] = 1
        try:
            yield
        finally:
            self._omits_listings[0] = 0

    def so_far(self) -> list[Read] | None:
        """Return what this job has named, or None if a call could not be followed or there were too many."""
        self._taken |= dict.fromkeys(self._journal.unread())
        return None if _UNKNOWN in self._taken else [tuple(json.loads(entry)) for entry in self._taken]

    def install(self) -> None:
        """Have imports look for each name that they want, so that an unrelated new file in a folder changes nothing."""
        list_folder = FileFinder._fill_cache  # type: ignore[attr-defined]

        def fill_cache(finder: FileFinder) -> None:
            if f"{finder.path}/".startswith(_INSTALLED):
                list_folder(finder)
            else:
                finder._path_cache = _Folder(finder.path, self._probed)  # type: ignore[attr-defined]

        FileFinder._fill_cache = fill_cache  # type: ignore[attr-defined]
        for path, finder in sys.path_importer_cache.items():
            if isinstance(finder, FileFinder) and not f"{path}/".startswith(_INSTALLED):
                finder.invalidate_caches()

    def _stays_in_own_folder(self, request: Notification) -> bool:
        """Tell cheaply that a stand-in names one of its own files, as Postgres does thousands of times for a copy."""
        if (memory := self._servers.get(request.pid)) is None:
            return False
        position = _NAME_POSITIONS.get(names()[request.nr])
        if position is None or (position and request.args[0] & 0xFFFFFFFF != AT_FDCWD & 0xFFFFFFFF):
            return False
        try:
            return bool(_PLAIN_NAME.match(os.pread(memory, 64, request.args[position])))
        except OSError:
            return False

    def _note_server(self, caller: Caller) -> None:
        """Only stand-ins work in the sandbox's private folder, beside the temporary one that tasks get."""
        folder, workspace = caller.real_path(Operand(Effect.LOOK, None), "."), self._workspace
        if is_within(folder, str(workspace.private)) and not is_within(folder, str(workspace.temporary)):
            if len(self._servers) >= _MOST_SERVERS:
                os.close(self._servers.pop(next(iter(self._servers))))
            self._servers[caller.process] = linux.open_memory(caller.process)

    def _note_operand(self, caller: Caller, operand: Operand) -> None:
        name = caller.name(operand)
        if not name or (name, operand) in self._names or name.startswith(self._skipped):
            return
        path = caller.real_path(operand, name)
        if caller.process not in self._servers and name[0] != "/" and path.startswith(str(self._workspace.private)):
            self._note_server(caller)
        if self._omits_listings[0] and os.path.isdir(path):
            return
        if name.startswith("/") and not is_within(name, *KERNEL_FOLDERS):  # It leads to the same place the next time.
            self._names.add((name, operand))
        self._add("way", path)
        self._add({Effect.READ: "read", Effect.MOVE: "moved", Effect.REMOVE: "read"}.get(operand.effect, "look"), path)

    def _step(self, path: str) -> str | None:
        self._add("way", path)
        return self._workspace.read_link(path)

    def _add(self, kind: str, path: str) -> None:
        if (kind, path) in self._noted:
            return
        self._noted.add((kind, path))
        real = self._workspace.on_machine(path)
        if len(self._noted) > _MOST_NOTED or encodable(real) != real:
            self._journal.add(_UNKNOWN)
        if not (
            is_within(real, *KERNEL_FOLDERS, str(self._workspace.scratch.parent)) or f"{real}/".startswith(_INSTALLED)
        ):
            self._journal.add(json.dumps([kind, real, inode_of(self._workspace.original(real))]))


class _Folder:
    """Stands for the names in a folder, and asks the kernel for each."""

    def __init__(self, path: str, probed: set[str]) -> None:
        self._path, self._probed = path, probed

    def __contains__(self, name: str) -> bool:
        if (path := f"{self._path}/{name}") in self._probed and path[0] == "/":  # The monitor has noted it.
            return exists_unwatched(path)
        self._probed.add(path)
        return bool(inode_of(path))
