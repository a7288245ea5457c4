"""Lists the inputs of a load, and gives each a fingerprint that changes when the input does."""

import hashlib
import os
import stat
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import dagqa
from dagqa.facts.parsing import FileFacts
from dagqa.facts.source import SourceFacts
from dagqa.findings import file_holding
from dagqa.project import Project, is_safe_airflow_setting

DIGEST_LENGTH = 32
_LARGEST_HASHED = 4 * 2**20
_TIMESTAMP_GRAIN_NS = 20_000_000
_REPEATABLE_EFFECTS = {"variable-read", "variable-write", "connection", "sleep", "heavy-import"}


class Input(NamedTuple):
    kind: Literal["file", "folder", "modules", "env"]
    """A folder stands for all of its names, and `modules` for those that can be imported."""
    name: str

    @property
    def is_module(self) -> bool:
        return self.kind == "file" and self.name.endswith((".py", ".pyc", ".so"))


def is_repeatable(observed: FileFacts) -> bool:
    """False when the load depended on something that has no fingerprint."""
    if observed.inputs is None or observed.inputs.untracked or observed.inputs.clock or observed.failures:
        return False
    return all(effect.kind in _REPEATABLE_EFFECTS for effect in observed.effects)


def inputs_of(path: str, source: SourceFacts | None, observed: FileFacts | None) -> set[Input]:
    inputs = {Input("file", name) for name in (path, *(source.depends_on if source else ()))}
    if observed and observed.inputs:
        inputs.update(Input("file", name) for name in observed.inputs.files)
        inputs.update(Input("folder", name) for name in observed.inputs.folders)
        inputs.update(Input("env", name) for name in observed.inputs.env)
    # A new module beside one that was imported may hide it.
    modules = [each.name for each in inputs if each.is_module and not os.path.isabs(each.name)]
    return inputs | {Input("modules", str(folder)) for name in modules for folder in Path(name).parents}


class Fingerprints(dict[Input, object]):
    """The fingerprint of each input, taken when it is first asked for."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._began = time.time_ns() - _TIMESTAMP_GRAIN_NS
        self.changed_during_run: set[Input] = set()
        """Changed since this run began, and so perhaps after it was parsed."""

    def __missing__(self, each: Input) -> object:
        try:
            self[each] = _of_variable(each.name) if each.kind == "env" else self._of_path(each)
        except (OSError, ValueError):
            self[each] = None
        return self[each]

    def match(self, earlier: dict[Input, object]) -> bool:
        return all(self[each] == fingerprint for each, fingerprint in earlier.items())

    def _of_path(self, each: Input) -> object:
        path = os.path.join(self._root, file_holding(each.name))
        status = os.stat(path)
        is_folder = stat.S_ISDIR(status.st_mode)
        if status.st_ctime_ns >= self._began and (each.kind == "folder" or not is_folder):
            self.changed_during_run.add(each)
        if is_folder and each.kind == "file":
            return "folder"
        if is_folder:
            return _modules_in(path) if each.kind == "modules" else sorted(os.listdir(path))
        if not stat.S_ISREG(status.st_mode) or status.st_size > _LARGEST_HASHED:
            return status.st_size, status.st_mtime_ns, status.st_ctime_ns
        # A DAG may look at the age of a data file, but a fresh checkout of the same code changes nothing.
        return digest(Path(path).read_bytes()), None if each.name.endswith(".py") else status.st_mtime_ns


def project_fingerprint(project: Project) -> str:
    """Return one fingerprint of all that every file depends on."""
    return digest(repr(list(_project_inputs(project))).encode(errors="replace"))


def _project_inputs(project: Project) -> Iterator[object]:
    yield sys.version, sys.path, project.settings, project.deployments, sorted(project.files), sorted(project.skipped)
    names = (name for name in os.environ if name.startswith(("AIRFLOW_", "TZ", "LANG", "LC_")))
    yield sorted((name, os.environ[name]) for name in names if is_safe_airflow_setting(name))
    yield [_modules_in(path) for deployment in project.deployments for path in deployment.import_paths]
    packages = [path for path in sys.path if path.endswith(("site-packages", "dist-packages")) and os.path.isdir(path)]
    own = [folder for folder, _, _ in os.walk(dagqa.__path__[0]) if not folder.endswith("__pycache__")]
    for folder in (*packages, *own):
        entries = (entry for entry in os.scandir(folder) if entry.name.endswith((".py", "-info", ".pth")))
        yield sorted((entry.name, entry.stat(follow_symlinks=False).st_mtime_ns) for entry in entries)


def _of_variable(name: str) -> str:
    return digest(repr(sorted(os.environ.items()) if name == "*" else os.environ.get(name)).encode())


def _modules_in(folder: str | Path) -> list[str]:
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return sorted(name for name in names if name.removesuffix(".py").isidentifier() and name != "__pycache__")


def digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=DIGEST_LENGTH // 2).hexdigest()
