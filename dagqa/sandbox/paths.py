"""Following, measuring and removing paths."""

import contextlib
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator

_MOST_LINKS = 40  # The kernel's own limit.


def is_within(path: str, *folders: str) -> bool:
    return any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in folders)


def link_target(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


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
    """Everything in a folder, parents first. No link is followed."""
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
