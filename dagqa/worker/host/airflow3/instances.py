"""The Task SDK's task instance, as the API server would describe it."""

import uuid
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import Any

from airflow.sdk.api.datamodels import _generated as models
from airflow.sdk.execution_time import task_runner

from dagqa.worker.host.airflow3.supervisor import Supervisor, describe_run
from dagqa.worker.host.execution import Instance, StoredRun, Try
from dagqa.worker.host.runs import RunSpec


def template_context(task: Any, run: RunSpec) -> Any:
    stored = StoredRun(run, run.run_after)
    task_runner.SUPERVISOR_COMMS = Supervisor(task.dag, stored, {})
    return task_instance(task, stored, Try(Instance(task.task_id), 1, task.retries or 0)).get_template_context()


def task_instance(task: Any, stored: StoredRun, attempt: Try, **from_server: Any) -> Any:
    """Fields that the installed release lacks are left out by `model_construct`."""
    context = models.TIRunContext.model_construct(
        dag_run=describe_run(task.dag, stored),
        max_tries=attempt.max_tries,
        should_retry=attempt.number <= attempt.max_tries,
        task_reschedule_count=len(attempt.reschedules),
        first_task_reschedule_start_date=next(iter(attempt.reschedules), None),
        **from_server,
    )
    return task_runner.RuntimeTaskInstance.model_construct(
        id=uuid.uuid4(),
        dag_version_id=uuid.UUID(int=0),
        task_id=task.task_id,
        dag_id=task.dag_id,
        run_id=stored.spec.run_id,
        try_number=attempt.number,
        map_index=attempt.instance.map_index,
        task=task,
        bundle_instance=SimpleNamespace(name="dags-folder", version=None, path=task.dag.folder),
        _ti_context_from_server=context,
        max_tries=attempt.max_tries,
        start_date=datetime.now(UTC),
        state=models.TaskInstanceState.RUNNING,
    )
