"""The Variables and Connections that a project supplies."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from dagqa.discovery.documents import read_document
from dagqa.errors import UsageError

Value = TypeVar("Value")
Connection = str | dict[str, Any]

_ASTRO_SETTINGS = "airflow_settings.yaml"
_USUAL_FOLDERS = ("", "config", "include", "dags", "variables")


def variables(
    setting: str | dict[str, Any] | None, root: Path, homes: list[Path], env: dict[str, str]
) -> dict[str, str]:
    return _gather("variables", "AIRFLOW_VAR_", _as_variables, setting, root, homes, env)


def connections(
    setting: str | dict[str, Any] | None, root: Path, homes: list[Path], env: dict[str, str]
) -> dict[str, Connection]:
    return _gather("connections", "AIRFLOW_CONN_", _as_connections, setting, root, homes, env)


def _gather(
    kind: str,
    prefix: str,
    convert: Callable[[Any], dict[str, Value]],
    setting: str | dict[str, Any] | None,
    root: Path,
    homes: list[Path],
    env: dict[str, str],
) -> dict[str, Value]:
    """Settings win over the environment, and that over files found by name. `env` loses what the settings replace."""
    found: dict[str, Value] = {}
    for path in usual_files(kind, homes) if not isinstance(setting, str) else ():
        found |= convert(_read_export(kind, path))
    in_env = {name.removeprefix(prefix).lower(): value for name, value in env.items() if name.startswith(prefix)}
    found = {key: value for key, value in found.items() if key.lower() not in in_env} | convert(in_env)
    try:
        given = convert(_read_export(kind, root / setting) if isinstance(setting, str) else setting or {})
    except ValueError as error:
        raise UsageError(f"The {kind} in {setting if isinstance(setting, str) else 'the settings'}: {error}.") from None
    for key in given:
        env.pop(prefix + key.upper(), None)
        found.pop(key.lower(), None)
    return found | given


def usual_files(kind: str, homes: list[Path]) -> list[Path]:
    """The exports of "variables" or "connections" that are found by name, the one that wins last."""
    names = [f"{start}{kind}.{end}" for start in ("", "airflow_") for end in ("json", "yaml", "yml")]
    relative = [_ASTRO_SETTINGS, *(os.path.join(folder, name) for folder in _USUAL_FOLDERS for name in names)]
    paths = dict.fromkeys(os.path.join(home, name) for home in reversed(homes) for name in relative)
    return [Path(path) for path in paths if os.path.isfile(path) and _is_export(kind, Path(path))]


def _is_export(kind: str, path: Path) -> bool:
    try:
        (_as_variables if kind == "variables" else _as_connections)(_read_export(kind, path))
    except ValueError:
        return False
    return True


def _read_export(kind: str, path: Path) -> Any:
    document = read_document(path)
    if path.name == _ASTRO_SETTINGS and isinstance(document, dict) and isinstance(document.get("airflow"), dict):
        return document["airflow"].get(kind) or []
    return document


def _keyed(document: Any, *id_fields: str) -> dict[str, Any]:
    """An export is an object by key. The REST API and Astro's settings give a list of objects that hold their key."""
    if isinstance(document, list) and all(isinstance(entry, dict) for entry in document):
        return {str(entry[name]): entry for entry in document for name in id_fields if entry.get(name)}
    if not isinstance(document, dict):
        raise ValueError("expected an object with one entry for each, as Airflow exports them")
    return {str(key): value for key, value in document.items()}


def _as_variables(document: Any) -> dict[str, str]:
    found = {}
    for key, value in _keyed(document, "key", "variable_name").items():
        if isinstance(document, list):
            value = value.get("value", value.get("variable_value", value.get("val", "")))
        elif isinstance(value, dict) and value.keys() == {"value", "description"}:
            value = value["value"]
        found[key] = value if isinstance(value, str) else json.dumps(value, default=str)
    return found


def _as_connections(document: Any) -> dict[str, Connection]:
    found: dict[str, Connection] = {}
    for conn_id, value in _keyed(document, "conn_id", "connection_id").items():
        if isinstance(value, dict):
            fields = {name if name == "conn_type" else name.removeprefix("conn_"): item for name, item in value.items()}
            found[conn_id] = {
                name: item for name, item in fields.items() if name not in ("id", "connection_id") and item is not None
            }
        elif isinstance(value, str):
            found[conn_id] = value
        else:
            raise ValueError(f"{conn_id!r} must be a URI or an object of fields")
    return found
