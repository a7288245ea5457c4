"""Applies the cluster policies of a project's `airflow_local_settings.py`, as Airflow does when it bags a DAG."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from airflow import policies, settings
from airflow.exceptions import AirflowClusterPolicyError, AirflowClusterPolicySkipDag, AirflowClusterPolicyViolation

_MODULE = "airflow_local_settings"
_HOOKS = {"dag_policy", "task_policy"}


class Refused(Exception):
    """A policy raised `error`. `task` is None when it was the DAG's policy."""

    def __init__(self, error: Exception, task: Any) -> None:
        self.error, self.task = error, task
        is_meant = isinstance(error, AirflowClusterPolicyViolation)
        self.name = (AirflowClusterPolicyViolation if is_meant else AirflowClusterPolicyError).__name__
        super().__init__(str(error) if is_meant else f"{type(error).__name__}: {error}")


def import_local_settings(file: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(_MODULE, file)
    assert spec and spec.loader
    module = sys.modules[_MODULE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextmanager
def registered(module: ModuleType | None) -> Iterator[None]:
    """Add the module's policies to those that installed packages give. Its other settings are left out."""
    manager = getattr(settings, "get_policy_plugin_manager", lambda: settings.POLICY_PLUGIN_MANAGER)()
    before = manager.get_plugins()
    if module:
        policies.make_plugin_from_local_settings(manager, module, _HOOKS & {*getattr(module, "__all__", vars(module))})
    try:
        yield
    finally:
        for plugin in manager.get_plugins() - before:
            manager.unregister(plugin)


def apply(dag: Any) -> bool:
    """Let the policies change the DAG. Return False when one leaves it out on purpose, and raise `Refused`."""
    task = None
    try:
        settings.dag_policy(dag)
        for task in dag.tasks:
            settings.task_policy(task)
    except AirflowClusterPolicySkipDag:
        return False
    except Exception as error:
        raise Refused(error, task) from error
    return True
