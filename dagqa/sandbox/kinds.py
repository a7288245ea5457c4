"""The sandboxes by name, and the canary that shows whether one holds before checked code is trusted to it."""

import contextlib
import pkgutil
import select
import socket
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dagqa.sandbox.workspace import Workspace

KERNEL_SANDBOXES = ("namespaces", "landlock")
UNSANDBOXED = "none"
WITHOUT_COPY = {"landlock": "landlock in place"}
"""What serves a job that is expected only to read."""

# What a watchdog reports in place of an exit status.
OUT_OF_MEMORY = "memory"
OUT_OF_DISK = "disk"

_CLASSES = {
    "namespaces": "dagqa.sandbox.namespaces:Namespaces",
    "landlock": "dagqa.sandbox.landlock:Landlock",
    WITHOUT_COPY["landlock"]: "dagqa.sandbox.landlock:LandlockInPlace",
    "off": "dagqa.sandbox.unconfined:Unconfined",
    UNSANDBOXED: "dagqa.sandbox.workspace:Workspace",
}


class NeedsCopy:
    """Stands for the result of a job that was expected only to read, and tried to write to the project."""


def workspace_class(kind: str) -> "type[Workspace]":
    found: type[Workspace] = pkgutil.resolve_name(_CLASSES[kind])
    return found


class Canary:
    """A file and a loopback listener outside the sandbox, which nothing inside may reach."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / "canary"
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.target = (self._file, self._listener.getsockname()[1])

    def breach(self) -> str | None:
        with self._listener:
            connected = select.select([self._listener], [], [], 0)[0]
        if self._file.exists():
            self._file.unlink()
            return "a write reached a file outside it"
        return "a connection reached a listener outside it" if connected else None


def try_to_reach(file: Path, port: int) -> None:
    with contextlib.suppress(OSError):
        file.write_text("")
    with contextlib.suppress(OSError), socket.socket() as client:
        client.connect(("127.0.0.1", port))
