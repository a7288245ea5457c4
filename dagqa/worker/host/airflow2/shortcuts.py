"""Speed patches for Airflow 2: they leave out database work that serves only other processes, and spare the ORM."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from airflow.models import taskinstance
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import BaseXCom, XCom
from airflow.utils.state import State
from sqlalchemy import bindparam, select

from dagqa.patching import Patch
from dagqa.worker.host.airflow2.database import save, sql
from dagqa.worker.host.version import SHORTCUTS, VERSION

_refresh = TaskInstance.refresh_from_db
_previous_run = DagRun.get_previous_dagrun
_ready_instances = DagRun._get_ready_tis
_fetch_instances = DagRun.fetch_task_instances
_set_xcom, _clear_xcoms = BaseXCom.set, BaseXCom.clear

_INSTANCES = select(TaskInstance).filter_by(dag_id=bindparam("dag_id"), run_id=bindparam("run_id"))
_SET_XCOM = BaseXCom.__table__.insert().prefix_with("OR REPLACE")
_PUSHED = ("key", "value", "task_id", "dag_id", "run_id", "map_index")
_OF_TASK = "FROM xcom WHERE dag_id = ? AND run_id = ? AND task_id = ?"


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
    yield from _plain_xcoms()


def while_scheduling() -> Iterator[Patch]:
    """Build the query for a run's instances once, and weigh trigger rules only for tasks that the run has reached."""

    def among_those_reached(run: Any, waiting: list[Any], finished: list[Any], session: Any) -> Any:
        ended = {row.task_id for row in finished}
        return _ready_instances(run, [row for row in waiting if _is_reached(row.task, ended)], finished, session)

    def instances(*arguments: Any, **asked: Any) -> Any:
        if arguments or asked.get("task_ids") is not None or asked.get("state") is not State.task_states:
            return _fetch_instances(*arguments, **asked)
        return asked["session"].scalars(_INSTANCES, {name: asked[name] for name in ("dag_id", "run_id")}).all()

    if SHORTCUTS:
        yield DagRun, "_get_ready_tis", among_those_reached
        yield DagRun, "fetch_task_instances", staticmethod(instances)
        yield from _plain_xcoms()


def _is_reached(task: Any, ended: set[str]) -> bool:
    """False only for a task that must still wait, whatever its rule. Tasks in a mapped group are expanded early."""
    if not task.upstream_task_ids or task.trigger_rule == "always" or task.get_closest_mapped_task_group():
        return True
    return not ended.isdisjoint(task.upstream_task_ids)


def _plain_xcoms() -> Iterator[Patch]:
    """Push, pull and clear one task's XCom by plain SQL. Airflow still converts the value, and has every other case."""
    if VERSION >= (2, 10) and (XCom.set, XCom.clear) == (_set_xcom, _clear_xcoms):  # Not a test's backend or mock.
        yield taskinstance, "_xcom_pull", partial(_pull, taskinstance._xcom_pull)
        yield XCom, "set", staticmethod(_push)
        yield XCom, "clear", staticmethod(_clear)


def _pull(original: Callable[..., Any], *, ti: Any, session: Any, **asked: Any) -> Any:
    names = (ti.dag_id if asked["dag_id"] is None else asked["dag_id"], ti.run_id, asked["task_ids"], asked["key"])
    if _are_names(*names) and not asked["include_prior_dates"] and asked["map_indexes"] in (None, -1):
        rows = sql(session, f"SELECT map_index, value {_OF_TASK} AND key = ? LIMIT 2", *names).all()
        if not rows:
            return asked["default"]
        if [row.map_index for row in rows] == [-1]:
            return XCom.deserialize_value(rows[0])
    return original(ti=ti, session=session, **asked)


def _push(*arguments: Any, **given: Any) -> None:
    from airflow.utils.db import LazySelectSequence  # Since 2.10.

    if given.keys() == {*_PUSHED, "session"} and _are_names(given["key"], given["dag_id"], given["run_id"]):
        session, fields = given["session"], {name: given[name] for name in _PUSHED}
        run = sql(session, "SELECT id FROM dag_run WHERE dag_id = ? AND run_id = ?", given["dag_id"], given["run_id"])
        if (run_key := run.scalar()) and not isinstance(given["value"], LazySelectSequence):
            stored = fields | {"dag_run_id": run_key, "value": XCom.serialize_value(**fields)}
            session.connection().execute(_SET_XCOM, stored)
            return
    _set_xcom(*arguments, **given)


def _clear(*arguments: Any, **given: Any) -> None:
    names = [given.get(name) for name in ("dag_id", "run_id", "task_id")]
    is_plain = "session" in given and _are_names(*names)
    if not is_plain or sql(given["session"], f"SELECT 1 {_OF_TASK} LIMIT 1", *names).scalar():
        _clear_xcoms(*arguments, **given)


def _are_names(*values: object) -> bool:
    return all(type(value) is str and value for value in values)
