"""Lists every path that a job's system calls name, whether Python, a shell or a C library made them.

A result may be cached for as long as none of those paths changes.
"""

import json
import mmap
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import FileFinder

from seccompy.notify import Listener, Notification

import dagqa
from dagqa.project import Read
from dagqa.sandbox.changes import Effect
from dagqa.sandbox.paths import inode_of, is_within
from dagqa.sandbox.syscalls import Caller, Operand
from dagqa.sandbox.workspace import Journal, Workspace

_KERNEL = ("/proc", "/sys", "/dev")
_RELINKING = ("symlink", "symlinkat", "rename", "renameat", "renameat2")
_UNKNOWN = "?"


def _installed_folders() -> tuple[str, ...]:
    """The cache knows what is in these by the versions of Python and its packages."""
    folders = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), *dagqa.__path__)
    return tuple({f"{spelling}/" for folder in folders for spelling in (folder, os.path.realpath(folder))})


_INSTALLED = _installed_folders()


class ReadLog:
    """It is built in the watchdog, which calls `note`. The worker calls the rest."""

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
        self._taken: dict[str, None] = {}

    def note(self, listener: Listener, request: Notification) -> None:
        """Called before the system call is let through."""
        if self._noting_for != self._job[:]:
            self._noting_for, self._names, self._noted = self._job[:], set(), set()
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

    def begin_job(self) -> None:
        self._job[:] = os.urandom(8)
        self._journal.unread()
        self._taken.clear()

    @contextmanager
    def without_listings(self) -> Iterator[None]:
        self._omits_listings[0] = 1
        try:
            yield
        finally:
            self._omits_listings[0] = 0

    def so_far(self) -> list[Read] | None:
        """Return what this job has named, or None if a call could not be followed."""
        self._taken |= dict.fromkeys(self._journal.unread())
        return None if _UNKNOWN in self._taken else [tuple(json.loads(entry)) for entry in self._taken]

    def install(self) -> None:
        """Have imports look for each name that they want, so that an unrelated new file in a folder changes nothing."""
        list_folder = FileFinder._fill_cache  # type: ignore[attr-defined]

        def fill_cache(finder: FileFinder) -> None:
            if f"{finder.path}/".startswith(_INSTALLED):
                list_folder(finder)
            else:
                finder._path_cache = _Folder(finder.path)  # type: ignore[attr-defined]

        FileFinder._fill_cache = fill_cache  # type: ignore[attr-defined]
        for path, finder in sys.path_importer_cache.items():
            if isinstance(finder, FileFinder) and not f"{path}/".startswith(_INSTALLED):
                finder.invalidate_caches()

    def _note_operand(self, caller: Caller, operand: Operand) -> None:
        name = caller.name(operand)
        if not name or (name, operand) in self._names or name.startswith(self._skipped):
            return
        path = caller.real_path(operand, name)
        if self._omits_listings[0] and os.path.isdir(path):
            return
        if name.startswith("/") and not is_within(name, *_KERNEL):  # It leads to the same place the next time.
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
        if not (is_within(real, *_KERNEL, str(self._workspace.scratch.parent)) or f"{real}/".startswith(_INSTALLED)):
            self._journal.add(json.dumps([kind, real, inode_of(self._workspace.original(real))]))


class _Folder:
    """Stands for the names in a folder, and asks the kernel for each."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __contains__(self, name: str) -> bool:
        return bool(inode_of(f"{self._path}/{name}"))
