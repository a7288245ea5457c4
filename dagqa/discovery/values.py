"""The Variables, Connections and pools that a project supplies."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, time
from pathlib import Path
from typing import Any, Generic, TypeVar

from dagqa.config.settings import Settings
from dagqa.discovery.documents import read_document
from dagqa.discovery.walking import exclude_filter
from dagqa.errors import UsageError
from dagqa.source.files import read_text

Value = TypeVar("Value")
Connection = str | dict[str, Any]

_ASTRO_SETTINGS = "airflow_settings.yaml"
_USUAL_FOLDERS = ("", "config", "include", "dags", "variables")
_SETS_A_POOL = re.compile(r"""\bpools set ["']?([\w.-]+)["']? (\d+)""")


@dataclass(frozen=True)
class ValueKind(Generic[Value]):
    """Variables, Connections or pools, which are found in the same ways."""

    name: str
    env_prefix: str
    convert: Callable[[Any], dict[str, Value]]

    def gather(self, settings: Settings, root: Path, homes: list[Path], env: dict[str, str]) -> dict[str, Value]:
        """Collect the values. Settings win over the environment, and that over files found by name.

        What the settings replace is taken out of `env`, since Airflow would look there first.
        """
        setting = getattr(settings, self.name)
        exports = {} if isinstance(setting, str) else self.exports_in(settings, root, homes)
        prefix = self.env_prefix
        in_env = {name.removeprefix(prefix).lower(): value for name, value in env.items() if name.startswith(prefix)}
        found = {key: value for each in exports.values() for key, value in each.items() if key.lower() not in in_env}
        found |= self.convert(in_env)
        try:
            given = self.convert(self._read(root / setting) if isinstance(setting, str) else setting or {})
        except ValueError as error:
            where = setting if isinstance(setting, str) else "the settings"
            raise UsageError(f"The {self.name} in {where}: {error}.") from None
        for key in given:
            env.pop(prefix + key.upper(), None)
            found.pop(key.lower(), None)
        return found | given

    def exports_in(self, settings: Settings, root: Path, homes: list[Path]) -> dict[Path, dict[str, Value]]:
        """The files that are found by name, and what each holds. The one that wins comes last."""
        names = [f"{start}{self.name}.{end}" for start in ("", "airflow_") for end in ("json", "yaml", "yml")]
        relative = [_ASTRO_SETTINGS, *(os.path.join(folder, name) for folder in _USUAL_FOLDERS for name in names)]
        paths = dict.fromkeys(os.path.join(home, name) for home in reversed(homes) for name in relative)
        exports = {}
        excluded = exclude_filter(root, settings.exclude)
        for path in (Path(name) for name in paths if os.path.isfile(name) and not excluded(name, False)):
            try:
                document = self._read(path)
            except ValueError as error:
                name = os.path.relpath(path, root)
                raise UsageError(f"The {self.name} in {name}: {error}. Mend it, or list it under `exclude`.") from None
            with suppress(ValueError):  # A well-formed file of another shape only shares the name.
                exports[path] = self.convert(document)
        return exports

    def _read(self, path: Path) -> Any:
        document = read_document(path)
        if path.name == _ASTRO_SETTINGS and isinstance(document, dict) and "airflow" in document:
            section = document["airflow"]
            document = section.get(self.name) if isinstance(section, dict) else section
        # `airflow variables export` decodes each value that is JSON, so there `null` stands for that text.
        elif self.name == "variables" and path.suffix == ".json" and isinstance(document, dict):
            document = {key: "null" if value is None else value for key, value in document.items()}
        return {} if document is None else document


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
        found[key] = _as_text(value)
    return found


def _as_text(value: Any) -> str:
    """The text that Airflow would hold for a value of a JSON, YAML or TOML file."""
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, dict | list | bool):
        return json.dumps(value, default=_as_text)
    return "" if value is None else str(value)


def _as_connections(document: Any) -> dict[str, Connection]:
    found: dict[str, Connection] = {}
    for conn_id, value in _keyed(document, "conn_id", "connection_id").items():
        if isinstance(value, dict):
            fields = {name if name == "conn_type" else name.removeprefix("conn_"): item for name, item in value.items()}
            found[conn_id] = {
                name: json.loads(json.dumps(item, default=_as_text)) if name in ("port", "extra") else _as_text(item)
                for name, item in fields.items()
                if name not in ("id", "connection_id") and item is not None
            }
        elif isinstance(value, str):
            found[conn_id] = value
        else:
            raise ValueError(f"{conn_id!r} must be a URI or an object of fields")
    return found


def _as_pools(document: Any) -> dict[str, int | None]:
    listed = document.get("pools", document) if isinstance(document, dict) else document
    pools = _keyed(listed, "name", "pool_name", "pool")
    if not all(isinstance(each, dict) and {"slots", "pool_slot"} & each.keys() for each in pools.values()):
        raise ValueError("expected the slots of each")
    slots = {name: each.get("slots", each.get("pool_slot")) for name, each in pools.items()}
    return {name: number if type(number) is int else None for name, number in slots.items()}


def listed_pools(settings: Settings, root: Path, homes: list[Path], compose: Path | None) -> dict[str, int | None]:
    """Return the pools of the project's exported files, and of `airflow pools set` in its Compose file."""
    commands = _SETS_A_POOL.findall(read_text(compose)) if compose else []
    pools: dict[str, int | None] = {name: int(slots) for name, slots in commands}
    for export in ValueKind("pools", "", _as_pools).exports_in(settings, root, homes).values():
        pools |= export
    return pools


VARIABLES = ValueKind("variables", "AIRFLOW_VAR_", _as_variables)
CONNECTIONS = ValueKind("connections", "AIRFLOW_CONN_", _as_connections)
