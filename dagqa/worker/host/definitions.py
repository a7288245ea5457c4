"""How each Airflow defines, collects and validates DAGs, and describes their schedules."""

import itertools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any

from airflow import configuration, settings

from dagqa.patching import Patch, patched
from dagqa.project import Deployment
from dagqa.worker.host.version import AIRFLOW_3, VERSION

if AIRFLOW_3:
    from airflow.sdk import DAG, BaseOperator
    from airflow.sdk.definitions._internal.contextmanager import DagContext, TaskGroupContext
    from airflow.sdk.definitions.xcom_arg import PlainXComArg

    _OPEN_BLOCKS = [DagContext._context, TaskGroupContext._context]
else:
    from airflow.models.baseoperator import BaseOperator
    from airflow.models.dag import DAG, DagContext
    from airflow.models.xcom_arg import PlainXComArg
    from airflow.utils.task_group import TaskGroupContext

    _OPEN_BLOCKS = [DagContext._context_managed_dags, TaskGroupContext._previous_context_managed_task_groups]

__all__ = ["DAG", "BaseOperator", "PlainXComArg"]
_MOST_ALTERNATIVES = 64


def is_mapped(task: Any) -> bool:
    """Whether the task itself is expanded, not only a group around it."""
    return hasattr(task, "partial_kwargs")


def has_pre_execute(task: Any) -> bool:
    return not is_mapped(task) and bool(task._pre_execute_hook)


def expanded_arguments(task: Any) -> dict[str, Any]:
    """Return what a mapped task is expanded over: the operator's arguments, and a decorated function's."""
    names = ("expand_input", "op_kwargs_expand_input")
    return {name: getattr(task, name).value for name in names if is_mapped(task) and hasattr(task, name)}


def bash_function(task: Any) -> Any:
    """Return the function of a `@task.bash`, whose result Airflow renders. None for any other task."""
    return getattr(task, "python_callable", None) if task.task_type == "_BashDecoratedOperator" else None


def folder_patches(deployment: Deployment) -> list[Patch]:
    """Point the constants from which DAG files learn where they are at the deployment."""
    home = str(deployment.home)
    return [
        (settings, "DAGS_FOLDER", str(deployment.dags)),
        (settings, "AIRFLOW_HOME", home),
        (configuration, "AIRFLOW_HOME", home),
    ]


@cache
def without_database() -> list[Patch]:
    """Answer the two queries that Airflow 2's constructors make as an empty database would."""
    if AIRFLOW_3:
        return []
    from airflow import datasets
    from airflow.operators.subdag import SubDagOperator

    patches: list[Patch] = [(SubDagOperator, "_validate_pool", lambda *_: None)]
    if VERSION >= (2, 10):
        patches.append((datasets, "expand_alias_to_datasets", lambda *_, **__: []))
    return patches


@contextmanager
def autoregistered_dags(module_name: str) -> Iterator[list[Any]]:
    """Collect the DAGs that register themselves by `with` or `@dag`. The list is filled after the block."""
    registered: list[Any] = []
    DagContext.autoregistered_dags.clear()
    try:
        with patched([(DagContext, "current_autoregister_module_name", module_name)]):
            yield registered
        registered.extend(dag for dag, _ in DagContext.autoregistered_dags)
    finally:
        DagContext.autoregistered_dags.clear()
        for stack in _OPEN_BLOCKS:
            stack.clear()


def set_location(dag: Any, file: Path, deployment: Deployment) -> None:
    dag.fileloc = str(file)
    if AIRFLOW_3:
        dag.relative_fileloc = str(file.relative_to(deployment.dags)) if deployment.dags in file.parents else file.name


def validate(dag: Any) -> None:
    """Raise what would keep the DAG out of Airflow's bag."""
    with patched(_any_executor()):
        dag.validate()
    if hasattr(dag, "check_cycle"):
        with warnings.catch_warnings(action="ignore"):
            dag.check_cycle()
    else:
        from airflow.utils.dag_cycle_tester import check_cycle

        check_cycle(dag)


def _any_executor() -> Iterator[Patch]:
    """Keep Airflow 2.10 and 2.11 from looking for a task's executor here. A rule looks among the project's."""
    if (2, 10) <= VERSION < (3,):
        from airflow.executors.executor_loader import ExecutorLoader

        yield ExecutorLoader, "lookup_executor_name_by_str", staticmethod(lambda name: None)


def cron_or_period(timetable: Any) -> str | timedelta | None:
    """Return the cron expression or period of one of Airflow's own timetables."""
    if _is_airflows(timetable) and any(base.__name__.startswith(("Cron", "Delta")) for base in type(timetable).__mro__):
        value = _either(timetable, "expression", "_expression", "delta", "_delta")
        return value if isinstance(value, str | timedelta) else None
    return None


def covers_intervals(timetable: Any) -> bool | None:
    """Tell whether a run's data interval has a length. None for an unknown kind of timetable."""
    name = type(timetable).__name__
    if name in ("CronTriggerTimetable", "DeltaTriggerTimetable"):
        return bool(_either(timetable, "interval", "_interval"))
    return True if name in ("CronDataIntervalTimetable", "DeltaDataIntervalTimetable") else None


def scheduling_assets(dag: Any) -> tuple[tuple[str, ...], ...]:
    """Return each set of assets that is enough to start a run."""
    condition = _asset_condition(dag)
    return tuple(_alternatives(condition)) if condition else ()


def names_of_scheduling_assets(dag: Any) -> list[tuple[str, ...]]:
    """Return the `asset_names` of each asset in a DAG's schedule."""
    found = [condition] if (condition := _asset_condition(dag)) else []
    for each in found:
        found += getattr(each, "objects", ())
    return list(filter(None, map(asset_names, found)))


def _asset_condition(dag: Any) -> Any:
    name = "asset_condition" if AIRFLOW_3 else "dataset_condition"
    if VERSION < (2, 10):
        return dag.dataset_triggers
    return getattr(dag.timetable, name) if _is_airflows(dag.timetable) else getattr(dag.timetable, name, None)


def _is_airflows(thing: Any) -> bool:
    return type(thing).__module__.startswith("airflow.")


def _either(thing: Any, *names: str) -> Any:
    """Read an attribute that releases name differently. It is an error when none of the names is left."""
    return getattr(thing, next((name for name in names if hasattr(thing, name)), names[0]))


def asset_names(asset: Any) -> tuple[str, ...]:
    """Return an asset's URI, then its name: a schedule may refer to it by either."""
    names = (getattr(asset, "uri", None), getattr(asset, "name", None))
    return tuple(dict.fromkeys(name for name in names if isinstance(name, str) and name))


def _alternatives(condition: Any) -> list[tuple[str, ...]]:
    if not hasattr(condition, "objects"):
        return [names[:1]] if (names := asset_names(condition)) else []
    parts = [_alternatives(part) for part in condition.objects]
    if type(condition).__name__.endswith("Any"):
        return [alternative for part in parts for alternative in part]
    combinations = itertools.islice(itertools.product(*parts), _MOST_ALTERNATIVES)
    return [names for combination in combinations if (names := tuple(itertools.chain(*combination)))]
