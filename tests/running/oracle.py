"""Worker jobs that run a DAG twice: through dagqa's runner, and through Airflow's own `dag.test()`."""

import json
import os
from datetime import timedelta

from dagqa.worker.clock import Clock
from dagqa.worker.host.runs import manual_run, scheduled_run
from dagqa.worker.host.version import AIRFLOW_3
from dagqa.worker.parsing.importing import parsed
from dagqa.worker.patching import patched
from dagqa.worker.running.lab import Lab
from dagqa.worker.running.waiting import Waiting


def by_dagqa(job, request):
    path, dag_id = request
    with Lab(job, path, dag_id).opened() as lab:
        with lab.dag() as dag:
            spec = manual_run(dag, _date(dag))
        run = lab.run(spec, spec.run_after + timedelta(minutes=1), watch=True, stop_when_blocked=False)
    states = {tuple(instance): state for instance, state in run.states.items()}
    xcoms = {(*instance, key): value for instance, values in run.xcoms.items() for key, value in values.items()}
    return run.stopped, states, xcoms


def by_airflow(job, request):
    from airflow import settings
    from airflow.models import xcom

    path, dag_id = request
    with patched(Waiting(Clock()).patches()), parsed(job.project, path) as result:
        [dag] = [dag for dag in result.dags if dag.dag_id == dag_id]
        os.environ["AIRFLOW__CORE__DAGS_FOLDER"] = settings.DAGS_FOLDER = dag.fileloc  # It parses all that is there.
        date = _date(dag)
        run = dag.test(run_after=date, logical_date=date) if AIRFLOW_3 else dag.test(execution_date=date)
    states = {(row.task_id, row.map_index): row.state and str(row.state) for row in run.get_task_instances()}
    if AIRFLOW_3:
        query = xcom.XComModel.get_many(run_id=run.run_id, dag_ids=dag_id)
        entity = xcom.xcom_entity(query)
        columns = (entity.task_id, entity.map_index, entity.key, entity.value)
        rows = settings.Session().execute(query.with_only_columns(*columns)).all()
    else:
        columns = (xcom.XCom.task_id, xcom.XCom.map_index, xcom.XCom.key, xcom.XCom.value)
        rows = [(*row[:3], json.loads(row[3])) for row in settings.Session().query(*columns).filter_by(dag_id=dag_id)]
    settings.Session.remove()
    return None, states, {tuple(row[:3]): row[3] for row in rows}


def _date(dag):
    run = scheduled_run(dag)
    return run.logical_date or run.run_after
