"""Airflow 2's template context for a run that is in no database."""

import copy
from typing import Any

from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance

from dagqa.patching import patched
from dagqa.rerun.runs import RunSpec


def template_context(task: Any, run: RunSpec) -> Any:
    dag_run = DagRun(dag_id=task.dag_id, start_date=run.run_after, **run_arguments(run))
    dag_run.dag = task.dag
    instance = TaskInstance(task, run_id=run.run_id)
    instance.dag_run = dag_run
    instance.get_dagrun = lambda *_, **__: dag_run
    instance.get_previous_dagrun = instance.get_previous_execution_date = lambda *_, **__: None
    with patched([(type(task), "get_mapped_ti_count", lambda *_, **__: None)]):
        context = instance.get_template_context(session=_NO_SESSION)
    context["triggering_dataset_events"] = {}
    return context


def run_arguments(run: RunSpec) -> dict[str, Any]:
    from airflow.utils.state import DagRunState
    from airflow.utils.types import DagRunType

    return {
        "run_id": run.run_id,
        "run_type": DagRunType(run.kind),
        "execution_date": run.logical_date,
        "data_interval": run.interval,
        "external_trigger": run.kind == "manual",
        "conf": copy.deepcopy(run.conf),
        "state": DagRunState.RUNNING,
    }


_NO_SESSION = object()
