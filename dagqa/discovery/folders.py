"""Guesses which folders Airflow is pointed at, when the settings do not say."""

import os
from pathlib import Path

from dagqa.discovery import contents
from dagqa.discovery.compose import COMPOSE_FILES, read_compose
from dagqa.discovery.walking import python_files

_PROJECT_MARKS = ("airflow.cfg", ".airflowignore", ".astro", "requirements.txt", "pyproject.toml")
_PROJECT_MARKS_OF_DOCKER = ("Dockerfile", "dockerfile", *COMPOSE_FILES)
_NOT_DAGS = {"plugins", "include"}


def guess_folders(root: Path) -> dict[Path, bool]:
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


def folder_around(path: Path, root: Path) -> Path:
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
    return any((folder / mark).exists() for mark in (*_PROJECT_MARKS, *_PROJECT_MARKS_OF_DOCKER))


def _stray_folders(root: Path, named: set[Path], strays: list[Path]) -> list[Path]:
    """Folders for DAG files that lie outside every `dags`: one for each project that has no such folder."""
    by_project: dict[Path, list[Path]] = {}
    for path in strays:
        project = next(folder for folder in path.parents if folder == root or _is_project(folder))
        inside = [folder for folder in named if folder.is_relative_to(project)]
        if not inside or (path.parent == project and project / "dags" not in inside):
            by_project.setdefault(project, []).append(path.parent)
    return [
        project.joinpath(*Path(os.path.commonpath(parents)).relative_to(project).parts)
        for project, parents in by_project.items()
    ]
