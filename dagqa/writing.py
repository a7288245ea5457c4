"""Writes the files that a user asks for: reports, the baseline, recordings and settings."""

import os
from pathlib import Path

from dagqa.errors import UsageError


def require_writable(path: Path) -> None:
    """Refuse, before the work starts, a path that cannot be written. Leaves nothing behind."""
    import tempfile

    try:
        if path.exists():
            path.open("a").close()
        tempfile.TemporaryFile(dir=next(folder for folder in path.resolve().parents if folder.exists())).close()
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}.") from None


def write_atomically(path: Path, text: str) -> None:
    """Replace a file so that a reader, or a crash, finds the old file or the new one and never half of either."""
    target = path.resolve()
    draft = target.with_name(f".dagqa-{os.getpid()}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}.") from None
