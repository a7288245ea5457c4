"""Wraps the libraries that reach databases, networks and files from C, so that audit hooks see their calls."""

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

from dagqa.facts.parsing import EffectKind

EVENT = "dagqa.driver"
"""The audit event of a call into one. Its arguments are the library, the kind of effect, `args` and `kwargs`."""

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
    """Wrap the drivers imported since the last call. The wrappers stay, and only raise the audit event."""
    for name in [name for name in _waiting if name in sys.modules]:
        module = sys.modules[name]
        if getattr(getattr(module, "__spec__", None), "_initializing", False):
            continue
        _waiting.discard(name)
        for path, kind in _ENTRANCES[name]:
            class_name, _, attribute = path.rpartition(".")
            owner = getattr(module, class_name, None) if class_name else module
            original = getattr(owner, attribute, None)
            if original and not hasattr(original, "mock_calls"):
                setattr(owner, attribute, _watched(original, name, kind))


def _watched(original: Callable[..., Any], library: str, kind: EffectKind) -> Callable[..., Any]:
    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        sys.audit(EVENT, library, kind, args, kwargs)
        return original(*args, **kwargs)

    return call


@functools.cache
def import_installed() -> None:
    """Import and wrap every driver now, for a caller that does not watch imports."""
    for name in _ENTRANCES:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    watch_new_drivers()


def opens_file(library: str, kind: EffectKind) -> bool:
    return kind == "file-write" or library == "duckdb"


def files_named(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
    """The file among the arguments of such a call, if it is given by name."""
    given = (*args[:2], *(kwargs.get(name) for name in ("database", "where", "root_path")))
    names = [os.fspath(each).partition("?")[0] for each in given if isinstance(each, str | os.PathLike)]
    return [name for name in names[:1] if name and not name.startswith(":memory:")]
