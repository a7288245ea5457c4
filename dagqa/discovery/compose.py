"""The environment and the volumes that a Docker Compose file gives to Airflow."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dagqa.discovery.documents import read_document, read_dotenv

COMPOSE_FILES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")


@dataclass
class Compose:
    env: dict[str, str] = field(default_factory=dict)
    volumes: dict[str, Path] = field(default_factory=dict)
    """Container paths, and the project's folders that are mounted there."""
    images: list[str] = field(default_factory=list)


def read_compose(folder: Path, root: Path) -> Compose:
    compose = Compose()
    path = next((folder / name for name in COMPOSE_FILES if (folder / name).is_file()), None)
    if path is None:
        return compose
    try:
        services = read_document(path)["services"]
        known = read_dotenv(folder / ".env")
        for name, service in services.items():
            if "airflow" in f"{name} {service}".lower() and not _is_backing_service(service):
                _add_service(compose, service, folder, root, known)
    except (ValueError, TypeError, KeyError, AttributeError):
        pass  # Nobody asked for this file to be read, so one that Compose would refuse is only of no help.
    return compose


def _is_backing_service(service: dict[str, Any]) -> bool:
    return str(service.get("image", "")).startswith(("postgres", "mysql", "mariadb", "redis"))


def _add_service(compose: Compose, service: dict[str, Any], folder: Path, root: Path, known: dict[str, str]) -> None:
    compose.images.append(_expand(service.get("image", ""), known))
    env_files = service.get("env_file") or []
    for entry in [env_files] if isinstance(env_files, str) else env_files:
        compose.env |= read_dotenv(folder / (entry if isinstance(entry, str) else entry["path"]))
    env = service.get("environment") or {}
    pairs = env.items() if isinstance(env, dict) else (entry.split("=", 1) for entry in env if "=" in entry)
    compose.env |= {name: text for name, value in pairs if value is not None and (text := _expand(value, known))}
    for volume in service.get("volumes") or []:
        if isinstance(volume, dict):
            volume = f"{volume.get('source', '')}:{volume['target']}"
        source, _, target = _expand(volume, known | {"PWD": "."}).partition(":")
        mounted = (folder / source).resolve()
        if source.startswith(".") and target.startswith("/") and mounted.is_dir() and mounted.is_relative_to(root):
            compose.volumes[target.partition(":")[0].rstrip("/")] = mounted


def _expand(value: object, known: dict[str, str]) -> str:
    from dotenv.variables import parse_variables

    return "".join(atom.resolve(known) for atom in parse_variables(str(value)))
