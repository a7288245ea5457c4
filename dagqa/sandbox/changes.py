"""Describes what a call is about to do to a path, and reads that from Python's audit events."""

import os
import re
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import Any, NamedTuple
from urllib.parse import unquote

from dagqa.sandbox.refusals import Attempt, Refusal

CACHES = r"(^|/)(__pycache__|\.cache|\.config/matplotlib|\.?fontconfig)(/|$)"
# Programs try these on their own and go on without them.
_INCIDENTAL = re.compile(rf"{CACHES}|/hsperfdata_|/\.\w+_history$|^/dev/tty$|^/proc/")
# An open pipe, socket or memory file, named through /proc or /dev/stdout, and the devices that keep nothing.
_NOT_A_FILE = re.compile(
    r"^/proc/\d+/fd/\w+:|^/memfd:|^/dev/(null|zero|full|u?random|(pts/)?ptmx|stdout|stderr|fd/\d+)$"
)


class Effect(Enum):
    """What a call does to a path."""

    LOOK = auto()
    """Needs only the name, type and size."""
    READ = auto()
    CREATE = auto()
    """Fails if the path exists."""
    WRITE = auto()
    ALTER = auto()
    """Fails if the path does not exist, as do those below."""
    REMOVE = auto()
    MOVE = auto()


class Change(NamedTuple):
    path: str
    effect: Effect
    destination: str = ""
    """Of a move."""

    def is_void(self) -> bool:
        """True when no file would change, whatever the sandbox allowed."""
        if _NOT_A_FILE.match(self.path):
            return True
        return self.effect is not Effect.WRITE and os.path.lexists(self.path) == (self.effect is Effect.CREATE)

    def is_incidental(self) -> bool:
        """True for a cache or the like, whose loss says nothing about a DAG."""
        return bool(_INCIDENTAL.search(self.path))

    def refused(self, shown: Callable[[str], str]) -> Refusal:
        if self.destination:
            return Refusal(Attempt.MOVE, shown(self.path), f"to {shown(self.destination)}")
        return Refusal(Attempt.REMOVE if self.effect is Effect.REMOVE else Attempt.WRITE, shown(self.path))


_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# For each path of an event: its position, that of its folder's descriptor, and what happens to it.
FILE_EVENTS: dict[str, tuple[tuple[int, int | None, Effect], ...]] = {
    "os.mkdir": ((0, 2, Effect.CREATE),),
    "os.symlink": ((1, 2, Effect.CREATE),),
    "os.link": ((0, 2, Effect.ALTER), (1, 3, Effect.CREATE)),
    "os.rename": ((0, 2, Effect.ALTER), (1, 3, Effect.WRITE)),
    **dict.fromkeys(("os.remove", "os.rmdir", "shutil.rmtree"), ((0, 1, Effect.REMOVE),)),
    **dict.fromkeys(("os.truncate", "os.chmod", "os.chown", "os.utime"), ((0, None, Effect.ALTER),)),
    **dict.fromkeys(("os.setxattr", "os.removexattr"), ((0, None, Effect.ALTER),)),
}
PROGRAM_EVENTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn")


def written_paths(event: str, arguments: tuple[Any, ...]) -> Iterator[tuple[str, Effect]]:
    """Yield the paths that an audit event would change, as the caller spelt them.

    A name below a descriptor is left out: it comes from `rmtree`, whose own event has named the folder.
    """
    operands = ((0, None, Effect.WRITE),) if event == "open" and arguments[2] & _WRITING else FILE_EVENTS.get(event, ())
    for path, folder, effect in operands:
        if not isinstance(arguments[path], int) and (folder is None or arguments[folder] in (None, -1)):
            yield os.fsdecode(arguments[path]), effect


def database_file(database: Any) -> str | None:
    """The file behind an argument of `sqlite3.connect`, unless the database is in memory."""
    name = os.fsdecode(database)
    if not name or ":memory:" in name or "mode=memory" in name:
        return None
    return unquote(name.removeprefix("file:").partition("?")[0]) if name.startswith("file:") else name
