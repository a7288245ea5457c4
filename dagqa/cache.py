"""Keeps what loading each DAG file showed, for as long as nothing that it depended on has changed.

Runs of tasks are never kept: what a shell or a C library reads cannot be tracked.
"""

import contextlib
import hashlib
import os
import pickle
import stat
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from dagqa.facts.parsing import FileFacts
from dagqa.facts.source import SourceFacts
from dagqa.project import Project, is_safe_airflow_setting

Input = tuple[Literal["file", "folder", "modules", "env"], str]

_LARGEST_HASHED = 4 * 2**20
_KEPT_SECONDS = 30 * 24 * 3600
_TIMESTAMP_GRAIN_NS = 20_000_000
_REPEATABLE_EFFECTS = {"variable-read", "variable-write", "connection", "sleep", "heavy-import"}


class Entry(NamedTuple):
    inputs: dict[Input, object]
    facts: FileFacts | None
    """None for a file that safe mode skips and that builds no DAG."""
    source: SourceFacts | None


class Cache:
    """It lives in the user's cache folder, not the project: a checkout may be read-only, or someone else's."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._began = time.time_ns() - _TIMESTAMP_GRAIN_NS
        self._tokens: dict[Input, object] = {}
        self._unsettled: set[Input] = set()
        self._key = _digest(repr(list(_surroundings(project))).encode(errors="replace"))
        self._file = _folder() / _digest(os.fsencode(f"{project.root} {sys.executable}"))
        self._shared: dict[Input, object] = {}
        self.entries = self._load()

    def add(self, path: str, facts: FileFacts | None, source: SourceFacts | None, observed: FileFacts | None) -> None:
        if path in self._project.files and not (observed and _is_repeatable(observed)):
            return
        files = {path, *(source.depends_on if source else ())}
        inputs: set[Input] = set()
        if observed and observed.inputs:
            files.update(observed.inputs.files)
            inputs.update(("folder", name) for name in observed.inputs.folders)
            inputs.update(("env", name) for name in observed.inputs.env)
        inputs.update(("file", name) for name in files)
        modules = [name for name in files if name.endswith((".py", ".pyc", ".so"))]
        # A new module beside one that was imported may hide it.
        inputs.update(("modules", folder) for name in modules for folder in _folders_above(name))
        tokens = {each: self._token(each) for each in inputs}
        # A worker imports a module from outside the project once, so only the first file to use it is seen to.
        self._shared |= {("file", name): tokens["file", name] for name in modules if os.path.isabs(name)}
        if self._unsettled.isdisjoint(inputs):
            self.entries[path] = Entry(tokens, facts, source)

    def save(self) -> None:
        """By renaming, so that two runs at once each leave a whole file."""
        if not self._unsettled.isdisjoint(self._shared):
            return
        content = pickle.dumps((self._key, self._shared, self.entries))
        with contextlib.suppress(OSError):
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._file.parent, prefix=self._file.name) as draft:
                draft.write(_digest(content).encode() + content)
                draft.flush()
                os.link(draft.name, finished := f"{draft.name}.whole")
            os.replace(finished, self._file)
            _forget_old_projects(self._file)

    def _load(self) -> dict[str, Entry]:
        try:
            stored = self._file.read_bytes()
            digest, content = stored[: len(self._key)], stored[len(self._key) :]
            key, shared, entries = pickle.loads(content) if digest.decode() == _digest(content) else (None, {}, {})
        except Exception:  # Missing, or written by a release with other types: either way there is nothing in it.
            return {}
        if key != self._key or not self._holds(shared):
            return {}
        self._shared = shared
        return {path: entry for path, entry in entries.items() if self._holds(entry.inputs)}

    def _holds(self, inputs: dict[Input, object]) -> bool:
        return all(self._token(each) == token for each, token in inputs.items())

    def _token(self, each: Input) -> object:
        if each not in self._tokens:
            self._tokens[each] = self._look_at(each)
        return self._tokens[each]

    def _look_at(self, each: Input) -> object:
        kind, name = each
        if kind == "env":
            return _digest(repr(sorted(os.environ.items()) if name == "*" else os.environ.get(name)).encode())
        # What stands inside an archive changes with the archive.
        path = os.path.join(self._project.root, name.partition(".zip/")[0] + ".zip" * (".zip/" in name))
        try:
            status = os.stat(path)
            if status.st_ctime_ns >= self._began and (kind == "folder" or not stat.S_ISDIR(status.st_mode)):
                self._unsettled.add(each)  # It may have changed after it was parsed.
            if stat.S_ISDIR(status.st_mode):
                return (
                    "folder" if kind == "file" else _modules_in(path) if kind == "modules" else sorted(os.listdir(path))
                )
            if not stat.S_ISREG(status.st_mode) or status.st_size > _LARGEST_HASHED:
                return status.st_size, status.st_mtime_ns, status.st_ctime_ns
            with open(path, "rb") as file:
                return _digest(file.read()), name.endswith(".py") or status.st_mtime_ns
        except (OSError, ValueError):
            return None


def _is_repeatable(observed: FileFacts) -> bool:
    if observed.inputs is None or observed.inputs.untracked or observed.inputs.clock or observed.failures:
        return False
    return all(effect.kind in _REPEATABLE_EFFECTS for effect in observed.effects)


def _surroundings(project: Project) -> Iterator[object]:
    """What every file depends on."""
    yield sys.version, sys.path, project.settings, project.deployments, sorted(project.files), sorted(project.skipped)
    names = (name for name in os.environ if name.startswith(("AIRFLOW_", "TZ", "LANG", "LC_")))
    yield sorted((name, os.environ[name]) for name in names if is_safe_airflow_setting(name))
    yield [_modules_in(path) for deployment in project.deployments for path in deployment.import_paths]
    packages = [path for path in sys.path if path.endswith(("site-packages", "dist-packages")) and os.path.isdir(path)]
    own = [folder for folder, _, _ in os.walk(os.path.dirname(__file__)) if not folder.endswith("__pycache__")]
    for folder in (*packages, *own):
        entries = (entry for entry in os.scandir(folder) if entry.name.endswith((".py", "-info", ".pth")))
        yield sorted((entry.name, entry.stat(follow_symlinks=False).st_mtime_ns) for entry in entries)


def _modules_in(folder: str | Path) -> list[str]:
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return sorted(name for name in names if name.removesuffix(".py").isidentifier() and name != "__pycache__")


def _folders_above(name: str) -> Iterable[str]:
    return () if os.path.isabs(name) else map(str, Path(name).parents)


def _folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "dagqa")
    return Path(os.environ.get("DAGQA_CACHE_DIR") or usual, "loads")


def _forget_old_projects(newest: Path) -> None:
    for file in newest.parent.glob("[0-9a-f]" * len(newest.name) + "*"):
        if file.stat().st_mtime < time.time() - _KEPT_SECONDS:
            file.unlink()


def _digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=16).hexdigest()
