"""The text of the project's files, for code lines and ignore comments."""

import tokenize
from pathlib import Path

from dagqa.findings import Place

LARGEST_FILE = 16 * 2**20
LONGEST_LINE = 2000


class Texts:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._lines: dict[str, list[str]] = {}

    def lines(self, path: str) -> list[str]:
        """No lines for what is not a readable text file."""
        if path not in self._lines:
            self._lines[path] = []
            file = self._root / path
            try:
                if file.is_file() and file.stat().st_size <= LARGEST_FILE:
                    with tokenize.open(file) as text:
                        self._lines[path] = text.read().split("\n")
            except (OSError, SyntaxError, ValueError):
                pass
        return self._lines[path]

    def code(self, place: Place) -> str:
        lines = self.lines(place.path)
        return lines[place.line - 1].rstrip()[:LONGEST_LINE] if 0 < place.line <= len(lines) else ""
