"""Follows, measures and removes paths, and lays out the one temporary folder of a run."""

import contextlib
import glob
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

KERNEL_FOLDERS = ("/dev", "/proc", "/sys")
SHARED_MEMORY = "/dev/shm"
_MOST_LINKS = 40  # The kernel's own limit.
_lstat, _access = os.lstat, os.access  # Before they are patched.
UNWATCHED = 2**30
"""As `dir_fd` beside an absolute path, where the kernel ignores it, it lets dagqa's own look-up past the monitor."""


def exists_unwatched(path: str | Path) -> bool:
    """Tell whether something is at an absolute path, without the cost of the monitor."""
    return _access(path, os.F_OK, dir_fd=UNWATCHED)


@contextlib.contextmanager
def folder_unwatched(path: str | Path) -> Iterator[int]:
    """Give a descriptor of the folder at an absolute path, without the cost of the monitor."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY, dir_fd=UNWATCHED)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def restoring_working_folder() -> Iterator[None]:
    """Return to the working folder after the block. Only if it was left does that cost a call of the monitor."""
    folder = os.getcwd()
    try:
        yield
    finally:
        try:
            has_left = os.getcwd() != folder
        except FileNotFoundError:
            has_left = True
        if has_left:
            os.chdir(folder)


def is_within(path: str, *folders: str) -> bool:
    return any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in folders)


def link_target(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


def is_new_shared_memory(path: str) -> bool:
    """Semaphores live in that folder, beside those of other programs, so only new names may be used."""
    return os.path.dirname(path) == SHARED_MEMORY and not os.path.lexists(path)


def inode_of(path: str) -> int:
    """Return 0 when nothing is there."""
    try:
        return _lstat(path).st_ino
    except (OSError, ValueError):
        return 0


def resolve(path: str, read_link: Callable[[str], str | None], *, follow: bool = True, start: str = "") -> str:
    """Do as `realpath`, asking `read_link` at each step. `follow` is about the last name. `start` is a real path."""
    resolved, links = start.rstrip("/"), 0
    names = path.rstrip("/").split("/")[::-1]
    while names:
        name = names.pop()
        if name == "..":
            resolved = resolved.rpartition("/")[0]
        elif name not in ("", "."):
            step = f"{resolved}/{name}"
            target = read_link(step) if (names or follow) and links < _MOST_LINKS else None
            if target is None:
                resolved = step
            else:
                links += 1
                names += target.split("/")[::-1]
                resolved = "" if target.startswith("/") else resolved
    return resolved or "/"


def is_folder(path: str) -> bool:
    """True for a folder itself, not for a link to one."""
    return os.path.isdir(path) and not os.path.islink(path)


def below(folder: str) -> Iterator[str]:
    """List everything in a folder, parents first. No link is followed."""
    if is_folder(folder):
        for parent, folders, files in os.walk(folder):
            yield from (f"{parent}/{name}" for name in folders + files)


def total_size(paths: Iterable[str]) -> int:
    size = 0
    for path in paths:
        with contextlib.suppress(OSError):
            size += os.lstat(path).st_size
    return size


def remove(path: str) -> None:
    """Remove whatever is there, read-only folders included."""
    if not is_folder(path):
        with contextlib.suppress(OSError):
            os.unlink(path)
        return
    shutil.rmtree(path, ignore_errors=True)
    if os.path.isdir(path):
        with contextlib.suppress(OSError):
            os.chmod(path, stat.S_IRWXU)
            for folder in filter(is_folder, below(path)):
                os.chmod(folder, stat.S_IRWXU)
        shutil.rmtree(path, ignore_errors=True)


def make_scratch() -> Path:
    """Make the temporary folder of a run, and return the part that workers may write to."""
    scratch = Path(tempfile.mkdtemp(prefix="dagqa-")).resolve() / "run"
    try:
        for folder in (scratch, outbox_of(scratch), copies_of(scratch)):
            folder.mkdir()
    except OSError:
        remove_scratch(scratch)
        raise
    return scratch


def outbox_of(scratch: Path) -> Path:
    """Return where workers leave files for the front end."""
    return scratch / "outbox"


def copies_of(scratch: Path) -> Path:
    """Return where the copies of the project are."""
    return scratch.parent / "copies"


def remove_scratch(scratch: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        _remove_clock_files(since=scratch.parent.stat().st_mtime)
    remove(str(scratch.parent))


def _remove_clock_files(since: float) -> None:
    """Each process under libfaketime that is killed, or leaves as `sh` does, leaves two files named by its id."""
    for path in glob.iglob("/dev/shm/*faketime_s[eh]m_[0-9]*"):
        with contextlib.suppress(OSError):
            status = os.stat(path)
            ended = not os.path.exists(f"/proc/{path.rpartition('_')[2]}")
            if ended and status.st_uid == os.geteuid() and status.st_mtime >= since:
                os.unlink(path)
