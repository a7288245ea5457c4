"""Work that Airflow repeats for every task, since each has a process of its own there, done once here."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import jinja2

from dagqa.patching import Patch
from dagqa.worker.host.version import AIRFLOW_3

_READERS = ("getboolean", "getint")


def _asked_once(read: Callable[..., Any]) -> Callable[..., Any]:
    """A try reads ten settings, each through seven layers. Only the environment can change one meanwhile."""
    remembered = cache(lambda _, *names, **options: read(*names, **options))

    def read_once(section: str, key: str, *more: Any, **options: Any) -> Any:
        return remembered(os.environ.get(f"AIRFLOW__{section}__{key}".upper()), section, key, *more, **options)

    return read_once


if AIRFLOW_3:
    from airflow.sdk.definitions._internal.abstractoperator import AbstractOperator
    from airflow.sdk.execution_time import task_runner

    _SETTINGS = [(task_runner.conf, name, _asked_once(getattr(task_runner.conf, name))) for name in _READERS]
else:
    from airflow.models.abstractoperator import AbstractOperator

    _SETTINGS = []

_compile = jinja2.Environment.compile
_compiled: dict[object, Any] = {}


def shortcuts(dag: Any) -> Iterator[Patch]:
    yield from _SETTINGS
    # Airflow walks the whole DAG to find the tasks that are mapped over one task's result.
    dependants = defaultdict(list)
    for node in (*dag.tasks, *dag.task_group.get_task_group_dict().values()):
        if hasattr(node, "iter_mapped_dependencies"):
            for source in {source.task_id for source in node.iter_mapped_dependencies()}:
                dependants[source].append(node)
    yield AbstractOperator, "iter_mapped_dependants", lambda task: iter(dependants[task.task_id])
    # Jinja calls a filter on constants while compiling, and a DAG's own may read the clock.
    if not (dag.user_defined_filters or dag.jinja_environment_kwargs):
        yield jinja2.Environment, "compile", _compile_once


def _compile_once(environment: jinja2.Environment, source: Any, *arguments: Any, **options: Any) -> Any:
    if not isinstance(source, str) or options or not type(environment).__module__.startswith("airflow."):
        return _compile(environment, source, *arguments, **options)
    key = (type(environment), source, arguments)
    if key not in _compiled:
        _compiled[key] = _compile(environment, source, *arguments)
    return _compiled[key]
