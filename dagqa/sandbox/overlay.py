"""Builds a copy-on-write view of the whole file system inside a new mount namespace, and lists what changed in it."""

import contextlib
import os
import re
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from dagqa.sandbox.linux import (
    MS_BIND,
    MS_NODEV,
    MS_NOEXEC,
    MS_NOSUID,
    MS_PRIVATE,
    MS_RDONLY,
    MS_REC,
    make_tree_read_only,
    mount,
)
from dagqa.sandbox.paths import KERNEL_FOLDERS, UNWATCHED, below, folder_unwatched, is_folder, is_within

# Hundreds of mounts on a container host, and nothing that a DAG reads.
_HIDDEN = ("/run", "/var/lib/docker", "/var/lib/containers", "/var/lib/containerd", "/var/lib/kubelet", "/var/snap")
_LARGEST_COPY = 2**20
_DEVICES = ("null", "zero", "full", "random", "urandom")
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
}


class Overlay:
    """Covers each folder with an overlay whose upper layer is in memory, then makes the result the root.

    Without privilege the kernel will not overlay a folder that has mounts below it. Such folders, `/` among them,
    are rebuilt as an empty skeleton, and what is in them is covered one by one.
    """

    def __init__(
        self, private: Path, writable: Iterable[Path], copied: Path, size_mb: int, *, privileged: bool
    ) -> None:
        """A file beside a mount point can only be shown read-only, so small ones below `copied` are copied."""
        self._stage = str(private)
        self._root = f"{private}/root"
        self._privileged = privileged
        self._copied = os.path.realpath(copied)
        self._writable = {os.path.realpath(str(path)) for path in (*writable, private, sys.prefix, sys.base_prefix)}
        self._above_mounts = {str(parent) for point in _mount_points() for parent in Path(point).parents}
        mount("", "/", flags=MS_REC | MS_PRIVATE)
        make_tree_read_only("/")
        mount("tmpfs", self._stage, "tmpfs", options=f"size={size_mb}m")
        self.layers = UpperLayers(self._stage)

    def enter(self, aliases: dict[str, Path]) -> None:
        skeleton = f"{self._stage}/skeleton"
        covered = list(self._rebuild("/", skeleton))
        os.mkdir(self._root)
        self._cover("", skeleton)
        for path in covered:
            self._show(path)
        self._add_kernel_folders()
        self._add_blank(self._stage)
        os.chroot(self._root)
        os.chdir("/")
        for alias, folder in aliases.items():
            with contextlib.suppress(OSError):  # A write to a path that could not be made is refused, and says so.
                _bind_alias(alias, folder)

    def _rebuild(self, folder: str, skeleton: str) -> Iterator[str]:
        """Copy the shape of a folder with mounts below it, and yield the paths that can be covered whole."""
        os.makedirs(skeleton + folder)
        if not os.access(folder, os.R_OK | os.X_OK):
            return
        for entry in list(os.scandir(folder)):
            # Other programs go on making and removing files, in /tmp above all.
            with contextlib.suppress(FileNotFoundError):
                yield from self._rebuild_entry(entry, skeleton)

    def _rebuild_entry(self, entry: os.DirEntry[str], skeleton: str) -> Iterator[str]:
        if entry.is_symlink():
            os.symlink(os.readlink(entry.path), skeleton + entry.path)
        elif entry.is_file():
            if (
                is_within(entry.path, self._copied)
                and entry.stat().st_size <= _LARGEST_COPY
                and os.access(entry, os.R_OK)
            ):
                shutil.copy2(entry, skeleton + entry.path)
            else:
                os.mknod(skeleton + entry.path)
                yield entry.path
        elif entry.path in KERNEL_FOLDERS or (entry.path in _HIDDEN and not self._writable_below(entry.path)):
            os.mkdir(skeleton + entry.path)
        elif entry.path in self._above_mounts:
            yield from self._rebuild(entry.path, skeleton)
        elif entry.is_dir():
            os.mkdir(skeleton + entry.path)
            yield entry.path

    def _writable_below(self, folder: str) -> list[str]:
        return [path for path in self._writable if is_within(path, folder)]

    def _show(self, path: str) -> None:
        try:
            if os.path.isdir(path):
                self._cover(path, path)
            else:
                mount(path, self._root + path, flags=MS_BIND)
        except OSError:
            # A folder that cannot be covered stays empty: a plain bind would let its sockets through.
            if self._writable_below(path):
                raise

    def _cover(self, path: str, lower: str) -> None:
        upper = self.layers.add(path)
        os.mkdir(f"{upper}.work")
        os.chmod(upper, stat.S_IMODE(os.stat(lower).st_mode) | stat.S_IRWXU)
        if path and not self._privileged:
            # A folder of another user cannot be copied up, so the way down to writable ones is made beforehand.
            for writable in filter(os.path.isdir, self._writable_below(path)):
                _make_way(upper, path, writable)
        # With a redirect, what is in a renamed folder would not show in the upper layer.
        features = "redirect_dir=off,metacopy=off" if self._privileged else "userxattr"
        source = os.open(lower, os.O_PATH)  # Named by descriptor, since options cannot hold every path.
        try:
            options = f"lowerdir=/proc/self/fd/{source},upperdir={upper},workdir={upper}.work,{features}"
            mount("overlay", self._root + path, "overlay", MS_NODEV | MS_NOSUID, options)
        finally:
            os.close(source)

    def _add_blank(self, path: str) -> None:
        """An empty folder that is not state, and takes its space from the same allowance."""
        blank = f"{self._stage}/blank{path.replace('/', '-')[-32:]}"
        os.mkdir(blank)
        mount(blank, self._root + path, flags=MS_BIND)

    def _add_kernel_folders(self) -> None:
        devices = f"{self._root}/dev"
        self._add_blank("/dev")
        for name in _DEVICES:
            os.mknod(f"{devices}/{name}")
            mount(f"/dev/{name}", f"{devices}/{name}", flags=MS_BIND)
        for name, target in _DEVICE_LINKS.items():
            os.symlink(target, f"{devices}/{name}")
        os.mkdir(f"{devices}/shm")
        os.chmod(f"{devices}/shm", 0o1777)
        os.mkdir(f"{devices}/pts")
        mount("devpts", f"{devices}/pts", "devpts", options="newinstance,ptmxmode=0666")
        mount("/sys", f"{self._root}/sys", flags=MS_BIND | MS_REC)
        mount("proc", f"{self._root}/proc", "proc", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC)


def _make_way(upper: str, top: str, folder: str) -> None:
    for name in Path(folder).relative_to(top).parts:
        upper, top = f"{upper}/{name}", f"{top}/{name}"
        os.makedirs(upper, exist_ok=True)
        os.chmod(upper, stat.S_IMODE(os.stat(top).st_mode) | stat.S_IRWXU)


def _mount_points() -> Iterator[str]:
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        yield os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), line.split()[4]))


def _bind_alias(alias: str, source: Path) -> None:
    """Show a folder or file of the project at its container path too."""
    if source.is_dir():
        os.makedirs(alias, exist_ok=True)
    elif not os.path.exists(alias):
        os.makedirs(os.path.dirname(alias), exist_ok=True)
        os.mknod(alias)
    mount(str(source), alias, flags=MS_BIND | MS_REC)


def _entries(folder: str) -> list[tuple[str, bool]]:
    """Each name, and whether it is a folder."""
    with folder_unwatched(folder) as opened:
        return [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in os.scandir(opened)]


class UpperLayers:
    """Lists what changed. It is made before the root changes, and reaches the layers and old root through /proc."""

    def __init__(self, folder: str) -> None:
        self._old_root = f"/proc/self/fd/{os.open('/', os.O_PATH)}"
        self._folder = f"/proc/self/fd/{os.open(folder, os.O_PATH)}"
        self.prefixes = (f"{self._old_root}//", f"{self._folder}/upper")
        """No other program spells a path so."""
        self._covered: dict[str, tuple[str, int]] = {}
        """By each layer's name, the folder that it covers and a descriptor of the layer."""
        self._empty_size = 0
        self._were_folders: dict[str, bool] = {}
        self._hidden: dict[str, list[str]] = {}

    def add(self, covered: str) -> str:
        """Make an empty layer for a folder, and say where it is."""
        name = f"upper{len(self._covered)}"
        os.mkdir(upper := f"{self._folder}/{name}")
        self._covered[name], self._empty_size = (covered, os.open(upper, os.O_PATH)), os.stat(upper).st_size
        return upper

    def changed(self, skip: str) -> Iterator[str]:
        for name, (covered, layer) in self._covered.items():
            # On tmpfs a folder's size counts its entries, and most layers stay empty.
            if os.fstat(layer).st_size != self._empty_size:
                yield from self._changed_in(f"{self._folder}/{name}", covered, skip)

    def original(self, path: str) -> str:
        return f"{self._old_root}/{path}"

    def _changed_in(self, upper: str, folder: str, skip: str) -> Iterator[str]:
        for name, still_folder in _entries(upper):
            path = f"{folder}/{name}"
            if path == skip:
                continue
            yield path
            if path not in self._were_folders:
                self._were_folders[path] = is_folder(self.original(path))
            # A process that is still running may remove it at any moment.
            with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                if still_folder:
                    yield from self._changed_in(f"{upper}/{name}", path, skip)
                # Overlayfs gives a merged folder one link. Anything else hides all that was at its path.
                if self._were_folders[path] and not (still_folder and os.lstat(path, dir_fd=UNWATCHED).st_nlink == 1):
                    yield from self._hidden_below(path)

    def _hidden_below(self, path: str) -> list[str]:
        if path not in self._hidden:
            self._hidden[path] = [each.removeprefix(f"{self._old_root}/") for each in below(self.original(path))]
        return self._hidden[path]
