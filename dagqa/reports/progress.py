"""A line that shows how far a long run has come."""

import time
from typing import Self, TextIO

QUIET_SECONDS = 1.0
LOG_EVERY_SECONDS = 15.0


class Progress:
    """Rewrites one line on a terminal, and adds a line now and then to a log. A short run shows nothing."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._live = stream.isatty()
        self._next = time.monotonic() + (QUIET_SECONDS if self._live else LOG_EVERY_SECONDS)
        self._drawn = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def __call__(self, label: str, done: int, total: int) -> None:
        if time.monotonic() < self._next:
            return
        self._next = time.monotonic() + (0.1 if self._live else LOG_EVERY_SECONDS)
        self._drawn = self._live
        self._write(f"\r\x1b[K{label} {done}/{total}" if self._live else f"{label} {done}/{total}\n")

    def clear(self) -> None:
        if self._drawn:
            self._drawn = False
            self._write("\r\x1b[K")

    def _write(self, text: str) -> None:
        self._stream.write(text)
        self._stream.flush()
