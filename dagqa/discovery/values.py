"""The Variables and Connections that a project supplies."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from dagqa.discovery.documents import read_document
from dagqa.errors import UsageError

Value = TypeVar("Value")
Connection = str | dict[str, Any]

_ASTRO_SETTINGS = "airflow_settings.yaml"
_USUAL_FOLDERS = ("", "config", "include", "dags", "variables")


@dataclass(frozen=True)
class Kind(Generic[Value]):
    """Variables or Connections, which are found in the same ways."""

    name: str
    env_prefix: str
    convert: Callable[[Any], dict[str, Value]]

    def gather(
        self, setting: str | dict[str, Any] | None, root: Path, homes: list[Path], env: dict[str, str]
    ) -> dict[str, Value]:
        """Settings win over the environment, and that over files found by name.

        What the settings replace is taken out of `env`, since Airflow would look there first.
        """
        exports = {} if isinstance(setting, str) else self.exports_in(homes)
        prefix = self.env_prefix
        in_env = {name.removeprefix(prefix).lower(): value for name, value in env.items() if name.startswith(prefix)}
        found = {key: value for each in exports.values() for key, value in each.items() if key.lower() not in in_env}
        found |= self.convert(in_env)
        try:
            given = self._read(root / setting) if isinstance(setting, str) else self.convert(setting or {})
        except ValueError as error:
            where = setting if isinstance(setting, str) else "the settings"
            raise UsageError(f"The {self.name} in {where}: {error}.") from None
        for key in given:
            env.pop(prefix + key.upper(), None)
            found.pop(key.lower(), None)
        return found | given

    def exports_in(self, homes: list[Path]) -> dict[Path, dict[str, Value]]:
        """The files that are found by name, and what each holds. The one that wins comes last."""
        names = [f"{start}{self.name}.{end}" for start in ("", "airflow_") for end in ("json", "yaml", "yml")]
        relative = [_ASTRO_SETTINGS, *(os.path.join(folder, name) for folder in _USUAL_FOLDERS for name in names)]
        paths = dict.fromkeys(os.path.join(home, name) for home in reversed(homes) for name in relative)
        exports = {}
        for path in map(Path, filter(os.path.isfile, paths)):
            with suppress(ValueError):  # Nobody asked for this file to be read, and it may be something else.
                exports[path] = self._read(path)
        return exports

    def _read(self, path: Path) -> dict[str, Value]:
        document = read_document(path)
        if path.name == _ASTRO_SETTINGS and isinstance(document, dict) and isinstance(document.get("airflow"), dict):
            document = document["airflow"].get(self.name) or []
        return self.convert(document)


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


VARIABLES = Kind("variables", "AIRFLOW_VAR_", _as_variables)
CONNECTIONS = Kind("connections", "AIRFLOW_CONN_", _as_connections)
