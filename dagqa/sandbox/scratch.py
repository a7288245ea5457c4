"""The one temporary folder of a run."""

import contextlib
import glob
import os
import tempfile
from pathlib import Path

from dagqa.sandbox.paths import remove


def make_scratch() -> Path:
    """The part that workers may write to. The rest lies beside it."""
    scratch = Path(tempfile.mkdtemp(prefix="dagqa-")).resolve() / "run"
    try:
        for folder in (scratch, outbox_of(scratch), copies_of(scratch)):
            folder.mkdir()
    except OSError:
        remove_scratch(scratch)
        raise
    return scratch


def outbox_of(scratch: Path) -> Path:
    return scratch / "outbox"


def copies_of(scratch: Path) -> Path:
    """Where the copies of the project are."""
    return scratch.parent / "copies"


def remove_scratch(scratch: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        _remove_clock_files(since=scratch.parent.stat().st_mtime)
    remove(str(scratch.parent))


def _remove_clock_files(since: float) -> None:
    """Each process under libfaketime that is killed, or leaves as `sh` does, leaves two files named by its id."""
    for path in glob.iglob("/dev/shm/*faketime_s[eh]m_[0-9]*"):
        with contextlib.suppress(OSError):
            status = os.stat(path)
            ended = not os.path.exists(f"/proc/{path.rpartition('_')[2]}")
            if ended and status.st_uid == os.geteuid() and status.st_mtime >= since:
                os.unlink(path)
