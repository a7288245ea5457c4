"""Keeps what loading each DAG file showed, for as long as nothing that it depended on has changed.

`runs` does the same for running a DAG.
"""

import os
from typing import NamedTuple

from dagqa.cache.files import CacheFolder
from dagqa.cache.inputs import (
    Fingerprints,
    Input,
    inputs_of_load,
    is_repeatable,
    layout_fingerprint,
    project_fingerprint,
)
from dagqa.facts.parsing import FileFacts
from dagqa.facts.source import SourceFacts
from dagqa.project import Project


class Load(NamedTuple):
    facts: FileFacts | None
    """None for a file that safe mode skips and that builds no DAG."""
    source: SourceFacts | None


class Entry(NamedTuple):
    fingerprints: dict[Input, object]
    load: Load


class Cache:
    """The loads of one project, which are all kept in one file."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._fingerprints = Fingerprints(project.root)
        self.project_key = project_fingerprint(project)
        self._key = self.project_key, layout_fingerprint(project)
        self._folder = CacheFolder("loads", project.root)
        self._shared: dict[Input, object] = {}
        """Inputs that hold for every file."""
        self._entries: dict[str, Entry] = {}
        key, shared, entries = self._folder.read() or (None, {}, {})
        if key == self._key and self._fingerprints.match(shared):
            self._shared = shared
            self._entries = {
                path: entry for path, entry in entries.items() if self._fingerprints.match(entry.fingerprints)
            }
        self._fingerprints.clear()  # A file may be saved again before it is parsed.

    def loads(self) -> dict[str, Load]:
        """Return the cached loads whose inputs have not changed."""
        return {path: entry.load for path, entry in self._entries.items()}

    def add(self, path: str, load: Load, observed: FileFacts | None) -> None:
        if path in self._project.files and not (observed and is_repeatable(observed)):
            return
        inputs = inputs_of_load(self._project, path, load.source, observed)
        # A worker imports a module from outside the project once, so only the first file to use it is seen to.
        self._shared |= {
            each: self._fingerprints[each] for each in inputs if each.is_module and os.path.isabs(each.name)
        }
        if fingerprints := self._fingerprints.settled(inputs):
            self._entries[path] = Entry(fingerprints, load)

    def save(self) -> None:
        if self._fingerprints.changed_during_run.isdisjoint(self._shared):
            self._folder.write((self._key, self._shared, self._entries))
            self._folder.forget_old()
