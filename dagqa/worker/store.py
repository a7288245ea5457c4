"""Variables and Connections without a metadata database."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

from dagqa.patching import Patch, patched
from dagqa.services import Fields, Service, fields_of
from dagqa.worker import placeholders

Access = Literal["variable-read", "variable-write", "connection"]


@dataclass
class Store:
    """As in Airflow, `AIRFLOW_VAR_*` and `AIRFLOW_CONN_*` in the environment come before what is stored."""

    variables: MutableMapping[str, str] = field(default_factory=dict)
    connections: Mapping[str, str | dict[str, Any]] = field(default_factory=dict)
    """Each is a URI, or the fields of Airflow's JSON form as a dict or as text."""
    placeholders: bool = False
    """Answer a lookup that has neither a value nor a default with a placeholder, in place of Airflow's error."""
    on_access: Callable[[Access, str], object] | None = None
    on_missing: Callable[[Access, str], object] | None = None

    def read(self, key: str) -> str | None:
        self._notify("variable-read", key)
        return os.environ.get(f"AIRFLOW_VAR_{str(key).upper()}", self.variables.get(key))

    def keys(self, prefix: str | None) -> list[str]:
        self._notify("variable-read", f"{prefix or ''}*")
        return sorted(key for key in self.variables if key.startswith(prefix or ""))

    def write(self, key: str, text: str) -> None:
        self._notify("variable-write", key)
        self.variables[key] = text

    def delete(self, key: str) -> bool:
        self._notify("variable-write", key)
        return self.variables.pop(key, None) is not None

    def connection(self, conn_id: str) -> str | dict[str, Any] | None:
        """A URI, or the fields."""
        self._notify("connection", conn_id)
        found = os.environ.get(f"AIRFLOW_CONN_{str(conn_id).upper()}", self.connections.get(conn_id))
        return json.loads(found) if isinstance(found, str) and found.lstrip().startswith("{") else found

    def forgives(self, kind: Access, key: str) -> bool:
        """Note a lookup with neither a value nor a default, and tell whether it gets a placeholder."""
        if self.on_missing:
            self.on_missing(kind, str(key))
        return self.placeholders

    def _notify(self, kind: Access, key: str) -> None:
        if self.on_access:
            self.on_access(kind, str(key))


@dataclass
class ServedStore(Store):
    """A stand-in comes before any other source of a Connection, the environment included."""

    services: Sequence[Service] = ()

    def connection(self, conn_id: str) -> str | Fields | None:
        found = super().connection(conn_id)
        stand_ins = (service.connection(conn_id, fields_of(found)) for service in self.services)
        return next(filter(None, stand_ins), found)


_served: list[Store] = []


@cache
def redirections() -> list[Patch]:
    from dagqa.worker.host import lookups

    return lookups.redirections(lambda: _served[-1] if _served else Store())


@contextmanager
def serving(store: Store) -> Iterator[Store]:
    """Send every way of reaching a Variable or a Connection to the store. Blocks may nest."""
    lenient = [(json, "loads", placeholders.loads)] if store.placeholders else []
    with patched([*redirections(), *lenient]):
        _served.append(store)
        try:
            yield store
        finally:
            _served.pop()
