"""Which DAG files a run is about."""

import os
from collections.abc import Sequence
from pathlib import Path

from dagqa.commands.changes import SHARED_FILES, affected_by, is_within, name_in, users_of
from dagqa.config.loading import load_settings
from dagqa.discovery import discover
from dagqa.errors import UsageError
from dagqa.project import Project
from dagqa.results import Mode, Results


def choose(start: Path, paths: Sequence[Path], since: str | None = None) -> tuple[Project, frozenset[str] | None]:
    """The project, and the DAG files to report on: None for all, and none when changes affect no DAG.

    `paths` are absolute.
    """
    for path in paths:
        if not path.exists():
            raise UsageError(f"{path} does not exist.")
    may_hold_dags = [path for path in paths if path.is_dir() or path.suffix in (".py", ".zip")]
    project = discover(_start_for(paths, start), may_hold_dags)
    files = _named_by(project, paths) if paths else None
    if files == frozenset():
        raise UsageError(f"No DAG file is in {', '.join(map(str, paths))}, or depends on it.")
    if since is not None:
        from dagqa.commands.git import changed_since

        affected = affected_by(project, changed_since(project.root, since))
        if affected is not None:
            files = affected if files is None else files & affected
    return project, files


def choose_for_hook(start: Path, changed: Sequence[Path]) -> tuple[Project | None, frozenset[str] | None]:
    """pre-commit names files of any kind, and leaves out those that the commit removes."""
    from dagqa.commands.git import staged_removals

    root, _, _ = load_settings(start)
    try:
        project = discover(start)
    except UsageError:
        ours = (path for path in changed if path.is_relative_to(root))
        if any(path.suffix in (".py", ".toml") or SHARED_FILES.fullmatch(path.name) for path in ours):
            raise
        return None, frozenset()
    return project, affected_by(project, [*changed, *staged_removals(root)])


def require_dags_in(paths: Sequence[Path], results: Results) -> None:
    """Paths that were named in order to be checked must not pass because they turned out to hold no DAG."""
    if paths and not (results.files or results.findings):
        raise UsageError(f"No DAG was found in {', '.join(map(str, paths))}.")


def nothing_affected(mode: Mode) -> Results:
    return Results(passed=True, mode=mode, notes=["No DAG file is named, or affected by the changes."])


def _start_for(paths: Sequence[Path], start: Path) -> Path:
    """Paths that lie in another project, beside or inside this one, are checked with that project's settings."""
    if not paths:
        return start
    common = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in paths])).resolve()
    root = load_settings(start)[0]
    theirs, _, their_file = load_settings(common)
    is_a_project = their_file is not None or (theirs / ".git").exists()
    # The home folder and the top of the file system hold everything, and are no project.
    if common.is_relative_to(root) and root not in (Path.home(), root.parent):
        return theirs if is_a_project and theirs.is_relative_to(root) else start
    if is_a_project or theirs != common:
        return theirs
    # Nothing marks their root, so it is taken to be the folder that holds `dags`.
    return next((folder.parent for folder in (common, *common.parents) if folder.name == "dags"), common)


def files_under(project: Project, paths: Sequence[Path]) -> frozenset[str]:
    names = [name_in(project, path) for path in paths]
    return frozenset(file for file in (*project.files, *project.skipped) if any(is_within(file, n) for n in names))


def _named_by(project: Project, paths: Sequence[Path]) -> frozenset[str]:
    """The DAG files at or under the paths. A path that has none, or may be a helper, stands for its users too."""
    named: set[str] = set()
    helpers = []
    for path in paths:
        name = name_in(project, path)
        inside = {name} if name in project.files else files_under(project, [path])
        named |= inside
        if inside.isdisjoint(project.files) or path.suffix == ".py":
            helpers.append(name)
    return frozenset(named | users_of(project, helpers))
