"""Shows that a sandbox holds before any checked code is trusted to it."""

import contextlib
import select
import socket
from pathlib import Path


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
