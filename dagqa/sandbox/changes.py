"""What a call is about to do to a path."""

import os
import re
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from dagqa.sandbox.refusals import Attempt, Refusal

CACHES = r"(^|/)(__pycache__|\.cache|\.config/matplotlib|\.?fontconfig)(/|$)"
# Programs try these on their own and go on without them.
_INCIDENTAL = re.compile(rf"{CACHES}|/hsperfdata_|/\.\w+_history$|^/dev/tty$|^/proc/")
# An open pipe, socket or memory file, named through /proc or /dev/stdout, and the devices that keep nothing.
_NOT_A_FILE = re.compile(
    r"^/proc/\d+/fd/\w+:|^/memfd:|^/dev/(null|zero|full|u?random|(pts/)?ptmx|stdout|stderr|fd/\d+)$"
)


class Effect(Enum):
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
