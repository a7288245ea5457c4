"""Keeps what loading each DAG file showed, for as long as nothing that it depended on has changed.

Runs of tasks are never kept: what a shell or a C library reads cannot be tracked.
"""

import contextlib
import os
import pickle
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from dagqa.cache.inputs import DIGEST_LENGTH, Fingerprints, Input, digest, inputs_of, is_repeatable, project_fingerprint
from dagqa.facts.parsing import FileFacts
from dagqa.facts.source import SourceFacts
from dagqa.project import Project

_KEPT_SECONDS = 30 * 24 * 3600


class Load(NamedTuple):
    facts: FileFacts | None
    """None for a file that safe mode skips and that builds no DAG."""
    source: SourceFacts | None


class Entry(NamedTuple):
    fingerprints: dict[Input, object]
    load: Load


class Cache:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._fingerprints = Fingerprints(project.root)
        self._key = project_fingerprint(project)
        self._file = _CacheFile(project.root)
        self._shared: dict[Input, object] = {}
        """Inputs that hold for every file."""
        self._entries: dict[str, Entry] = {}
        key, shared, entries = self._file.read() or (None, {}, {})
        if key == self._key and self._fingerprints.match(shared):
            self._shared = shared
            self._entries = {
                path: entry for path, entry in entries.items() if self._fingerprints.match(entry.fingerprints)
            }

    def loads(self) -> dict[str, Load]:
        """Return the cached loads whose inputs have not changed."""
        return {path: entry.load for path, entry in self._entries.items()}

    def add(self, path: str, load: Load, observed: FileFacts | None) -> None:
        if path in self._project.files and not (observed and is_repeatable(observed)):
            return
        fingerprints = {each: self._fingerprints[each] for each in inputs_of(path, load.source, observed)}
        # A worker imports a module from outside the project once, so only the first file to use it is seen to.
        shared = [each for each in fingerprints if each.is_module and os.path.isabs(each.name)]
        self._shared |= {each: fingerprints[each] for each in shared}
        if self._fingerprints.changed_during_run.isdisjoint(fingerprints):
            self._entries[path] = Entry(fingerprints, load)

    def save(self) -> None:
        if self._fingerprints.changed_during_run.isdisjoint(self._shared):
            self._file.write((self._key, self._shared, self._entries))


class _CacheFile:
    """Holds a project's cache in the user's cache folder, since a checkout may be read-only or someone else's."""

    def __init__(self, root: Path) -> None:
        usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "dagqa")
        self._folder = Path(os.environ.get("DAGQA_CACHE_DIR") or usual, "loads")
        self._file = self._folder / digest(os.fsencode(f"{root} {sys.executable}"))

    def read(self) -> Any:
        """None when the file is missing, damaged, or written by a release with other types."""
        with contextlib.suppress(Exception):
            stored = self._file.read_bytes()
            checksum, content = stored[:DIGEST_LENGTH], stored[DIGEST_LENGTH:]
            if checksum.decode() == digest(content):
                return pickle.loads(content)
        return None

    def write(self, value: object) -> None:
        """Write by renaming, so that two runs at once each leave a whole file."""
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
        for file in self._folder.glob("[0-9a-f]" * DIGEST_LENGTH + "*"):
            if file.stat().st_mtime < time.time() - _KEPT_SECONDS:
                file.unlink()
