"""One DAG run as `dag.test()` does it on Airflow 2: its own scheduler logic and task runner, try by try."""

import copy
import json
import pickle
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from airflow.exceptions import TaskDeferred
from airflow.models import taskinstance
from airflow.models.dag import DAG
from airflow.models.dagrun import DagRun as RunRow
from airflow.models.param import ParamsDict
from airflow.models.taskinstance import TaskInstance
from airflow.models.taskmap import TaskMap
from airflow.models.taskreschedule import TaskReschedule
from airflow.models.xcom import XCom
from airflow.utils.state import State
from sqlalchemy import bindparam, func, select
from sqlalchemy.orm.attributes import set_committed_value

from dagqa.patching import Patch, patched
from dagqa.rerun.obstacles import Blocked
from dagqa.rerun.runs import Instance, Try
from dagqa.worker.host.airflow2 import shortcuts
from dagqa.worker.host.airflow2.context import run_arguments
from dagqa.worker.host.airflow2.database import forget_runs, open_session, save, sql
from dagqa.worker.host.airflow2.triggering import triggering
from dagqa.worker.host.airflow2.upstream import add_upstream, events_of
from dagqa.worker.host.execution import (
    ANOTHER_DAG,
    DagRun,
    History,
    StoredRun,
    TryResult,
    await_event,
    derives_from,
    is_stubbed,
)
from dagqa.worker.host.version import SHORTCUTS
from dagqa.worker.host.xcoms import as_stored

_STATES = "SELECT task_id, map_index, state FROM task_instance WHERE dag_id = ? AND run_id = ?"
_XCOMS = "SELECT key, value FROM xcom WHERE dag_id = ? AND run_id = ? AND task_id = ? AND map_index = ?"
_RUN = select(RunRow).where(RunRow.id == bindparam("key"))


class DatabaseRun(DagRun):
    """A run on Airflow 2, kept in its metadata database."""

    def __init__(self, dag: Any, stored: StoredRun, history: History) -> None:
        super().__init__(dag, stored, history)
        self._session = session = open_session()
        # That clears this run, and brings the database in step with a history that was rolled back.
        forget_runs(session, dag.dag_id, kept=set(history) - {stored.spec.run_id})
        if any(task.outlets for task in dag.tasks):
            DAG.bulk_write_to_db([dag], session=session)
        with patched([(dag, "params", ParamsDict())]):  # Params that lack a value fail the first task, as on Airflow 3.
            run_row = dag.create_dagrun(start_date=stored.started, session=session, **run_arguments(stored.spec))
        run_row.clear_number = stored.clears
        add_upstream(session, run_row, stored.spec)
        session.commit()
        self._run_key = run_row.id
        self._pulled = False
        self._due: dict[Instance, Any] = {}
        self._previous_runs: dict[object, Any] = {}

    def ready(self) -> Iterator[Instance]:
        order = {task_id: position for position, task_id in enumerate(self.dag.task_dict)}
        before = None
        while (states := self.states()) != before and not State.finished.issuperset(states.values()):
            before = states
            with patched(shortcuts.while_scheduling()):
                due = self._fresh_run_row().task_instance_scheduling_decisions(session=self._session).schedulable_tis
            self._session.commit()
            self._due = {Instance(row.task_id, row.map_index): row for row in due}
            yield from sorted(self._due, key=lambda instance: (order[instance.task_id], instance.map_index))

    def execute(self, attempt: Try) -> TryResult:
        task = self.dag.task_dict[attempt.instance.task_id]
        if derives_from(task, "ExternalTaskSensor") and not is_stubbed(task):
            return self.give_up(attempt, Blocked(ANOTHER_DAG))
        row = self._row_of(attempt.instance)
        row.state, row.start_date = State.RUNNING, datetime.now(UTC)
        row.try_number, row.max_tries = attempt.number, attempt.max_tries
        row.next_method = row.next_kwargs = None
        set_committed_value(row.get_dagrun(self._session), "conf", copy.deepcopy(self.stored.spec.conf))
        self._pulled = False
        with (
            patched(self._patches()),
            patched(shortcuts.while_running(row, self._session, self._previous_runs)),
            patched(triggering(self, attempt.instance, self._session)),
        ):
            ending = self._run(row, task).with_error()._replace(pulled=self._pulled)
        if ending.state == "up_for_reschedule":
            pokes = self._of(TaskReschedule, attempt.instance)
            ending = ending._replace(resume_at=pokes.with_entities(func.max(TaskReschedule.reschedule_date)).scalar())
        return self._end(row, ending)

    def supply(self, instance: Instance, xcoms: dict[str, Any]) -> None:
        task, session, run_id = self.dag.task_dict[instance.task_id], self._session, self.stored.spec.run_id
        if instance.map_index >= 0:
            self._of(TaskInstance, Instance(instance.task_id)).delete()
        row = session.merge(TaskInstance(task, run_id=run_id, map_index=instance.map_index))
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

    def give_up(self, attempt: Try, error: BaseException) -> TryResult:
        return self._end(self._row_of(attempt.instance), TryResult("failed", error))

    def states(self) -> dict[Instance, str | None]:
        rows = sql(self._session, _STATES, self.dag.dag_id, self.stored.spec.run_id)
        return {Instance(task_id, index): state for task_id, index, state in rows}

    def xcoms(self, instance: Instance) -> dict[str, Any]:
        rows = sql(self._session, _XCOMS, self.dag.dag_id, self.stored.spec.run_id, *instance)
        return {key: _as_json(value) for key, value in rows}

    def finish(self) -> None:
        run_row = self._fresh_run_row()
        with patched(self._patches()):
            run_row.update_state(session=self._session)
        self._session.commit()
        self.stored.state, self.stored.ended = str(run_row.state), datetime.now(UTC)
        if any(task.outlets for task in self.dag.tasks):
            self.stored.asset_events = events_of(self._session, self.stored)

    def _patches(self) -> Iterator[Patch]:
        pull = TaskInstance.xcom_pull

        def note_and_pull(*arguments: Any, **options: Any) -> Any:
            self._pulled = True
            return pull(*arguments, **options)

        def before_task(_: Any, context: Any, task: Any) -> None:
            self.call_each(task.on_execute_callback, context)

        def after_run(callbacks: Any, context: Any, *_: Any) -> None:
            self.call_each(context and callbacks, context)

        yield TaskInstance, "xcom_pull", note_and_pull
        yield TaskInstance, "email_alert", lambda *_, **__: None
        yield TaskInstance, "_run_execute_callback", before_task
        yield taskinstance, "_run_finished_callback", self.call_each
        yield DAG, "execute_callback", staticmethod(after_run)

    def _run(self, row: Any, task: Any) -> TryResult:
        """Run a try through each of its deferrals."""
        while True:
            row.task = task
            if not SHORTCUTS:  # Airflow begins by reading the row again.
                save(row, self._session)
            try:
                row._run_raw_task(session=self._session, raise_on_defer=True)
            except TaskDeferred as deferral:
                try:
                    event = await_event(deferral.trigger)
                except (Exception, Blocked) as failure:
                    return TryResult("failed", failure)
                if state := getattr(event, "task_instance_state", None):  # The trigger ends the task itself.
                    return TryResult(state.value)
                row.next_method = deferral.method_name
                row.next_kwargs = (deferral.kwargs or {}) | ({"event": event.payload} if event else {})
            except BaseException as failure:
                return TryResult("failed" if row.state == State.RUNNING else str(row.state), failure)
            else:
                return TryResult(str(row.state))

    def _end(self, row: Any, ending: TryResult) -> TryResult:
        self._session.close()
        row.state = ending.state
        save(row, self._session)
        return ending

    def _row_of(self, instance: Instance) -> Any:
        if instance not in self._due:
            self._due[instance] = self._of(TaskInstance, instance).one()
        row = self._due[instance]
        if "task_instance_note" not in vars(row):  # Airflow detaches the row, and a task may still ask for its note.
            set_committed_value(row, "task_instance_note", None)
        return row

    def _fresh_run_row(self) -> Any:
        """Read the run in a session that holds no instance, so that each is read as tasks have left it."""
        self._session.close()
        run_row = self._session.scalars(_RUN, {"key": self._run_key}).one()
        run_row.dag = self.dag
        return run_row

    def _of(self, model: Any, instance: Instance) -> Any:
        return self._session.query(model).filter_by(
            dag_id=self.dag.dag_id, run_id=self.stored.spec.run_id, **instance._asdict()
        )


def _as_json(stored: bytes) -> Any:
    """Return a stored XCom as JSON values. Under `enable_xcom_pickling`, one that has no such form becomes text."""
    if not stored.startswith(pickle.PROTO):
        return json.loads(stored)
    value = pickle.loads(stored)
    try:
        return json.loads(as_stored(value))
    except Exception:  # Each type's serializer has its own errors.
        return repr(value)
