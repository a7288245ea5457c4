"""Libraries that reach databases, networks and files from C, where audit hooks see nothing."""

import errno
import functools
import sys
from collections.abc import Callable
from typing import Any

from dagqa.facts.parsing import EffectKind
from dagqa.worker.parsing import effects

_ENTRANCES: dict[str, list[tuple[str, EffectKind]]] = {
    **{
        module: [("connect", "database")]
        for module in ("pyodbc", "pymssql", "oracledb", "cx_Oracle", "mariadb", "ibm_db", "mysql.connector", "duckdb")
    },
    "psycopg2": [("_connect", "database")],
    "psycopg": [("connect", "database"), ("Connection.connect", "database"), ("AsyncConnection.connect", "database")],
    "MySQLdb": [("connect", "database"), ("Connect", "database")],
    "grpc": [("insecure_channel", "network"), ("secure_channel", "network")],
    "pyarrow.parquet": [("write_table", "file-write"), ("write_to_dataset", "file-write")],
}
_waiting = set(_ENTRANCES)


def watch_new_drivers() -> None:
    """Wrap the drivers imported since the last call. The wrappers stay, and do nothing outside a watched parse."""
    for name in [name for name in _waiting if name in sys.modules]:
        module = sys.modules[name]
        if getattr(getattr(module, "__spec__", None), "_initializing", False):
            continue
        _waiting.discard(name)
        for path, kind in _ENTRANCES[name]:
            class_name, _, attribute = path.rpartition(".")
            owner = getattr(module, class_name, None) if class_name else module
            if original := getattr(owner, attribute, None):
                setattr(owner, attribute, _watched(original, name, kind))


def _watched(original: Callable[..., Any], library: str, kind: EffectKind) -> Callable[..., Any]:
    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        if watch := effects.current():
            _report(watch, library, kind, str(kwargs.get("database", args[0] if args else "")))
        return original(*args, **kwargs)

    return call


def _report(watch: effects.Watch, library: str, kind: EffectKind, target: str) -> None:
    if kind == "file-write":
        watch.confine(kind, f"a file, through {library}")
    elif library != "duckdb":
        # The driver's own class lets the caller's `except` work. Its arguments may hold a password, so go unnamed.
        error = getattr(sys.modules[library], "OperationalError", None)
        refusal = error(effects.REFUSED) if error else ConnectionRefusedError(errno.ECONNREFUSED, effects.REFUSED)
        watch.refuse(kind, f"a server, through {library}", refusal)
    elif target and not target.startswith(":memory:"):
        watch.inputs.untracked = True
        watch.confine(kind, target.partition("?")[0])
