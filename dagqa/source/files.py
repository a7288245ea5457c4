"""Finds, reads and parses the project's files, also inside zip archives."""

import ast
import os
import warnings
from pathlib import Path
from typing import Any

MAX_BYTES = 16 * 2**20


def read_bytes(path: str) -> bytes | None:
    """Read a regular file or `archive.zip/member`. Return None when it is absent, unreadable or too large."""
    archive, separator, member = path.partition(f".zip{os.sep}")
    try:
        if separator and os.path.isfile(f"{archive}.zip"):
            return _read_member(f"{archive}.zip", member)
        if not os.path.isfile(path):
            return None
        with open(path, "rb") as file:
            return file.read() if os.fstat(file.fileno()).st_size <= MAX_BYTES else None
    except (OSError, ValueError):
        return None


def read_text(path: str | Path) -> str:
    """Return the text of a file that need not be there."""
    return (read_bytes(str(path)) or b"").decode("utf-8-sig", "replace").replace("\r\n", "\n")


def _read_member(archive: str, member: str) -> bytes | None:
    import zipfile

    try:
        with zipfile.ZipFile(archive) as opened:
            info = opened.getinfo(member.replace(os.sep, "/"))
            return opened.read(info) if info.file_size <= MAX_BYTES else None
    except (KeyError, zipfile.BadZipFile, RuntimeError):
        return None


def parse(content: bytes) -> ast.Module:
    """Parse Python, and raise SyntaxError for all that it refuses."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(content)
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error) or "too deeply nested") from None


def list_folder(folder: str) -> dict[str, bool]:
    """Return the names in a folder, an archive or a folder in an archive, and whether each is a folder."""
    archive, separator, inner = f"{folder}{os.sep}".partition(f".zip{os.sep}")
    try:
        if separator and os.path.isfile(f"{archive}.zip"):
            return _list_members(f"{archive}.zip", inner.replace(os.sep, "/"))
        with os.scandir(folder) as entries:
            return {entry.name: entry.is_dir() for entry in entries}
    except (OSError, ValueError):
        return {}


def _list_members(archive: str, prefix: str) -> dict[str, bool]:
    import zipfile

    try:
        with zipfile.ZipFile(archive) as opened:
            below = [name.removeprefix(prefix).partition("/") for name in opened.namelist() if name.startswith(prefix)]
    except zipfile.BadZipFile:
        return {}
    return {name: bool(slash) for name, slash, _ in below if name}


def parse_yaml(content: bytes | str, loader: Any = None) -> Any:
    import yaml

    try:
        return yaml.load(content, loader or getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except yaml.YAMLError as error:
        # The error's own text may quote a line, and the line may hold a password.
        mark = getattr(error, "problem_mark", None)
        raise ValueError("it is not valid YAML" + (f" at line {mark.line + 1}" if mark else "")) from None
