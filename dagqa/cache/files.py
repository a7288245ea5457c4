"""The cache's files, which are in the user's cache folder since a checkout may be read-only or someone else's."""

import contextlib
import os
import pickle
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from dagqa.cache.inputs import DIGEST_LENGTH, digest, digest_of

_KEPT_SECONDS = 30 * 24 * 3600


class CacheFolder:
    """Reads and writes pickled values of one project and one Python, each with a checksum."""

    def __init__(self, name: str, root: Path) -> None:
        usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "dagqa")
        self._folder = Path(os.environ.get("DAGQA_CACHE_DIR") or usual, name)
        self._root = root

    def read(self, name: object = None) -> Any:
        """None when the file is missing, damaged, or written by a release with other types."""
        with contextlib.suppress(Exception):
            stored = self._file(name).read_bytes()
            checksum, content = stored[:DIGEST_LENGTH], stored[DIGEST_LENGTH:]
            if checksum.decode() == digest(content):
                return pickle.loads(content)
        return None

    def write(self, value: object, name: object = None) -> None:
        """Write by renaming, so that two runs at once each leave a whole file."""
        content, file = pickle.dumps(value), self._file(name)
        with contextlib.suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._folder, prefix=file.name) as draft:
                draft.write(digest(content).encode() + content)
                draft.flush()
                os.link(draft.name, finished := f"{draft.name}.whole")
            os.replace(finished, file)

    def forget_old(self, seconds: float = _KEPT_SECONDS) -> None:
        with contextlib.suppress(OSError):
            for file in self._folder.glob("[0-9a-f]" * DIGEST_LENGTH + "*"):
                if file.stat().st_mtime < time.time() - seconds:
                    file.unlink()

    def _file(self, name: object) -> Path:
        return self._folder / digest_of(str(self._root), sys.executable, name)
