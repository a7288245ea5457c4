"""Which tasks Airflow's serializer cannot tell apart, so that it need only try one of them."""

from collections.abc import Hashable
from datetime import datetime, timedelta
from types import FunctionType
from typing import Any

from dagqa.facts.parsing import WIRING
from dagqa.worker.host.definitions import PlainXComArg, is_mapped

_SIMPLE = (str, int, float, datetime, timedelta, FunctionType, type(None), PlainXComArg)
_DEEPEST = 20


def likeness(task: Any, arguments: dict[str, Any]) -> Hashable | None:
    """Equal for Airflow's own operators that differ only in their ids, functions and templated values.

    None for a task that holds anything but simple values.
    """
    if not type(task).__module__.startswith("airflow.") or is_mapped(task):
        return None
    if task.params or getattr(task, "is_stub", False):
        return None
    free = (*task.template_fields, "task_id")
    groups = (task.dag.default_args, getattr(task.task_group, "default_args", None) or {}, arguments)
    parts = []
    for name, value in (item for group in groups for item in group.items() if item[0] not in WIRING):
        if not _is_simple(value):
            return None
        parts.append((name, type(value) if name in free or callable(value) else repr(value)))
    key: tuple[Any, ...] = type(task), tuple(parts), tuple(map(type, vars(task).values()))
    return key


def _is_simple(value: Any, depth: int = 0) -> bool:
    if type(value) in (list, tuple, dict) and depth < _DEEPEST:
        return all(_is_simple(item, depth + 1) for item in (value.items() if type(value) is dict else value))
    return isinstance(value, _SIMPLE)
