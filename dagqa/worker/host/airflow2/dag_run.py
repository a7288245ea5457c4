"""One DAG run as `dag.test()` does it on Airflow 2: its own scheduler logic and task runner, try by try."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from typing import Any

import airflow.models
from airflow import settings
from airflow.exceptions import TaskDeferred
from airflow.models.base import Base
from airflow.models.dag import DAG
from airflow.models.dagrun import DagRun as RunRow
from airflow.models.tasklog import LogTemplate
from airflow.models.taskmap import TaskMap
from airflow.models.taskreschedule import TaskReschedule
from airflow.models.xcom import XCom
from airflow.utils.state import State
from sqlalchemy import Column, Integer, Table, create_engine, func, text
from sqlalchemy.pool import StaticPool

from dagqa.worker.host.airflow2.context import run_arguments
from dagqa.worker.host.execution import (
    DagRun,
    Ending,
    History,
    Instance,
    StoredRun,
    Try,
    Unknown,
    await_event,
    is_stubbed,
)

_OTHER_DAGS = {"ExternalTaskSensor": "waits for another DAG"}


@cache
def _database() -> Any:
    """In memory, so that a fork, even a killed one, leaves its parent's copy as it was."""
    airflow.models.import_all_models()
    if "ab_user" not in Base.metadata.tables:  # Notes refer to it; its real model costs the import of Flask.
        Table("ab_user", Base.metadata, Column("id", Integer, primary_key=True))
    engine = create_engine("sqlite://", poolclass=StaticPool, connect_args={"check_same_thread": False}, future=True)
    with engine.begin() as connection:
        Base.metadata.create_all(connection)
        connection.execute(LogTemplate.__table__.insert().values(filename="", elasticsearch_id=""))
    return engine


class DatabaseRun(DagRun):
    def __init__(self, dag: Any, stored: StoredRun, history: History) -> None:
        super().__init__(dag, stored, history)
        settings.Session.remove()
        settings.Session.configure(bind=_database())
        self._session = session = settings.Session()
        self._forget_runs(kept=set(history) - {stored.spec.run_id})
        if any(task.outlets for task in dag.tasks):
            DAG.bulk_write_to_db([dag], session=session)
        self._row = dag.create_dagrun(start_date=stored.started, session=session, **run_arguments(stored.spec))
        self._row.clear_number = stored.clears
        self._instances: dict[Instance, Any] = {}
        session.commit()

    def ready(self) -> Iterator[Instance]:
        states = None
        while states != (states := self.states()):
            self._row = self._session.merge(self._row)
            self._row.dag = self.dag
            due = self._row.task_instance_scheduling_decisions(session=self._session).schedulable_tis
            self._session.commit()
            self._instances = {Instance(row.task_id, row.map_index): row for row in due}
            order = {task_id: position for position, task_id in enumerate(self.dag.task_dict)}
            yield from sorted(self._instances, key=lambda instance: (order[instance.task_id], instance.map_index))

    def execute(self, attempt: Try) -> Ending:
        task = self.dag.task_dict[attempt.instance.task_id]
        if task.task_type in _OTHER_DAGS and not is_stubbed(task):
            return self.give_up(attempt, Unknown(_OTHER_DAGS[task.task_type]))
        row = self._start(attempt, task)
        error = None
        while True:
            try:
                row._run_raw_task(session=self._session, raise_on_defer=True)
            except TaskDeferred as deferral:
                try:
                    event = await_event(deferral.trigger)
                except (Exception, Unknown) as failure:
                    return self.give_up(attempt, failure)
                if state := getattr(event, "task_instance_state", None):
                    return self._end(attempt, Ending(state.value))
                row.task, row.next_method = task, deferral.method_name
                row.next_kwargs = (deferral.kwargs or {}) | ({"event": event.payload} if event else {})
                self._session.merge(row)
                self._session.commit()
                continue
            except BaseException as failure:
                error = failure
            break
        state = row.state if row.state != State.RUNNING else State.FAILED
        return self._end(attempt, Ending(str(state), error, self._next_poke(attempt.instance)))

    def supply(self, instance: Instance, xcoms: dict[str, Any]) -> None:
        task, session, run_id = self.dag.task_dict[instance.task_id], self._session, self.stored.spec.run_id
        if instance.map_index >= 0:
            self._of(airflow.models.TaskInstance, Instance(instance.task_id)).delete()
        row = session.merge(airflow.models.TaskInstance(task, run_id=run_id, map_index=instance.map_index))
        row.state = State.SUCCESS
        for key, value in xcoms.items():
            XCom.set(key, value, dag_id=task.dag_id, run_id=run_id, session=session, **instance._asdict())
        if isinstance(returned := xcoms.get("return_value"), list | tuple | dict):
            session.merge(TaskMap.from_task_instance_xcom(row, returned))
        session.commit()

    def expand(self, task_id: str) -> int:
        self.dag.task_dict[task_id].expand_mapped_task(self.stored.spec.run_id, session=self._session)
        self._session.commit()
        return sum(instance.task_id == task_id and instance.map_index >= 0 for instance in self.states())

    def give_up(self, attempt: Try, error: BaseException) -> Ending:
        return self._end(attempt, Ending("failed", error))

    def states(self) -> dict[Instance, str | None]:
        self._session.expire_all()
        rows = self._row.get_task_instances(session=self._session)
        return {Instance(row.task_id, row.map_index): row.state and str(row.state) for row in rows}

    def xcoms(self, instance: Instance) -> dict[str, Any]:
        rows = self._of(XCom, instance).with_entities(XCom.key, XCom.value)
        return {key: json.loads(value) for key, value in rows}

    def finish(self) -> None:
        self._row = self._session.merge(self._row)
        self._row.dag = self.dag
        self._row.update_state(session=self._session)
        self._session.commit()
        self.stored.state, self.stored.ended = str(self._row.state), datetime.now(UTC)

    def _start(self, attempt: Try, task: Any) -> Any:
        row = self._row.get_task_instance(*attempt.instance[:1], map_index=attempt.instance.map_index)
        row = self._session.merge(row)
        row.task, row.state, row.start_date = task, State.RUNNING, datetime.now(UTC)
        row.try_number, row.max_tries = attempt.number, attempt.max_tries
        row.next_method = row.next_kwargs = None
        self._session.commit()
        return row

    def _end(self, attempt: Try, ending: Ending) -> Ending:
        self._session.rollback()
        self._of(airflow.models.TaskInstance, attempt.instance).update({"state": ending.state})
        self._session.commit()
        return ending

    def _next_poke(self, instance: Instance) -> datetime | None:
        moment: datetime | None = (
            self._of(TaskReschedule, instance).with_entities(func.max(TaskReschedule.reschedule_date)).scalar()
        )
        return moment

    def _of(self, model: Any, instance: Instance) -> Any:
        return self._session.query(model).filter_by(run_id=self.stored.spec.run_id, **instance._asdict())

    def _forget_runs(self, kept: set[str]) -> None:
        """Bring the database back in step with a history that was rolled back, and clear this run."""
        tables = [table.name for table in Base.metadata.tables.values() if "run_id" in table.columns]
        for (run_id,) in self._session.query(RunRow.run_id).all():
            for table in tables if run_id not in kept else ():
                self._session.execute(text(f"DELETE FROM {table} WHERE run_id = :run_id"), {"run_id": run_id})
        self._session.commit()
