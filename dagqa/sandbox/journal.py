"""Texts that one process writes and its forks read."""

import os
import sys
import tempfile

from dagqa.sandbox import linux

_CHUNK = 2**16


class Journal:
    """Each process keeps its own place in it, so a fork that reads takes nothing from its parent."""

    def __init__(self) -> None:
        if sys.platform == "linux":
            self._file = linux.memory_file("journal")  # It can be written when the disk is full.
        else:
            self._file, name = tempfile.mkstemp()
            os.unlink(name)
        self._position = 0

    def add(self, *texts: str) -> None:
        os.write(self._file, b"".join(os.fsencode(text) + b"\0" for text in texts))

    def unread(self) -> list[str]:
        data = bytearray()
        while chunk := os.pread(self._file, _CHUNK, self._position + len(data)):
            data += chunk
        *whole, partial = bytes(data).split(b"\0")
        self._position += len(data) - len(partial)
        return list(dict.fromkeys(map(os.fsdecode, whole)))
