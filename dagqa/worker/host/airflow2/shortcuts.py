"""Speed patches for Airflow 2: they leave out database work that serves only other processes."""

from collections.abc import Iterator
from typing import Any

from airflow.models import taskinstance
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance

from dagqa.patching import Patch
from dagqa.worker.host.airflow2.database import save
from dagqa.worker.host.version import SHORTCUTS, VERSION

_refresh = TaskInstance.refresh_from_db
_previous_run = DagRun.get_previous_dagrun
_ready_instances = DagRun._get_ready_tis


def while_running(row: Any, session: Any, previous_runs: dict[object, Any]) -> Iterator[Patch]:
    """Skip rereading the running instance's row and the earlier runs, which nobody else changes."""

    def refresh_others(instance: Any, *arguments: Any, **options: Any) -> None:
        if instance is not row:
            _refresh(instance, *arguments, **options)

    def previous_run(dag_run: Any, state: Any = None, session: Any = session) -> Any:
        key = (dag_run.dag_id, dag_run.run_id, state)
        if key not in previous_runs:
            previous_runs[key] = _previous_run(dag_run, state, session)
        return previous_runs[key]

    if not SHORTCUTS:
        return
    yield TaskInstance, "refresh_from_db", refresh_others
    yield TaskInstance, "save_to_db", staticmethod(lambda ti, *_, **__: save(ti, session))
    yield DagRun, "get_previous_dagrun", staticmethod(previous_run)
    if VERSION >= (2, 10):  # Rendered fields and the audit log are kept for the web pages.
        yield taskinstance, "_update_rtif", lambda *_, **__: None
        yield taskinstance, "_add_log", lambda *_, **__: None


def while_scheduling() -> Iterator[Patch]:
    """Weigh trigger rules only for tasks that the run has reached. Airflow's way is quadratic in a long DAG."""

    def among_those_reached(run: Any, waiting: list[Any], finished: list[Any], session: Any) -> Any:
        ended = {row.task_id for row in finished}
        return _ready_instances(run, [row for row in waiting if _is_reached(row.task, ended)], finished, session)

    if SHORTCUTS:
        yield DagRun, "_get_ready_tis", among_those_reached


def _is_reached(task: Any, ended: set[str]) -> bool:
    """False only for a task that must still wait, whatever its rule. Tasks in a mapped group are expanded early."""
    if not task.upstream_task_ids or task.trigger_rule == "always" or task.get_closest_mapped_task_group():
        return True
    return not ended.isdisjoint(task.upstream_task_ids)
