"""Finds the DAG folders of a project, the files that Airflow would open in them, and what surrounds them."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from dagqa.config.loading import load_settings
from dagqa.discovery import contents
from dagqa.discovery.environment import COMPOSE_FILES, read_compose
from dagqa.discovery.scanning import FolderScan, scan_folder
from dagqa.discovery.version import installed_version
from dagqa.discovery.walking import python_files
from dagqa.errors import NoDagFound, UsageError
from dagqa.project import Project

_PROJECT_MARKS = (
    *("airflow.cfg", ".airflowignore", ".astro", "requirements.txt", "pyproject.toml"),
    *("Dockerfile", "dockerfile", *COMPOSE_FILES),
)
_NOT_DAGS = {"plugins", "include"}


def discover(start: Path, paths: Sequence[Path] = (), *, to_load: bool = False) -> Project:
    """The project around `start`. DAGs that `paths` names are added when they lie elsewhere or are excluded.

    With `to_load`, the installed Airflow stands in for a version that the project does not name.
    """
    root, settings, settings_file = load_settings(start)
    scan = partial(scan_folder, root, settings, installed_version() if to_load else None)
    folders = {_located(root / name, root): False for name in settings.dags} or _guess_folders(root)
    for folder in folders:
        if not folder.exists():
            raise UsageError(f"{settings_file}: dags names {folder}, which does not exist.")
    scans = [
        scan(folder if folder.is_dir() else folder.parent, within=folder, guessed=guessed)
        for folder, guessed in folders.items()
    ]
    for path in sorted({_located(start / path, root) for path in paths}):
        if path.exists() and not any(found.covers(path) for found in scans):
            named = scan(_folder_around(path, root), within=path, named=True)
            if named.builds_dags:
                scans.append(named)
    scans = _joined([found for found in scans if found.files or found.skipped])
    files = {path: found.deployment for found in reversed(scans) for path in found.files}
    if not files:
        raise NoDagFound(_nothing_found(root, list(folders), paths, scans))
    skipped = {path: found.deployment for found in scans for path in found.skipped if path not in files}
    deployments = tuple(found.deployment for found in scans)
    return Project(root, settings, settings_file, deployments, dict(sorted(files.items())), skipped)


def _located(path: Path, root: Path) -> Path:
    """Make a path absolute. A link inside the project keeps its own name, as it does for Airflow."""
    plain = Path(os.path.abspath(path))
    return plain if plain.is_relative_to(root) else path.resolve()


def _joined(scans: list[FolderScan]) -> list[FolderScan]:
    """Merge the scans of one folder, so that files named one by one share a deployment."""
    by_folder: dict[Path, FolderScan] = {}
    for found in scans:
        first = by_folder.setdefault(found.deployment.dags, found)
        if first is not found:
            first.files += found.files
            first.skipped += found.skipped
    return list(by_folder.values())


def _nothing_found(root: Path, folders: list[Path], paths: Sequence[Path], scans: list[FolderScan]) -> str:
    places = ", ".join(map(str, [*folders, *paths])) or f"{root} and the folders under it"
    skipped = [path for found in scans for path in found.skipped]
    hint = f' Airflow skips {skipped[0]}, which lacks the words "airflow" and "dag".' if skipped else ""
    return (
        f"No DAG files found. Looked in {places}, leaving out what .airflowignore and `exclude` name.{hint} "
        'Name the folder on the command line, or set dags = ["path/to/dags"] under [tool.dagqa].'
    )


def _guess_folders(root: Path) -> dict[Path, bool]:
    """Each DAG folder, and whether it is a guess that may hold other things than Airflow's."""
    named = {source for target, source in read_compose(root, root).volumes.items() if target.endswith("/dags")}
    if (root / "dags").is_dir():
        named.add(root / "dags")
    known = {str(folder) for folder in named}
    strays = []
    for path in python_files(root, lambda path, _: path in known, searching=True):
        parts = Path(path).relative_to(root).parts
        depth = next((index for index, part in enumerate(parts[:-1]) if part.lower() == "dags"), None)
        if depth is not None:
            named.add(root.joinpath(*parts[: depth + 1]))
        elif path.endswith(".py") and _NOT_DAGS.isdisjoint(parts) and _is_dag_file(path, "/".join(parts)):
            strays.append(Path(path))
    if root / "dags" in named:  # Any other is then a sample or a copy, unless it belongs to a project of its own.
        named = {folder for folder in named if str(folder) in known or _is_project(folder.parent)}
    folders = {folder: folder == root for folder in named} | dict.fromkeys(_stray_folders(root, named, strays), True)
    outermost = [folder for folder in sorted(folders) if folders.keys().isdisjoint(folder.parents)]
    return {folder: folders[folder] for folder in outermost}


def _folder_around(path: Path, root: Path) -> Path:
    """The DAG folder of a file or folder that the user named."""
    if path.is_dir():
        return path / "dags" if (path / "dags").is_dir() else path
    for parent in path.parents:
        if parent.name.lower() == "dags":
            return parent
        if parent == root:
            break
    folder = path.parent
    while (folder / "__init__.py").exists() and folder not in (root, folder.parent):
        folder = folder.parent
    return folder


def _is_dag_file(path: str, relative: str) -> bool:
    content = contents.read(path)
    return contents.builds_dags(content) and not contents.is_tooling(relative, content)


def _is_project(folder: Path) -> bool:
    return any((folder / mark).exists() for mark in _PROJECT_MARKS)


def _stray_folders(root: Path, named: set[Path], strays: list[Path]) -> list[Path]:
    """Folders for DAG files that lie outside every `dags`: one for each project that has no such folder."""
    by_project: dict[Path, list[Path]] = {}
    for path in strays:
        project = next(folder for folder in path.parents if folder == root or _is_project(folder))
        inside = [folder for folder in named if folder.is_relative_to(project)]
        if not inside or (path.parent == project and project / "dags" not in inside):
            by_project.setdefault(project, []).append(path.parent)
    return [Path(os.path.commonpath(parents)) for parents in by_project.values()]
