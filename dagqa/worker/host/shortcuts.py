"""The patches that exist only for speed. Each saves a tenth of a run or more, and is off on an untested Airflow."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from dagqa.patching import Patch
from dagqa.worker.host.version import AIRFLOW_3, SHORTCUTS

if AIRFLOW_3:
    from airflow.sdk.definitions._internal.abstractoperator import AbstractOperator
    from airflow.sdk.definitions.mappedoperator import MappedOperator
    from airflow.sdk.definitions.taskgroup import MappedTaskGroup
else:
    from airflow.models.abstractoperator import AbstractOperator
    from airflow.models.mappedoperator import MappedOperator
    from airflow.utils.task_group import MappedTaskGroup


def shortcuts(dag: Any) -> Iterator[Patch]:
    """After each task Airflow walks the whole DAG to find those that are mapped over its result. Walk it once."""
    if not SHORTCUTS:
        return
    dependants = defaultdict(list)
    for node in (*dag.tasks, *dag.task_group.get_task_group_dict().values()):
        if isinstance(node, MappedOperator | MappedTaskGroup):
            for source in {source.task_id for source in node.iter_mapped_dependencies()}:
                dependants[source].append(node)
    yield AbstractOperator, "iter_mapped_dependants", lambda task: iter(dependants[task.task_id])


def import_asset_handlers() -> None:
    """Import what a hook does when it first notes lineage: the code that every provider has for its kind of Asset."""
    if AIRFLOW_3:
        from airflow.sdk.providers_manager_runtime import ProvidersManagerTaskRuntime

        ProvidersManagerTaskRuntime().initialize_providers_asset_uri_resources()
