"""Reads what changed from the upper layers of the overlays."""

import contextlib
import os
from collections.abc import Iterator

from dagqa.sandbox.paths import below, is_folder


class Layers:
    """Made before the root changes. The layers and the old root then stay reachable through /proc."""

    def __init__(self, folder: str) -> None:
        self._old_root = f"/proc/self/fd/{os.open('/', os.O_PATH)}"
        self._descriptor = os.open(folder, os.O_PATH)
        self._folder = f"/proc/self/fd/{self._descriptor}"
        self._covered: dict[str, str] = {}
        """The folder that each layer covers, by the layer's name."""
        self._empty_size = 0
        self._were_folders: dict[str, bool] = {}
        self._hidden: dict[str, list[str]] = {}

    def add(self, covered: str) -> str:
        """Make an empty layer for a folder, and say where it is."""
        name = f"upper{len(self._covered)}"
        os.mkdir(upper := f"{self._folder}/{name}")
        self._covered[name], self._empty_size = covered, os.stat(upper).st_size
        return upper

    def changed(self, skip: str) -> Iterator[str]:
        for name, covered in self._covered.items():
            # On tmpfs a folder's size counts its entries, and most layers stay empty.
            if os.stat(name, dir_fd=self._descriptor).st_size != self._empty_size:
                yield from self._changed_in(f"{self._folder}/{name}", covered, skip)

    def original(self, path: str) -> str:
        return self._old_root + path

    def _changed_in(self, upper: str, folder: str, skip: str) -> Iterator[str]:
        for entry in list(os.scandir(upper)):
            path = f"{folder}/{entry.name}"
            if path == skip:
                continue
            yield path
            if path not in self._were_folders:
                self._were_folders[path] = is_folder(self.original(path))
            # A process that is still running may remove it at any moment.
            with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                if still_folder := entry.is_dir(follow_symlinks=False):
                    yield from self._changed_in(entry.path, path, skip)
                # Overlayfs gives a merged folder one link. Anything else hides all that was at its path.
                if self._were_folders[path] and not (still_folder and os.lstat(path).st_nlink == 1):
                    yield from self._hidden_below(path)

    def _hidden_below(self, path: str) -> list[str]:
        if path not in self._hidden:
            self._hidden[path] = [each.removeprefix(self._old_root) for each in below(self.original(path))]
        return self._hidden[path]
