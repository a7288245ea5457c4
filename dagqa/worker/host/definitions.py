"""How each Airflow defines, collects and validates DAGs."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from airflow import configuration, settings

from dagqa.patching import Patch, patched
from dagqa.project import EXECUTORS, Deployment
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

__all__ = [
    "DAG",
    "BaseOperator",
    "PlainXComArg",
    "folders",
    "is_mapped",
    "place",
    "registering",
    "validate",
    "without_database",
]


def is_mapped(task: Any) -> bool:
    """Whether the task itself is expanded, not only a group around it."""
    return hasattr(task, "partial_kwargs")


def folders(deployment: Deployment) -> list[Patch]:
    """The constants from which DAG files learn where they are."""
    home = str(deployment.home)
    return [
        (settings, "DAGS_FOLDER", str(deployment.dags)),
        (settings, "AIRFLOW_HOME", home),
        (configuration, "AIRFLOW_HOME", home),
    ]


@cache
def without_database() -> list[Patch]:
    """Airflow 2's own constructors query its database in two places. Both get the answer of an empty one."""
    if AIRFLOW_3:
        return []
    from airflow import datasets
    from airflow.operators.subdag import SubDagOperator

    patches: list[Patch] = [(SubDagOperator, "_validate_pool", lambda *_: None)]
    if VERSION >= (2, 10):
        patches.append((datasets, "expand_alias_to_datasets", lambda *_, **__: []))
    return patches


@contextmanager
def registering(module_name: str) -> Iterator[list[Any]]:
    """After the block, the list holds the DAGs that registered themselves by `with` or `@dag`."""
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


def place(dag: Any, file: Path, deployment: Deployment) -> None:
    dag.fileloc = str(file)
    if AIRFLOW_3:
        dag.relative_fileloc = str(file.relative_to(deployment.dags)) if deployment.dags in file.parents else file.name


def validate(dag: Any, deployment: Deployment) -> None:
    """Raise what would keep the DAG out of Airflow's bag."""
    with patched(_executors(deployment)):
        dag.validate()
    if hasattr(dag, "check_cycle"):
        with warnings.catch_warnings(action="ignore"):
            dag.check_cycle()
    else:
        from airflow.utils.dag_cycle_tester import check_cycle

        check_cycle(dag)


def _executors(deployment: Deployment) -> Iterator[Patch]:
    """Have Airflow 2.10 and 2.11 look for a task's executor among the project's. If it lists none, any will do."""
    if not (2, 10) <= VERSION < (3,):
        return
    from airflow.exceptions import UnknownExecutorException
    from airflow.executors.executor_loader import ExecutorLoader

    listed = [name.strip() for name in re.split("[,:]", deployment.env.get(EXECUTORS, "")) if name.strip()]

    def look_up(name: str) -> None:
        if listed and name.rpartition(".")[2] not in {each.rpartition(".")[2] for each in listed}:
            raise UnknownExecutorException(name)

    yield ExecutorLoader, "lookup_executor_name_by_str", staticmethod(look_up)
