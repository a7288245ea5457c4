"""The list of objects, in a file that the server and its owner both add to. Neither has to call the other."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

SCHEME = "s3://"
_READ, _MISSED = "read", "missed"


class Entry(NamedTuple):
    file: str = ""
    """Holds the content, and never changes. Empty for a bucket."""
    metadata: tuple[tuple[str, str], ...] = ()
    modified: str = ""


class Ledger:
    def __init__(self, folder: Path) -> None:
        self._file = folder / "ledger"
        self._file.touch()
        self._read = 0
        self.entries: dict[str, Entry] = {}
        """By `s3://bucket/key`, or `s3://bucket/`."""
        self.touched: set[str] = set()
        self.read: list[str] = []
        """The objects that clients have fetched or copied."""
        self.last_missed = ""

    def catch_up(self) -> set[str]:
        """Read what the other side added, and say which names that concerns."""
        names: set[str] = set()
        if os.path.getsize(self._file) > self._read:
            with self._file.open("rb") as file:
                file.seek(self._read)
                lines = [line for line in file if line.endswith(b"\n")]
            self._read += sum(map(len, lines))
            for name, fields in map(json.loads, lines):
                if fields == _READ:
                    self.read.append(name)
                    continue
                if fields == _MISSED:
                    self.last_missed = name
                    continue
                names.add(name)
                if fields:
                    self.entries[name] = Entry(fields[0], tuple(map(tuple, fields[1])), fields[2])
                else:
                    self.entries.pop(name, None)
        self.touched |= names
        return names

    def note_read(self, name: str) -> None:
        self.write({name: _READ})

    def note_missed(self, name: str) -> None:
        self.write({name: _MISSED})

    def write(self, changes: Mapping[str, Entry | str | None]) -> None:
        if changes:
            with self._file.open("a") as file:
                file.writelines(json.dumps(change) + "\n" for change in changes.items())
            self.catch_up()
