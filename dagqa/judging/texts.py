"""The text of the project's files, for code lines and ignore comments."""

from importlib.util import decode_source
from pathlib import Path

from dagqa.findings import Place
from dagqa.source.files import read_bytes

LONGEST_LINE = 2000


class Texts:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._lines: dict[str, list[str]] = {}

    def lines(self, path: str) -> list[str]:
        """No lines for what is not a readable text file."""
        if path not in self._lines:
            try:
                self._lines[path] = decode_source(read_bytes(str(self._root / path)) or b"").split("\n")
            except (SyntaxError, ValueError):
                self._lines[path] = []
        return self._lines[path]

    def code(self, place: Place) -> str:
        lines = self.lines(place.path)
        return lines[place.line - 1].rstrip()[:LONGEST_LINE] if 0 < place.line <= len(lines) else ""
