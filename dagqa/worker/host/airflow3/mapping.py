"""How many instances a mapped task expands to, and which instances upstream each one depends on."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from airflow.sdk.definitions._internal.types import NOTSET
from airflow.sdk.definitions.xcom_arg import XComArg

from dagqa.rerun.obstacles import Blocked

Length = Callable[[Any], int | None]
"""Of what one task returned, or None while that is not known."""


def instance_count(task: Any, returned: Length) -> int | None:
    inputs = [group._expand_input for group in task.iter_mapped_task_groups()]
    if task.is_mapped:
        inputs.append(task._get_specified_expand_input())
    arguments = [
        argument
        for source in inputs
        for argument in (source.value.values() if source.EXPAND_INPUT_TYPE == "dict-of-lists" else [source.value])
    ]
    return _combine(math.prod, (_length(argument, returned) for argument in arguments))


def expansion_sources(task: Any) -> set[str]:
    """The tasks whose results it is mapped over."""
    owner = task if task.is_mapped else task.get_closest_mapped_task_group()
    return {source.task_id for source in owner.iter_mapped_dependencies()} if owner else set()


def shares_indexes(task: Any, other: Any) -> bool:
    """Airflow allows no mapping within a mapped group, so two tasks of one such group pair off by index."""
    group = task.get_closest_mapped_task_group()
    return group is not None and group is other.get_closest_mapped_task_group()


def _length(argument: Any, returned: Length) -> int | None:
    if not isinstance(argument, XComArg):
        return len(argument)
    parts = (_length(part, returned) for part in getattr(argument, "args", ()))
    match type(argument).__name__:
        case "PlainXComArg":
            return returned(argument.operator)
        case "MapXComArg":
            return _length(argument.arg, returned)
        case "ZipXComArg":
            return _combine(min if argument.fillvalue is NOTSET else max, parts)
        case "ConcatXComArg":
            return _combine(sum, parts)
    raise Blocked(f"is mapped over a {type(argument).__name__}, which dagqa cannot expand")


def _combine(function: Callable[[list[int]], int], lengths: Iterable[int | None]) -> int | None:
    given = list(lengths)
    known = [length for length in given if length is not None]
    return function(known) if len(known) == len(given) else None
