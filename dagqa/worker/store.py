"""Variables and Connections without a metadata database."""

import json
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

from dagqa.patching import Patch, patched
from dagqa.rerun.state import COSMOS_CACHE
from dagqa.services import Fields, fields_of
from dagqa.services.registry import StandIns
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
        if str(key).startswith(COSMOS_CACHE):  # Cosmos expects its cache to be missing, and then fills it.
            return False
        if self.on_missing:
            self.on_missing(kind, str(key))
        return self.placeholders

    def _notify(self, kind: Access, key: str) -> None:
        if self.on_access:
            self.on_access(kind, str(key))


@dataclass
class ServedStore(Store):
    """A stand-in comes before any other source of a Connection, the environment included."""

    stand_ins: StandIns | None = None

    def connection(self, conn_id: str) -> str | Fields | None:
        found = super().connection(conn_id)
        served = self.stand_ins and self.stand_ins.connection(str(conn_id), fields_of(found), _asking_hook_type())
        return served or found


def _asking_hook_type() -> str | None:
    """Return the Connection type of the nearest hook on the stack that has one."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        code = frame.f_code
        if code.co_argcount and code.co_varnames[0] in ("self", "cls"):
            owner = frame.f_locals.get(code.co_varnames[0])
            kind = owner if isinstance(owner, type) else type(owner)
            if hasattr(kind, "get_connection") and isinstance(conn_type := getattr(kind, "conn_type", None), str):
                return conn_type
            if isinstance(conn_type := getattr(kind, "airflow_connection_type", None), str):  # A profile of Cosmos.
                return conn_type
    return None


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
