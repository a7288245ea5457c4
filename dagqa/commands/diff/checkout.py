"""Rebuilds a repository as it was at a commit, in a folder of its own. The working tree and `.git` are only read."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from dagqa.commands.git import git, names_from
from dagqa.sandbox.paths import below, is_folder, total_size

_MOST_COPIED_FILES = 5_000
_MOST_COPIED_BYTES = 256 * 2**20
_SUBMODULE = "160000"
# Git LFS would download old versions, and a split index would be written to `.git`.
_OFFLINE = {"GIT_LFS_SKIP_SMUDGE": "1", "GIT_OPTIONAL_LOCKS": "0"}
_OWN_INDEX = ("-c", "core.splitIndex=false", "-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null")


class OldCheckout:
    """The working tree with its changes undone. What git ignores, such as `.env` and local data, is in both."""

    def __init__(self, top: Path, commit: str, folder: Path, *, may_link: bool) -> None:
        """`may_link` lets a link stand for what is too large to copy, which is safe only in a kernel sandbox."""
        self.original = top
        self.top = folder / (top.name or "repository")  # A project may import itself by this name.
        self.changed: list[Path] = []
        """The files of the working tree that differ, are new, or are gone."""
        self.untracked: list[Path] = []
        self._may_link = may_link
        self._rebuild(top, commit)

    def copy_of(self, path: Path) -> Path:
        return self.top / path.relative_to(self.original)

    def share(self, paths: Iterable[Path]) -> None:
        """Give the old version these files as the working tree has them."""
        for path in paths:
            if self.is_inside(copy := self.copy_of(path)) and not is_folder(str(copy)):
                copy.unlink(missing_ok=True)
                self._bring(path)

    def _rebuild(self, top: Path, commit: str) -> None:
        (self.copy_of(top) / ".git").mkdir(parents=True)  # The search for settings stops here.
        with tempfile.TemporaryDirectory() as scratch:
            env = {**_OFFLINE, "GIT_INDEX_FILE": f"{scratch}/index"}
            if (index := top / git(top, "rev-parse", "--git-path", "index").rstrip("\n")).exists():
                shutil.copy2(index, env["GIT_INDEX_FILE"])  # `git diff` refreshes the index that it is given.
            differing = names_from(top, *_OWN_INDEX, "diff", "--name-only", "--no-renames", "-z", commit, "--", env=env)
            git(top, *_OWN_INDEX, "read-tree", commit, env=env)
            entries = (entry.split("\t", 1) for entry in names_from(top, "ls-files", "--stage", "-z", env=env))
            old = {name: fields.split() for fields, name in entries}
            submodules = {name: fields[1] for name, fields in old.items() if fields[0] == _SUBMODULE}
            restored = (old.keys() & differing) - submodules.keys()
            prefix = f"--prefix={self.copy_of(top)}/"
            git(top, *_OWN_INDEX, "checkout-index", "-z", "--stdin", prefix, env=env, given="\0".join(restored))
        others = ("ls-files", "--others", "--exclude-standard", "-z")
        untracked = [top / name for name in names_from(top, *others) if name not in old]
        self.untracked += untracked
        self.changed += [*(top / name for name in differing if name not in submodules), *untracked]
        for name, pinned in submodules.items():
            if (top / name / ".git").exists():
                self._rebuild(top / name, pinned)
        for name in (*(old.keys() - restored - submodules.keys()), *names_from(top, *others, "-i", "--directory")):
            self._bring(top / name)

    def _bring(self, path: Path) -> None:
        copy = self.copy_of(path)
        if path.name == "__pycache__" or not os.path.lexists(path) or not self.is_inside(copy):
            return
        copy.parent.mkdir(parents=True, exist_ok=True)
        if is_folder(str(path)) and is_folder(str(copy)):
            for inner in path.iterdir():
                self._bring(inner)
        elif os.path.lexists(copy):
            return
        elif path.is_symlink():
            copy.symlink_to(self._target_of(path))
        elif _is_too_large(path):
            if self._may_link:
                copy.symlink_to(path)
        elif path.is_dir():
            with contextlib.suppress(shutil.Error):  # What cannot be read, such as a socket, is of no use to a task.
                shutil.copytree(path, copy, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            with contextlib.suppress(PermissionError, shutil.SpecialFileError):
                shutil.copy2(path, copy)

    def _target_of(self, link: Path) -> Path:
        """A link into the repository leads into the copy, and one that leaves it leads where it did."""
        target = Path(os.path.normpath(link.parent / link.readlink()))
        if target.is_relative_to(self.original):
            return Path(os.path.relpath(target, link.parent))
        return target

    def is_inside(self, copy: Path) -> bool:
        """False below a link that leads out of the copy, or below what was a file in the old version."""
        nearest = next(folder for folder in copy.parents if os.path.lexists(folder))
        return nearest.is_dir() and nearest.resolve().is_relative_to(self.top)


def _is_too_large(path: Path) -> bool:
    inside = list(islice(below(str(path)), _MOST_COPIED_FILES))
    return len(inside) == _MOST_COPIED_FILES or total_size([str(path), *inside]) > _MOST_COPIED_BYTES
