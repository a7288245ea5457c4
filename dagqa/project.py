"""The project under test, as discovery found it."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from dagqa.config.contracts import Contract
from dagqa.config.loading import OWN_FILE, line_of
from dagqa.config.settings import Settings
from dagqa.findings import Place

Read = tuple[Literal["way", "look", "read", "moved"], str, int]
"""How a system call used a path of this machine, the path, and the inode that was there, or 0. A `way` led further."""


@dataclass(frozen=True)
class Container:
    """What Airflow can import in the project's own image."""

    shown_by: Path
    """The Compose file, or else the Dockerfile."""
    import_paths: tuple[str, ...]
    contents: dict[str, Path]
    """Container paths, and the project's files and folders that are mounted or copied there."""

    def can_import(self, name: str) -> bool:
        """Tell whether a top-level module of the project is there."""
        paths = [f"{folder}/{name}{ending}" for folder in self.import_paths for ending in ("", ".py")]
        holds_a_mount = any(target.startswith(f"{path}/") for path in paths for target in self.contents)
        return holds_a_mount or any((found := host_path(path, self.contents)) and found.exists() for path in paths)


@dataclass(frozen=True)
class Deployment:
    """One DAG folder and what Airflow would have around it. A repository may hold several."""

    dags: Path
    home: Path
    """What stands for AIRFLOW_HOME: the working directory of parsing and of tasks."""
    import_paths: tuple[Path, ...]
    mounts: dict[str, Path] = field(default_factory=dict)
    """Container paths, such as /opt/airflow, and the folders that stand for them."""
    airflow_version: tuple[int, ...] | None = None
    """What the project's own files say, for `dagqa lint`."""
    env: dict[str, str] = field(default_factory=dict)
    """The project's environment variables, with its Airflow settings as AIRFLOW__SECTION__KEY."""
    variables: dict[str, str] = field(default_factory=dict)
    variables_file: str | None = None
    """Set when the project lists all its Variables, so that any other key is a mistake."""
    connections: dict[str, str | dict[str, Any]] = field(default_factory=dict)
    """Each is a URI or the fields of Airflow's JSON form."""
    pools: dict[str, int | None] = field(default_factory=dict)
    """The pools that the project lists, with their slots. Empty when it lists none."""
    policies: Path | None = None
    """Its `airflow_local_settings.py`, if that may hold cluster policies."""
    container: Container | None = None


@dataclass(frozen=True)
class Project:
    root: Path
    settings: Settings
    settings_file: str | None
    deployments: tuple[Deployment, ...]
    files: dict[str, Deployment]
    """Every file that Airflow would open, by its path from the root."""
    skipped: dict[str, Deployment] = field(default_factory=dict)
    """Python files that only safe mode keeps Airflow from opening."""

    def deployment_of(self, path: str) -> Deployment:
        return self.files.get(path) or self.skipped[path]

    @property
    def contracts(self) -> list[Contract]:
        """With globs under a container's path, such as /opt/airflow, spelt as outputs are: from the root."""
        mounts = {inside: folder for each in self.deployments for inside, folder in each.mounts.items()}

        def from_root(glob: str) -> str:
            path = host_path(glob, mounts)
            return self.name_of_output(path) if path else glob

        return [
            replace(each, files=[*map(from_root, each.globs)], database=each.database and from_root(each.database))
            for each in self.settings.data
        ]

    def name_of(self, path: Path) -> str:
        """From the root, with forward slashes, as settings and reports name the project's files."""
        return Path(os.path.relpath(path, self.root)).as_posix()

    def name_of_output(self, path: Path) -> str:
        """Data that lies outside the root keeps its absolute path."""
        return self.name_of(path) if path.is_relative_to(self.root) else path.as_posix()

    def place_in_settings(self, text: str) -> Place:
        """The first line of the settings that has `text` as a whole key or value."""
        if not self.settings_file:
            return Place(OWN_FILE, 1)
        return Place(self.settings_file, line_of(self.root / self.settings_file, text))


def host_path(path: str, mounts: dict[str, Path]) -> Path | None:
    """What stands for a container's path, by the innermost mount that holds it."""
    holder = max((mount for mount in mounts if f"{path}/".startswith(f"{mount}/")), key=len, default=None)
    return mounts[holder] / path[len(holder) :].lstrip("/") if holder else None


EXECUTORS = "AIRFLOW__CORE__EXECUTOR"
"""Kept in a deployment's `env` to check the executors that tasks name, but never given to Airflow."""
XCOM_BACKEND = "AIRFLOW__CORE__XCOM_BACKEND"
"""Kept in the same way: a backend of the project's own may carry values that Airflow's cannot."""
_INSTALLATION = re.compile(
    r"AIRFLOW_(HOME|CONFIG)$|_?AIRFLOW__("
    r"(DATABASE|SECRETS|WORKERS|LOGGING|METRICS|TRACES|SENTRY|LINEAGE|OPENLINEAGE|CELERY|STATE_STORE)__"
    r"|CORE__(SQL_ALCHEMY|EXECUTOR|XCOM_BACKEND|FERNET_KEY|AUTH_MANAGER|PLUGINS_FOLDER|DAGS_FOLDER|LOAD_EXAMPLES)"
    r"|.*_(CMD|SECRET)$)"
)


def is_safe_airflow_setting(name: str) -> bool:
    """False for an environment variable that would tie Airflow to a real database, backend or command."""
    return not _INSTALLATION.match(name)
