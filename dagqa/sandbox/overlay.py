"""A copy-on-write view of the whole file system, built inside a new mount namespace."""

import os
import re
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

_KERNEL_FOLDERS = ("/dev", "/proc", "/sys")
# Hundreds of mounts on a container host, and nothing that a DAG reads.
_HIDDEN = ("/run", "/var/lib/docker", "/var/lib/containers", "/var/lib/containerd", "/var/lib/kubelet")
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

    def __init__(self, private: Path, writable: Iterable[Path], size_mb: int, *, privileged: bool) -> None:
        self._stage = str(private)
        self._root = f"{private}/root"
        self._options = "" if privileged else ",userxattr"
        self._writable = {os.path.realpath(path) for path in (*writable, private, sys.prefix, sys.base_prefix)}
        self._branches = {str(parent) for point in _mount_points() for parent in Path(point).parents}
        self._layers: list[tuple[str, str]] = []
        self._size = f"size={size_mb}m"

    def enter(self, aliases: dict[str, Path]) -> None:
        mount("", "/", flags=MS_REC | MS_PRIVATE)
        make_tree_read_only("/")
        mount("tmpfs", self._stage, "tmpfs", options=self._size)
        # Both stay reachable through /proc after the root has changed.
        self._outside = f"/proc/self/fd/{os.open('/', os.O_PATH)}"
        self._uppers = f"/proc/self/fd/{os.open(self._stage, os.O_PATH)}"
        skeleton = f"{self._stage}/skeleton"
        covered = list(self._rebuild("/", skeleton))
        os.mkdir(self._root)
        self._cover("", skeleton)
        for path in covered:
            self._show(path)
        self._add_kernel_folders()
        mount("tmpfs", self._root + self._stage, "tmpfs", options=self._size)
        os.chroot(self._root)
        os.chdir("/")
        for alias, folder in aliases.items():
            _bind_alias(alias, folder)

    def changed(self, skip: str) -> Iterator[str]:
        for path, layer in self._layers:
            yield from self._changed_in(f"{self._uppers}/{layer}", path, skip)

    def original(self, path: str) -> str:
        return self._outside + path

    def _changed_in(self, upper: str, folder: str, skip: str) -> Iterator[str]:
        for entry in list(os.scandir(upper)):
            path = f"{folder}/{entry.name}"
            if path == skip:
                continue
            yield path
            is_folder = entry.is_dir(follow_symlinks=False)
            if is_folder:
                yield from self._changed_in(entry.path, path, skip)
            # Overlayfs gives a merged folder one link. Anything else hides all that was at its path.
            if not (is_folder and os.lstat(path).st_nlink == 1):
                yield from self._hidden_below(path)

    def _hidden_below(self, path: str) -> Iterator[str]:
        original = self.original(path)
        if os.path.isdir(original) and not os.path.islink(original):
            for folder, folders, files in os.walk(original):
                yield from (f"{folder.removeprefix(self._outside)}/{name}" for name in folders + files)

    def _rebuild(self, folder: str, skeleton: str) -> Iterator[str]:
        """Copy the shape of a folder with mounts below it, and yield the paths that can be covered whole."""
        os.makedirs(skeleton + folder)
        if not os.access(folder, os.R_OK | os.X_OK):
            return
        for entry in os.scandir(folder):
            if entry.is_symlink():
                os.symlink(os.readlink(entry.path), skeleton + entry.path)
            elif entry.is_file():
                os.mknod(skeleton + entry.path)
                yield entry.path
            elif entry.path in _KERNEL_FOLDERS or (entry.path in _HIDDEN and not self._writable_below(entry.path)):
                os.mkdir(skeleton + entry.path)
            elif entry.path in self._branches:
                yield from self._rebuild(entry.path, skeleton)
            elif entry.is_dir():
                os.mkdir(skeleton + entry.path)
                yield entry.path

    def _writable_below(self, folder: str) -> list[str]:
        return [path for path in self._writable if f"{path}/".startswith(f"{folder}/")]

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
        layer = f"upper{len(self._layers)}"
        upper = f"{self._stage}/{layer}"
        os.makedirs(f"{upper}.work", exist_ok=True)
        os.makedirs(upper, exist_ok=True)
        os.chmod(upper, stat.S_IMODE(os.stat(lower).st_mode) | stat.S_IRWXU)
        if path and self._options:
            # A folder of another user cannot be copied up, so the way down to writable ones is made beforehand.
            for below in self._writable_below(path):
                os.makedirs(upper + below.removeprefix(path), exist_ok=True)
        escaped = re.sub(r"([\\,:])", r"\\\1", lower)
        options = f"lowerdir={escaped},upperdir={upper},workdir={upper}.work{self._options}"
        mount("overlay", self._root + path, "overlay", MS_NODEV | MS_NOSUID, options)
        self._layers.append((path, layer))

    def _add_kernel_folders(self) -> None:
        devices = f"{self._root}/dev"
        mount("tmpfs", devices, "tmpfs", options=self._size)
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


def _mount_points() -> Iterator[str]:
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        yield os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), line.split()[4]))


def _bind_alias(alias: str, folder: Path) -> None:
    """Show a project folder at its container path too, unless that would hide the project or Python."""
    needed = (folder, Path(sys.prefix), Path(sys.base_prefix))
    if folder.is_dir() and not any(path.is_relative_to(alias) for path in needed):
        os.makedirs(alias, exist_ok=True)
        mount(str(folder), alias, flags=MS_BIND | MS_REC)
