"""What a stand-in holds, in a file that its server and its owner both add to. Neither has to call the other."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

MISSING = "missing"
"""The kind of note for something that a client asked for, and that was never there."""
UNSUPPORTED = "unsupported"
"""The kind of note for what the stand-in cannot handle."""


class Entry(NamedTuple):
    """One thing that a stand-in holds, such as an object or a table."""

    file: str = ""
    """Holds the content, and never changes. Empty for what has none, such as a bucket."""
    metadata: tuple[tuple[str, str], ...] = ()
    modified: str = ""


class Note(NamedTuple):
    """Something that happened to a client's request, such as that it read an object."""

    subject: str
    kind: str


class Ledger:
    """Entries by name, and notes. Each line of the file sets or removes an entry, or is a note."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._file = folder / "ledger"
        self._file.touch()
        self._read = 0
        self.entries: dict[str, Entry] = {}
        self.touched: set[str] = set()
        """The names that have been set or removed."""
        self._notes: list[Note] = []

    def catch_up(self) -> set[str]:
        """Read what the other side added, and say which names that concerns."""
        names: set[str] = set()
        if os.path.getsize(self._file) > self._read:
            with self._file.open("rb") as file:
                file.seek(self._read)
                lines = [line for line in file if line.endswith(b"\n")]
            self._read += sum(map(len, lines))
            for name, fields in map(json.loads, lines):
                if isinstance(fields, str):
                    self._notes.append(Note(name, fields))
                    continue
                names.add(name)
                if fields:
                    self.entries[name] = Entry(fields[0], tuple(map(tuple, fields[1])), fields[2])
                else:
                    self.entries.pop(name, None)
        self.touched |= names
        return names

    def note(self, subject: str, kind: str) -> None:
        self.write({subject: kind})

    def take_notes(self) -> list[Note]:
        """Return the notes since the last call, in order."""
        self.catch_up()
        notes, self._notes = self._notes, []
        return notes

    def write(self, changes: Mapping[str, Entry | str | None]) -> None:
        """Set entries, or remove them with None. A string is the kind of a note."""
        if changes:
            with self._file.open("a") as file:
                file.writelines(json.dumps(change) + "\n" for change in changes.items())
            self.catch_up()

    def capture(self) -> dict[str, Entry]:
        self.catch_up()
        return dict(self.entries)

    def restore(self, captured: Mapping[str, Entry]) -> None:
        differing = sorted(name for name, _ in captured.items() ^ self.capture().items())
        self.write({name: captured.get(name) for name in differing})
