"""What a sandbox refused or could not vouch for, as data."""

from enum import Enum
from typing import NamedTuple


class Attempt(Enum):
    """The kinds of refusal. Each value words one for a sentence that begins "It tried to"."""

    WRITE = "write {}"
    REMOVE = "remove {}"
    MOVE = "move {}"
    READ = "read {}"
    OPEN = "open {}"
    FILL_DISK = "write more than the scratch space holds (limits.disk-mb)"
    CONNECT = "connect to {}"
    LOOK_UP = "look up a host name"
    NETWORK = "reach the network"
    LISTEN = "listen on port {} of the network"
    SIGNAL = "signal a process outside the sandbox"
    PROGRAM = "start a program"
    PASS_PATH = "pass {} to a program"
    LIBRARY = "use {}"
    SYSTEM_CALL = "call {}"


class Refusal(NamedTuple):
    kind: Attempt
    target: str = ""
    """A path as reports give it, an address, or a name."""
    remark: str = ""
    """Only for people: why it mattered."""

    @property
    def is_network(self) -> bool:
        return self.kind in (Attempt.CONNECT, Attempt.LOOK_UP, Attempt.NETWORK)

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.kind.value.format(self.target), self.remark)))


class Refused(Exception):
    """Fails the call that is being checked."""

    def __init__(self, error_number: int, refusal: Refusal | None) -> None:
        self.error_number = error_number
        self.refusal = refusal
        """None when it is not worth reporting."""
