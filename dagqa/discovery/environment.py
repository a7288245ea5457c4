"""Reads the environment, Airflow settings and volumes that airflow.cfg, .env, Docker and Compose files give."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dagqa.discovery.documents import read_document, read_dotenv
from dagqa.project import EXECUTORS, XCOM_BACKEND, is_safe_airflow_setting
from dagqa.source.files import read_text

COMPOSE_FILES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")

# Airflow's own sections say where its database, logs and secrets are. Only what shapes a DAG is taken from them.
_OWN_SECTIONS = re.compile(
    r"AIRFLOW__(?:CORE|SCHEDULER|DATABASE|LOGGING|METRICS|TRACES|SECRETS|API\w*|WEBSERVER|CELERY\w*|KUBERNETES\w*|FAB"
    r"|LINEAGE|OPENLINEAGE|SENTRY|WORKERS|TRIGGERER|DAG_PROCESSOR|EXECUTION_API|CLI|DEBUG|COMMON\w*|KERBEROS|EDGE)__"
)
_SHAPES_A_DAG = re.compile(
    r"__(?:CATCHUP_BY_DEFAULT|CREATE_\w+_INTERVALS|DEFAULT_TIMEZONE|MAX_ACTIVE_\w+_PER_DAG|MAX_MAP_LENGTH"
    r"|DAG_DISCOVERY_SAFE_MODE|DAG_IGNORE_FILE_SYNTAX|DAGS_ARE_PAUSED_AT_CREATION|DEFAULT_TASK_\w+|BASE_URL"
    r"|SENSITIVE_VAR_CONN_NAMES|HIDE_SENSITIVE_VAR_CONN_FIELDS|ENABLE_XCOM_PICKLING|ALLOWED_DESERIALIZATION_\w+"
    r"|DAG_RUN_CONF_OVERRIDES_PARAMS)$"
)
_OF_THE_MACHINE = re.compile(r"(?:PATH|HOME|USER|TMPDIR|VIRTUAL_ENV|LD_\w+|PYTHON\w+)$")


@dataclass
class Compose:
    """What the Airflow services of a Compose file have, taken together."""

    env: dict[str, str] = field(default_factory=dict)
    volumes: dict[str, Path] = field(default_factory=dict)
    """Container paths, and the project's folders that are mounted there."""
    mounted_files: dict[str, Path] = field(default_factory=dict)
    images: list[str] = field(default_factory=list)
    file: Path | None = None
    build: tuple[Path, Path] | None = None
    """The Dockerfile and the context of an image that it builds."""
    has_other_parts: bool = False
    """Further files, which were not read or are not in the repository, may add to the services."""


def read_compose(folder: Path, root: Path) -> Compose:
    compose = Compose()
    path = next((folder / name for name in COMPOSE_FILES if (folder / name).is_file()), None)
    if path is None:
        return compose
    compose.file, compose.has_other_parts = path, any(folder.glob("*compose*.*.y*ml"))
    try:
        services = read_document(path)["services"]
        known = read_dotenv(folder / ".env")
        for name, service in services.items():
            if "airflow" in f"{name} {service}".lower() and not _is_backing_service(service):
                _add_service(compose, service, folder, root, known)
    except (ValueError, TypeError, KeyError, AttributeError):
        # Nobody asked for this file to be read, so one that Compose would refuse is only of no help.
        compose.has_other_parts = True
    return compose


def _is_backing_service(service: dict[str, Any]) -> bool:
    return str(service.get("image", "")).startswith(("postgres", "mysql", "mariadb", "redis"))


def _add_service(compose: Compose, service: dict[str, Any], folder: Path, root: Path, known: dict[str, str]) -> None:
    compose.images.append(_expand(service.get("image", ""), known))
    compose.has_other_parts |= "extends" in service
    if build := service.get("build"):
        build = build if isinstance(build, dict) else {"context": build}
        context = (folder / _expand(build.get("context", "."), known)).resolve()
        compose.build = compose.build or (context / build.get("dockerfile", "Dockerfile"), context)
    env_files = service.get("env_file") or []
    for entry in [env_files] if isinstance(env_files, str) else env_files:
        file = folder / (entry if isinstance(entry, str) else entry["path"])
        compose.env |= read_dotenv(file)
        compose.has_other_parts |= not file.is_file()
    env = service.get("environment") or {}
    pairs = env.items() if isinstance(env, dict) else (entry.split("=", 1) for entry in env if "=" in entry)
    compose.env |= {name: text for name, value in pairs if value is not None and (text := _expand(value, known))}
    for volume in service.get("volumes") or []:
        if isinstance(volume, dict):
            volume = f"{volume.get('source', '')}:{volume['target']}"
        source, _, target = _expand(volume, known | {"PWD": "."}).partition(":")
        mounted = (folder / source).resolve()
        if source.startswith(".") and target.startswith("/") and mounted.exists() and mounted.is_relative_to(root):
            mounts = compose.volumes if mounted.is_dir() else compose.mounted_files
            mounts[target.partition(":")[0].rstrip("/")] = mounted


def _expand(value: object, known: dict[str, str]) -> str:
    from dotenv.variables import parse_variables

    return "".join(atom.resolve(known) for atom in parse_variables(str(value)))


def project_env(folders: list[Path], compose: Compose) -> dict[str, str]:
    """Everything that is set, the nearest folder winning, and the environment over airflow.cfg as in Airflow."""
    env: dict[str, str] = {}
    for folder in reversed(folders):
        env |= _read_config(folder / "config" / "airflow.cfg") | _read_config(folder / "airflow.cfg")
    for folder in reversed(folders):
        env |= _read_dockerfile(folder / "dockerfile") | _read_dockerfile(folder / "Dockerfile")
        env |= read_dotenv(folder / ".env")
    return (_read_dockerfile(compose.build[0]) if compose.build else {}) | env | compose.env


def without_installation_settings(env: dict[str, str]) -> dict[str, str]:
    """Drop the variables that only make sense inside the project's own containers."""
    return {
        name: value
        for name, value in env.items()
        if name in (EXECUTORS, XCOM_BACKEND)
        or (
            is_safe_airflow_setting(name)
            and not _OF_THE_MACHINE.match(name)
            and (not _OWN_SECTIONS.match(name) or _SHAPES_A_DAG.search(name))
        )
    }


def _read_config(path: Path) -> dict[str, str]:
    if not (text := read_text(path)):
        return {}
    import configparser

    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(text)
    except configparser.Error:
        return {}
    return {
        f"AIRFLOW__{section}__{key}".upper().replace(".", "_"): value
        for section in parser.sections()
        for key, value in parser[section].items()
        if value
    }


def dockerfile_instructions(path: Path) -> list[tuple[str, str]]:
    """Return each instruction as its word in upper case and the rest of its line."""
    lines = re.findall(r"(?m)^[ \t]*([A-Za-z]+)[ \t]+(\S.*)", read_text(path).replace("\\\n", " "))
    return [(word.upper(), rest) for word, rest in lines]


def _read_dockerfile(path: Path) -> dict[str, str]:
    env: dict[str, str] = {}
    for line in (rest for word, rest in dockerfile_instructions(path) if word == "ENV"):
        pairs = re.findall(r"""(\w+)=("[^"]*"|'[^']*'|\S*)""", line) or re.findall(r"^(\w+)\s+(.*\S)", line)
        env |= {name: value.strip("\"'") for name, value in pairs if "$" not in value or name == "PYTHONPATH"}
    return env
