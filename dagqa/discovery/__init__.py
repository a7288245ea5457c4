"""Finds the DAG folders of a project, the files that Airflow would open in them, and what surrounds them."""

import os
from collections.abc import Sequence
from pathlib import Path

from dagqa.config.loading import load_settings
from dagqa.discovery.folders import folder_around, guess_folders
from dagqa.discovery.survey import Survey, survey
from dagqa.errors import UsageError
from dagqa.project import Project


def discover(start: Path, paths: Sequence[Path] = ()) -> Project:
    """The project around `start`. DAGs that `paths` names are added when they lie elsewhere or are excluded."""
    root, settings, settings_file = load_settings(start)
    folders = {_located(root / name, root): False for name in settings.dags} or guess_folders(root)
    for folder in folders:
        if not folder.exists():
            raise UsageError(f"{settings_file}: dags names {folder}, which does not exist.")
    surveys = [
        survey(root, settings, folder if folder.is_dir() else folder.parent, within=folder, guessed=guessed)
        for folder, guessed in folders.items()
    ]
    for path in sorted({_located(start / path, root) for path in paths}):
        if path.exists() and not any(found.covers(path) for found in surveys):
            named = survey(root, settings, folder_around(path, root), within=path, named=True)
            if named.builds_dags:
                surveys.append(named)
    surveys = _joined([found for found in surveys if found.files or found.skipped])
    files = {path: found.deployment for found in reversed(surveys) for path in found.files}
    if not files:
        raise UsageError(_nothing_found(root, list(folders), paths, surveys))
    skipped = {path: found.deployment for found in surveys for path in found.skipped if path not in files}
    deployments = tuple(found.deployment for found in surveys)
    return Project(root, settings, settings_file, deployments, dict(sorted(files.items())), skipped)


def _located(path: Path, root: Path) -> Path:
    """A link inside the project keeps its own name, as it does for Airflow."""
    plain = Path(os.path.abspath(path))
    return plain if plain.is_relative_to(root) else path.resolve()


def _joined(surveys: list[Survey]) -> list[Survey]:
    """Files that were named one by one share the deployment of their folder."""
    by_folder: dict[Path, Survey] = {}
    for found in surveys:
        first = by_folder.setdefault(found.deployment.dags, found)
        if first is not found:
            first.files += found.files
            first.skipped += found.skipped
    return list(by_folder.values())


def _nothing_found(root: Path, folders: list[Path], paths: Sequence[Path], surveys: list[Survey]) -> str:
    places = ", ".join(map(str, [*folders, *paths])) or f"{root} and the folders under it"
    skipped = [path for found in surveys for path in found.skipped]
    hint = f' Airflow skips {skipped[0]}, which lacks the words "airflow" and "dag".' if skipped else ""
    return (
        f"No DAG files found. Looked in {places}, leaving out what .airflowignore and `exclude` name.{hint} "
        'Name the folder on the command line, or set dags = ["path/to/dags"] under [tool.dagqa].'
    )
