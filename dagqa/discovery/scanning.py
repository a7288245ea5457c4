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
from dagqa.discovery.image import read_container
from dagqa.discovery.values import CONNECTIONS, VARIABLES, listed_pools
from dagqa.discovery.version import Version, declared_version, parse_version, version_by_imports
from dagqa.discovery.walking import Filter, IgnoreFiles, exclude_filter, python_files
from dagqa.project import Deployment, host_path

_CONTAINER_HOMES = ("/opt/airflow", "/usr/local/airflow", "/home/airflow/gcs")


@dataclass
class FolderScan:
    """The files that were found in one DAG folder, or in the part of it that lies `within` a path."""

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
    root: Path,
    settings: Settings,
    installed: Version | None,
    dags: Path,
    within: Path,
    guessed: bool = False,
    named: bool = False,
) -> FolderScan:
    """Scan the part of `dags` that lies `within` a folder or file. What the user `named` is not excluded.

    A `guessed` folder may hold other things than Airflow's, so what does not look like source is skipped in it.
    The `installed` Airflow says how files are found and imported, unless the project names its own.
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
    syntax, release = env.get("AIRFLOW__CORE__DAG_IGNORE_FILE_SYNTAX"), version or installed
    ignored = IgnoreFiles(dags, syntax, release)
    sources = _sources(dags, within, ignored, excluded, guessed)
    version = version or version_by_imports(sources.values())
    if release is None and (release := version) and ignored.used:
        # The version says how the ignore files are to be read.
        sources = _sources(dags, within, IgnoreFiles(dags, syntax, release), excluded, guessed)

    safe_mode = env.get("AIRFLOW__CORE__DAG_DISCOVERY_SAFE_MODE", "true").strip().lower() not in ("false", "f", "0")
    prefix = "" if dags == root else Path(os.path.relpath(dags, root)).as_posix() + "/"
    opened = {name for name, text in sources.items() if not safe_mode or contents.passes_safe_mode(text, release)}
    mounts = _mounts(root, settings, dags, home, compose.volumes)
    further = [(root / folder).resolve() for folder in settings.python_path]
    before_dags = _before_dags(home, in_container, mounts)
    # Until 2.10.1 the DAG folder came first, and could hold the local settings.
    dags_first = bool(release and release[1:] and (*release, 99)[:3] < (2, 10, 1))
    own = [dags, *before_dags] if dags_first else [*before_dags, dags]
    deployment = Deployment(
        dags=dags,
        home=home,
        import_paths=_import_paths(around, [*own, *further], sources.values()),
        mounts=mounts,
        airflow_version=version,
        variables=VARIABLES.gather(settings, root, around, env),
        variables_file=settings.variables if isinstance(settings.variables, str) else None,
        connections=CONNECTIONS.gather(settings, root, around, env),
        env=env,
        pools=listed_pools(settings, root, around, compose.file),
        policies=_policies([*(own if dags_first else before_dags), *further]),
        container=None if further else read_container(compose, around, in_container, dags),
    )
    return FolderScan(
        deployment,
        within,
        excluded,
        files=[prefix + name for name in sources if name in opened],
        skipped=[prefix + name for name, text in sources.items() if name not in opened and b"(" in text],
        builds_dags=named and any(map(contents.builds_dags, sources.values())),
    )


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


def _before_dags(home: Path, env: dict[str, str], mounts: dict[str, Path]) -> list[Path]:
    """The folders that Airflow has on its import path when it starts, in their order."""
    entries = [*env.get("PYTHONPATH", "").split(":"), f"{_CONTAINER_HOMES[0]}/config"]
    entries.append(env.get("AIRFLOW__CORE__PLUGINS_FOLDER", f"{_CONTAINER_HOMES[0]}/plugins"))
    folders = (host_path(entry.rstrip("/"), mounts) for entry in entries)
    return [*filter(None, folders), home / "config", home / "plugins"]


def _policies(folders: list[Path]) -> Path | None:
    """The local settings, unless they are only about other things, such as the UI's colours."""
    file = next((file for folder in folders if (file := folder / "airflow_local_settings.py").is_file()), None)
    return file if file and re.search(rb"\b(?:dag|task)_policy\b|import \*", contents.read(file)) else None


def _import_paths(around: list[Path], known: list[Path], sources: Iterable[bytes]) -> tuple[Path, ...]:
    """Add what production often has too to the `known` paths. `around` runs from the DAG folder up to the root."""
    top = around[-1]
    paths = [path for path in (*known, *around[1:], top / "plugins", top / "src") if path.is_dir()]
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
