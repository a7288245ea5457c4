"""Scans one DAG folder for its files, and builds its `Deployment`: import paths, container paths and values."""

import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from dagqa.config.settings import Settings
from dagqa.discovery import contents
from dagqa.discovery.environment import Compose, project_env, read_compose, without_installation_settings
from dagqa.discovery.values import CONNECTIONS, VARIABLES
from dagqa.discovery.version import Version, declared_version, parse_version, version_by_imports
from dagqa.discovery.walking import Filter, IgnoreFiles, exclude_filter, python_files
from dagqa.project import Deployment, host_path

_CONTAINER_HOMES = ("/opt/airflow", "/usr/local/airflow", "/home/airflow/gcs")


@dataclass
class FolderScan:
    deployment: Deployment
    within: Path
    excluded: Filter
    files: list[str]
    skipped: list[str]
    builds_dags: bool
    """Only worked out for what the user named."""

    def covers(self, path: Path) -> bool:
        """Whether naming `path` adds nothing to what was scanned."""
        if path.is_relative_to(self.within):
            return not self.excluded(str(path), path.is_dir())
        return bool(self.files) and self.within.is_relative_to(path)


def scan_folder(
    root: Path, settings: Settings, dags: Path, within: Path, guessed: bool = False, named: bool = False
) -> FolderScan:
    """Scan the part of `dags` that lies `within` a folder or file. What the user `named` is not excluded.

    A `guessed` folder may hold other things than Airflow's, so what does not look like source is skipped in it.
    """
    home = root if dags == root else dags.parent
    around = [folder for folder in (dags, *dags.parents) if folder.is_relative_to(root)] or [dags, home]
    compose = next((found for folder in around if (found := read_compose(folder, root)).images), Compose())
    from_shell = {name: value for name, value in os.environ.items() if name.startswith("AIRFLOW_")}
    in_container = project_env(around, compose)
    env = without_installation_settings(in_container | from_shell) | settings.env
    stated = settings.airflow_version
    version = parse_version(stated) if stated else declared_version(around, compose.images)

    excluded = exclude_filter(root, settings.exclude)
    if named and excluded(str(within), within.is_dir()):
        excluded = exclude_filter(root, ())
    within = dags if dags.is_relative_to(within) else within
    ignored = IgnoreFiles(dags, _ignore_syntax(env, version))
    sources = _sources(dags, within, ignored, excluded, guessed)
    if version is None and (version := version_by_imports(sources.values())) and ignored.used:
        # The version says how the ignore files are to be read.
        sources = _sources(dags, within, IgnoreFiles(dags, _ignore_syntax(env, version)), excluded, guessed)

    safe_mode = env.get("AIRFLOW__CORE__DAG_DISCOVERY_SAFE_MODE", "true").strip().lower() not in ("false", "f", "0")
    prefix = "" if dags == root else Path(os.path.relpath(dags, root)).as_posix() + "/"
    opened = {name for name, text in sources.items() if not safe_mode or contents.passes_safe_mode(text, version)}
    mounts = _mounts(root, settings, dags, home, compose.volumes)
    further = [(root / folder).resolve() for folder in settings.python_path]
    python_path = [host_path(entry, mounts) for entry in in_container.get("PYTHONPATH", "").split(":")]
    deployment = Deployment(
        dags=dags,
        home=home,
        import_paths=_import_paths(around, home, further, python_path, sources.values()),
        mounts=mounts,
        airflow_version=version,
        variables=VARIABLES.gather(settings, root, around, env),
        variables_file=settings.variables if isinstance(settings.variables, str) else None,
        connections=CONNECTIONS.gather(settings, root, around, env),
        env=env,
    )
    return FolderScan(
        deployment,
        within,
        excluded,
        files=[prefix + name for name in sources if name in opened],
        skipped=[prefix + name for name, text in sources.items() if name not in opened and b"(" in text],
        builds_dags=named and any(map(contents.builds_dags, sources.values())),
    )


def _ignore_syntax(env: dict[str, str], version: Version | None) -> str | None:
    by_version = None if version is None else "regexp" if version[0] < 3 else "glob"
    return env.get("AIRFLOW__CORE__DAG_IGNORE_FILE_SYNTAX") or by_version


def _sources(dags: Path, within: Path, ignored: IgnoreFiles, excluded: Filter, guessed: bool) -> dict[str, bytes]:
    """The content of each candidate, by its path from the DAG folder."""

    def left_out(path: str, is_folder: bool) -> bool:
        return ignored.ignores(path, is_folder) or excluded(path, is_folder)

    if within.is_dir():
        paths = python_files(within, left_out, searching=guessed)
    else:
        paths = [str(within)] if within.suffix in (".py", ".zip") and not left_out(str(within), False) else []
    sources = {}
    for path in paths:
        name = path[len(str(dags)) + 1 :].replace(os.sep, "/")
        content = contents.read_zipped(path) if path.endswith(".zip") else contents.read(path)
        if content and not contents.is_tooling(name, content):
            sources[name] = content
    return sources


def _mounts(root: Path, settings: Settings, dags: Path, home: Path, volumes: dict[str, Path]) -> dict[str, Path]:
    mounts = dict.fromkeys(_CONTAINER_HOMES, home)
    if dags != home / "dags":
        mounts |= {f"{path}/dags": dags for path in _CONTAINER_HOMES}
    for target, source in volumes.items():
        if host_path(target, mounts) != source:
            mounts[target] = source
    stated = {path.rstrip("/"): (root / folder).resolve() for path, folder in settings.paths.items()}

    def stands(path: str) -> bool:
        # Inside such a container the paths are real, and hold the project or this interpreter.
        is_real = root.is_relative_to(path) or Path(sys.prefix).is_relative_to(path)
        return not is_real and not any(Path(path).is_relative_to(top) for top in stated)

    return {path: folder for path, folder in mounts.items() if stands(path)} | stated


def _import_paths(
    around: list[Path], home: Path, further: list[Path], python_path: list[Path | None], sources: Iterable[bytes]
) -> tuple[Path, ...]:
    """`around` runs from the DAG folder up to the root. `further` is the setting, and `python_path` the variable."""
    dags, top = around[0], around[-1]
    listed = [
        dags,
        *further,
        home / "config",
        home / "plugins",
        *python_path,
        *around[1:],
        top / "plugins",
        top / "src",
    ]
    paths = [path for path in listed if path and path.is_dir()]
    if _imports_itself_by_name(top, paths, sources):
        paths.append(top.parent)
    return tuple(dict.fromkeys(paths))


def _imports_itself_by_name(top: Path, paths: list[Path], sources: Iterable[bytes]) -> bool:
    """Whether the code imports from its own folder's name, as a repository cloned into the DAG folder does."""
    if top.name == "airflow" or any((path / top.name).is_dir() for path in paths):
        return False
    name = os.fsencode(top.name)
    own_import = re.compile(rb"(?:from|import) %b[. ]" % re.escape(name))
    return any(name in source and own_import.search(source) for source in sources)
