"""Surveys one DAG folder: its files, and what Airflow would have around it."""

import os
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from dagqa.config.settings import Settings
from dagqa.discovery import contents, values
from dagqa.discovery.compose import Compose, read_compose
from dagqa.discovery.environment import portable, project_env
from dagqa.discovery.ignoring import IgnoreFiles, excluder
from dagqa.discovery.version import Version, declared_version, parse_version, version_by_imports
from dagqa.discovery.walking import python_files
from dagqa.project import Deployment
from dagqa.source.files import host_path

_CONTAINER_HOMES = ("/opt/airflow", "/usr/local/airflow", "/home/airflow/gcs")


@dataclass
class Survey:
    deployment: Deployment
    within: Path
    excluded: Callable[[str, bool], bool]
    files: list[str]
    skipped: list[str]
    builds_dags: bool

    def covers(self, path: Path) -> bool:
        """Whether naming `path` adds nothing to what was surveyed."""
        if path.is_relative_to(self.within):
            return not self.excluded(str(path), path.is_dir())
        return bool(self.files) and self.within.is_relative_to(path)


def survey(
    root: Path, settings: Settings, dags: Path, within: Path, guessed: bool = False, named: bool = False
) -> Survey:
    """Survey the part of `dags` that lies `within` a folder or file. What the user `named` is not excluded."""
    home = root if dags == root else dags.parent
    around = [folder for folder in (dags, *dags.parents) if folder.is_relative_to(root)] or [dags, home]
    compose = next((found for folder in around if (found := read_compose(folder, root)).images), Compose())
    from_shell = {name: value for name, value in os.environ.items() if name.startswith("AIRFLOW")}
    everything = project_env(around, compose)
    env = portable(everything | from_shell) | settings.env
    stated = settings.airflow_version
    version = parse_version(stated) if stated else declared_version(around, compose.images)

    excluded = excluder(root, settings.exclude)
    if named and excluded(str(within), within.is_dir()):
        excluded = excluder(root, ())
    within = dags if dags.is_relative_to(within) else within
    ignored = IgnoreFiles(dags, _ignore_syntax(env, version))
    sources = _sources(dags, within, ignored, excluded, guessed)
    if version is None and (version := version_by_imports(sources.values())) and ignored.used:
        sources = _sources(dags, within, IgnoreFiles(dags, _ignore_syntax(env, version)), excluded, guessed)

    safe_mode = env.get("AIRFLOW__CORE__DAG_DISCOVERY_SAFE_MODE", "true").strip().lower() not in ("false", "f", "0")
    prefix = "" if dags == root else Path(os.path.relpath(dags, root)).as_posix() + "/"
    opened = {name for name, text in sources.items() if not safe_mode or contents.passes_safe_mode(text, version)}
    mounts = _mounts(root, settings, dags, home, compose)
    deployment = Deployment(
        dags=dags,
        home=home,
        import_paths=_import_paths(root, settings, around, home, mounts, everything, sources.values()),
        mounts=mounts,
        airflow_version=version,
        variables=values.variables(settings.variables, root, around, env),
        variables_file=settings.variables if isinstance(settings.variables, str) else None,
        connections=values.connections(settings.connections, root, around, env),
        env=env,
    )
    return Survey(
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


def _sources(
    dags: Path, within: Path, ignored: IgnoreFiles, excluded: Callable[[str, bool], bool], guessed: bool
) -> dict[str, bytes]:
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


def _mounts(root: Path, settings: Settings, dags: Path, home: Path, compose: Compose) -> dict[str, Path]:
    mounts = dict.fromkeys(_CONTAINER_HOMES, home)
    if dags != home / "dags":
        mounts |= {f"{path}/dags": dags for path in _CONTAINER_HOMES}
    for target, source in compose.volumes.items():
        if host_path(target, mounts) != source:
            mounts[target] = source
    # Inside such a container the paths are real, and hold the project or this interpreter.
    in_use = (root, Path(sys.prefix))
    mounts = {path: to for path, to in mounts.items() if not any(real.is_relative_to(path) for real in in_use)}
    stated = {path.rstrip("/"): (root / folder).resolve() for path, folder in settings.paths.items()}
    return {
        path: to for path, to in mounts.items() if not any(Path(path).is_relative_to(top) for top in stated)
    } | stated


def _import_paths(
    root: Path,
    settings: Settings,
    around: list[Path],
    home: Path,
    mounts: dict[str, Path],
    env: dict[str, str],
    sources: Iterable[bytes],
) -> tuple[Path, ...]:
    stated = [(root / folder).resolve() for folder in settings.python_path]
    in_container = [host_path(entry, mounts) for entry in env.get("PYTHONPATH", "").split(":")]
    paths = [around[0], *stated, home / "config", home / "plugins", *in_container, *around[1:]]
    paths += [around[-1] / "plugins", around[-1] / "src"]
    # A repository that is cloned into the DAG folder imports itself by its own name.
    name = around[-1].name.encode()
    own_import = re.compile(rb"(?:from|import) %b[. ]" % re.escape(name))
    is_inner = name == b"airflow" or any((path / around[-1].name).is_dir() for path in paths if path)
    if not is_inner and any(name in source and own_import.search(source) for source in sources):
        paths.append(around[-1].parent)
    return tuple(dict.fromkeys(path for path in paths if path and path.is_dir()))
