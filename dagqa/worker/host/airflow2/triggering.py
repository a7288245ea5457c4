"""Lets a task trigger another DAG, which is not in the database. Its run is noted, and counts as a success."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import Any

from airflow.api.common import trigger_dag
from airflow.exceptions import DagRunAlreadyExists
from airflow.models.dag import DagModel
from airflow.models.dagbag import DagBag
from airflow.models.dagrun import DagRun as RunRow
from airflow.utils.state import DagRunState
from airflow.utils.types import DagRunType

from dagqa.patching import Patch
from dagqa.rerun.runs import Instance, TriggerRequest
from dagqa.worker.host.execution import DagRun, note_trigger


def triggering(run: DagRun, instance: Instance, session: Any) -> Iterator[Patch]:
    get_current = DagModel.get_current

    def trigger(
        dag_id: str, run_id: str | None = None, execution_date: datetime | None = None, conf: Any = None, **_: Any
    ) -> list[Any]:
        date = execution_date or datetime.now(UTC)
        run_id = run_id or RunRow.generate_run_id(DagRunType.MANUAL, date)
        row = stored = RunRow.find_duplicate(dag_id=dag_id, run_id=run_id, execution_date=date)
        if row is None:
            row = RunRow(dag_id, run_id, execution_date=date, state=DagRunState.SUCCESS, run_type=DagRunType.MANUAL)
            session.add(row)
            session.commit()
        given = json.loads(conf if isinstance(conf, str) else json.dumps(conf or {}))
        request = TriggerRequest(dag_id, run_id, date, given, datetime.now(UTC))
        if not note_trigger(run.history, run.stored, instance, request) or stored:
            raise DagRunAlreadyExists(row, date, run_id)
        return [row]

    def any_dag(dag_id: str, *arguments: Any, **options: Any) -> Any:
        return get_current(dag_id, *arguments, **options) or SimpleNamespace(dag_id=dag_id, fileloc=run.dag.fileloc)

    get_dag = DagBag.get_dag

    def clearable_dag(bag: Any, *arguments: Any, **options: Any) -> Any:
        stand_in = SimpleNamespace(clear=lambda *_, **__: 0)
        return stand_in if bag.read_dags_from_db else get_dag(bag, *arguments, **options)

    yield trigger_dag, "_trigger_dag", trigger
    yield DagModel, "get_current", staticmethod(any_dag)
    yield DagBag, "get_dag", clearable_dag
