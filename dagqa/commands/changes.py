"""Which DAG files a change to other files can affect."""

import os
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from dagqa.config.patterns import matches_glob
from dagqa.discovery import contents
from dagqa.project import Project

# A change to one of these can change what any DAG does, with no DAG file naming it.
SHARED_FILES = re.compile(
    r"(pyproject|dagqa)\.toml|\.airflowignore|airflow\.cfg|airflow_settings\.ya?ml|airflow_local_settings\.py"
    r"|\.env.*|.*\.env|(requirements|constraints).*\.txt|(uv|poetry|pdm|Pipfile)\.lock|Dockerfile.*"
    r"|.*compose.*\.ya?ml|.*(variables|connections).*\.(json|ya?ml)",
    re.IGNORECASE,
)
IMPORTS = re.compile(rb"(?:import(?:_module)? ?\([^)]*|import .*|from [\w.]+)")


def affected_by(project: Project, paths: Sequence[Path]) -> frozenset[str] | None:
    """The DAG files that a change to these files, or their removal, can affect. None means all."""
    names = {name_in(project, path) for path in paths}
    if any(_is_shared(project, name) or _was_code(project, name) for name in names):
        return None
    return frozenset((names & {*project.files, *project.skipped}) | users_of(project, list(names)))


def _is_shared(project: Project, name: str) -> bool:
    if not name.startswith("../") and SHARED_FILES.fullmatch(posixpath.basename(name)):
        return True
    inputs = map(posixpath.normpath, project.settings.input_files())
    return any(is_within(name, glob) or matches_glob(glob, name) for glob in inputs)


def _was_code(project: Project, name: str) -> bool:
    """Nothing can be seen to depend on a file that is gone, so its removal may have broken any DAG."""
    path = project.root / name
    folders = [folder for each in project.deployments for folder in (each.dags, *each.import_paths)]
    kinds = (".py", ".sql", ".sh", ".json", ".yaml", ".yml", ".toml", ".j2", ".zip", ".csv")
    return path.suffix in kinds and not path.exists() and any(path.is_relative_to(folder) for folder in folders)


def users_of(project: Project, names: list[str]) -> set[str]:
    """The DAG files that import or name these files, or something in these folders, however indirectly."""
    wanted = set(names) - _unimported_dag_files(project, names)
    if not wanted:
        return set()
    from dagqa.source import Reader

    folders = [name for name in wanted if (project.root / name).is_dir()]

    def is_wanted(dependency: str) -> bool:
        return dependency in wanted or any(is_within(dependency, folder) for folder in folders)

    reader = Reader(project)
    return {path for path in project.files if any(map(is_wanted, reader.interpret(path)[1].depends_on))}


def _unimported_dag_files(project: Project, names: list[str]) -> set[str]:
    """The usual change is to a DAG file that nothing imports. Seeing that takes no analysis of the others."""
    stems = {
        name: os.fsencode(Path(name).stem)
        for name in names
        if name in project.files
        and not name.endswith("__init__.py")
        and contents.builds_dags(contents.read(project.root / name))
    }
    if not stems:
        return set()
    everything = b"\n".join(contents.read(project.root / path) for path in (*project.files, *project.skipped))
    imported = set(re.findall(rb"\w+", b" ".join(IMPORTS.findall(everything))))
    return {name for name, stem in stems.items() if stem not in imported and stem + b".py" not in everything}


def name_in(project: Project, path: Path) -> str:
    """A DAG file may be a link to elsewhere, so links are followed only to find the way into the project."""
    real = path if path.is_relative_to(project.root) else path.parent.resolve() / path.name
    return project.name_of(real)


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(f"{folder}/") or set(folder.split("/")) <= {".", ".."}
