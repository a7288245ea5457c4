"""Files as state: what differs from the originals, kept by content so that it can be put back."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from dagqa.facts.runs import ExclusionReason, Item
from dagqa.records.formats import read_file
from dagqa.records.tables import Content, Rows
from dagqa.rerun.state import Event, StateBackend, Version, Versions
from dagqa.sandbox.changes import CACHES
from dagqa.sandbox.paths import UNWATCHED, below, exists_unwatched, folder_unwatched, is_within, remove
from dagqa.sandbox.workspace import Workspace

_NOT_STATE = re.compile(CACHES)
# By the file that marks a tool's project, what the tool keeps beside it.
_TOOLS = {
    "dbt_project.yml": ("target", "logs", "dbt_packages", ".user.yml"),
    "great_expectations.yml": ("uncommitted",),
    ".git": (".git",),
}
_SYSTEM_TEMPORARY = ("/tmp", "/var/tmp")
# A database's journal is part of the database.
_JOURNALS = ("-journal", "-wal", "-shm", ".wal")
# Within this long of a change, another one may leave the same timestamp.
_TIMESTAMP_GRAIN = 0.02

Stamp = tuple[int, ...] | None


class Entry(NamedTuple):
    mode: int
    content: str
    """A file's digest, or a link's target."""
    modified_ns: int


class _Seen(NamedTuple):
    stamp: Stamp
    entry: Entry
    since: float
    is_settled: bool
    """The stamp had stood for longer than the grain of timestamps, so any later change gives another."""


Capture = Mapping[str, Entry | None]


class Files(StateBackend):
    """The files that tasks changed in a workspace."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._temporary = str(workspace.temporary)
        self._store = Path(tempfile.mkdtemp(dir=workspace.private))
        self._incidental = self._store / "incidental"
        self._incidental.touch()
        self._output_folders: set[str] = set()
        """Where `tempfile` only gives a result its name."""
        self._seen: dict[str, _Seen] = {}
        self._originals: dict[str, Entry | None] = {}
        self._paths: dict[Item, str] = {}
        self._inotify: Any = None
        self._watched: dict[int, str] = {}
        self.left_out: dict[Item, ExclusionReason] = {}
        """The files that tasks wrote and that are no state."""

    def item_at(self, path: str) -> Item:
        """Return the item for a path as a task names it."""
        return Item(self._workspace.shown(self._workspace.actual(path)))

    def mark_incidental(self, path: str, reason: ExclusionReason) -> None:
        """Note that `tempfile` or a log handler made this. It is noted in a file, so a killed process can do so too."""
        if not path.startswith(self._temporary):
            with self._incidental.open("a") as listing:
                print(json.dumps([self._workspace.actual(path), reason]), file=listing)

    def keep_unused(self, is_used: Callable[[Item], bool]) -> None:
        """Count as state what `tempfile` made in a folder of the task's choice, if it was filled and left unused."""
        for made, reason in self._incidentals().items():
            if reason == "temporary" and os.path.dirname(made) not in _SYSTEM_TEMPORARY:
                left = [path for path in (made, *below(made)) if os.path.isfile(path) and os.path.getsize(path)]
                if left and not any(is_used(Item(self._workspace.shown(path))) for path in (made, *left)):
                    self._output_folders.add(os.path.dirname(made))

    def stamps(self) -> dict[Item, Stamp]:
        return {Item(self._workspace.shown(path)): _stamp(path) for path in self._workspace.changed()}

    def watch(self, items: Iterable[Item]) -> None:
        """Watch their folders through inotify, which also sees what shells and C libraries read."""
        folders = {os.path.dirname(self._workspace.project.root / item.name) for item in items if item.kind == "file"}
        if folders and sys.platform == "linux":
            from inotify_simple import INotify, flags

            wanted = flags.ACCESS | flags.CLOSE_NOWRITE | flags.MODIFY | flags.MOVED_TO
            with contextlib.suppress(OSError):  # Past the user's limits no read is seen, so nothing is scratch.
                self._inotify = self._inotify or INotify()
                for folder in filter(os.path.isdir, folders):
                    self._watched[self._inotify.add_watch(folder, wanted)] = folder

    def events(self) -> Iterator[Event]:
        if self._inotify:
            from inotify_simple import flags

            for event in dict.fromkeys(self._inotify.read(timeout=0)):
                if event.name and not (event.mask & flags.ISDIR or event.name.endswith(_JOURNALS)):
                    item = Item(self._workspace.shown(f"{self._watched[event.wd]}/{event.name}"))
                    yield "replace" if event.mask & (flags.MODIFY | flags.MOVED_TO) else "read", item

    def capture(self) -> Capture:
        return {path: self._entry(path) for path in chain(self._workspace.changed(), self._temporary_paths())}

    def restore(self, captured: Capture) -> None:
        now = self.capture()
        wanted = {path: captured[path] if path in captured else self._original(path) for path in {*now, *captured}}
        stale = sorted(path for path, entry in wanted.items() if entry != now.get(path, self._original(path)))
        for path in reversed(stale):
            present, entry = now.get(path), wanted[path]
            # A file or folder that is to stay one is put back in place.
            if present and not (entry and stat.S_IFMT(entry.mode) == stat.S_IFMT(present.mode) != stat.S_IFLNK):
                remove(path)
        for path in stale:
            entry, present = wanted[path], now.get(path)
            if entry and present and (entry.mode, entry.content) == (present.mode, present.content):
                os.utime(path, ns=(entry.modified_ns, entry.modified_ns))
            elif entry:
                self._put_back(path, entry)

    def versions(self, captured: Capture) -> Versions:
        incidental = self._incidentals()
        versions = {}
        for path in {self._journal_owner(path, captured) for path in captured}:
            item = Item(self._workspace.shown(path))
            if is_within(path, self._temporary) or _NOT_STATE.search(item.name):
                continue
            if made := next((made for made in incidental if is_within(path, made)), None):
                self.left_out[item] = incidental[made]
            elif folder := _tool_folder(path):
                self.left_out[Item(self._workspace.shown(folder))] = "tool"
            else:
                self._paths[item] = path
                versions[item] = self._version(path, captured)
        return versions

    def initial(self, item: Item) -> Version | None:
        return self._version(self._paths[item], {})

    def written(self, captured: Capture) -> Iterator[tuple[str, Path]]:
        for item, version in self.versions(captured).items():
            entry = captured.get(path := self._paths[item])
            if version and version.file and entry != self._original(path):
                yield item.name, version.file

    def _incidentals(self) -> dict[str, ExclusionReason]:
        noted = map(json.loads, self._incidental.read_text().splitlines())
        return {
            path: reason
            for path, reason in noted
            if reason != "temporary" or os.path.dirname(path) not in self._output_folders
        }

    def _temporary_paths(self) -> Iterable[str]:
        with contextlib.suppress(OSError), folder_unwatched(self._temporary) as folder:
            if not os.listdir(folder):  # As it mostly is.
                return ()
        return below(self._temporary)

    def _entry(self, path: str) -> Entry | None:
        """What is at a path now. A file's content is copied to the store."""
        stamp, seen = _stamp(path), self._seen.get(path)
        if seen and seen.stamp == stamp and seen.is_settled:
            return seen.entry
        since = seen.since if seen and seen.stamp == stamp else time.perf_counter()
        entry = _read_entry(path)
        if entry and stat.S_ISREG(entry.mode):
            if not exists_unwatched(self._store / entry.content):
                shutil.copyfile(path, self._store / entry.content)
            self._seen[path] = _Seen(stamp, entry, since, is_settled=time.perf_counter() - since > _TIMESTAMP_GRAIN)
        return entry

    def _original(self, path: str) -> Entry | None:
        if path not in self._originals:
            is_temporary = path.startswith(f"{self._temporary}/")
            self._originals[path] = None if is_temporary else _read_entry(self._workspace.original(path))
        return self._originals[path]

    def _copy_of(self, path: str, entry: Entry) -> Path:
        stored = self._store / entry.content
        return stored if exists_unwatched(stored) else Path(self._workspace.original(path))

    def _put_back(self, path: str, entry: Entry) -> None:
        if stat.S_ISLNK(entry.mode):
            os.symlink(entry.content, path)
            return
        if stat.S_ISDIR(entry.mode):
            os.makedirs(path, exist_ok=True)
        elif stat.S_ISREG(entry.mode):
            with contextlib.suppress(FileNotFoundError):
                os.chmod(path, stat.S_IMODE(entry.mode) | stat.S_IWUSR)
            shutil.copyfile(self._copy_of(path, entry), path)
            os.utime(path, ns=(entry.modified_ns, entry.modified_ns))
        else:
            return
        os.chmod(path, stat.S_IMODE(entry.mode))

    def _journal_owner(self, path: str, captured: Capture) -> str:
        for suffix in _JOURNALS:
            if path.endswith(suffix) and (captured.get(owner := path.removesuffix(suffix)) or self._original(owner)):
                return owner
        return path

    def _version(self, path: str, captured: Capture) -> Version | None:
        entry = captured[path] if path in captured else self._original(path)
        if entry and stat.S_ISLNK(entry.mode):
            return Version(entry.content, lambda: {"": Rows("link", lambda: [entry.content])})
        if not entry or not stat.S_ISREG(entry.mode):
            return None
        parts = {"": entry} | {suffix: found for suffix in _JOURNALS if (found := captured.get(path + suffix))}
        digest = " ".join(part.content for part in parts.values())
        journals = {suffix: self._copy_of(path + suffix, part) for suffix, part in parts.items() if suffix}
        return Version(digest, partial(self._read, path, parts), self._copy_of(path, entry), journals)

    def _read(self, path: str, parts: dict[str, Entry]) -> Content:
        file = self._store / parts[""].content
        if not file.exists():  # A database resolves the link to the originals, and would open the changed file.
            shutil.copyfile(self._workspace.original(path), file)
        if len(parts) > 1:  # Opening a database replays its journal, so that is done on a copy.
            file = Path(tempfile.mkdtemp(dir=self._store), "database")
            for suffix, entry in parts.items():
                shutil.copyfile(self._copy_of(path + suffix, entry), f"{file}{suffix}")
        return read_file(os.path.basename(path), file, self._store)


def _tool_folder(path: str) -> str | None:
    """Return the working folder of a tool that a path is in."""
    for marker, names in _TOOLS.items():
        for name in names:
            project, found, _ = f"{path}/".partition(f"/{name}/")
            if found and os.path.exists(f"{project}/{marker}"):
                return f"{project}/{name}"
    return None


def _stamp(path: str) -> Stamp:
    try:
        status = os.lstat(path, dir_fd=UNWATCHED)
    except OSError:
        return None
    return () if stat.S_ISDIR(status.st_mode) else (status.st_mode, status.st_size, status.st_mtime_ns, status.st_ino)


def _read_entry(path: str) -> Entry | None:
    try:
        status = os.lstat(path, dir_fd=UNWATCHED)
    except OSError:
        return None
    if stat.S_ISREG(status.st_mode):
        with open(path, "rb") as file:
            return Entry(status.st_mode, hashlib.file_digest(file, "sha256").hexdigest(), status.st_mtime_ns)
    if stat.S_ISLNK(status.st_mode):
        return Entry(status.st_mode, os.readlink(path), 0)
    # The sandbox may have made a folder ahead of time with other permissions than the original's.
    return Entry(stat.S_IFDIR | 0o755, "", 0) if stat.S_ISDIR(status.st_mode) else Entry(status.st_mode, "", 0)
