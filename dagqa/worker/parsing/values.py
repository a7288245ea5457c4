"""Turning the objects that an author passed into plain values."""

import enum
import functools
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from dagqa.facts.parsing import Argument
from dagqa.worker.placeholders import PREFIX

_DEEPEST = 20
_ADDRESS = re.compile(r"0x[0-9a-f]{6,}")


def argument(value: Any) -> Argument:
    converted = plain(value)
    return Argument(converted, known=converted is not None or value is None)


def plain(value: Any, depth: int = 0) -> Any:
    """JSON values, `datetime` and `timedelta`. Anything else, and a placeholder, becomes None."""
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, str):
        return None if PREFIX in value and "{" not in value else str.__str__(value)
    if type(value) in (bool, int, float):
        return value
    if isinstance(value, datetime):
        moment = datetime(*value.timetuple()[:6], value.microsecond)
        return moment if (offset := value.utcoffset()) is None else (moment - offset).replace(tzinfo=UTC)
    if isinstance(value, timedelta):
        return timedelta(seconds=value.total_seconds())
    if depth < _DEEPEST and isinstance(value, dict):
        return {str(key): plain(item, depth + 1) for key, item in value.items()}
    if depth < _DEEPEST and isinstance(value, list | tuple | set | frozenset):
        return [plain(item, depth + 1) for item in value]
    return None


def fingerprint(value: Any, depth: int = 0) -> Any:
    """Equal for two parses when the value means the same."""
    if depth >= _DEEPEST:
        return None
    if isinstance(value, str | bytes | int | datetime | timedelta | None):
        return value
    if isinstance(value, Mapping):
        # Airflow's ParamsDict resolves a Param on `[]`, but not on `items()`.
        return [(fingerprint(key, depth + 1), fingerprint(item, depth + 1)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [fingerprint(item, depth + 1) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(str(fingerprint(item, depth + 1)) for item in value)
    if isinstance(value, functools.partial):
        return fingerprint([value.func, value.args, value.keywords], depth + 1)
    if type(value).__name__ == "Param":
        return fingerprint([value.value, value.schema], depth + 1)
    if callable(value) or any(hasattr(type(value), name) for name in ("set_upstream", "add_task")):
        return type(value).__name__  # Functions, and the DAG's own parts, which are compared by themselves.
    try:
        return _ADDRESS.sub("", repr(value))
    except Exception:
        return type(value).__name__
