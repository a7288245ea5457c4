"""Works out which DAG files a run is about, from the paths that were named or the files that changed."""

import os
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from dagqa.config.loading import load_settings
from dagqa.config.patterns import matches_glob
from dagqa.discovery import contents, discover
from dagqa.errors import UsageError
from dagqa.project import Project
from dagqa.results import Mode, Results

# A change to one of these can change what any DAG does, with no DAG file naming it.
SHARED_FILES = re.compile(
    r"(pyproject|dagqa)\.toml|\.airflowignore|airflow\.cfg|airflow_settings\.ya?ml|airflow_local_settings\.py"
    r"|\.env.*|.*\.env|(requirements|constraints).*\.txt|(uv|poetry|pdm|Pipfile)\.lock|Dockerfile.*"
    r"|.*compose.*\.ya?ml|.*(variables|connections).*\.(json|ya?ml)",
    re.IGNORECASE,
)
IMPORTS = re.compile(rb"(?:import(?:_module)? ?\([^)]*|import .*|from [\w.]+)")


def find_targets(
    start: Path, paths: Sequence[Path], since: str | None = None, to_load: bool = True
) -> tuple[Project, frozenset[str] | None]:
    """The project, and the DAG files to report on: None for all, and none when changes affect no DAG.

    `paths` are absolute.
    """
    for path in paths:
        if not path.exists():
            raise UsageError(f"{path} does not exist.")
    may_hold_dags = [path for path in paths if path.is_dir() or path.suffix in (".py", ".zip")]
    project = discover(_start_for(paths, start), may_hold_dags, to_load=to_load)
    files = _named_by(project, paths) if paths else None
    if files == frozenset():
        raise UsageError(f"No DAG file is in {', '.join(map(str, paths))}, or depends on it.")
    if since is not None:
        from dagqa.commands.git import changed_since

        affected = _affected_by(project, changed_since(project.root, since))
        if affected is not None:
            files = affected if files is None else files & affected
    return project, files


def find_hook_targets(
    start: Path, changed: Sequence[Path], to_load: bool = True
) -> tuple[Project | None, frozenset[str] | None]:
    """pre-commit names files of any kind, and leaves out those that the commit removes."""
    from dagqa.commands.git import staged_removals

    root, _, _ = load_settings(start)
    try:
        project = discover(start, to_load=to_load)
    except UsageError:
        ours = (path for path in changed if path.is_relative_to(root))
        if any(path.suffix in (".py", ".toml") or SHARED_FILES.fullmatch(path.name) for path in ours):
            raise
        return None, frozenset()
    return project, _affected_by(project, [*changed, *staged_removals(root)])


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
    names = [_name_in(project, path) for path in paths]
    return frozenset(file for file in (*project.files, *project.skipped) if any(_is_within(file, n) for n in names))


def _named_by(project: Project, paths: Sequence[Path]) -> frozenset[str]:
    """The DAG files at or under the paths. A path that has none, or may be a helper, stands for its users too."""
    named: set[str] = set()
    helpers = []
    for path in paths:
        name = _name_in(project, path)
        inside = {name} if name in project.files else files_under(project, [path])
        named |= inside
        if inside.isdisjoint(project.files) or path.suffix == ".py":
            helpers.append(name)
    return frozenset(named | _users_of(project, helpers))


def _affected_by(project: Project, paths: Sequence[Path]) -> frozenset[str] | None:
    """The DAG files that a change to these files, or their removal, can affect. None means all."""
    names = {_name_in(project, path) for path in paths}
    if any(_is_shared(project, name) or _was_code(project, name) for name in names):
        return None
    return frozenset((names & {*project.files, *project.skipped}) | _users_of(project, list(names)))


def _is_shared(project: Project, name: str) -> bool:
    if not name.startswith("../") and SHARED_FILES.fullmatch(posixpath.basename(name)):
        return True
    inputs = map(posixpath.normpath, project.settings.input_files())
    return any(_is_within(name, glob) or matches_glob(glob, name) for glob in inputs)


def _was_code(project: Project, name: str) -> bool:
    """Nothing can be seen to depend on a file that is gone, so its removal may have broken any DAG."""
    path = project.root / name
    folders = [folder for each in project.deployments for folder in (each.dags, *each.import_paths)]
    kinds = (".py", ".sql", ".sh", ".json", ".yaml", ".yml", ".toml", ".j2", ".zip", ".csv")
    return path.suffix in kinds and not path.exists() and any(path.is_relative_to(folder) for folder in folders)


def _users_of(project: Project, names: list[str]) -> set[str]:
    """The DAG files that import or name these files, or something in these folders, however indirectly."""
    wanted = set(names) - _unimported_dag_files(project, names)
    if not wanted:
        return set()
    from dagqa.source import Reader

    folders = [name for name in wanted if (project.root / name).is_dir()]

    def is_wanted(dependency: str) -> bool:
        return dependency in wanted or any(_is_within(dependency, folder) for folder in folders)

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


def _name_in(project: Project, path: Path) -> str:
    """A DAG file may be a link to elsewhere, so links are followed only to find the way into the project."""
    real = path if path.is_relative_to(project.root) else path.parent.resolve() / path.name
    return project.name_of(real)


def _is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(f"{folder}/") or set(folder.split("/")) <= {".", ".."}
