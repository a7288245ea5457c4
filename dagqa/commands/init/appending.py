"""Adds to a text file without disturbing its byte order mark or its line endings."""

from pathlib import Path

from dagqa.errors import UsageError
from dagqa.writing import write_atomically


def read_exactly(path: Path) -> str:
    try:
        return path.read_bytes().decode() if path.exists() else ""
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} cannot be read: {error}") from None


def inserted(text: str, at: int, addition: str) -> str:
    """`addition` starts on a line of its own."""
    if text[:at].strip("\ufeff") and not text[:at].endswith("\n"):
        addition = f"\n{addition}"
    return text[:at] + addition.replace("\n", "\r\n" if "\r\n" in text else "\n") + text[at:]


def append(path: Path, addition: str) -> None:
    text = read_exactly(path)
    write_atomically(path, inserted(text, len(text), f"\n{addition}" if text.strip() else addition))
