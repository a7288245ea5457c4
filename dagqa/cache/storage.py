"""A project's cache file. It is in the user's cache folder, since a checkout may be read-only or someone else's."""

import contextlib
import hashlib
import os
import pickle
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

_KEPT_SECONDS = 30 * 24 * 3600
_DIGEST_LENGTH = 32


class Storage:
    def __init__(self, root: Path) -> None:
        usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "dagqa")
        self._folder = Path(os.environ.get("DAGQA_CACHE_DIR") or usual, "loads")
        self._file = self._folder / digest(os.fsencode(f"{root} {sys.executable}"))

    def read(self) -> Any:
        """None when the file is missing, damaged, or written by a release with other types."""
        with contextlib.suppress(Exception):
            stored = self._file.read_bytes()
            checksum, content = stored[:_DIGEST_LENGTH], stored[_DIGEST_LENGTH:]
            if checksum.decode() == digest(content):
                return pickle.loads(content)
        return None

    def write(self, value: object) -> None:
        """By renaming, so that two runs at once each leave a whole file."""
        content = pickle.dumps(value)
        with contextlib.suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._folder, prefix=self._file.name) as draft:
                draft.write(digest(content).encode() + content)
                draft.flush()
                os.link(draft.name, finished := f"{draft.name}.whole")
            os.replace(finished, self._file)
            self._forget_old_projects()

    def _forget_old_projects(self) -> None:
        for file in self._folder.glob("[0-9a-f]" * _DIGEST_LENGTH + "*"):
            if file.stat().st_mtime < time.time() - _KEPT_SECONDS:
                file.unlink()


def digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=_DIGEST_LENGTH // 2).hexdigest()
