"""Keeps what loading each DAG file showed, for as long as nothing that it depended on has changed.

Runs of tasks are never kept: what a shell or a C library reads cannot be tracked.
"""

import os
from typing import NamedTuple

from dagqa.cache.inputs import Input, Tokens, inputs_of, is_repeatable, project_token
from dagqa.cache.storage import Storage
from dagqa.facts.parsing import FileFacts
from dagqa.facts.source import SourceFacts
from dagqa.project import Project


class Load(NamedTuple):
    facts: FileFacts | None
    """None for a file that safe mode skips and that builds no DAG."""
    source: SourceFacts | None


class Entry(NamedTuple):
    tokens: dict[Input, object]
    load: Load


class Cache:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._tokens = Tokens(project.root)
        self._key = project_token(project)
        self._storage = Storage(project.root)
        self._shared: dict[Input, object] = {}
        """Inputs that hold for every file."""
        self._entries: dict[str, Entry] = {}
        key, shared, entries = self._storage.read() or (None, {}, {})
        if key == self._key and self._tokens.match(shared):
            self._shared = shared
            self._entries = {path: entry for path, entry in entries.items() if self._tokens.match(entry.tokens)}

    def loads(self) -> dict[str, Load]:
        """Those that still hold."""
        return {path: entry.load for path, entry in self._entries.items()}

    def add(self, path: str, load: Load, observed: FileFacts | None) -> None:
        if path in self._project.files and not (observed and is_repeatable(observed)):
            return
        tokens = {each: self._tokens[each] for each in inputs_of(path, load.source, observed)}
        # A worker imports a module from outside the project once, so only the first file to use it is seen to.
        self._shared |= {each: token for each, token in tokens.items() if each.is_module and os.path.isabs(each.name)}
        if self._tokens.unsettled.isdisjoint(tokens):
            self._entries[path] = Entry(tokens, load)

    def save(self) -> None:
        if self._tokens.unsettled.isdisjoint(self._shared):
            self._storage.write((self._key, self._shared, self._entries))
