"""The container paths that stand for a deployment's folders, and the folders that it imports from."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from dagqa.config.settings import Settings
from dagqa.project import host_path

_CONTAINER_HOMES = ("/opt/airflow", "/usr/local/airflow", "/home/airflow/gcs")


def mounts_of(root: Path, settings: Settings, dags: Path, home: Path, volumes: dict[str, Path]) -> dict[str, Path]:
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


def import_paths_of(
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
    """As a repository does that is cloned into the DAG folder."""
    if top.name == "airflow" or any((path / top.name).is_dir() for path in paths):
        return False
    name = os.fsencode(top.name)
    own_import = re.compile(rb"(?:from|import) %b[. ]" % re.escape(name))
    return any(name in source and own_import.search(source) for source in sources)
