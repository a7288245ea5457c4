"""Lists the inputs of a load or a run, and gives each a fingerprint that changes when the input does."""

import hashlib
import os
import re
import stat
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

import dagqa
from dagqa.facts.parsing import FileFacts
from dagqa.facts.source import SourceFacts
from dagqa.findings import file_holding
from dagqa.project import Project, Read, is_safe_airflow_setting
from dagqa.sandbox.paths import inode_of, is_folder, link_target

DIGEST_LENGTH = 32
_MODULE = re.compile(r"\w+(\.pyc?|(\.[\w-]+)?\.so)?")
_LARGEST_HASHED = 4 * 2**20
_TIMESTAMP_GRAIN_NS = 20_000_000


class Input(NamedTuple):
    kind: Literal["file", "folder", "modules", "way", "age", "env", "day"]
    """A folder stands for all of its names, and `modules` for those that can be imported. Of a `way` only its type,
    permissions and any link's target count, and of `age` only when a folder last changed."""
    name: str

    @property
    def is_module(self) -> bool:
        return self.kind == "file" and self.name.endswith((".py", ".pyc", ".so"))

    @property
    def is_path(self) -> bool:
        return self.kind not in ("env", "day")


def inputs_of_load(project: Project, path: str, source: SourceFacts | None, observed: FileFacts | None) -> set[Input]:
    """Return all that reading and loading a DAG file depended on."""
    inputs = {Input("file", name) for name in (path, *(source.depends_on if source else ()))}
    if observed and observed.inputs:
        inputs.update(Input("file", name) for name in observed.inputs.files)
        inputs.update(Input("folder", name) for name in observed.inputs.folders)
        inputs.update(Input("modules", name) for name in observed.inputs.searched)
        inputs.update(Input("env", name) for name in observed.inputs.env)
    # A new module beside one that was imported may hide it.
    modules = [each.name for each in inputs if each.is_module and not os.path.isabs(each.name)]
    inputs |= {Input("modules", str(folder)) for name in modules for folder in Path(name).parents}
    if observed and observed.inputs and observed.inputs.system is not None:
        inputs |= inputs_of_reads(project, observed.inputs.system)
    return inputs


def is_repeatable(observed: FileFacts) -> bool:
    """False when the load depended on something that has no fingerprint."""
    if observed.inputs is None or observed.inputs.clock:
        return False
    if observed.has_all_inputs:
        return True
    # A program may read the real clock, and what counts as computation goes by the time that it took.
    is_timed = any(effect.kind in ("subprocess", "computation") for effect in observed.effects)
    return not is_timed and is_whole(observed.inputs.system)


def is_whole(reads: list[Read] | None) -> bool:
    """False unless they still stand for all that was read. What lay in a moved folder was read by another name."""
    if reads is None:
        return False
    return not any(inode_of(path) != inode or (kind == "moved" and is_folder(path)) for kind, path, inode in reads)


def inputs_of_reads(project: Project, reads: list[Read]) -> set[Input]:
    """Return the inputs of a job whose system calls were followed. Its programs saw the whole environment."""
    root = f"{project.root}/"
    # These change with every save and every temporary file, and are looked at only on the way to something else.
    code = {*sys.path, *(os.path.dirname(path) for _, path, _ in reads if path.endswith(".py"))}
    busy = {
        str(folder) for each in (root, tempfile.gettempdir(), *code) for folder in (Path(each), *Path(each).parents)
    }
    inputs = {Input("env", "*"), Input("day", "")}
    for kind, path, _ in reads:
        name = path.removeprefix(root)
        if kind == "way":
            inputs.add(Input("way", name))
        elif not os.path.isdir(path):
            inputs.add(Input("file", name))
        elif kind == "read":
            inputs.add(Input("folder", name))
        elif path not in busy:
            inputs.add(Input("age", name))
    return inputs


class Fingerprints(dict[Input, object]):
    """The fingerprint of each input, taken when it is first asked for."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._began = time.time_ns() - _TIMESTAMP_GRAIN_NS
        self.changed_during_run: set[Input] = set()
        """Changed since this run began, and so perhaps after it was read."""

    def __missing__(self, each: Input) -> object:
        try:
            self[each] = self._of_path(each) if each.is_path else _of_surroundings(each)
        except (OSError, ValueError):
            self[each] = None
        return self[each]

    def match(self, earlier: dict[Input, object]) -> bool:
        return all(self[each] == fingerprint for each, fingerprint in earlier.items())

    def settled(self, inputs: Iterable[Input]) -> dict[Input, object] | None:
        """Return their fingerprints, or None if one has changed since this run began."""
        fingerprints = {each: self[each] for each in inputs}
        return fingerprints if self.changed_during_run.isdisjoint(fingerprints) else None

    def _of_path(self, each: Input) -> object:
        path = os.path.join(self._root, file_holding(each.name))
        status = os.stat(path, follow_symlinks=each.kind != "way")
        is_folder = stat.S_ISDIR(status.st_mode)
        if status.st_ctime_ns >= self._began and (each.kind in ("folder", "age") or not is_folder):
            self.changed_during_run.add(each)
        if each.kind == "way":
            return status.st_mode, status.st_uid, link_target(path)
        if is_folder and each.kind in ("file", "age"):
            return "folder" if each.kind == "file" else status.st_mtime_ns
        if is_folder and each.kind == "modules":
            names = _modules_in(path)
            files = (os.path.join(path, name) for name in names if "." in name)
            if status.st_ctime_ns >= self._began and any(os.lstat(file).st_ctime_ns >= self._began for file in files):
                self.changed_during_run.add(each)
            return names
        if is_folder:
            return sorted((entry.name, entry.is_dir(), entry.is_symlink()) for entry in os.scandir(path))
        is_code = each.name.endswith(".py")
        is_hashed = stat.S_ISREG(status.st_mode) and (is_code or not os.path.isabs(each.name))
        if not is_hashed or status.st_size > _LARGEST_HASHED:
            return status.st_size, status.st_mtime_ns, status.st_ctime_ns
        # A DAG may look at the age of a data file, but a fresh checkout of the same code changes nothing.
        return digest(Path(path).read_bytes()), None if is_code else status.st_mtime_ns


def project_fingerprint(project: Project) -> str:
    """Return one fingerprint of the settings, the deployments and all that is installed."""
    names = (name for name in os.environ if name.startswith(("AIRFLOW_", "TZ", "LANG", "LC_")))
    variables = sorted((name, os.environ[name]) for name in names if is_safe_airflow_setting(name))
    return digest_of(installation_fingerprint(), project.settings, project.deployments, variables)


def layout_fingerprint(project: Project) -> str:
    """Return one fingerprint of which files Airflow opens, and which modules they could import."""
    modules = [_modules_in(path) for deployment in project.deployments for path in deployment.import_paths]
    return digest_of(sorted(project.files), sorted(project.skipped), modules)


def installation_fingerprint() -> str:
    packages = [path for path in sys.path if path.endswith(("site-packages", "dist-packages")) and os.path.isdir(path)]
    own = [folder for folder, _, _ in os.walk(dagqa.__path__[0]) if not folder.endswith("__pycache__")]
    entries = (entry for folder in (*packages, *own) for entry in os.scandir(folder))
    marks = (entry for entry in entries if entry.name.endswith((".py", "-info", ".pth")))
    times = sorted((entry.path, entry.stat(follow_symlinks=False).st_mtime_ns) for entry in marks)
    return digest_of(sys.version, sys.path, times)


def _of_surroundings(each: Input) -> str:
    if each.kind == "day":  # For whatever reads the real clock unseen.
        return today()
    if each.name == "*":
        return digest_of(sorted(item for item in os.environ.items() if is_safe_airflow_setting(item[0])))
    return digest_of(os.environ.get(each.name))


def today() -> str:
    return time.strftime("%F")


def _modules_in(folder: str | Path) -> list[str]:
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return sorted(name for name in names if _MODULE.fullmatch(name) and name != "__pycache__")


def digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=DIGEST_LENGTH // 2).hexdigest()


def digest_of(*values: object) -> str:
    return digest(repr(values).encode(errors="replace"))
