"""XComs between the plain JSON that is stored and the values that tasks see."""

import importlib
import json
from typing import Any

from dagqa.worker.host.version import VERSION

_serde: Any = importlib.import_module("airflow.sdk.serde" if VERSION >= (3, 2) else "airflow.serialization.serde")


def as_stored(value: Any) -> str:
    return json.dumps(_serde.serialize(value))


def as_received(stored: Any) -> Any:
    """Return a stored XCom as a task receives it. An instance of one of the project's classes stays as stored."""
    try:
        return _serde.deserialize(stored)
    except (ImportError, TypeError):
        return stored
