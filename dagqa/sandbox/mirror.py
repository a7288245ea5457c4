"""A throwaway copy of the project, whose cost does not grow with the data beside it.

It mirrors `/`. What has not been copied is *lent*: a symbolic link to the original, which `read_link` replaces with
a copy when a write is about to pass through it.
"""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from dagqa.project import Project
from dagqa.sandbox.paths import is_folder, is_within, link_target, remove, resolve

MOST_ENTRIES = 5000
MOST_BYTES = 32 * 2**20
LARGEST_FILE = 2**20
WIDEST_FOLDER = 20_000
_WIDEST_NEIGHBOURHOOD = 1000
_NEVER_READ_AS_DATA = {".git", ".hg", ".tox", ".nox", "node_modules", "site-packages", "__pycache__"}


@dataclass
class _Budget:
    entries: int = MOST_ENTRIES
    size: int = MOST_BYTES

    def covers(self, file: os.DirEntry[str] | Path) -> bool:
        size = file.stat().st_size
        if size > min(LARGEST_FILE, self.size) and not file.name.endswith(".py"):
            return False
        self.size -= size
        return True


class Mirror:
    def __init__(self, project: Project, shelf: Path, name: str) -> None:
        """Take a copy that an earlier worker gave back to `shelf`, or make one there."""
        self.base = f"{shelf}/{name}"
        self._shelf = shelf
        self._largest_copy = project.settings.limits.disk_mb * 2**20
        self._copied_for_writing: set[str] = set()
        deployments = project.deployments
        self._tops = list(
            dict.fromkeys([project.root, *(path for each in deployments for path in (each.home, each.dags))])
        )
        for spare in shelf.glob("*.spare"):
            with contextlib.suppress(FileNotFoundError):
                spare.rename(self.base)
                return
        self._make(project)

    def inside(self, path: Path) -> Path:
        return Path(f"{self.base}{path}")

    def original(self, path: str) -> str:
        return path.removeprefix(self.base) or "/"

    def lends(self, path: str) -> bool:
        return is_within(path, self.base) and link_target(path) == self.original(path)

    def read_link(self, path: str) -> str | None:
        """Where a link leads, once all that could be copied has been."""
        target = link_target(path)
        if target is not None and self.lends(path) and self._copy(path, WIDEST_FOLDER):
            self._copied_for_writing.add(path)
            return None
        return target

    def lent_folder_below(self, folder: str) -> str | None:
        """One that may hold data. A walk from above takes it for a link, and passes it by."""
        pending = [folder] if is_within(folder, self.base) and not self.lends(folder) else []
        for each in pending:
            for entry in filter(self._is_worth_copying, os.scandir(each)):
                if self.lends(entry.path):
                    return entry.path
                pending.append(entry.path)
        return None

    def copy_all_data(self) -> bool:
        """Copy the project's lent data, for code that could write through a link unseen. False if it is too much."""
        budget, lent = _Budget(WIDEST_FOLDER, self._largest_copy // 2), []
        folders = [str(self.inside(top)) for top in self._tops if not is_within(str(top.parent), *map(str, self._tops))]
        for folder in folders:
            for entry in os.scandir(folder):
                if self._is_worth_copying(entry):
                    folders.append(entry.path)
                elif not os.path.isfile(entry):
                    continue
                if not is_within(os.path.realpath(entry), self.base):
                    lent.append(entry.path)
                    budget.entries -= 1
                    budget.size -= entry.stat().st_size
                    if min(budget.entries, budget.size) < 0:
                        return False
        return all(self._copy(path, WIDEST_FOLDER) for path in lent if self.lends(path))

    def give_back(self, changed: Iterable[str]) -> None:
        """Undo the changes, so that the next worker need not copy anything."""
        tops = [resolve(str(self.inside(top)), link_target) for top in self._tops]
        stale = {*changed, *self._copied_for_writing}
        for path in stale:
            outermost = stale.isdisjoint(map(str, Path(path).parents))
            if outermost and (any(is_within(top, path) for top in tops) or not self._restore(path)):
                remove(self.base)
                return
        os.rename(self.base, f"{self.base}.spare")

    def _make(self, project: Project) -> None:
        os.symlink("/", self.base)
        for top in self._tops:
            self._fill(self._copy_way_to(top))
        for path in (*project.files, *project.skipped):
            self._copy_way_to(project.root / path)

    def _copy_way_to(self, path: Path) -> str:
        """Copy the way to a path, and the path itself if it is a file."""

        def read_link(step: str) -> str | None:
            if is_within(step, self.base):
                if not os.path.lexists(step) and os.path.lexists(self.original(step)):
                    self._lend(step)
                near = any(is_within(self.original(step), str(top)) for top in self._tops)
                if self.lends(step) and not (step == str(self.inside(path)) and os.path.isdir(step)):
                    copied = self._copy(step, WIDEST_FOLDER if near else _WIDEST_NEIGHBOURHOOD)
                    if not copied and os.path.isdir(step):
                        self._copy_folder(step, [])
            return link_target(step) if not self.lends(step) else None

        return resolve(str(self.inside(path)), read_link)

    def _fill(self, top: str) -> None:
        """Copy what the budget covers, the nearest first."""
        budget, folders = _Budget(), [top] if os.path.isdir(top) else []
        for folder in folders:
            if self.lends(folder):
                entries = self._listing(folder, budget.entries)
                if entries is None:
                    continue
                budget.entries -= len(entries)
                self._copy_folder(folder, entries, budget)
            folders += sorted(entry.path for entry in os.scandir(folder) if self._is_worth_copying(entry))

    def _is_worth_copying(self, entry: os.DirEntry[str]) -> bool:
        original = self.original(entry.path)
        return (
            entry.name not in _NEVER_READ_AS_DATA
            and not entry.name.endswith("_cache")
            and is_folder(original)
            and not any(os.path.exists(f"{original}/{mark}") for mark in ("pyvenv.cfg", "conda-meta"))
            and original != str(self._shelf.parent)
        )

    def _restore(self, path: str) -> bool:
        remove(path)
        if os.path.lexists(path):
            return False
        if os.path.lexists(self.original(path)):
            self._lend(path)
            if path not in self._copied_for_writing and self.lends(path):
                if os.path.isdir(path):
                    self._fill(path)
                elif _Budget().covers(Path(path)):
                    self._copy(path, 0)
        return True

    def _copy(self, path: str, widest: int) -> bool:
        """Replace a lent path with a copy. What is in a folder stays lent."""
        original = self.original(path)
        if os.path.isdir(original):
            entries = self._listing(path, widest)
            if entries is not None:
                self._copy_folder(path, entries)
            return entries is not None
        if not (os.path.isfile(original) and os.access(original, os.R_OK)):
            return False
        if os.path.getsize(original) > self._largest_copy:
            return False
        os.unlink(path)
        shutil.copy2(original, path)
        return True

    def _listing(self, folder: str, widest: int) -> list[os.DirEntry[str]] | None:
        try:
            with os.scandir(self.original(folder)) as listing:
                entries = list(islice(listing, widest + 1))
        except OSError:
            return None
        return sorted(entries, key=lambda entry: entry.name) if len(entries) <= widest else None

    def _copy_folder(self, folder: str, entries: list[os.DirEntry[str]], budget: _Budget | None = None) -> None:
        mode = stat.S_IMODE(os.stat(folder).st_mode)
        os.unlink(folder)
        os.mkdir(folder, mode | stat.S_IRWXU)
        for entry in entries:
            path = f"{folder}/{entry.name}"
            with contextlib.suppress(FileNotFoundError):  # Other programs go on working in the original.
                if (
                    budget
                    and entry.is_file(follow_symlinks=False)
                    and os.access(entry, os.R_OK)
                    and budget.covers(entry)
                ):
                    shutil.copy2(entry, path)
                else:
                    self._lend(path)

    def _lend(self, path: str) -> None:
        original = self.original(path)
        target = link_target(original)
        if target is not None and os.path.isabs(target):
            # The project's own links lead to the mirror too, and go on doing so when the mirror is renamed.
            target = os.path.relpath(target, os.path.dirname(original))
        os.symlink(target or original, path)
