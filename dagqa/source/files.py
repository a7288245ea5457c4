"""Reads and parses source files, also inside zip archives."""

import ast
import os
import warnings

MAX_BYTES = 16 * 2**20


def read_bytes(path: str) -> bytes | None:
    """The content of a regular file or of `archive.zip/member`. None when it is absent, unreadable or too large."""
    archive, separator, member = path.partition(f".zip{os.sep}")
    try:
        if separator and os.path.isfile(f"{archive}.zip"):
            content = _read_member(f"{archive}.zip", member)
        elif os.path.isfile(path):
            with open(path, "rb") as file:
                content = file.read() if os.fstat(file.fileno()).st_size <= MAX_BYTES else None
        else:
            return None
    except (OSError, ValueError):
        return None
    return content


def _read_member(archive: str, member: str) -> bytes | None:
    import zipfile

    try:
        with zipfile.ZipFile(archive) as opened:
            info = opened.getinfo(member.replace(os.sep, "/"))
            return opened.read(info) if info.file_size <= MAX_BYTES else None
    except (KeyError, zipfile.BadZipFile, RuntimeError):
        return None


def parse(content: bytes) -> ast.Module:
    """Raises SyntaxError for all that Python would refuse to parse."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(content)
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error) or "too deeply nested") from None
