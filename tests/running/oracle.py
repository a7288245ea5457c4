"""Worker jobs that run a DAG twice: through dagqa's runner, and through Airflow's own `dag.test()`."""

import json
import os
from datetime import timedelta
from pathlib import Path

from dagqa.clock import Clock
from dagqa.patching import patched
from dagqa.rerun.runs import CannotRun
from dagqa.rerun.verdict import why_blocked
from dagqa.worker.host.runs import manual_run, scheduled_run
from dagqa.worker.host.serializing import load_plugins
from dagqa.worker.host.version import AIRFLOW_3
from dagqa.worker.parsing.importing import parsed
from dagqa.worker.running.processes import Sleeps
from dagqa.worker.running.runner import DagRunner


def by_dagqa(job, request):
    """Also gives the XComs that hold a time or a random value, by running twice."""
    with DagRunner(job, *request).opened() as runner:
        untouched, runs = runner.checkpoint(), []
        try:
            with runner.dag() as dag:
                spec = manual_run(dag, _date(dag))
            for days in (0, 1):
                runner.restore(untouched)
                runs.append(runner.run(spec, spec.run_after + timedelta(days, 60), keep_xcoms=True))
        except CannotRun:
            return None
    if any(task.error and task.error.name == "ParamValidationError" for task in runs[0].evidence.tasks):
        return None  # Airflow makes no run at all.
    states = {tuple(instance): state for instance, state in runs[0].states.items()}
    first, second = (
        {(*instance, key): value for instance, values in run.xcoms.items() for key, value in values.items()}
        for run in runs
    )
    return (
        None
        if why_blocked("", runs[0].evidence)
        else (states, first, {key for key in first if first[key] != second.get(key)})
    )


def by_airflow(job, request):
    from airflow import settings
    from airflow.models import xcom

    path, dag_id = request
    sleeps = [] if dag_id == "strict" else Sleeps(Clock()).patches()  # That one compares skipped time with real time.
    with patched(sleeps), parsed(job.project, path) as result:
        [dag] = [dag for dag in result.dags if dag.dag_id == dag_id]
        os.environ["AIRFLOW__CORE__DAGS_FOLDER"] = settings.DAGS_FOLDER = dag.fileloc  # It parses all that is there.
        if "example_dags.plugins" in Path(dag.fileloc).read_text():
            job.retire()
            load_plugins(None, examples=True)
            os.environ["AIRFLOW__CORE__LOAD_EXAMPLES"] = "False"
        date = _date(dag)
        run = dag.test(run_after=date, logical_date=date) if AIRFLOW_3 else dag.test(execution_date=date)
    states = {(row.task_id, row.map_index): row.state and str(row.state) for row in run.get_task_instances()}
    if AIRFLOW_3:
        query = xcom.XComModel.get_many(run_id=run.run_id, dag_ids=dag_id)
        entity = xcom.xcom_entity(query) if hasattr(xcom, "xcom_entity") else xcom.XComModel
        columns = (entity.task_id, entity.map_index, entity.key, entity.value)
        rows = settings.Session().execute(query.with_only_columns(*columns)).all()
    else:
        columns = (xcom.XCom.task_id, xcom.XCom.map_index, xcom.XCom.key, xcom.XCom.value)
        rows = [(*row[:3], json.loads(row[3])) for row in settings.Session().query(*columns).filter_by(dag_id=dag_id)]
    settings.Session.remove()
    return states, {tuple(row[:3]): row[3] for row in rows}


def _date(dag):
    run = scheduled_run(dag)
    return run.logical_date or run.run_after
